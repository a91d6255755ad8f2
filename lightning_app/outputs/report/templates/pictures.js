// Showing images: in grids, on cards, and one at a time in the viewer.

const thumbnails = new Map(data.thumbnails.map((uri, at) => [data.withThumbnail[at], uri]));
const fileName = image => data.keys[image].split("/").pop();

/** Return the URL of an image's file, or null. The page's security policy allows only local files. */
function original(image) {
  if (!data.originals || location.protocol !== "file:") return null;
  // A lone surrogate represents a byte of a file name that is not UTF-8.
  const escape = letter => /\p{Cs}/u.test(letter)
    ? `%${(letter.charCodeAt(0) & 255).toString(16)}`
    : encodeURIComponent(letter);
  return data.originals + data.keys[image].replace(/[^/\w.]/gu, escape);
}

/** Create an <img> that shows the first source that loads, or the file name if none does. */
function picture(image, sources = [thumbnails.get(image), original(image)]) {
  const [src, ...rest] = sources.filter(Boolean);
  if (!src) return h("span.missing", {}, fileName(image));
  const onerror = ({ target }) => target.replaceWith(picture(image, rest));
  return h("img", { alt: "", loading: "lazy", decoding: "async", draggable: false, onerror, src });
}

/** Create a grid of clickable images. `caption(image)` returns the text under an image. */
function grid(images, caption = () => "") {
  return lazyList("div.grid", images, (image, at) => h(
    "button.tile",
    { id: `image-${image}`, image, title: data.keys[image], onclick: () => view(images, at) },
    picture(image),
    h("span.unseen", {}, data.keys[image], " "),
    data.outliers?.[image] && h("span.badge", {}, "outlier"),
    h("span.caption", {}, caption(image)),
  ));
}

const MAX_EXAMPLES = 12;

/** Show ranked images in three sections: the best, the worst and the rest. */
function rankedSections(images, [bestTitle, worstTitle], caption) {
  const split = images.length - Math.floor(images.length / 3);
  const shown = part => part.filter(image => thumbnails.get(image) || original(image));
  const first = shown(images.slice(0, Math.min(split, MAX_EXAMPLES)));
  const last = shown(images.slice(Math.max(split, images.length - MAX_EXAMPLES))).reverse();
  const ends = new Set([...first, ...last]);
  const rest = images.filter(image => !ends.has(image));
  const part = (name, members) => section(name, members.length, grid(members, caption));
  return [h("div.ends", {}, part(bestTitle, first), part(worstTitle, last)), part("The rest", rest)];
}

/** Create a card that links to a category or a tag, and shows its first images. */
function card({ href, name, images, note, meter }) {
  const withThumbnail = images.slice(0, MAX_EXAMPLES).filter(image => thumbnails.get(image)).slice(0, 3);
  const shown = withThumbnail.length ? withThumbnail : images.slice(0, 1);
  return h(
    "a.card",
    { href },
    h("span.mosaic", { ariaHidden: "true" }, shown.map(image => picture(image))),
    h("strong", {}, name),
    h("span.facts", {}, small(note), meter),
  );
}

const viewer = $("#viewer");

/** Open `images[at]` in the viewer. The arrow keys then move through `images`. */
function view(images, at) {
  const image = images[at];
  const advance = step => images[at + step] !== undefined && view(images, at + step);
  const focused = viewer.open && document.activeElement.ariaLabel;
  const control = (text, ariaLabel, onclick, off) => button(text, onclick, { ariaLabel, ariaDisabled: off });
  const controls = [
    control("←", "Previous image", () => advance(-1), at === 0),
    control("→", "Next image", () => advance(1), at === images.length - 1),
    control("✕", "Close", () => viewer.close(), false),
  ];
  fill(
    viewer,
    h("div.bar", {}, h("span.key", { role: "status" }, data.keys[image]),
      small(`${number(at + 1)} of ${number(images.length)}`), controls),
    h("div.large", {}, picture(image, [original(image), thumbnails.get(image)])),
    h("div.about", {}, report.about(image)),
  );
  viewer.redraw = () => view(images, at);
  viewer.onkeydown = ({ key, target }) => {
    if (!target.matches("input")) advance({ ArrowLeft: -1, ArrowRight: 1 }[key]);
  };
  viewer.onclose = () => viewer.open || $(`#image-${image}`)?.focus();
  if (!viewer.open) viewer.showModal();
  (controls.find(control => control.ariaLabel === focused) ?? controls[1]).focus();
}

viewer.onclick = ({ target }) => {
  if (target === viewer || target.closest("a")) viewer.close();
};
