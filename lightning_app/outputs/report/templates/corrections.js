// The categories after the user's edits. There is no rendering here.
//
// An edit is { category, name } for a rename or { images, name } for a move. If a category already
// has that name, the edit merges or moves into it, as in a labels file. The same name confirms.

const originalImages = data.categories.map(() => []);
data.assignments.forEach((category, image) => originalImages[category].push(image));

/** Return an image's rank in its original category: 0 for the most typical, near 1 for the least. */
function rank(image) {
  const members = originalImages[data.assignments[image]];
  return (image - members[0]) / members.length;
}

let categories; // by id. A merged category has `into`, the category that it was merged into.
let current; // the categories that have images, the largest first
let byName; // by normalised name
let moved; // the new category of each image that the user moved
let placed; // the images that the user moved or confirmed

/** Follow merges, and return the category that now holds this one's images. */
const resolve = category => (category?.into ? resolve(category.into) : category);
const categoryOf = image => resolve(moved.get(image) ?? categories[data.assignments[image]]);
const isRenamed = category => normalise(category.name) !== normalise(category.found.name);
const isConfirmed = image => placed.has(image) || data.labelled[image] === 1;
const isOutlier = image => data.outliers[image] === 1 && !isConfirmed(image);
const isDoubtful = image => (data.outliers[image] === 1 || data.scores[image] < 50) && !isConfirmed(image);

/** Recompute the categories and their images by applying `edits` to the discovered categories. */
function replay() {
  [categories, byName, moved, placed] = [[], new Map(), new Map(), new Set()];
  const add = found => {
    const id = categories.length;
    categories.push({ ...found, id, found, parts: [], href: `#category/${id}` });
    byName.set(normalise(found.name), categories[id]);
    return categories[id];
  };
  data.categories.forEach(found => add(found).parts.push(found));

  for (const { category, images, name } of edits) {
    const named = byName.get(normalise(name));
    if (!images) renameOrMerge(categories[category], name, named);
    else moveImages(images, named ?? add({ name, size: 0, confirmed: true, runnersUp: [], similar: [] }));
  }

  current = categories.filter(category => !category.into && category.size).sort(bySize);
  for (const category of categories) Object.assign(category, { images: [], placed: [] });
  for (const image of everyImage) categoryOf(image)[placed.has(image) ? "placed" : "images"].push(image);
  for (const { parts, images } of current) if (parts.length > 1) images.sort((a, b) => rank(a) - rank(b));
}

function renameOrMerge(category, name, named = category) {
  byName.delete(normalise(category.name));
  named.confirmed = true;
  if (named === category) {
    byName.set(normalise(name), Object.assign(category, { name }));
  } else {
    category.into = named;
    named.size += category.size;
    named.parts.push(...category.parts);
  }
}

function moveImages(images, target) {
  for (const image of images) {
    placed.add(image);
    if (categoryOf(image) === target) continue;
    categoryOf(image).size--;
    target.size++;
    moved.set(image, target);
  }
}
