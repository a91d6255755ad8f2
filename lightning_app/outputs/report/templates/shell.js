// The frame that all reports share: drawing the address's view, and the list of skipped files.

/**
 * Each report defines `roots`, the top level of its tree, `imagesOf(node)`, for a category or a tag,
 * and `about(image)`, the viewer's details. It passes the rest to `start`:
 *   title()     the page's heading
 *   links()     the views to offer, as [href, name, count]
 *   views       for each `name` in #name/argument, a function of the argument that returns the
 *               view's content, or a falsy value if the argument is unknown
 *   search      `kind` and `noun`, which say what a node is; `nodes()`; and for a node, its
 *               `card(node, used)` and the `text` that describes it
 *   caption(i)  the text under an image in search results
 *   isOutlier(i)     whether an image gets a badge, if any can
 *   listed()         the images of a view, if they are not those of its grids
 *   names()          the names to offer while the user types one
 *   selectionForm()  the form that corrects the selected images
 *   onSaved(reply)   takes the server's reply to the latest decisions, if it needs it
 *   saving           the save dialog's `title`, and the name and the `text()` of its `file`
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
  $("#tools").hidden = $(".outcome").hidden = !!data.isPartial;
  loadDecisions();
  drawTools();
  setSelecting(selected.size > 0);
  expandTopLevels(roots);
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
  $("h1").textContent = `${data.isPartial ? "Partial: " : ""}${report.title()}`;
  document.title = `${$("h1").textContent} · imagetaxa`;
  const links = [...report.links(), ["#skipped", "Skipped", data.skippedCount]];
  fill($("#views"), links.map(([href, text, count]) => count !== 0 && h(
    "a",
    { href, ariaCurrent: href === address.view ? "page" : null },
    text, " ", count && small(number(count)),
  )));
  drawTree();
}

/** Draw the page after a change, keeping the scroll position and the focus. `next` is as for `commit`. */
function redraw(next) {
  const [place, focused] = [currentPlace(), document.activeElement];
  fill($("#names")); // A field lists them again when it gets the focus.
  draw();
  drawTools();
  restorePlace(place);
  if (viewer.open) redrawViewer(next);
  // After a decision, a text field must not take the keys that decide about the next image.
  const hasMovedOn = viewer.open && next !== undefined && focused.matches("input");
  if (!hasMovedOn) (focused.isConnected ? focused : document.getElementById(focused.id))?.focus({ preventScroll: true });
}

/** Redraw after a change that came from the server or another tab. The user may be typing a name. */
function redrawInBackground() {
  const [field, outcome] = [document.activeElement, $("#outcome").textContent];
  redraw();
  $("#outcome").textContent = outcome;
  if (hasTypedName(field)) resumeTyping(field);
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
