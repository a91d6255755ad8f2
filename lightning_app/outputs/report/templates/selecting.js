// Correcting many images at once. In selection mode, a click selects an image instead of opening it.
// The selection lasts across views and reloads.

const SELECTION_KEY = `selection-${data.identity}`;
const selected = new Set(tabMemory.get(SELECTION_KEY)?.flatMap(imagesWith));
const selection = $(".selection");

const SELECTABLE = ".tile:not(.example)";
let lastSelected; // the tile at which a range starts

function select(images, on) {
  for (const image of images) selected[on ? "add" : "delete"](image);
  showSelection();
}

/** Mark the selected tiles, count them, and remember them for a reload. */
function showSelection() {
  for (const tile of main.querySelectorAll(SELECTABLE)) tile.ariaPressed = selected.has(tile.image) || null;
  $("#selected").textContent = `${number(selected.size)} selected`;
  tabMemory.set(SELECTION_KEY, [...selected].map(pictureId));
}

function setSelecting(on) {
  if (!on && selection.contains(document.activeElement)) $("#select").focus();
  selection.hidden = !on;
  $("#select").ariaPressed = on;
  lastSelected = null;
  if (!on) selected.clear();
  showSelection();
  fill($("#selection-form"), on && report.selectionForm());
}

$("#select").onclick = () => setSelecting(selection.hidden);
$("#select-all").onclick = () => select(listedImages(), true);
$("#end-selection").onclick = () => setSelecting(false);

/** Return whether any image is selected, and tell the user if none is. */
function hasSelection() {
  if (!selected.size) announce("Select some images first.");
  return selected.size > 0;
}

/** Make the edit that `editOf(images)` returns for the selected images, and start a new selection. */
function correctSelected(editOf) {
  if (!hasSelection()) return;
  correct(editOf([...selected]));
  selected.clear();
  setSelecting(true);
  selection.querySelector("input").focus({ preventScroll: true });
}

main.addEventListener("click", event => {
  const tile = event.target.closest(SELECTABLE);
  if (selection.hidden || !tile) return;
  event.stopPropagation();
  const tiles = [...main.querySelectorAll(SELECTABLE)];
  const from = event.shiftKey && lastSelected?.isConnected ? lastSelected : tile;
  const [first, last] = [from, tile].map(end => tiles.indexOf(end)).sort((a, b) => a - b);
  select(tiles.slice(first, last + 1).map(({ image }) => image), !selected.has(tile.image));
  lastSelected = tile;
}, { capture: true });

addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && !target.matches("input") && !$("dialog[open]")) setSelecting(false);
});
