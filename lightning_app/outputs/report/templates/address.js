// The page's address and the browser's history. An address is #view/name, followed by ?image=key
// while an image is open. That image has a history entry, and so has a similar one opened from it.

/** What is shown: the `view`'s href, the `trail` of up to two open images, and an id for this `visit`. */
let address;

history.scrollRestoration = "manual"; // A list must be rendered before it can be scrolled.

const newVisit = () => Math.random().toString(36).slice(2);
/** Escape the lone surrogates of a file name that is not UTF-8, which a URL cannot hold. */
const keyInAddress = key => JSON.stringify(key).slice(1, -1);

const encodeName = name => encodeURIComponent(name.toWellFormed());
/** Unlike decodeURIComponent, this accepts whatever is typed. */
const decodeName = text => new URLSearchParams(`q=${text.replaceAll("&", "%26")}`).get("q");
const hrefOf = (view, ...names) => `#${view}/${names.map(encodeName).join("/")}`;
/** Return the one of these categories, headings or tags whose view is shown, if any. */
const shownNode = nodes => nodes.find(node => node.href === address.view);

// history.go() is asynchronous, so changes that follow it wait here until it has finished.
let postponed = null;
const changeHistory = change => (postponed ? postponed.push(change) : change());

/** Write an address to the history, with "pushState" or "replaceState". */
function record(method, { view, trail, visit } = address) {
  const query = trail.length ? `?${new URLSearchParams(trail.map(image => ["image", keyInAddress(data.keys[image])]))}` : "";
  changeHistory(() => history[method]({ visit }, "", view + query));
}

/** Show the view at `href`. While the user types a query, it keeps one history entry and the focus. */
function go(href, isTyping = false) {
  const replaces = isTyping ? address.view.startsWith("#search/") : href === address.view && !address.trail.length;
  rememberPlace();
  address = { view: href, trail: [], visit: newVisit() };
  record(replaces ? "replaceState" : "pushState");
  arrive(isTyping);
}

/** Change the href of the view that is being drawn, such as that of a merged category. */
function redirect(href) {
  if (href === address.view) return;
  address.view = href;
  record("replaceState");
}

/** Put the open images in the address, with a history entry for each. */
function recordTrail(trail) {
  if (trail.join() === address.trail.join()) return;
  const steps = trail.length - address.trail.length;
  address.trail = trail;
  if (steps < 0) {
    changeHistory(() => {
      postponed = [];
      history.go(steps);
    });
  }
  record(steps > 0 ? "pushState" : "replaceState");
}

/** Show what the browser's address names: on loading, after Back or Forward, or when it is typed. */
function followAddress() {
  const [typed, query] = location.hash.split(/\?(?=image=)/);
  const view = typed.replace(/(?<=\/)[^/]+/g, name => encodeName(decodeName(name))) || "#";
  const find = key => data.keys.findIndex(other => keyInAddress(other) === key);
  const trail = new URLSearchParams(query).getAll("image").slice(0, 2).map(find).filter(image => image >= 0);
  const previous = address;
  if (previous) rememberPlace();
  address = { view, trail, visit: history.state?.visit ?? newVisit() };
  if (!history.state) {
    record("replaceState", { ...address, trail: [] });
    trail.forEach((_, at) => record("pushState", { ...address, trail: trail.slice(0, at + 1) }));
  }
  if (address.visit === previous?.visit) syncViewer();
  else arrive();
}

addEventListener("popstate", () => {
  if (!postponed) return followAddress();
  const changes = postponed;
  postponed = null;
  changes.forEach(changeHistory);
});

addEventListener("click", event => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.defaultPrevented || event.shiftKey || hasModifier(event)) return;
  event.preventDefault();
  link.focus({ preventScroll: true }); // Safari does not focus a clicked link.
  go(link.getAttribute("href"));
});
