// The discovery report's views.

let headings, roots;

/** Hang the categories, as they now are, under their headings. */
function regroup() {
  headings = data.headings.map((heading, at) => ({ ...heading, href: `#heading/${at}`, size: 0 }));
  for (const heading of headings) heading.parent = headings[heading.parent];
  for (const category of current) {
    category.parent = headings[category.heading];
    for (const heading of lineage(category.parent)) heading.size += category.size;
  }
  roots = plant([...headings.filter(heading => heading.size), ...current]);
  drawTools();
}

const isRenamed = category => normalise(category.name) !== normalise(category.found.name);
const sureness = category => (category.changed ? 2 : category.confidence);
const alikeOf = category =>
  [...new Set(category.alike.map(id => resolve(categories[id])))].filter(other => other !== category && other.size);

function meter({ changed, confidence }) {
  if (changed) return h("span.pill.yours", {}, "✓ yours");
  const kind = confidence < 0.5 ? "span.pill.unsure" : "span.pill";
  return h(kind, { title: "The chance that this name is the right one" }, `${Math.round(100 * confidence)}% sure`);
}

const categoryCard = category => card({
  ...category,
  images: category.images.length ? category.images : category.arrivals,
  note: counted(category.size, "image"),
  meter: meter(category),
});

const ORDERS = {
  "Largest first": bySize,
  "Least sure first": (a, b) => sureness(a) - sureness(b),
  "By name": (a, b) => a.name.localeCompare(b.name),
};
let order = "Largest first";

function gallery(heading, shown) {
  const onchange = ({ target }) => {
    order = target.value;
    redraw();
  };
  const options = Object.keys(ORDERS).map(text => h("option", { selected: text === order }, text));
  return [
    h("div.bar", {}, heading, h("select", { id: "order", ariaLabel: "Order", onchange }, options)),
    cards(shown.toSorted(ORDERS[order])),
  ];
}

function headingView(at) {
  const heading = headings[at];
  if (!heading) return null;
  reveal({ parent: heading });
  const below = current.filter(category => lineage(category).includes(heading));
  const name = title(heading.name, " ", small(counted(below.length, "category", "categories")));
  return [crumbs(heading), gallery(name, below)];
}

function categoryView(id) {
  const category = resolve(categories[id]);
  if (!category?.size) return null;
  const { name, href, size, images, arrivals, found, parts } = category;
  history.replaceState(null, "", href);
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
      chips("Looks like", alikeOf(category).map(other => h("a.chip", { href: other.href }, other.name))),
    ),
    partly(images.length + arrivals.length, size, "images.csv"),
    section("Placed by you", arrivals.length, grid(arrivals)),
    endsAndRest(images, ["Typical", "Doubtful"]),
  ];
}

const homeName = image => homeOf(image).name;
const isDoubtful = image => (data.outliers[image] || data.scores[image] < 50) && !moved.has(image);

function doubtfulView() {
  const images = everyImage.filter(isDoubtful);
  images.sort((a, b) => data.outliers[b] - data.outliers[a] || data.scores[a] - data.scores[b]);
  return [
    title("Doubtful images"),
    muted("Outliers, which fit no category well, and then images that score under 0.5. Open one to move it."),
    grid(images, homeName),
  ];
}

function about(image) {
  const home = homeOf(image);
  const standing = moved.has(image)
    ? "placed by you"
    : `score ${(data.scores[image] / 100).toFixed(2)}${data.outliers[image] ? ", an outlier" : ""}`;
  const offer = ({ name }) => button(name, () => move([image], name), { className: "chip" });
  return [
    h("p", { role: "status" }, h("a", { href: home.href }, h("strong", {}, home.name)), " ", small(standing)),
    chips("Move to", alikeOf(home).map(offer)),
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
    map: () => mapView("Like images lie near each other, so categories that mingle may be one.", homeOf),
  },
  roots: () => roots,
  imagesOf: category => [...category.arrivals, ...category.images],
  search: {
    kind: "Categories",
    nodes: () => current,
    text: category => [
      lineage(category).map(node => node.name),
      category.parts.map(part => [part.name, part.synset, part.definition, part.runnersUp]),
    ].flat(Infinity).join(" "),
    card: categoryCard,
  },
  caption: homeName,
  about,
});
