// The viewer: one image in a dialog, which steps through a list of images.

const viewer = $("#viewer");

/** Functions of an image that return what the viewer shows about it, in order. */
const viewerParts = [image => h("div.about", {}, outcomeBar(), report.about(image)), similarRow];
/** The action for each `event.key` in the viewer, outside text fields. It gets the open image. */
const viewerKeys = { ArrowLeft: () => stepViewer(-1), ArrowRight: () => stepViewer(1) };

let viewing; // the arguments of the last call to `view`

/**
 * Open `images[at]` in the viewer. The arrow keys then move through `images`. If the view behind
 * does not list them, `origin` is the image of that view which led to them.
 */
function view(images, at, origin) {
  const image = images[at];
  viewing = { images, at, origin };
  const focused = viewer.open && document.activeElement.ariaLabel;
  const control = (text, ariaLabel, onclick, off) => button(text, onclick, { ariaLabel, ariaDisabled: off });
  const controls = [
    control("←", "Previous image", () => stepViewer(-1), at === 0),
    control("→", "Next image", () => stepViewer(1), at === images.length - 1),
    control("✕", "Close", closeViewer, false),
  ];
  fill(
    viewer,
    h("div.bar", {}, h("span.key", { role: "status" }, data.keys[image]),
      small(`${number(at + 1)} of ${number(images.length)}`), controls),
    h("div.large", {}, picture(image, [original(image), thumbnails.get(image)])),
    viewerParts.map(part => part(image)),
  );
  if (!viewer.open) viewer.showModal();
  (controls.find(control => control.ariaLabel === focused) ?? controls[1]).focus();
  recordImage(image);
}

/** Open an image of the current view, to step through all that the view lists. */
function openImage(image) {
  const listed = $("#canvas")?.imagesBeside(image) ?? listedImages();
  const images = listed.includes(image) ? listed : [image];
  view(images, images.indexOf(image));
}

function stepViewer(step) {
  const { images, at, origin } = viewing;
  if (images[at + step] !== undefined) view(images, at + step, origin);
}

/** Return the element behind the viewer that stands for its image, if there is one. */
const imageOpener = () => tileOf(viewing.origin ?? viewing.images[viewing.at]) ?? $("#canvas");

function closeViewer() {
  viewer.close();
  (imageOpener() ?? main).focus({ preventScroll: !imageOpener() });
  recordImage(undefined);
}

/** Open or close the viewer, as the address says. */
function syncViewer() {
  if (address.image !== undefined) openImage(address.image);
  else if (viewer.open) closeViewer();
}

// Browsers refuse changes to the history that come as fast as a held key repeats.
const MIN_REPEAT_MS = 150;
let lastKeyTime = 0;

viewer.onkeydown = event => {
  const isTaken = event.defaultPrevented || event.target.matches("input");
  if (isTaken || event.altKey || event.ctrlKey || event.metaKey || !Object.hasOwn(viewerKeys, event.key)) return;
  event.preventDefault();
  if (event.repeat && event.timeStamp - lastKeyTime < MIN_REPEAT_MS) return;
  lastKeyTime = event.timeStamp;
  viewerKeys[event.key](address.image);
};
viewer.redraw = next => {
  const { images, at, origin } = viewing;
  view(images, images.includes(next) ? images.indexOf(next) : at, origin);
};
viewer.addEventListener("click", ({ target }) => target === viewer && closeViewer());
viewer.addEventListener("cancel", closeViewer);
viewer.addEventListener("close", () => !viewer.open && address.image !== undefined && closeViewer());
