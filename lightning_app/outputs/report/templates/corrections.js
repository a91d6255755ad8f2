// The user's corrections, the categories that result, and the labels file. Nothing here is drawn.
//
// An edit is { category, name } or { images, name }. A name that is taken merges or moves into that
// category, just as in a labels file. The edits are all that is stored, and are replayed in order.

const STORE = `imagetaxa-corrections-v1-${data.identity}`;

/** Names are equal if they differ only in case, `_`, `-` and spacing, as in Python. */
const normalise = name => name.toUpperCase().toLowerCase().replace(/[\s_-]+/g, " ").trim();

const foundImages = data.categories.map(() => []);
data.homes.forEach((home, image) => foundImages[home].push(image));

/** How far down its category an image was found: 0 for the most typical, towards 1 for the least. */
function rank(image) {
  const own = foundImages[data.homes[image]];
  return (image - own[0]) / own.length;
}

let edits = [];
let undone = [];
let categories; // by id. One that was merged away has `into`, the category that took it.
let current; // those that hold images, the largest first
let byName; // by normalised name
let moved; // from image to category

const resolve = category => (category?.into ? resolve(category.into) : category);
const homeOf = image => resolve(moved.get(image) ?? categories[data.homes[image]]);

function replay() {
  [categories, byName, moved] = [[], new Map(), new Map()];
  const add = found => {
    const id = categories.length;
    categories.push({ ...found, id, found, parts: [], href: `#category/${id}`, changed: false });
    byName.set(normalise(found.name), categories[id]);
    return categories[id];
  };
  data.categories.forEach(found => add(found).parts.push(found));

  for (const { category, images, name } of edits) {
    let target = byName.get(normalise(name));
    if (images) {
      target ??= add({ name, size: 0, heading: -1, runnersUp: [], alike: [] });
      for (const image of images) {
        homeOf(image).size--;
        target.size++;
        moved.set(image, target);
      }
    } else if (target && target.id !== category) {
      const source = categories[category];
      byName.delete(normalise(source.name));
      source.into = target;
      target.size += source.size;
      target.parts.push(...source.parts);
    } else {
      target = categories[category];
      byName.delete(normalise(target.name));
      byName.set(normalise(name), Object.assign(target, { name }));
    }
    target.changed = true;
  }

  current = categories.filter(category => !category.into && category.size).sort(bySize);
  for (const category of categories) Object.assign(category, { images: [], arrivals: [] });
  for (const image of everyImage) homeOf(image)[moved.has(image) ? "arrivals" : "images"].push(image);
  for (const { parts, images } of current) if (parts.length > 1) images.sort((a, b) => rank(a) - rank(b));
}

/** Returns whether the browser kept them. It may be set to keep nothing, or be full. */
function storeEdits() {
  try {
    localStorage.setItem(STORE, JSON.stringify(edits));
    return true;
  } catch {
    return false;
  }
}

function loadEdits() {
  try {
    edits = JSON.parse(localStorage.getItem(STORE)) ?? [];
    replay();
  } catch {
    edits = [];
    replay();
  }
}

/**
 * The images to label so that a rerun gives what the page shows.
 *
 * A few examples would not do. The unlabelled part of a merged category would form a category of
 * its own again, and a single moved image would take the name from the category that it joined. So
 * a changed category is labelled whole, but for its outliers, which nobody has vouched for. The
 * labels that this run was given are passed on.
 */
function imagesToLabel(everyCategory) {
  return everyImage.filter(image => {
    const home = homeOf(image);
    if (moved.has(image) || data.labelled[image]) return true;
    const isSound = !data.outliers[image] || rank(image) === 0 || image === home.images[0];
    return (everyCategory || home.changed) && isSound;
  });
}

/** Python's `guard`: no formula for a spreadsheet to run, and no byte that is not UTF-8. */
function guard(cell) {
  const text = cell.replace(/\p{Cs}/gu, byte => `\\u${byte.charCodeAt(0).toString(16)}`);
  return /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
}

/** RFC 4180. Other separators are quoted too, as a spreadsheet may split at them. */
function labelsFile(images) {
  const quote = text => (/[",;|\t\r\n]|^ | $/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const rows = [["key", "name"], ...images.map(image => [data.keys[image], homeOf(image).name])];
  return rows.map(row => `${row.map(guard).map(quote).join(",")}\r\n`).join("");
}
