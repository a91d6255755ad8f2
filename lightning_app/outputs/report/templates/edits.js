// The list of the user's edits: storing, undoing and redoing them. Only the edits are stored. Each
// report defines `replay()`, which computes its results from them, and `regroup()`, for its tree.

const STORAGE_KEY = `imagetaxa-corrections-v2-${data.identity}`;

let edits = []; // Each has a `message` that says what it did.
let undone = [];

/** Normalise a name as Python's `normalise` does, to ignore case, `_`, `-` and spacing. */
const normalise = name => name.toUpperCase().toLowerCase().replace(/[\s_-]+/g, " ").trim();
const describeImages = images => (images.length === 1 ? fileName(images[0]) : counted(images.length, "image"));

/** Make an edit. If the viewer is open, it then shows the image `next`, or else the same one. */
function correct(edit, next) {
  edits.push(edit);
  undone = [];
  hasJustCorrected = true;
  commit(`${edit.message}.`, next);
}

function undo() {
  if (!edits.length) return;
  undone.push(edits.pop());
  commit(`Undone: ${undone.at(-1).message}.`, undone.at(-1).images?.[0]);
}

function redo() {
  if (!undone.length) return;
  edits.push(undone.pop());
  commit(`Redone: ${edits.at(-1).message}.`, edits.at(-1).images?.[0]);
}

function commit(message, next) {
  replay();
  const warning = storeEdits() ? "" : " This browser cannot store changes: save them before you leave.";
  redraw(next);
  announce(message + warning);
}

/** Save the edits in localStorage. Return false if it is disabled or full. */
function storeEdits() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([edits, undone]));
    return true;
  } catch {
    return false;
  }
}

/** Load and replay the stored edits, or start with none if they are invalid. */
function loadEdits() {
  try {
    [edits, undone] = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? [[], []];
    replay();
  } catch {
    [edits, undone] = [[], []];
    replay();
  }
}

/** Redraw the page, keeping the scroll position and the focus. `next` is as for `correct`. */
function redraw(next) {
  const [place, focused] = [currentPlace(), document.activeElement];
  regroup();
  draw();
  drawTools();
  restorePlace(place);
  if (viewer.open) viewer.redraw(next);
  // After a decision, a text field must not take the keys that decide about the next image.
  const hasMovedOn = viewer.open && next !== undefined && focused.matches("input");
  if (!hasMovedOn) (focused.isConnected ? focused : document.getElementById(focused.id))?.focus({ preventScroll: true });
}

// An edit changes what is under the pointer, so the rest of a double click must not act on that.
let hasJustCorrected = false;

for (const type of ["click", "keydown"]) {
  addEventListener(type, event => {
    hasJustCorrected &&= event.detail > 1 || event.repeat === true;
    if (!hasJustCorrected) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}

addEventListener("keydown", event => {
  const { target } = event;
  const isZ = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
  const isTyping = target.matches(".naming input") ? target.value !== target.defaultValue : target.matches("input");
  if (!isZ || isTyping || $(".saving")) return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
});

// The same report may be open in another tab.
addEventListener("storage", ({ key }) => {
  if (key !== STORAGE_KEY) return;
  loadEdits();
  redraw();
});
