// The tagging report's views.

const NO_TAG = { name: "no tag", href: "#untagged", size: 0, images: [] }; // on the map
const score = percent => (percent / 100).toFixed(2);

let roots;
const regroup = () => (roots = buildTree(tags));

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

const scoreText = (image, tag) => (verdictOf(image, tag) ? "✓ yours" : score(scoresOf(image).get(tag)));

function tagView(at) {
  const tag = itemAt(allTags, at);
  if (!tag) return null;
  reveal(tag);
  const caption = image => [scoreText(image, tag), small(tagNames(image, tag))];
  const child = ({ href, name, size }) => h("a.chip", { href }, name, " ", small(number(size)));
  return [
    crumbs(tag),
    h("div.bar", {}, title(tag.name, " ", small(counted(tag.size, "image"))),
      filterLink([exactFilter(tag)], {}, "Add filters")),
    tag.definition && muted(tag.definition),
    chips("Kinds", tag.children, child, wide.matches ? 16 : 6),
    chips("Often with", coOccurringTags(tag).slice(0, 6).map(({ href, name }) => h("a.chip", { href }, name))),
    truncationNote(imagesOf(tag).length, tag.size, "tags.jsonl"),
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
    scores.get(tag) !== scores.get(path[at + 1]) && [" ", small(scoreText(image, tag))]);
  const row = ([tag], at) => h("div.bar.tagged", {}, h("p.crumbs", {}, pathTo(tag).map(step)), removeButton(image, tag, at));
  const rows = mostSpecific(image).map(row);
  return [tagDecisions(image), rows.length ? rows : muted("No tag is likely.")];
}

/** Return the tag under which the map shows its `at`-th dot. */
const mapTag = (image, at) => (verdicts.has(image) ? mostSpecific(image)[0]?.[0] ?? NO_TAG : allTags[data.topTags[at]]);

start({
  title: () => `${counted(tags.length, "tag")} on ${counted(data.total, "image")}`,
  links: () => [
    ["#", "Tags"],
    ...(data.onMap.length ? [["#map", "Map"]] : []),
    ["#images", "Images", data.total],
    ["#untagged", "Untagged", untaggedCount()],
  ],
  views: {
    "": overview,
    tag: tagView,
    map: () => data.onMap.length && mapView(
      "Images with similar tags are close together.",
      mapTag,
      tag => pathTo(tag)[0],
    ),
    images: () => imagesView("Images", everyImage, data.total),
    untagged: () => imagesView("Images with no tag", everyImage.filter(isUntagged), untaggedCount()),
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
  names: () => [...tags.toSorted(bySize), ...allTags.filter(tag => !tag.size)].map(tag => tag.name),
  selectionForm: tagSelectedForm,
  saving: { title: "Save tags", file: "corrections.json", choices: tagChoices },
});
