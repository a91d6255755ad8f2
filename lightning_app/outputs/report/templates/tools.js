// The header's buttons for corrections, their keys, and the dialog that saves them.

function drawTools() {
  const count = new Set(pendingDecisions().map(it => it.id)).size;
  $("#undo").ariaDisabled = $("#viewer-undo").ariaDisabled = !done.length;
  $("#redo").ariaDisabled = !undone.length;
  if (data.isServed) drawSaveState(count);
  else fill($("#save"), report.saving.title, count && h("span.count", {}, number(count)));
  fill($("#pending"), counted(count, "image"));
  for (const element of document.querySelectorAll(".file")) fill(element, report.saving.file);
  fill($("#names"));
}

$("#undo").onclick = $("#viewer-undo").onclick = undo;
$("#redo").onclick = redo;
$("#save").onclick = () => (!data.isServed || saveError) && $("#saving").showModal();
$("#download").onclick = () => {
  const { file, text } = report.saving;
  h("a", { href: URL.createObjectURL(new Blob([text()])), download: file }).click();
  announce(`Saved ${file}.`);
};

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
  if (!isZ || isTyping || $("#saving").open) return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
});
