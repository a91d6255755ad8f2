// The user's corrections, the resulting categories, and the labels file. There is no rendering here.
//
// An edit is { category, name } for a rename or { images, name } for a move. If a category already
// has that name, the edit merges or moves into it, as in a labels file. Only the edits are stored.
// They are replayed in order to compute the current state.

const STORAGE_KEY = `imagetaxa-corrections-v1-${data.identity}`;

/** Normalise a name as Python's `normalise` does, to ignore case, `_`, `-` and spacing. */
const normalise = name => name.toUpperCase().toLowerCase().replace(/[\s_-]+/g, " ").trim();

const originalImages = data.categories.map(() => []);
data.assignments.forEach((category, image) => originalImages[category].push(image));

/** Return an image's rank in its original category: 0 for the most typical, near 1 for the least. */
function rank(image) {
  const members = originalImages[data.assignments[image]];
  return (image - members[0]) / members.length;
}

let edits = [];
let undone = [];
let categories; // by id. A merged category has `into`, the category that it was merged into.
let current; // the categories that have images, the largest first
let byName; // by normalised name
let moved; // the new category of each image that the user moved

/** Follow merges, and return the category that now holds this one's images. */
const resolve = category => (category?.into ? resolve(category.into) : category);
const categoryOf = image => resolve(moved.get(image) ?? categories[data.assignments[image]]);

/** Recompute the categories and their images by applying `edits` to the discovered categories. */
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
      target ??= add({ name, size: 0, heading: -1, runnersUp: [], similar: [] });
      for (const image of images) {
        categoryOf(image).size--;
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
  for (const category of categories) Object.assign(category, { images: [], movedIn: [] });
  for (const image of everyImage) categoryOf(image)[moved.has(image) ? "movedIn" : "images"].push(image);
  for (const { parts, images } of current) if (parts.length > 1) images.sort((a, b) => rank(a) - rank(b));
}

/** Save the edits in localStorage. Return false if it is disabled or full. */
function storeEdits() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(edits));
    return true;
  } catch {
    return false;
  }
}

/** Load and replay the saved edits, or start with none if they are invalid. */
function loadEdits() {
  try {
    edits = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? [];
    replay();
  } catch {
    edits = [];
    replay();
  }
}

/**
 * Return the images to label, so that a rerun reproduces what the page shows.
 *
 * A few examples are not enough. The unlabelled part of a merged category would become a separate
 * category again, and a single moved image would take the name away from the category it joined.
 * So all images of a changed category are labelled, except its outliers, which the user has not
 * confirmed. Images that were labelled for this run stay labelled.
 */
function imagesToLabel(everyCategory) {
  return everyImage.filter(image => {
    const category = categoryOf(image);
    if (moved.has(image) || data.labelled[image]) return true;
    const isReliable = !data.outliers[image] || rank(image) === 0 || image === category.images[0];
    return (everyCategory || category.changed) && isReliable;
  });
}

/** Escape formulas and non-UTF-8 bytes in a CSV cell, as Python's `escape_cell` does. */
function escapeCell(cell) {
  const text = cell.replace(/\p{Cs}/gu, byte => `\\u${byte.charCodeAt(0).toString(16)}`);
  return /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
}

/** Return the labels as RFC 4180 CSV. Cells with ; | or tabs are quoted too, for spreadsheets. */
function labelsFile(images) {
  const quote = text => (/[",;|\t\r\n]|^ | $/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const rows = [["key", "name"], ...images.map(image => [data.keys[image], categoryOf(image).name])];
  return rows.map(row => `${row.map(escapeCell).map(quote).join(",")}\r\n`).join("");
}
