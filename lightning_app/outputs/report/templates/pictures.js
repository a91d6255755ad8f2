// Showing images: in grids and on cards.

const thumbnails = new Map(data.thumbnails.map((uri, at) => [data.withThumbnail[at], uri]));
const baseName = key => key.split("/").pop();
const fileName = image => baseName(data.keys[image]);
const describeImages = images => (images.length === 1 ? fileName(images[0]) : counted(images.length, "image"));
const canShow = image => hasOriginals || Boolean(thumbnails.get(image));

/** Create an <img> that shows the first source that loads, or the file name if none does. */
function picture(image, sources = [thumbnails.get(image), original(image, "?side=192")]) {
  const [src, ...rest] = sources.filter(Boolean);
  if (!src) return h("span.missing", {}, fileName(image));
  const onerror = ({ target }) => target.replaceWith(picture(image, rest));
  return h("img", { alt: "", loading: "lazy", decoding: "async", draggable: false, onerror, src });
}

/** Create a button that opens an image. `caption(image)` returns the text under it. */
const tile = (image, caption, properties) => h(
  "button.tile",
  {
    id: `image-${image}`, image, title: data.keys[image], ariaPressed: selected.has(image) || null,
    onclick: () => openImage(image), ...properties,
  },
  picture(image),
  h("span.unseen", {}, data.keys[image], " "),
  report.isOutlier?.(image) && h("span.badge", {}, "outlier"),
  h("span.caption", {}, caption(image)),
);

const grid = (images, caption = () => "") => lazyList("div.grid", images, image => tile(image, caption));

const grids = () => [...main.querySelectorAll(".grid")];
/** Return the images of all the view's grids in order, whether or not they are rendered yet. */
const listedImages = () => report.listed?.() ?? grids().flatMap(list => list.items);

const MAX_TILES_AT_ONCE = 2000;

/** Return an image's tile in the view, rendering its grid up to there unless that is very far. */
function tileOf(image) {
  const list = grids().find(({ items }) => items.includes(image));
  const at = list?.items.indexOf(image);
  const missing = at + 1 - list?.children.length;
  if (missing > 0 && missing <= MAX_TILES_AT_ONCE) list.grow(missing);
  return document.getElementById(`image-${image}`);
}

const MAX_EXAMPLES = 12;

/** Show ranked images in three sections: the best, the worst and the rest. */
function rankedSections(images, [bestTitle, worstTitle], caption) {
  const split = images.length - Math.floor(images.length / 3);
  const shown = part => part.filter(canShow);
  const first = shown(images.slice(0, Math.min(split, MAX_EXAMPLES)));
  const last = shown(images.slice(Math.max(split, images.length - MAX_EXAMPLES))).reverse();
  const ends = new Set([...first, ...last]);
  const rest = images.filter(image => !ends.has(image));
  const part = (name, members) => section(name, members.length, grid(members, caption));
  return [h("div.ends", {}, part(bestTitle, first), part(worstTitle, last)), part("The rest", rest)];
}

/** Create a card that links to a category or a tag. It shows the first images that are not `used`. */
function card({ href, name, images, note, meter, used = new Set() }) {
  const candidates = images.slice(0, 2 * MAX_EXAMPLES).filter(image => thumbnails.get(image));
  const withThumbnail = candidates.sort((a, b) => used.has(a) - used.has(b)).slice(0, 3);
  const shown = withThumbnail.length ? withThumbnail : images.slice(0, 1);
  for (const image of shown) used.add(image);
  return h(
    "a.card",
    { href },
    h("span.mosaic", { ariaHidden: "true" }, shown.map(image => picture(image))),
    h("strong", {}, name),
    h("span.facts", {}, small(note), meter),
  );
}
