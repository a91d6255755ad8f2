// The categories after the user's decisions. There is no rendering here.
//
// A picture has one decision, whose path is a category's name. Its verdict is:
//   placed, example  the user put this image there, on the page or with a labels file
//   answered         the same, in a review. `data.followed` then has the other images' categories
//   named            it was there when the user renamed, merged or confirmed the category
//   shown            there is no decision, so it is in the category where it was found

const NO_DECISION = "shown";
const subjectOf = () => "category";

const foundScores = data.scores;
const foundImages = data.categories.map(() => []);
data.assignments.forEach((category, image) => foundImages[category].push(image));

/** Return an image's rank in its found category: 0 for the most typical, near 1 for the least. */
function rank(image) {
  const members = foundImages[data.assignments[image]];
  return (image - members[0]) / members.length;
}

// A category has `found`, the found category of its name if there is one, and `parts`, the found
// categories of which it has the most images.
let current; // the categories that have images, the largest first
let byName; // the same, by normalised name
let categoryByImage;
let successors; // for each found category, the one that it is a part of
let verdicts; // by image
let headings;
const headingByName = new Map(data.headings.flatMap(({ names }, at) => names.map(name => [name, at])));
const formerMembers = new Map(); // by href: an image of each category that there has been

const categoryOf = image => categoryByImage[image];
const categoryNamed = name => byName.get(normalise(name));
const isPlaced = image => ["placed", "example", "answered"].includes(verdicts[image]);
const isOutlier = image => data.outliers[image] === 1 && !isPlaced(image);
const doubtfulScore = () => (data.followed ? 80 : 50); // A review's scores are calibrated, and so lower.
const isDoubtful = image => (data.outliers[image] === 1 || data.scores[image] < doubtfulScore()) && !isPlaced(image);
const imagesOf = category => [...category.placed, ...category.images];

/** Recompute the categories and their images from the found ones and the decisions. */
function replay() {
  data.scores = data.followed?.scores ?? foundScores;
  const all = new Map();
  const getOrCreate = (name, found) => {
    const key = normalise(name);
    if (!all.has(key)) all.set(key, { name, found, confirmed: !found, size: 0, parts: [], images: [], placed: [] });
    return all.get(key);
  };
  const asFound = data.categories.map(found => getOrCreate(found.name, found));
  const undecided = data.followed?.names.map(name => getOrCreate(name)) ?? asFound;
  categoryByImage = Array.from((data.followed ?? data).assignments, at => undecided[at]);
  applyDecisions(getOrCreate);
  for (const image of everyImage) categoryOf(image)[isPlaced(image) ? "placed" : "images"].push(image);
  findSuccessors(asFound);
  for (const category of all.values()) {
    const { name, images, placed } = category;
    category.href = hrefOf("category", name);
    category.size += images.length + placed.length;
    const isMerged = data.assignments[images[0]] !== data.assignments[images.at(-1)];
    if (isMerged) images.sort((a, b) => rank(a) - rank(b));
    if (category.size) formerMembers.set(category.href, images[0] ?? placed[0]);
  }
  current = [...new Set([...successors, ...all.values()])].filter(category => category.size).sort(bySize);
  byName = new Map(current.map(category => [normalise(category.name), category]));
  groupUnderHeadings();
}

/** Give each decided image its category and verdict. `getOrCreate(name)` returns a category. */
function applyDecisions(getOrCreate) {
  verdicts = everyImage.map(() => "");
  for (const { id, verdict, path: [name], time } of allDecisions().sort(inOrder)) {
    if (verdict === NO_DECISION) continue;
    for (const image of imagesWith(id)) {
      const category = getOrCreate(name);
      const wasSplitOff = verdict === "named" && time < data.followed?.time && categoryOf(image) !== category;
      if (wasSplitOff) continue; // It followed a later answer.
      categoryByImage[image] = category;
      verdicts[image] = verdict;
      if (verdict === "named" || verdict === "answered") Object.assign(category, { name, confirmed: true });
    }
  }
}

/** Make each found category a part of the category that has most of its unplaced images. */
function findSuccessors(asFound) {
  successors = data.categories.map((found, at) => {
    const unplaced = foundImages[at].filter(image => !isPlaced(image));
    const [largest] = [...Map.groupBy(unplaced, categoryOf).values()].sort((a, b) => b.length - a.length);
    const successor = largest ? categoryOf(largest[0]) : asFound[at];
    successor.parts.push(found);
    successor.size += found.size - foundImages[at].length; // the images that the page does not hold
    if (largest) formerMembers.set(hrefOf("category", found.name), largest[0]);
    return successor;
  });
}

/** Rebuild the tree. A name that the user gave is placed by that name. */
function groupUnderHeadings() {
  headings = data.headings.map(heading => ({ ...heading, href: hrefOf("heading", heading.name), size: 0 }));
  for (const heading of headings) heading.parent = headings[heading.parent];
  for (const category of current) {
    const { heading = headingByName.get(category.name), aliases, broader } = category.found ?? {};
    const above = pathTo(headings[heading]);
    Object.assign(category, { parent: above.at(-1), aliases, broader: broader ?? above.map(it => it.name) });
    for (const step of above) step.size += category.size;
  }
  buildTree([...headings.filter(heading => heading.size), ...current]);
}

/** Return the decisions that give all of a category's images a name. */
const naming = (category, name) => imagesOf(category).map(image => (
  { id: pictureId(image), verdict: isPlaced(image) ? verdicts[image] : "named", path: [name] }
));
