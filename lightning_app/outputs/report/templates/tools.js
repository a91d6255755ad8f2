// The header's buttons for corrections, their keys, and the dialog that saves them.

function drawTools() {
  const count = new Set(pendingDecisions().map(it => it.id)).size;
  $("#undo").ariaDisabled = $("#viewer-undo").ariaDisabled = !done.length;
  $("#redo").ariaDisabled = !undone.length;
  if (data.isServed) drawSaveState(count);
  else fill($("#save"), report.saving.title, count && h("span.count", {}, number(count)));
  fill($("#pending"), counted(count, "image"));
  for (const element of document.querySelectorAll(".file")) fill(element, report.saving.file);
}

$("#undo").onclick = $("#viewer-undo").onclick = undo;
$("#redo").onclick = redo;
$("#save").onclick = () => (!data.isServed || saveError) && $("#saving").showModal();
$("#download").onclick = () => {
  const { file, text } = report.saving;
  h("a", { href: URL.createObjectURL(new Blob([text()])), download: file }).click();
  isOnlyInMemory = false;
  announce(`Saved ${file}.`);
};

function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

// A click may put another control under the pointer. The rest of a double click must not press it.
let firstClicked;
addEventListener("click", event => {
  if (event.detail === 1) firstClicked = event.target;
  if (event.detail > 1 && event.target !== firstClicked) ignore(event);
}, { capture: true });

// Likewise, a key that is held after an edit must not make another.
let hasJustCorrected = false;
addEventListener("keydown", event => {
  if (!event.repeat) hasJustCorrected = false;
  if (hasJustCorrected) ignore(event);
}, { capture: true });

addEventListener("keydown", event => {
  const { target } = event;
  const isZ = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
  const isTyping = target === searchBox || hasTypedName(target);
  if (!isZ || isTyping || $("#saving").open) return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
});
