// Moving many images at once. In selection mode, a click selects an image instead of opening it.

const selectButton = button("Select", () => setSelecting(selection.hidden), { ariaPressed: false });
const selectionCount = h("strong", { role: "status" });
const selection = h("div.selection", { hidden: true, role: "group", ariaLabel: "Selection" });
$("#tools").prepend(selectButton);
main.after(selection);

const selectedTiles = () => [...main.querySelectorAll(".tile[aria-pressed='true']")];
const updateSelectionCount = () => (selectionCount.textContent = `${number(selectedTiles().length)} selected`);
let lastSelected;

function setSelecting(on) {
  if (!on && selection.contains(document.activeElement)) selectButton.focus();
  for (const tile of selectedTiles()) tile.ariaPressed = null;
  [selection.hidden, selectButton.ariaPressed, lastSelected] = [!on, on, null];
  updateSelectionCount();
  const form = destinationForm("destinations", () => selectedTiles().map(tile => tile.image));
  fill(selection, on && [selectionCount, form, button("Done", () => setSelecting(false))]);
}

main.addEventListener("click", event => {
  const tile = event.target.closest(".tile");
  if (selection.hidden || !tile) return;
  event.stopPropagation();
  const tiles = [...main.querySelectorAll(".tile")];
  const from = event.shiftKey && lastSelected?.isConnected ? lastSelected : tile;
  const [first, last] = [from, tile].map(end => tiles.indexOf(end)).sort((a, b) => a - b);
  const on = tile.ariaPressed !== "true";
  for (const other of tiles.slice(first, last + 1)) other.ariaPressed = on;
  lastSelected = tile;
  updateSelectionCount();
}, { capture: true });

// The selection is stored on the tiles, so count it again when they are replaced.
new MutationObserver(updateSelectionCount).observe(main, { childList: true });

addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !$("dialog[open]")) setSelecting(false);
});
