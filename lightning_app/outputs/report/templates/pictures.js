// Showing images: in grids, on cards, and one at a time in the viewer.

const thumbnails = new Map(data.thumbnails.map((uri, at) => [data.pictured[at], uri]));
const fileName = image => data.keys[image].split("/").pop();

/** The address of an image's own file. The page's policy allows files, and no server. */
function original(image) {
  if (!data.originals || location.protocol !== "file:") return null;
  // A surrogate on its own stands for a byte of a file name that is not UTF-8.
  const escape = letter => /\p{Cs}/u.test(letter)
    ? `%${(letter.charCodeAt(0) & 255).toString(16)}`
    : encodeURIComponent(letter);
  return data.originals + data.keys[image].replace(/[^/\w.]/gu, escape);
}

/** The first of the sources that loads, or else the file's name. */
function picture(image, sources = [thumbnails.get(image), original(image)]) {
  const [src, ...rest] = sources.filter(Boolean);
  if (!src) return h("span.missing", {}, fileName(image));
  const onerror = ({ target }) => target.replaceWith(picture(image, rest));
  return h("img", { alt: "", loading: "lazy", decoding: "async", draggable: false, onerror, src });
}

/** `caption` gives the words under an image, if any. */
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

const ENDS = 12;

/** Images, ranked from the most typical to the least, as those two ends and all between. */
function endsAndRest(images, [typical, doubtful], caption) {
  const split = images.length - Math.floor(images.length / 3);
  const shown = part => part.filter(image => thumbnails.get(image) || original(image));
  const first = shown(images.slice(0, Math.min(split, ENDS)));
  const last = shown(images.slice(Math.max(split, images.length - ENDS))).reverse();
  const ends = new Set([...first, ...last]);
  const rest = images.filter(image => !ends.has(image));
  const part = (name, own) => section(name, own.length, grid(own, caption));
  return [h("div.ends", {}, part(typical, first), part(doubtful, last)), part("The rest", rest)];
}

/** A link to a category or a tag, with its first images. */
function card({ href, name, images, note, meter }) {
  const pictured = images.slice(0, ENDS).filter(image => thumbnails.get(image)).slice(0, 3);
  const shown = pictured.length ? pictured : images.slice(0, 1);
  return h(
    "a.card",
    { href },
    h("span.mosaic", { ariaHidden: "true" }, shown.map(image => picture(image))),
    h("strong", {}, name),
    h("span.facts", {}, small(note), meter),
  );
}

const viewer = $("#viewer");

/** Open one of a list of images. The arrow keys then go through that list. */
function view(images, at) {
  const image = images[at];
  const turn = step => images[at + step] !== undefined && view(images, at + step);
  const focused = viewer.open && document.activeElement.ariaLabel;
  const control = (text, ariaLabel, onclick, off) => button(text, onclick, { ariaLabel, ariaDisabled: off });
  const controls = [
    control("←", "Previous image", () => turn(-1), at === 0),
    control("→", "Next image", () => turn(1), at === images.length - 1),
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
    if (!target.matches("input")) turn({ ArrowLeft: -1, ArrowRight: 1 }[key]);
  };
  viewer.onclose = () => viewer.open || $(`#image-${image}`)?.focus();
  if (!viewer.open) viewer.showModal();
  (controls.find(control => control.ariaLabel === focused) ?? controls[1]).focus();
}

viewer.onclick = ({ target }) => {
  if (target === viewer || target.closest("a")) viewer.close();
};
