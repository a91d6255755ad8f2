// The images' tags after the user's edits, and the file that saves them. There is no rendering here.
//
// Python's scores are a CSR matrix [images, tags]: `data.starts` has the row offsets, `data.columns`
// the tag indices, and `data.scores` the values in percent. An edit is { images, path, verdict }.
// An image's verdict on a tag overrides its score:
//   present    the user added it, or said that it is right
//   implied    it is an ancestor of such a tag
//   absent     the user removed it or an ancestor
//   withdrawn  it was there only as an ancestor of a removed tag, so it is unknown

const TAG_CORRECTIONS = { format: "imagetaxa tag corrections", version: 1 };
const ADDS = ["present", "implied"];

const createTag = (tag, id) => ({ aliases: [], size: 0, entries: [], ...tag, id, href: `#tag/${id}` });
const treeTags = [...data.tags, ...data.unused.map(([name, parent]) => ({ name, parent }))].map(createTag);
for (const tag of treeTags) Object.assign(tag, { parent: treeTags[tag.parent], foundSize: tag.size });
const treeTagsByName = new Map(treeTags.map(tag => [normalise(tag.name), tag]));

// Index the matrix by tag: a tag's `entries` are positions in `data.scores`.
const imageOf = new Uint32Array(data.columns.length);
for (const image of everyImage) {
  const [first, last] = [data.starts[image], data.starts[image + 1]];
  imageOf.fill(image, first, last);
  for (let at = first; at < last; at++) treeTags[data.columns[at]].entries.push(at);
}

let allTags; // by id: the tree's tags, and then the user's new ones
let tags; // those that some image has
let byName; // by normalised name
let verdicts; // for each corrected image, a Map from tag to verdict

const namesOf = tag => pathTo(tag).map(step => step.name);
const verdictOf = (image, tag) => verdicts.get(image)?.get(tag);

/** Return an image's uncorrected scores, as a Map from tag to percent. */
function foundScores(image) {
  const scores = new Map();
  for (let at = data.starts[image]; at < data.starts[image + 1]; at++) {
    scores.set(treeTags[data.columns[at]], data.scores[at]);
  }
  return scores;
}

/** Return an image's scores as a Map from tag to percent. */
function scoresOf(image) {
  const scores = foundScores(image);
  for (const [tag, verdict] of verdicts.get(image) ?? []) {
    if (ADDS.includes(verdict)) scores.set(tag, 100);
    else scores.delete(tag);
  }
  return scores;
}

/** Return an image's tags that are not parents of its other tags, as [tag, score], best first. */
function mostSpecific(image) {
  const scores = scoresOf(image);
  const parents = new Set([...scores.keys()].map(tag => tag.parent));
  return [...scores].filter(([tag]) => !parents.has(tag)).sort((a, b) => b[1] - a[1]);
}

/** Return a tag's images: those that the user vouched for, then the others by descending score. */
const imagesOf = tag => (tag.images ??= [
  ...tag.added,
  ...tag.entries.sort((a, b) => data.scores[b] - data.scores[a]).map(at => imageOf[at]).filter(image => !verdictOf(image, tag)),
]);

/** Return the tag that the last name of `path` names. A new one goes under the name before it. */
function tagAt(path) {
  const name = normalise(path.at(-1));
  const parent = path.length > 1 && !byName.has(name) ? tagAt(path.slice(0, -1)) : undefined;
  if (!byName.has(name)) {
    allTags.push(createTag({ name: path.at(-1), parent, foundSize: 0 }, allTags.length));
    byName.set(name, allTags.at(-1));
  }
  return byName.get(name);
}

function setVerdict(image, tag, verdict) {
  if (!verdicts.has(image)) verdicts.set(image, new Map());
  const own = verdicts.get(image);
  if (verdict === "present") {
    for (const step of pathTo(tag.parent)) if (own.get(step) !== "present") own.set(step, "implied");
  } else {
    for (const other of scoresOf(image).keys()) if (pathTo(other).includes(tag)) own.set(other, verdict);
  }
  own.set(tag, verdict);
}

/** Withdraw the ancestors of a removed tag that the image had only because of their children. */
function withdrawAncestors(image, { parent }) {
  const [found, scores] = [foundScores(image), scoresOf(image)];
  if (!scores.has(parent) || verdictOf(image, parent) === "present") return;
  const ofChildren = all => [...all].filter(([tag]) => tag.parent === parent).map(([, percent]) => percent);
  if (ofChildren(scores).length || found.get(parent) > Math.max(0, ...ofChildren(found))) return;
  setVerdict(image, parent, "withdrawn");
  withdrawAncestors(image, parent);
}

/** Recompute the tags from the corrections that `imagetaxa correct` applied, and then `edits`. */
function replay() {
  [allTags, byName, verdicts] = [[...treeTags], new Map(treeTagsByName), new Map()];
  for (const [image, path, verdict] of data.applied) setVerdict(image, tagAt(path), verdict);
  for (const { images, path, verdict } of edits) {
    const tag = tagAt(path);
    for (const image of images) {
      const hadTag = scoresOf(image).has(tag);
      setVerdict(image, tag, verdict);
      if (hadTag && verdict === "absent") withdrawAncestors(image, tag);
    }
  }

  for (const tag of allTags) Object.assign(tag, { size: tag.foundSize, added: [], images: null, children: [] });
  for (const [image, own] of verdicts) {
    const found = foundScores(image);
    for (const [tag, verdict] of own) {
      if (ADDS.includes(verdict)) tag.added.push(image);
      tag.size += ADDS.includes(verdict) - found.has(tag);
    }
  }
  tags = allTags.filter(tag => tag.size);
}

const isUntagged = image => (verdicts.has(image) ? !scoresOf(image).size : data.starts[image] === data.starts[image + 1]);
const untaggedCount = () =>
  [...verdicts.keys()].reduce((count, image) => count + isUntagged(image) - !foundScores(image).size, data.untagged);

/** Return the file that data/tag_corrections.py reads, with a line for each corrected image. */
function tagCorrectionsFile() {
  const line = ([image, own]) => {
    const leaves = new Set(mostSpecific(image).map(([tag]) => tag));
    const saved = ([tag, verdict]) => (verdict === "implied" && leaves.has(tag) ? "present" : verdict);
    const paths = verdict => [...own].filter(entry => saved(entry) === verdict).map(([tag]) => namesOf(tag));
    return JSON.stringify({ key: data.keys[image], present: paths("present"), absent: paths("absent"), withdrawn: paths("withdrawn") });
  };
  return `${JSON.stringify(TAG_CORRECTIONS).slice(0, -1)},"images":[\n${[...verdicts].map(line).join(",\n")}\n]}\n`;
}
