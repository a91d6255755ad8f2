// The search box and its results. The query's text is the only state: a filter's chip edits it.

const searchBox = $("#search");
const searchHref = query => hrefOf("search", query);
const exactFilter = node => literalFilter(node.name, [node]);
const filterLink = (filters, properties, ...text) =>
  h("a.chip", { href: searchHref(formatQuery(filters)), ...properties }, text);

/** Say how a filter was understood. */
function describeFilter({ terms, isNegated }) {
  const name = ({ text, nodes, name: matched }) => {
    if (!nodes.length) return `file name “${text}”`;
    const isBroader = nodes.some(node => node.broader?.map(foldName).includes(matched));
    return isBroader ? matched : nodes.map(node => node.name).join(" or ");
  };
  return (isNegated ? "not " : "") + terms.map(name).join(" or ");
}

const activeFilters = filters => chips("Filters", filters.map((filter, at) => filterLink(
  filters.toSpliced(at, 1),
  { className: "filter", ariaLabel: `Remove ${describeFilter(filter)}` },
  describeFilter(filter), " ✕",
)));

/** Offer the nodes that only some of `images` have, the most frequent first. */
function narrowingFilters(filters, images) {
  const isFound = new Uint8Array(data.keys.length);
  for (const image of images) isFound[image] = 1;
  const counts = new Map(report.search.nodes().map(node => (
    [node, imagesOf(node).reduce((count, image) => count + isFound[image], 0)]
  )));
  const narrows = ([node, count]) =>
    count > 0 && count < images.length && !node.children.some(child => counts.get(child) === count);
  const offer = ([node, count]) =>
    filterLink([...filters, exactFilter(node)], { ariaLabel: `Add ${node.name}` }, `+ ${node.name} `, small(number(count)));
  return chips("Narrow to", [...counts].filter(narrows).sort((a, b) => b[1] - a[1]), offer, wide.matches ? 10 : 4);
}

/** Explain why no image passes the filters, and offer searches that find some. */
function searchHints(filters) {
  const unknown = filters.filter(filter => !filter.isNegated && !filterImages([filter]).length);
  const respelled = unknown.flatMap(filter => nearNames(filter.terms[0].text, report.search.nodes()).slice(0, 5).map(
    node => filterLink(filters.with(filters.indexOf(filter), exactFilter(node)), {}, node.name),
  ));
  const shorter = filters.map((_, at) => filters.toSpliced(at, 1)).flatMap(rest => {
    const count = rest.length && filterImages(rest).length;
    return count ? filterLink(rest, {}, rest.map(describeFilter).join(", "), " ", small(counted(count, "image"))) : [];
  });
  const words = unknown.map(filter => `“${formatQuery([filter]).replace(/^"|"$/g, "")}”`).join(" or ");
  return [
    muted(unknown.length
      ? `No image has the ${report.search.noun} or file name ${words}. Try another or a broader word, or look in the tree.`
      : "No image passes every filter. Try removing one."),
    chips("Did you mean", respelled),
    chips("Try", shorter),
  ];
}

/** Return a test of whether a text has each word of the filters at the start of one of its words. */
function wordTest(filters) {
  const words = filters.flatMap(filter => filter.terms).flatMap(term => foldName(term.text).split(" "));
  // Scripts such as Chinese have no spaces between words.
  const atStart = form => (/^[a-z]/.test(form) ? "(?<![a-z])" : "") + form.replace(/\W/g, "\\$&");
  const patterns = words.map(word => new RegExp(wordForms(word).map(atStart).join("|")));
  return text => {
    const folded = foldName(text);
    return patterns.length > 0 && patterns.every(pattern => pattern.test(folded));
  };
}

/** Return the nodes that a single filter names, then those whose names or descriptions match. */
function matchingNodes(filters, matches) {
  const { nodes, text } = report.search;
  const named = filters.length === 1 ? filters[0].terms.flatMap(term => term.nodes) : [];
  const described = nodes().filter(node => matches(text(node))).sort(bySize);
  return [...new Set([...named, ...described.filter(node => matches(node.name)), ...described])];
}

/** Return the images, other than those `found`, whose keys contain the query or the names in it. */
function otherKeyMatches(query, filters, found) {
  const matches = new Set([...filterImages([literalFilter(query)]), ...filterImages(filters, true)]);
  for (const image of found) matches.delete(image);
  return [...matches];
}

function searchView(encoded = "") {
  const query = decodeName(encoded);
  if (document.activeElement !== searchBox) searchBox.value = query;
  const filters = parseQuery(query);
  const images = filterImages(filters);
  const byKey = otherKeyMatches(query, filters, images);
  const isPlain = filters.every(({ isNegated, terms }) => !isNegated && !terms.some(term => term.isExact && term.nodes.length));
  const matches = wordTest(filters);
  const nodes = isPlain ? matchingNodes(filters, matches) : [];
  const skipped = isPlain ? data.skipped.filter(row => matches(row.join(" "))) : [];
  const count = images.length + byKey.length;
  const hasOnlyCards = !count && nodes.length > 0;
  const caption = image => [fileName(image), small(report.caption(image))];
  const bySentence = data.isServed && query.trim() && sentenceSection(query, caption);
  if (bySentence && !count && !nodes.length && !skipped.length) return [title("Search ", small(`for ${query}`)), bySentence];
  return [
    title(hasOnlyCards ? report.search.kind : counted(count, "image"), query && [" ", small(`for ${query}`)]),
    data.keys.length < data.total &&
      muted(`Only ${number(data.keys.length)} of the ${number(data.total)} images are searched.`),
    !hasOnlyCards && activeFilters(filters),
    images.length ? narrowingFilters(filters, images) : !count && !nodes.length && searchHints(filters),
    section(report.search.kind, nodes.length, cards(nodes, images.length ? "div.cards.row" : "div.cards")),
    section("Images", images.length, grid(images, caption)),
    section("By file name", byKey.length, grid(byKey, caption)),
    section("Skipped", skipped.length, skippedList(skipped)),
    bySentence,
  ];
}

if (data.isServed) searchBox.placeholder = searchBox.ariaLabel = "Search by name, file or sentence";

searchBox.oninput = () => {
  const query = searchBox.value.trim();
  go(query ? searchHref(query) : "#", true);
};

searchBox.onkeydown = event => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  (main.querySelector(".tile") ?? main.querySelector("[tabindex='0'], a"))?.focus();
};

addEventListener("keydown", event => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  searchBox.select();
  searchBox.focus();
});
