// The tagging report. An image's tags are the `columns` from its entry in `starts` to the next.

const tags = data.tags.map((tag, at) => ({ ...tag, id: at, href: `#tag/${at}` }));
for (const tag of tags) tag.parent = tags[tag.parent];
const roots = plant(tags);
const score = percent => (percent / 100).toFixed(2);

// The same scores, tag by tag: how often each is an image's most specific, and where it occurs.
const entries = tags.map(() => []);
const imageOf = new Uint32Array(data.columns.length);
const [leafCounts, lastAbove] = [new Uint32Array(tags.length), new Int32Array(tags.length).fill(-1)];
for (const image of everyImage) {
  const [first, last] = [data.starts[image], data.starts[image + 1]];
  imageOf.fill(image, first, last);
  for (let at = first; at < last; at++) {
    entries[data.columns[at]].push(at);
    const { parent } = data.tags[data.columns[at]];
    if (parent >= 0) lastAbove[parent] = image;
  }
  for (let at = first; at < last; at++) leafCounts[data.columns[at]] += lastAbove[data.columns[at]] !== image;
}
tags.forEach((tag, at) => Object.assign(tag, { entries: entries[at], asLeaf: leafCounts[at] }));

/** A tag's images, the surest first. */
const imagesOf = tag => (tag.images ??= tag.entries
  .sort((a, b) => data.scores[b] - data.scores[a])
  .map(entry => imageOf[entry]));

/** An image's scores, by tag. */
function scoresOf(image) {
  const scores = new Map();
  for (let at = data.starts[image]; at < data.starts[image + 1]; at++) {
    scores.set(tags[data.columns[at]], data.scores[at]);
  }
  return scores;
}

/** Those of an image's tags that have no child among them, as [tag, score], the surest first. */
function mostSpecific(image) {
  const scores = scoresOf(image);
  const parents = new Set([...scores.keys()].map(tag => tag.parent));
  return [...scores].filter(([tag]) => !parents.has(tag)).sort((a, b) => b[1] - a[1]);
}

const otherTags = (image, known) => mostSpecific(image).map(([tag]) => tag).filter(tag => tag !== known);
const tagNames = (image, known) => otherTags(image, known).map(tag => tag.name).join(", ");

/** The commonest most specific tags of a tag's surest images, but for its own kinds. */
function companions(tag) {
  const others = imagesOf(tag).slice(0, 500).flatMap(image => otherTags(image, tag));
  return [...Map.groupBy(others, other => other)]
    .filter(([other, times]) => times.length > 1 && !lineage(other).includes(tag))
    .sort((a, b) => b[1].length - a[1].length)
    .map(([other]) => other);
}

function tagCard(tag) {
  const note = [counted(tag.size, "image"), tag.parent?.name].filter(Boolean).join(" · ");
  return card({ ...tag, images: imagesOf(tag), note });
}

function overview() {
  const leaves = tags.filter(tag => tag.asLeaf).sort((a, b) => b.asLeaf - a.asLeaf);
  return [
    title("Tags"),
    muted(leaves.length
      ? "The images’ most specific tags, the commonest first. The tree has the broader ones too."
      : "No image has a likely tag. Try a lower --threshold, or another --tree."),
    cards(leaves),
  ];
}

function tagView(at) {
  const tag = tags[at];
  if (!tag) return null;
  reveal(tag);
  const caption = image => [score(scoresOf(image).get(tag)), small(tagNames(image, tag))];
  const child = ({ href, name, size }) => h("a.chip", { href }, name, " ", small(number(size)));
  return [
    crumbs(tag),
    title(tag.name, " ", small(counted(tag.size, "image"))),
    tag.definition && muted(tag.definition),
    chips("Kinds", tag.children.slice(0, 16).map(child)),
    chips("Often with", companions(tag).slice(0, 6).map(({ href, name }) => h("a.chip", { href }, name))),
    partly(tag.entries.length, tag.size, "tags.jsonl"),
    endsAndRest(imagesOf(tag), ["Surest", "Doubtful"], caption),
  ];
}

const imagesView = (name, images, all) =>
  [title(name), partly(images.length, all, "tags.jsonl"), grid(images, tagNames)];

function about(image) {
  const scores = scoresOf(image);
  // An ancestor's score is shown only where it says more than the next one's.
  const step = (tag, at, path) => h("a", { href: tag.href }, tag.name,
    scores.get(tag) !== scores.get(path[at + 1]) && [" ", small(score(scores.get(tag)))]);
  const paths = mostSpecific(image).map(([tag]) => h("p.crumbs", {}, lineage(tag).map(step)));
  return paths.length ? paths : muted("No tag is likely.");
}

start({
  title: () => `${counted(tags.length, "tag")} on ${counted(data.total, "image")}`,
  links: () => [
    ["#", "Tags"],
    ...(tags.length ? [["#map", "Map"]] : []),
    ["#images", "Images", data.total],
    ["#untagged", "Untagged", data.untagged],
  ],
  views: {
    "": overview,
    tag: tagView,
    map: () => tags.length && mapView(
      "Images with like tags lie near each other, with a colour for each branch of the tree.",
      (image, at) => tags[data.leading[at]],
      tag => lineage(tag)[0],
    ),
    images: () => imagesView("Images", everyImage, data.total),
    untagged: () => imagesView(
      "Images with no tag",
      everyImage.filter(image => data.starts[image] === data.starts[image + 1]),
      data.untagged,
    ),
  },
  roots: () => roots,
  imagesOf,
  search: {
    kind: "Tags",
    nodes: () => tags,
    text: tag => [tag.name, tag.definition, ...tag.aliases].join(" "),
    card: tagCard,
  },
  caption: tagNames,
  about,
});
