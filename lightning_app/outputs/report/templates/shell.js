// The frame that both reports share: drawing the address's view, and the list of skipped files.

/**
 * The object that categories.js or tags.js passes to `start`:
 *   title()     the page's heading
 *   links()     the views to offer, as [href, name, count]
 *   views       for each `name` in #name/argument, a function of the argument that returns the
 *               view's content, or a falsy value if the argument is unknown
 *   roots()     the top level of the tree
 *   imagesOf(n) the images of a category or a tag
 *   search      `kind` and `noun`, which say what a node is; `nodes()`; and for a node, its
 *               `card(node, used)`, the `text` that describes it, and the `broader` names and
 *               `aliases` that find it
 *   caption(i)  the text under an image in search results
 *   about(i)    the details that the viewer shows for an image
 *   isOutlier(i)     whether an image gets a badge, if any can
 *   names()          the names to offer while the user types one
 *   selectionForm()  the form that corrects the selected images
 *   saving           the `title` and the `choices()` of the save dialog, and the `file`'s name
 */
let report;

const main = $("main");
const wide = matchMedia("(min-width: 48rem)");
const title = (...text) => h("h2", {}, text);

/** Create a list of cards, which avoid repeating each other's images. */
function cards(nodes, kind = "div.cards") {
  const used = new Set();
  return lazyList(kind, nodes, node => report.search.card(node, used));
}

/** Create a note if the page lists only some of a view's images. */
const truncationNote = (listed, all, file) => listed < all &&
  muted(`This page lists ${number(listed)} of these ${number(all)} images. All are in ${file}.`);

function start(parts) {
  report = parts;
  Object.assign(report.views, { search: searchView, skipped: skippedView });
  loadEdits();
  regroup();
  drawTools();
  setSelecting(selected.size > 0);
  expandTopLevels(report.roots());
  followAddress();
}

/** Show a new address, at the place where the user left it, or else at its top. */
function arrive(isTyping = false) {
  if (!isTyping) {
    searchBox.value = "";
    searchBox.blur();
  }
  viewer.close();
  $("#outline").open = wide.matches;
  const isFirst = !$("#views").firstChild;
  draw();
  const place = rememberedPlace();
  if (place) restorePlace(place);
  else scrollTo(0, 0);
  if (!place && !isTyping && !isFirst) main.focus({ preventScroll: true });
  syncViewer();
}

/** Render the address's view, with the navigation links and the tree. */
function draw() {
  const [name, argument] = address.view.slice(1).split(/\/(.*)/);
  const content = Object.hasOwn(report.views, name) && report.views[name](argument);
  fill(
    main,
    pendingQuestion(),
    data.notice && h("p.notice", {}, data.notice),
    content || [h("p.notice", {}, "There is nothing at this address, so here is the overview."), report.views[""]()],
  );
  $("h1").textContent = report.title();
  document.title = `${report.title()} · imagetaxa`;
  const links = [...report.links(), ["#skipped", "Skipped", data.skippedCount]];
  fill($("#views"), links.map(([href, text, count]) => count !== 0 && h(
    "a",
    { href, ariaCurrent: href === address.view ? "page" : null },
    text, " ", count && small(number(count)),
  )));
  drawTree();
}

/** Expand a node's ancestors, so that it is visible in the tree. */
function reveal(node) {
  for (const ancestor of pathTo(node.parent)) opened.add(ancestor.href);
}

const skippedList = rows =>
  lazyList("ul.rows", rows, ([key, reason]) => h("li", {}, h("span.key", {}, key), " ", small(reason)));

const skippedView = () => [
  title(counted(data.skippedCount, "skipped file")),
  muted("They could not be read, so they are not in the results. skipped.csv lists them all."),
  skippedList(data.skipped),
];

wide.onchange = () => ($("#outline").open = wide.matches);
$("#skip").onclick = () => main.focus();
