// The page's address and the browser's history. An address is #view/argument, followed by
// ?image=key while an image is open. An open image has one history entry, after that of its view.

/** What is shown: the `view`'s href, the open `image` if any, and an id for this `visit` to it. */
let address;

history.scrollRestoration = "manual"; // A list must be rendered before it can be scrolled.

const newVisit = () => Math.random().toString(36).slice(2);
/** Escape the lone surrogates of a file name that is not UTF-8, which a URL cannot hold. */
const keyInAddress = key => JSON.stringify(key).slice(1, -1);

/** Return the item of `list` that an address's argument numbers, or undefined. */
const itemAt = (list, argument) => (/^\d+$/.test(argument) ? list[argument] : undefined);

// history.back() is asynchronous, so changes that follow it wait here until it has finished.
let postponed = null;
const changeHistory = change => (postponed ? postponed.push(change) : change());

/** Write an address to the history, with "pushState" or "replaceState". */
function record(method, { view, image, visit } = address) {
  const query = image === undefined ? "" : `?${new URLSearchParams({ image: keyInAddress(data.keys[image]) })}`;
  changeHistory(() => history[method]({ visit }, "", view + query));
}

/** Show the view at `href`. While the user types a query, it keeps one history entry and the focus. */
function go(href, isTyping = false) {
  const replaces = isTyping ? address.view.startsWith("#search/") : href === address.view && address.image === undefined;
  rememberPlace();
  address = { view: href, visit: newVisit() };
  record(replaces ? "replaceState" : "pushState");
  arrive(isTyping);
}

/** Change the href of the view that is being drawn, such as that of a merged category. */
function redirect(href) {
  if (href === address.view) return;
  address.view = href;
  record("replaceState");
}

/** Put the open image in the address, or take it out if `image` is undefined. */
function recordImage(image) {
  const before = address.image;
  if (image === before) return;
  address.image = image;
  if (image === undefined) {
    changeHistory(() => {
      postponed = [];
      history.back();
    });
  }
  record(before === undefined ? "pushState" : "replaceState");
}

/** Show what the browser's address names: on loading, after Back or Forward, or when it is typed. */
function followAddress() {
  const [view, query] = location.hash.split(/\?(?=image=)/);
  const key = new URLSearchParams(query).get("image");
  const found = key === null ? -1 : data.keys.findIndex(other => keyInAddress(other) === key);
  const previous = address;
  if (previous) rememberPlace();
  address = { view: view || "#", image: found < 0 ? undefined : found, visit: history.state?.visit ?? newVisit() };
  if (!history.state) {
    record("replaceState", { ...address, image: undefined });
    if (found >= 0) record("pushState");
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
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  link.focus({ preventScroll: true }); // Safari does not focus a clicked link.
  go(link.getAttribute("href"));
});
