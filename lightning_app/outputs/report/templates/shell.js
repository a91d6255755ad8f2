// The code that both reports share: routing by URL hash, search, and the list of skipped files.

/**
 * The object that categories.js or tags.js passes to `start`:
 *   title()     the page's heading
 *   links()     the views to offer, as [href, name, count]
 *   views       for each `name` in #name/argument, a function of the argument that returns the
 *               view's content, or a falsy value if the argument is unknown
 *   roots()     the top level of the tree
 *   imagesOf(n) the images of a category or a tag
 *   search      { kind, nodes(), text(node), card(node) }
 *   caption(i)  the text under an image in search results
 *   about(i)    the details that the viewer shows for an image
 */
let report;

const main = $("main");
const searchBox = $("#search");
const wide = matchMedia("(min-width: 48rem)");
const title = (...text) => h("h2", {}, text);
const cards = nodes => lazyList("div.cards", nodes, report.search.card);

/** Create a note if the page lists only some of a view's images. */
const truncationNote = (listed, all, file) => listed < all &&
  muted(`This page lists ${number(listed)} of these ${number(all)} images. All are in ${file}.`);

function start(parts) {
  report = parts;
  Object.assign(report.views, { search: searchView, skipped: skippedView });
  expandTopLevels(report.roots());
  $("#outline").open = wide.matches;
  draw();
}

/** Render the view that the URL hash selects, with the navigation links and the tree. */
function draw() {
  const [name, argument] = location.hash.slice(1).split("/");
  const content = Object.hasOwn(report.views, name) && report.views[name](argument);
  fill(main, data.notice && h("p.notice", {}, data.notice), content || report.views[""]());
  $("h1").textContent = report.title();
  document.title = `${report.title()} · imagetaxa`;
  const links = [...report.links(), ["#skipped", "Skipped", data.skippedCount]];
  fill($("#views"), links.map(([href, text, count]) => count !== 0 && h(
    "a",
    { href, ariaCurrent: href === (location.hash || "#") ? "page" : null },
    text, " ", count && small(number(count)),
  )));
  drawTree();
}

/** Expand a node's ancestors, so that it is visible in the tree. */
function reveal(node) {
  for (const ancestor of pathTo(node.parent)) opened.add(ancestor.href);
}

function searchView(encoded = "") {
  const query = new URLSearchParams(`q=${encoded}`).get("q");
  if (document.activeElement !== searchBox) searchBox.value = query;
  const { kind, nodes, text } = report.search;
  const { matches, images } = matcher(query, nodes(), report.imagesOf);
  const inName = node => matches(node.name);
  const found = nodes().filter(node => matches(text(node))).sort((a, b) => inName(b) - inName(a) || bySize(a, b));
  const skipped = data.skipped.filter(row => matches(row.join(" ")));
  const count = found.length + images.length + skipped.length;
  return [
    title(`${counted(count, "result")} for “${query}”`),
    data.keys.length < data.total &&
      muted(`Only ${number(data.keys.length)} of the ${number(data.total)} file names are searched.`),
    section(kind, found.length, cards(found)),
    section("Images", images.length, grid(images, image => [fileName(image), small(report.caption(image))])),
    section("Skipped", skipped.length, skippedList(skipped)),
  ];
}

const skippedList = rows =>
  lazyList("ul.rows", rows, ([key, reason]) => h("li", {}, h("span.key", {}, key), " ", small(reason)));

const skippedView = () => [
  title(counted(data.skippedCount, "skipped file")),
  muted("They could not be read, so they are not in the results. skipped.csv lists them all."),
  skippedList(data.skipped),
];

searchBox.oninput = () => {
  const query = searchBox.value.trim().toWellFormed();
  const change = location.hash.startsWith("#search/") ? "replaceState" : "pushState";
  history[change](null, "", query ? `#search/${encodeURIComponent(query)}` : "#");
  draw();
  scrollTo(0, 0);
};

searchBox.onkeydown = event => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  main.querySelector("[tabindex='0']")?.focus();
};

addEventListener("hashchange", () => {
  searchBox.value = "";
  if (document.activeElement === searchBox) searchBox.blur();
  viewer.close();
  $("#outline").open = wide.matches;
  draw();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

addEventListener("keydown", event => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  searchBox.select();
  searchBox.focus();
});

wide.onchange = () => ($("#outline").open = wide.matches);
$("#skip").onclick = () => main.focus();
