// The discovery report's views.

let headings, roots;

const headingByName = new Map(data.headings.flatMap(({ names }, at) => names.map(name => [name, at])));
/** Return the index of a category's heading. A name that the user gave is placed by that name. */
const headingOf = category => (isRenamed(category) ? undefined : category.heading) ?? headingByName.get(category.name);

/** Rebuild the tree of headings from the current categories. */
function regroup() {
  headings = data.headings.map((heading, at) => ({ ...heading, href: `#heading/${at}`, size: 0 }));
  for (const heading of headings) heading.parent = headings[heading.parent];
  for (const category of current) {
    category.parent = headings[headingOf(category)];
    for (const heading of pathTo(category.parent)) heading.size += category.size;
  }
  roots = buildTree([...headings.filter(heading => heading.size), ...current]);
}

const confidenceOrder = category => (category.confirmed ? 2 : category.confidence);

/** Create the badge that shows a name's confidence, or that the user has confirmed the name. */
function meter({ confirmed, confidence }) {
  if (confirmed) return h("span.pill.yours", {}, "✓ yours");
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

function headingView(at) {
  const heading = itemAt(headings, at);
  if (!heading) return null;
  reveal({ parent: heading });
  const below = current.filter(category => pathTo(category).includes(heading));
  const name = title(heading.name, " ", small(counted(below.length, "category", "categories")));
  return [crumbs(heading), gallery(name, below)];
}

function categoryView(id) {
  const category = resolve(itemAt(categories, id));
  if (!category?.size) return null;
  const { name, href, size, images, found, parts } = category;
  redirect(href);
  reveal(category);
  const offer = other => {
    const merges = byName.has(normalise(other));
    const hint = `${merges ? "Merge into" : "Rename to"} ${other}`;
    return button([other, merges && small(" merge")], () => rename(category, other), { className: "chip", title: hint });
  };
  const offered = [found.name, ...found.runnersUp].filter(other => normalise(other) !== normalise(name));
  const others = parts.filter(part => part !== found).map(part => part.name);
  return [
    crumbs(category),
    title(name, " ", small(counted(size, "image")), " ", meter(category)),
    !isRenamed(category) && found.definition && muted(found.definition, " ", small(found.synset)),
    others.length > 0 && muted(`Includes ${others.join(", ")}.`),
    h(
      "div.panel",
      {},
      renameForm(category),
      chips("Or call it", offered.map(offer)),
      chips("Looks like", similarCategories(category).map(other => h("a.chip", { href: other.href }, other.name))),
    ),
    truncationNote(images.length + category.placed.length, size, "images.csv"),
    section("Placed by you", category.placed.length, grid(category.placed)),
    rankedSections(images, ["Typical", "Doubtful"]),
  ];
}

const categoryName = image => categoryOf(image).name;

function doubtfulView() {
  const images = everyImage.filter(isDoubtful);
  images.sort((a, b) => data.outliers[b] - data.outliers[a] || data.scores[a] - data.scores[b]);
  return [
    title("Doubtful images"),
    muted("Outliers, which fit no category well, and then images that score under 0.5. Open one to review them, with a key for each decision."),
    grid(images, categoryName),
  ];
}

/** Return the viewer's details for an image: its category, its score, and controls to move it. */
function about(image) {
  const category = categoryOf(image);
  const status = isConfirmed(image)
    ? "placed by you"
    : `score ${(data.scores[image] / 100).toFixed(2)}${data.outliers[image] ? ", an outlier" : ""}`;
  return [
    h("p", { role: "status" }, h("a", { href: category.href }, h("strong", {}, category.name)), " ", small(status)),
    imageDecisions(image),
  ];
}

start({
  title: () => `${counted(current.length, "category", "categories")} in ${counted(data.total, "image")}`,
  links: () => [
    ["#", "Categories", current.length],
    ["#map", "Map"],
    ["#doubtful", "Doubtful", everyImage.filter(isDoubtful).length],
  ],
  views: {
    "": () => gallery(title("Categories"), current),
    heading: headingView,
    category: categoryView,
    doubtful: doubtfulView,
    map: () => mapView("Similar images are close together.", categoryOf),
  },
  roots: () => roots,
  imagesOf: category => [...category.placed, ...category.images],
  search: {
    kind: "Categories",
    noun: "category",
    nodes: () => current,
    text: category => [
      pathTo(category).map(node => node.name),
      category.parts.map(part => [part.name, part.synset, part.definition, part.runnersUp]),
    ].flat(Infinity).join(" "),
    broader: category => (isRenamed(category) ? [] : category.found.broader ?? []),
    aliases: category => (isRenamed(category) ? [] : category.found.aliases ?? []),
    card: categoryCard,
  },
  caption: categoryName,
  about,
  isOutlier,
  names: () => current.map(category => category.name),
  selectionForm: moveSelectedForm,
  saving: { title: "Save labels", file: "labels.csv", choices: labelChoices },
});
