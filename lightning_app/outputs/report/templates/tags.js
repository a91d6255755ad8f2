// The tagging report's views.

const NO_TAG = { name: "no tag", href: "#untagged", size: 0, images: [] }; // on the map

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

const scoreText = (image, tag) => (verdictOf(image, tag) ? "✓ yours" : scoreAsText(scoresOf(image).get(tag)));

function tagView() {
  const tag = shownNode(allTags);
  if (!tag) return null;
  expand(tag.parent);
  const caption = image => [scoreText(image, tag), small(tagNames(image, tag))];
  const child = ({ href, name, size }) => h("a.chip", { href }, name, " ", small(number(size)));
  return [
    crumbs(tag),
    h("div.bar", {}, title(tag.name, " ", small(counted(tag.size, "image"))),
      filterLink([exactFilter(tag)], {}, "Add filters")),
    tag.definition && muted(tag.definition),
    chips("Kinds", tag.children, child, wide.matches ? 16 : 6),
    chips("Often with", coOccurringTags(tag).slice(0, 6), nodeChip),
    truncationNote(imagesOf(tag).length, tag.size, "tags.jsonl"),
    section("Tagged by you", tag.added.length, grid(tag.added, caption)),
    rankedSections(imagesOf(tag).slice(tag.added.length), ["Highest scores", "Lowest scores"], caption),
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
  const row = ([tag], at) => h("div.bar.tagged", {}, h("p.crumbs", {}, pathTo(tag).map(step)), !data.isPartial && removeButton(image, tag, at));
  const rows = mostSpecific(image).map(row);
  return [!data.isPartial && tagDecisions(image), rows.length ? rows : muted("No tag is likely.")];
}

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
    map: () => data.onMap.length &&
      mapView("Images with similar tags are close together.", image => otherTags(image)[0] ?? NO_TAG, tag => pathTo(tag)[0]),
    images: () => imagesView("Images", everyImage, data.total),
    untagged: () => imagesView("Images with no tag", everyImage.filter(isUntagged), untaggedCount()),
  },
  search: {
    kind: "Tags",
    noun: "tag",
    nodes: () => tags,
    text: tag => [tag.name, tag.definition, ...tag.aliases].join(" "),
    card: tagCard,
  },
  caption: tagNames,
  names: () => [...new Set(knownTags().sort(bySize).map(tag => tag.name))],
  selectionForm: tagSelectedForm,
  saving: { title: "Save tags", file: "corrections.json", text: tagCorrectionsFile },
});
