// What an export does with each image of an audit, after the user's decisions. There is no rendering.
//
// A picture has one decision, which names a file as its `key`. Identical files share a picture, so
// they are dropped together, and only the named one is kept. The verdict is:
//   kept        export it with its own label, whatever was found
//   relabelled  export it with the label in `path`
//   dropped     leave it out
//   reopened    there is no decision

const NO_DECISION = "reopened";
const subjectOf = () => "finding";

const groups = data.groups.map(copies => copies.map(([image]) => image)); // The best copy is first.
const groupOf = new Map(groups.flatMap(group => group.map(image => [image, group])));
const copiesOf = image => groupOf.get(image) ?? [image];
const identicalTo = image => (groupOf.has(image) ? imagesWith(pictureId(image)).filter(it => groupOf.has(it)) : [image]);

let classes; // the nodes of the tree: each label, with its images that have a finding or a decision
const imagesOf = node => node.images;

const decisionOn = image => decided.get(pictureId(image))?.find(it => it.verdict !== NO_DECISION);
const labelOf = image => (decisionOn(image)?.verdict === "relabelled" ? decisionOn(image).path[0] : data.labels[image]);
const hasFinding = image => data.flagged[image] === 1 || groupOf.has(image);

/** Return why an export leaves an image out, or "" if it does not. It assumes that `dropped` are. */
function reasonToOmit(image, dropped = new Set()) {
  const decision = decisionOn(image);
  if (decision?.verdict === "dropped" || dropped.has(pictureId(image))) return "dropped by you";
  if (!decision && data.flagged[image]) return "flagged";
  if (!labelOf(image) && data.classes.length) return "no label";
  const original = decision ? keptFile(image) : keptFile(copiesOf(image)[0]);
  return original !== image && !reasonToOmit(original, dropped) ? "a copy" : "";
}

/** Return the one of an image's identical files that a decision keeps. Without one, it is the image. */
function keptFile(image) {
  const [decision, files] = [decisionOn(image), identicalTo(image)];
  return decision ? files.find(file => data.keys[file] === decision.key) ?? files[0] : image;
}

/** Return how many groups of copies would lose their last one, if these images were dropped. */
function countLostGroups(images) {
  const dropped = new Set(images.map(pictureId));
  const affected = new Set(images.map(image => groupOf.get(image)).filter(Boolean));
  const isExported = (group, assumed) => group.some(image => !reasonToOmit(image, assumed));
  return [...affected].filter(group => isExported(group) && !isExported(group, dropped)).length;
}

function replay() {
  const listed = everyImage.filter(image => labelOf(image) && (hasFinding(image) || decisionOn(image)));
  classes = [...Map.groupBy(listed, labelOf)].map(([name, images]) => ({ name, images, href: hrefOf("class", name), size: images.length }));
  buildTree(classes);
}

/** Return the file of all the latest decisions, in the format of a run's record. */
function decisionsFile() {
  const entry = ({ id, key, verdict, path, time }) => ({ time: new Date(time), verdict, path, pictures: [[key, id]] });
  return `${JSON.stringify({ version: 1, decisions: allDecisions().map(entry) })}\n`;
}
