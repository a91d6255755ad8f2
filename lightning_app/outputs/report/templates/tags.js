// The tagging report's views. Scores are a CSR matrix [images, tags]: `data.starts` has the row
// offsets, `data.columns` the tag indices, and `data.scores` the values in percent.

const tags = data.tags.map((tag, at) => ({ ...tag, id: at, href: `#tag/${at}` }));
for (const tag of tags) tag.parent = tags[tag.parent];
const roots = buildTree(tags);
const score = percent => (percent / 100).toFixed(2);

// Index the matrix by tag: its `entries` are positions in `data.scores`.
const entries = tags.map(() => []);
const imageOf = new Uint32Array(data.columns.length);
for (const image of everyImage) {
  const [first, last] = [data.starts[image], data.starts[image + 1]];
  imageOf.fill(image, first, last);
  for (let at = first; at < last; at++) entries[data.columns[at]].push(at);
}
tags.forEach((tag, at) => (tag.entries = entries[at]));

/** Return a tag's images, the highest score first. */
const imagesOf = tag => (tag.images ??= tag.entries
  .sort((a, b) => data.scores[b] - data.scores[a])
  .map(entry => imageOf[entry]));

/** Return an image's scores as a Map from tag to percent. */
function scoresOf(image) {
  const scores = new Map();
  for (let at = data.starts[image]; at < data.starts[image + 1]; at++) {
    scores.set(tags[data.columns[at]], data.scores[at]);
  }
  return scores;
}

/** Return an image's tags that are not parents of its other tags, as [tag, score], best first. */
function mostSpecific(image) {
  const scores = scoresOf(image);
  const parents = new Set([...scores.keys()].map(tag => tag.parent));
  return [...scores].filter(([tag]) => !parents.has(tag)).sort((a, b) => b[1] - a[1]);
}

const otherTags = (image, known) => mostSpecific(image).map(([tag]) => tag).filter(tag => tag !== known);
const tagNames = (image, known) => otherTags(image, known).map(tag => tag.name).join(", ");

/** Return the tags that occur most often on a tag's best images, excluding its descendants. */
function coOccurringTags(tag) {
  const others = imagesOf(tag).slice(0, 500).flatMap(image => otherTags(image, tag));
  return [...Map.groupBy(others, other => other)]
    .filter(([other, times]) => times.length > 1 && !pathTo(other).includes(tag))
    .sort((a, b) => b[1].length - a[1].length)
    .map(([other]) => other);
}

function tagCard(tag, used) {
  const note = [counted(tag.size, "image"), tag.parent?.name].filter(Boolean).join(" · ");
  return card({ ...tag, images: imagesOf(tag), note, used });
}

function overview() {
  // A tag adds nothing to the overview if one of its kinds has all of its images.
  const shown = tags.filter(tag => tag.children[0]?.size !== tag.size).sort(bySize);
  return [
    title("Tags"),
    muted(shown.length
      ? "The most common first. A tag’s images include those of its kinds."
      : "No image has a likely tag. Try a lower --threshold, or another --tree."),
    cards(shown),
  ];
}

function tagView(at) {
  const tag = itemAt(tags, at);
  if (!tag) return null;
  reveal(tag);
  const caption = image => [score(scoresOf(image).get(tag)), small(tagNames(image, tag))];
  const child = ({ href, name, size }) => h("a.chip", { href }, name, " ", small(number(size)));
  return [
    crumbs(tag),
    h("div.bar", {}, title(tag.name, " ", small(counted(tag.size, "image"))),
      filterLink([exactFilter(tag)], {}, "Add filters")),
    tag.definition && muted(tag.definition),
    chips("Kinds", tag.children, child, wide.matches ? 16 : 6),
    chips("Often with", coOccurringTags(tag).slice(0, 6).map(({ href, name }) => h("a.chip", { href }, name))),
    truncationNote(tag.entries.length, tag.size, "tags.jsonl"),
    rankedSections(imagesOf(tag), ["Surest", "Doubtful"], caption),
  ];
}

const imagesView = (name, images, all) =>
  [title(name), truncationNote(images.length, all, "tags.jsonl"), grid(images, tagNames)];

/** Return the viewer's details for an image: the path and scores of each most specific tag. */
function about(image) {
  const scores = scoresOf(image);
  // An ancestor's score is shown only if it differs from its child's.
  const step = (tag, at, path) => h("a", { href: tag.href }, tag.name,
    scores.get(tag) !== scores.get(path[at + 1]) && [" ", small(score(scores.get(tag)))]);
  const paths = mostSpecific(image).map(([tag]) => h("p.crumbs", {}, pathTo(tag).map(step)));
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
      "Images with similar tags are close together.",
      (image, at) => tags[data.topTags[at]],
      tag => pathTo(tag)[0],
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
    noun: "tag",
    nodes: () => tags,
    text: tag => [tag.name, tag.definition, ...tag.aliases].join(" "),
    broader: () => [],
    aliases: tag => tag.aliases,
    card: tagCard,
  },
  caption: tagNames,
  about,
});
