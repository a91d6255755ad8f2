// The viewer: one image in a dialog, which steps through a list of images.

const viewer = $("#viewer");

let viewing; // the arguments of the last call to `view`
const imageAt = ({ images, at }) => images[at];
/** Return the place in the list of the view behind, even while a similar image is shown. */
const placeInList = () => viewing.origin ?? viewing;

/**
 * Open `images[at]` in the viewer. The arrow keys then move through `images`. If these are similar
 * images, `origin` is the place in the view's list that led to them.
 */
function view({ images, at, origin }) {
  const image = images[at];
  if (origin && image === imageAt(origin)) return view(origin);
  const scrollTop = viewer.open && image === imageAt(viewing) ? viewer.scrollTop : 0;
  viewing = { images, at, origin };
  fill($("#key"), data.keys[image]);
  fill($("#position"), `${number(at + 1)} of ${number(images.length)}`);
  [$("#previous").ariaDisabled, $("#next").ariaDisabled] = [at === 0, at === images.length - 1];
  fill($(".large"), picture(image, [original(image), thumbnails.get(image)]));
  fill($("#outcome"));
  fill($("#details"), about(image));
  fill($(".similar"), similarRow(image));
  if (!viewer.open) viewer.showModal();
  if (!viewer.contains(document.activeElement)) $("#next").focus();
  viewer.scrollTop = scrollTop;
  recordTrail(origin ? [imageAt(origin), image] : [image]);
}

/** Return an image's place among all that the current view lists. */
function placeOf(image) {
  const listed = $("#canvas")?.imagesBeside(image) ?? listedImages();
  const images = listed.includes(image) ? listed : [image];
  return { images, at: images.indexOf(image) };
}

const openImage = image => view(placeOf(image));

/** Show the image `next` if the viewer's list has it, or else the same image again. */
function redrawViewer(next) {
  const { images } = placeInList();
  view(images.includes(next) ? { images, at: images.indexOf(next) } : viewing);
}

function stepViewer(step) {
  const next = { ...viewing, at: viewing.at + step };
  if (imageAt(next) !== undefined) view(next);
}

/** Return the element behind the viewer that stands for its image, if there is one. */
const imageOpener = () => tileOf(imageAt(placeInList())) ?? $("#canvas");

function closeViewer() {
  viewer.close();
  (imageOpener() ?? main).focus({ preventScroll: !imageOpener() });
  recordTrail([]);
}

/** Open or close the viewer, as the address says. */
function syncViewer() {
  const { trail } = address;
  if (!trail.length) return viewer.open && closeViewer();
  view({ images: trail, at: trail.length - 1, origin: viewer.open ? placeInList() : placeOf(trail[0]) });
}

// Browsers refuse changes to the history that come as fast as a held key repeats.
const MIN_REPEAT_MS = 150;
let lastKeyTime = 0;

/** Work the control in `scope` that has the pressed key as its shortcut. Only the arrows repeat. */
function pressShortcut(event, scope) {
  const control = scope.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}" i]`);
  if (!control || control.closest("[inert]") || event.defaultPrevented || hasModifier(event) || event.target.matches("input")) return;
  event.preventDefault();
  if (event.repeat && (!event.key.startsWith("Arrow") || event.timeStamp - lastKeyTime < MIN_REPEAT_MS)) return;
  lastKeyTime = event.timeStamp;
  if (control.matches("input")) control.focus();
  else control.click();
}

viewer.onkeydown = event => pressShortcut(event, viewer);
$("#previous").onclick = () => stepViewer(-1);
$("#next").onclick = () => stepViewer(1);
$("#close").onclick = closeViewer;
// The dialog is the target of a click on its backdrop, but also of a drag between two of its parts.
let isBackdropPressed = false;
viewer.addEventListener("pointerdown", ({ target }) => (isBackdropPressed = target === viewer));
viewer.addEventListener("click", ({ target }) => isBackdropPressed && target === viewer && closeViewer());
viewer.addEventListener("cancel", closeViewer);
viewer.addEventListener("close", () => !viewer.open && address.trail.length && closeViewer());
