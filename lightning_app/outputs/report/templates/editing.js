// The controls for corrections: renaming, moving, undoing and saving.

const undoButton = button("Undo", () => undo());
const redoButton = button("Redo", () => redo());
const saveButton = button("Save labels", () => openSaveDialog(), { className: "primary" });
const nameList = h("datalist", { id: "names" });
fill($("#tools"), undoButton, redoButton, saveButton, nameList);

function correct(edit, message) {
  edits.push(edit);
  undone = [];
  commit(message);
}

function undo() {
  if (!edits.length) return;
  undone.push(edits.pop());
  commit(`Undid the change to “${undone.at(-1).name}”.`);
}

function redo() {
  if (!undone.length) return;
  edits.push(undone.pop());
  commit(`Redid the change to “${edits.at(-1).name}”.`);
}

/** Apply and store the current edits, redraw the page, and announce `message`. */
function commit(message) {
  replay();
  const warning = storeEdits() ? "" : " This browser cannot store changes: save the labels before you leave.";
  redraw();
  announce(message + warning);
}

/** Redraw the page, keeping the scroll position and the focus. */
function redraw() {
  const [top, focused] = [scrollY, document.activeElement];
  regroup();
  draw();
  const last = [...main.querySelectorAll(".grid, .cards")].at(-1);
  while (last && main.offsetHeight < top + innerHeight && last.grow());
  scrollTo(0, top);
  if (viewer.open) viewer.redraw();
  else if (!focused.isConnected) (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
}

function drawTools() {
  undoButton.ariaDisabled = !edits.length;
  redoButton.ariaDisabled = !undone.length;
  fill(saveButton, "Save labels", edits.length > 0 && h("span.count", {}, number(edits.length)));
  fill(nameList);
}

function rename(category, name) {
  const existing = byName.get(normalise(name));
  let message = `Renamed “${category.name}” to “${name}”.`;
  if (existing && existing !== category) message = `Merged “${category.name}” into “${existing.name}”.`;
  else if (name === category.name) message = `Confirmed “${name}”.`;
  correct({ category: category.id, name }, message);
}

function move(images, name) {
  if (!images.length) return announce("Select some images first.");
  const what = images.length === 1 ? fileName(images[0]) : counted(images.length, "image");
  correct({ images, name }, `Moved ${what} to “${name}”.`);
}

/** Create a form for a category name. `verb(text, categoryWithThatName)` labels its button. */
function nameForm({ id, label, value = "", verb, apply }) {
  const input = h("input", { id, value, ariaLabel: label, placeholder: label, autocomplete: "off" });
  const submit = h("button", { id: `${id}-submit` });
  const typed = () => input.value.trim().toWellFormed();
  input.setAttribute("list", nameList.id);
  input.onfocus = () => {
    if (!nameList.firstChild) fill(nameList, current.map(({ name }) => h("option", { value: name })));
    input.select();
  };
  input.oninput = () => {
    input.setCustomValidity(normalise(typed()) ? "" : "Type a name.");
    submit.textContent = verb(typed(), byName.get(normalise(typed())));
  };
  input.oninput();
  const onsubmit = event => {
    event.preventDefault();
    apply(typed());
  };
  return h("form.naming", { onsubmit }, input, submit);
}

/** Create a form that moves the images returned by `images()` to a category. */
const destinationForm = (id, images) => nameForm({
  id,
  label: "Any category, or a new one",
  verb: (typed, existing) => {
    if (!existing) return typed ? "Move to new" : "Move";
    return images().length && images().every(image => categoryOf(image) === existing) ? "Confirm" : "Move";
  },
  apply: typed => move(images(), typed),
});

/** Open the dialog that downloads labels.csv. */
function openSaveDialog() {
  const [changed, all] = [false, true].map(imagesToLabel);
  const option = (images, text, checked) => h(
    "label",
    {},
    h("input", { type: "radio", name: "scope", checked, disabled: !images.length, images }),
    h("span", {}, text, " ", small(counted(images.length, "image"))),
  );
  const save = () => {
    const { images } = dialog.querySelector(":checked");
    const href = URL.createObjectURL(new Blob([labelsFile(images)], { type: "text/csv" }));
    h("a", { href, download: "labels.csv" }).click();
    dialog.close();
    announce(`Saved ${counted(images.length, "label")}. Run again with --labels labels.csv.`);
  };
  const dialog = h(
    "dialog.saving",
    { ariaLabel: "Save labels", onclose: () => dialog.remove() },
    title("Save labels"),
    option(changed, "The categories that you changed. The others are discovered again.", edits.length > 0),
    option(all, "Every category, as it is now.", !edits.length),
    h("p", {}, "Then run your command again with"),
    h("pre", {}, "--labels labels.csv"),
    muted(`If it has --k, make that ${current.length}. If it has --into, leave that out.`),
    h("div.bar", {}, button("Cancel", () => dialog.close()),
      button("Download labels.csv", save, { className: "primary", autofocus: true })),
  );
  document.body.append(dialog);
  dialog.showModal();
}

addEventListener("keydown", event => {
  const isZ = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
  if (!isZ || event.target.matches("input") || $(".saving")) return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
});

// The same report may be open in another tab.
addEventListener("storage", ({ key }) => {
  if (key !== STORAGE_KEY) return;
  undone = [];
  loadEdits();
  redraw();
});
