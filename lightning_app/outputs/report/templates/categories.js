// The discovery report's views.

let headings, roots;

/** Rebuild the tree of headings from the current categories. */
function regroup() {
  headings = data.headings.map((heading, at) => ({ ...heading, href: `#heading/${at}`, size: 0 }));
  for (const heading of headings) heading.parent = headings[heading.parent];
  for (const category of current) {
    category.parent = headings[category.heading];
    for (const heading of pathTo(category.parent)) heading.size += category.size;
  }
  roots = buildTree([...headings.filter(heading => heading.size), ...current]);
  drawTools();
}

const isRenamed = category => normalise(category.name) !== normalise(category.found.name);
const confidenceOrder = category => (category.changed ? 2 : category.confidence);
/** Return the current categories that look most like this one. */
const similarCategories = category =>
  [...new Set(category.similar.map(id => resolve(categories[id])))].filter(other => other !== category && other.size);

/** Create the badge that shows a name's confidence, or that the user has changed the category. */
function meter({ changed, confidence }) {
  if (changed) return h("span.pill.yours", {}, "✓ yours");
  const kind = confidence < 0.5 ? "span.pill.unsure" : "span.pill";
  return h(kind, { title: "The chance that this name is the right one" }, `${Math.round(100 * confidence)}% sure`);
}

const categoryCard = category => card({
  ...category,
  images: category.images.length ? category.images : category.movedIn,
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
  const { name, href, size, images, movedIn, found, parts } = category;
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
      nameForm({
        id: "name",
        label: "A new name, or a category to merge into",
        value: name,
        verb: (typed, taken) => (typed === name ? "Confirm" : taken && taken !== category ? "Merge" : "Rename"),
        apply: typed => rename(category, typed),
      }),
      chips("Or call it", offered.map(offer)),
      chips("Looks like", similarCategories(category).map(other => h("a.chip", { href: other.href }, other.name))),
    ),
    truncationNote(images.length + movedIn.length, size, "images.csv"),
    section("Placed by you", movedIn.length, grid(movedIn)),
    rankedSections(images, ["Typical", "Doubtful"]),
  ];
}

const categoryName = image => categoryOf(image).name;
const isDoubtful = image => (data.outliers[image] || data.scores[image] < 50) && !moved.has(image);

function doubtfulView() {
  const images = everyImage.filter(isDoubtful);
  images.sort((a, b) => data.outliers[b] - data.outliers[a] || data.scores[a] - data.scores[b]);
  return [
    title("Doubtful images"),
    muted("Outliers, which fit no category well, and then images that score under 0.5. Open one to move it."),
    grid(images, categoryName),
  ];
}

/** Return the viewer's details for an image: its category, its score, and controls to move it. */
function about(image) {
  const category = categoryOf(image);
  const status = moved.has(image)
    ? "placed by you"
    : `score ${(data.scores[image] / 100).toFixed(2)}${data.outliers[image] ? ", an outlier" : ""}`;
  const offer = ({ name }) => button(name, () => move([image], name), { className: "chip" });
  return [
    h("p", { role: "status" }, h("a", { href: category.href }, h("strong", {}, category.name)), " ", small(status)),
    chips("Move to", similarCategories(category).map(offer)),
    destinationForm("destination", () => [image]),
  ];
}

loadEdits();
regroup();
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
  imagesOf: category => [...category.movedIn, ...category.images],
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
});
