// Moving many images at once. While selecting, a click on an image marks it and opens nothing.

const selectButton = button("Select", () => setSelecting(selection.hidden), { ariaPressed: false });
const selectionCount = h("strong", { role: "status" });
const selection = h("div.selection", { hidden: true, role: "group", ariaLabel: "Selection" });
$("#tools").prepend(selectButton);
main.after(selection);

const marked = () => [...main.querySelectorAll(".tile[aria-pressed='true']")];
const countMarked = () => (selectionCount.textContent = `${number(marked().length)} selected`);
let lastMarked;

function setSelecting(on) {
  if (!on && selection.contains(document.activeElement)) selectButton.focus();
  for (const tile of marked()) tile.ariaPressed = null;
  [selection.hidden, selectButton.ariaPressed, lastMarked] = [!on, on, null];
  countMarked();
  const form = destinationForm("destinations", () => marked().map(tile => tile.image));
  fill(selection, on && [selectionCount, form, button("Done", () => setSelecting(false))]);
}

main.addEventListener("click", event => {
  const tile = event.target.closest(".tile");
  if (selection.hidden || !tile) return;
  event.stopPropagation();
  const tiles = [...main.querySelectorAll(".tile")];
  const from = event.shiftKey && lastMarked?.isConnected ? lastMarked : tile;
  const [first, last] = [from, tile].map(end => tiles.indexOf(end)).sort((a, b) => a - b);
  const on = tile.ariaPressed !== "true";
  for (const other of tiles.slice(first, last + 1)) other.ariaPressed = on;
  lastMarked = tile;
  countMarked();
}, { capture: true });

// The marks are on the tiles, and go with them.
new MutationObserver(countMarked).observe(main, { childList: true });

addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !$("dialog[open]")) setSelecting(false);
});
