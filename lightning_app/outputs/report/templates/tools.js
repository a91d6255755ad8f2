// The header's buttons for corrections, and the dialog that saves them.

const historyButton = (text, action, list, id) => button(text, action, { id, ariaDisabled: !list.length });

function drawTools() {
  const count = edits.length > 0 && h("span.count", {}, number(edits.length));
  fill(
    $("#tools"),
    selectButton,
    historyButton("Undo", undo, edits, "undo"),
    historyButton("Redo", redo, undone, "redo"),
    button([report.saving.title, count], openSaveDialog, { id: "save", className: "primary" }),
    fill(nameList),
  );
}

/** Open the dialog that offers `report.saving.choices()`, each { label, note, text(), isEmpty, usage }. */
function openSaveDialog() {
  const { title: heading, file, choices } = report.saving;
  const [offered, usage] = [choices(), h("div.usage", {})];
  let chosen;
  const choose = choice => {
    chosen = choice;
    fill(usage, choice.usage.map(([purpose, command]) => [purpose && muted(purpose), command && h("pre", {}, command)]));
  };
  const option = (choice, at) => h(
    "label",
    {},
    h("input", {
      type: "radio", name: "scope", checked: !at, hidden: offered.length === 1, disabled: choice.isEmpty,
      onchange: () => choose(choice),
    }),
    h("span", {}, choice.label, " ", small(choice.note)),
  );
  const save = () => {
    h("a", { href: URL.createObjectURL(new Blob([chosen.text()])), download: file }).click();
    dialog.close();
    announce(`Saved ${file}.`);
  };
  choose(offered[0]);
  const dialog = h(
    "dialog.saving",
    { ariaLabel: heading, onclose: () => dialog.remove() },
    title(heading),
    offered.map(option),
    usage,
    h("div.bar", {}, button("Cancel", () => dialog.close()),
      button(`Download ${file}`, save, { className: "primary", autofocus: true, disabled: chosen.isEmpty })),
  );
  document.body.append(dialog);
  dialog.showModal();
}
