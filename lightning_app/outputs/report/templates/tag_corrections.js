// The images' tags after the user's decisions, and the file that saves them. There is no rendering.
//
// Python's scores are a CSR matrix [images, tags]: `data.starts` has the row offsets, `data.columns`
// the tag indices, and `data.scores` the values in percent. A picture has one decision for each
// tag's path, and they override its scores in order of time. The verdict is:
//   present    the user added the tag or said that it is right. Its ancestors are `implied`.
//   absent     the user removed it, and so its descendants
//   withdrawn  it was there only as an ancestor of a removed tag, so it is unknown
//   cleared    there is no decision

const TAG_CORRECTIONS = { format: "imagetaxa tag corrections", version: 2 };
const NO_DECISION = "cleared";
const ADDS = ["present", "implied"];

const subjectOf = path => path.map(normalise).join("\n");
const namesOf = tag => pathTo(tag).map(step => step.name);
const createTag = tag => ({ ...tag, entries: [], aliases: tag.aliases ?? [], foundSize: tag.size ?? 0 });
const treeTags = [...data.tags, ...data.unused.map(([name, parent, aliases]) => ({ name, parent, aliases }))].map(createTag);
for (const tag of treeTags) tag.parent = treeTags[tag.parent];
for (const tag of treeTags) tag.href = hrefOf("tag", ...namesOf(tag));
const treeTagByPath = new Map(treeTags.map(tag => [subjectOf(namesOf(tag)), tag]));

// Index the matrix by tag: a tag's `entries` are positions in `data.scores`.
const imageOf = new Uint32Array(data.columns.length);
for (const image of everyImage) {
  const [first, last] = [data.starts[image], data.starts[image + 1]];
  imageOf.fill(image, first, last);
  for (let at = first; at < last; at++) treeTags[data.columns[at]].entries.push(at);
}

let allTags; // the tree's tags, and then the user's new ones
let tags; // those that some image has
let tagByPath; // by the `subjectOf` their paths
let verdicts; // for each corrected image, a Map from tag to verdict

const knownTags = () => allTags.filter((tag, at) => tag.size || at < treeTags.length);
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

/** Return the tag with this path, and create it if it is new. */
function tagAt(path) {
  if (path.length && !tagByPath.has(subjectOf(path))) {
    allTags.push(createTag({ name: path.at(-1), parent: tagAt(path.slice(0, -1)), href: hrefOf("tag", ...path) }));
    tagByPath.set(subjectOf(path), allTags.at(-1));
  }
  return tagByPath.get(subjectOf(path));
}

const descendantsOn = (image, tag) => [...scoresOf(image).keys()].filter(other => pathTo(other.parent).includes(tag));

function setVerdict(image, tag, verdict) {
  if (!verdicts.has(image)) verdicts.set(image, new Map());
  const own = verdicts.get(image);
  if (verdict === "present") for (const step of pathTo(tag.parent)) if (own.get(step) !== "present") own.set(step, "implied");
  if (verdict === "absent") for (const other of descendantsOn(image, tag)) own.set(other, verdict);
  own.set(tag, verdict);
}

/** Return the ancestors that an image has only because of one of its tags. */
function dependentAncestors(image, tag) {
  const { parent } = tag;
  const [found, scores] = [foundScores(image), scoresOf(image)];
  if (!scores.has(tag) || !scores.has(parent) || verdictOf(image, parent) === "present") return [];
  const childScores = all => [...all].filter(([other]) => other.parent === parent).map(([, percent]) => percent);
  const hasOtherChild = childScores(scores).length > 1;
  const hasOwnScore = found.get(parent) > Math.max(0, ...childScores(found));
  return hasOtherChild || hasOwnScore ? [] : [parent, ...dependentAncestors(image, parent)];
}

/** Return the decisions that remove a tag from an image. */
function removal(image, tag) {
  const decide = verdict => other => ({ id: pictureId(image), verdict, path: namesOf(other) });
  const absent = [tag, ...descendantsOn(image, tag)].map(decide("absent"));
  return [...absent, ...dependentAncestors(image, tag).map(decide("withdrawn"))];
}

/** Recompute the tags and their images from the found ones and the decisions. */
function replay() {
  [allTags, tagByPath, verdicts] = [[...treeTags], new Map(treeTagByPath), new Map()];
  for (const { id, path, verdict } of allDecisions()) {
    if (verdict !== NO_DECISION) for (const image of imagesWith(id)) setVerdict(image, tagAt(path), verdict);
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
  buildTree(tags);
}

const isUntagged = image => (verdicts.has(image) ? !scoresOf(image).size : data.starts[image] === data.starts[image + 1]);
const untaggedCount = () =>
  [...verdicts.keys()].reduce((count, image) => count + isUntagged(image) - !foundScores(image).size, data.untagged);

/** Return the file of all the latest decisions, with a line for each picture and time. */
function tagCorrectionsFile() {
  const lines = [...decided].flatMap(([id, own]) => [...Map.groupBy(own, it => it.time)].map(([time, group]) => {
    const paths = verdict => [verdict, group.filter(it => it.verdict === verdict).map(it => it.path)];
    const lists = Object.fromEntries(["present", "absent", "withdrawn", "cleared"].map(paths));
    return JSON.stringify({ key: data.keys[imagesWith(id)[0]] ?? id, picture: id, time: new Date(time), ...lists });
  }));
  return `${JSON.stringify(TAG_CORRECTIONS).slice(0, -1)},"images":[\n${lines.join(",\n")}\n]}\n`;
}
