// The discovery report's views.

const confidenceOrder = category => (category.confirmed ? 2 : category.found.confidence);

/** Create the badge that shows a name's confidence, or that the user has confirmed the name. */
function meter({ confirmed, found }) {
  if (confirmed) return h("span.pill.yours", {}, "✓ yours");
  const { confidence } = found;
  const kind = confidence < 0.5 ? "span.pill.unsure" : "span.pill";
  return h(kind, { title: "The chance that this name is the right one" }, `${Math.round(100 * confidence)}% sure`);
}

const categoryCard = category => card({
  ...category,
  images: category.images.length ? category.images : category.placed,
  note: counted(category.size, "image"),
  meter: meter(category),
});

const ORDERS = {
  "Largest first": bySize,
  "Least sure first": (a, b) => confidenceOrder(a) - confidenceOrder(b),
  "By name": (a, b) => a.name.localeCompare(b.name),
};

/** Show categories as cards, with a menu that sets their order. */
function gallery(heading, shown) {
  const order = tabMemory.get("order") ?? "Largest first";
  const onchange = ({ target }) => {
    tabMemory.set("order", target.value);
    redraw();
  };
  const options = Object.keys(ORDERS).map(text => h("option", { selected: text === order }, text));
  return [
    h("div.bar", {}, heading, h("select", { id: "order", ariaLabel: "Order", onchange }, options)),
    cards(shown.toSorted(ORDERS[order])),
  ];
}

function headingView() {
  const heading = shownNode(headings);
  if (!heading) return null;
  expand(heading);
  const below = current.filter(category => pathTo(category).includes(heading));
  const name = title(heading.name, " ", small(counted(below.length, "category", "categories")));
  return [crumbs(heading), gallery(name, below)];
}

function categoryView(encodedName = "") {
  // The address of a renamed or merged category leads to where its images went.
  const category = shownNode(current) ?? categoryNamed(decodeName(encodedName)) ?? categoryOf(formerMembers.get(address.view));
  if (!category) return null;
  const { name, href, size, images, found, parts } = category;
  redirect(href);
  expand(category.parent);
  const offer = other => {
    const merges = otherCategory(other, category);
    const hint = `${merges ? "Merge into" : "Rename to"} ${other}`;
    return button([other, merges && small(" merge")], () => rename(category, other), { className: "chip", title: hint });
  };
  const offered = [...new Set(parts.flatMap(part => [part.name, ...part.runnersUp]))].filter(it => it !== name);
  return [
    crumbs(category),
    title(name, " ", small(counted(size, "image")), " ", meter(category)),
    found?.definition && muted(found.definition, " ", small(found.synset)),
    parts.length > 1 && muted(`Merged from ${parts.map(part => part.name).join(", ")}.`),
    h(
      "div.panel",
      {},
      !data.isPartial && renameForm(category),
      !data.isPartial && chips("Or call it", offered, offer, 6),
      chips("Looks like", similarCategories(category), nodeChip),
    ),
    truncationNote(images.length + category.placed.length, size, "images.csv"),
    section("Placed by you", category.placed.length, grid(category.placed)),
    rankedSections(images, ["Most typical", "Least typical"]),
  ];
}

const categoryName = image => categoryOf(image).name;

function doubtfulView() {
  const images = everyImage.filter(isDoubtful);
  images.sort((a, b) => data.outliers[b] - data.outliers[a] || data.scores[a] - data.scores[b]);
  return [
    title("Doubtful images"),
    muted(`Outliers, which fit no category well, and then images that score under ${doubtfulScore() / 100}. Open one to review them, with a key for each decision.`),
    grid(images, categoryName),
  ];
}

/** Return the viewer's details for an image: its category, its score, and controls to move it. */
function about(image) {
  const category = categoryOf(image);
  const status = isPlaced(image)
    ? "placed by you"
    : `score ${scoreAsText(data.scores[image])}${data.outliers[image] ? ", an outlier" : ""}`;
  return [
    h("p", { role: "status" }, h("a", { href: category.href }, h("strong", {}, category.name)), " ", small(status)),
    !data.isPartial && imageDecisions(image),
  ];
}

start({
  title: () => `${counted(current.length, "category", "categories")} in ${counted(data.total, "image")}`,
  links: () => [
    ["#", "Categories", current.length],
    ...(data.isServed ? [["#review", "Review"], ["#check", "Spot check"]] : []),
    ["#map", "Map"],
    ["#doubtful", "Doubtful", everyImage.filter(isDoubtful).length],
  ],
  views: {
    "": () => gallery(title("Categories"), current),
    heading: headingView,
    category: categoryView,
    doubtful: doubtfulView,
    review: () => questionsView("What is this?", reviewParts),
    check: () => questionsView("Spot check", checkParts),
    map: () => mapView("Similar images are close together.", categoryOf),
  },
  search: {
    kind: "Categories",
    noun: "category",
    nodes: () => current,
    text: category => [
      pathTo(category).map(node => node.name),
      category.parts.map(part => [part.name, part.synset, part.definition, part.runnersUp]),
    ].flat(Infinity).join(" "),
    card: categoryCard,
  },
  caption: categoryName,
  isOutlier,
  onSaved,
  names: () => current.map(category => category.name),
  selectionForm: moveSelectedForm,
  saving: { title: "Save labels", file: "labels.csv", text: labelsFile },
});
