// The form in which the user types the name of a category or a tag.

const nameList = h("datalist", { id: "names" });

/**
 * Create a form with a button for each of `actions`, of which Enter presses the first. An action is
 * { verb(name), apply(name) }. `shortcut` is the key that leads to the form in the viewer.
 */
function nameForm({ id, label, value = "", shortcut = null, actions }) {
  const input = h("input", {
    id, defaultValue: value, ariaLabel: label, ariaKeyShortcuts: shortcut,
    placeholder: shortcut ? `${label} (${shortcut})` : label, autocomplete: "off", autocapitalize: "off",
  });
  const buttons = actions.map((action, at) => h("button", { id: `${id}-submit-${at}`, apply: action.apply }));
  // This is the form in which Python reads a name.
  const typed = () => input.value.toWellFormed().normalize("NFC").replace(/[\s\p{Cc}]+/gu, " ").trim();
  input.setAttribute("list", nameList.id);
  input.onfocus = () => {
    if (!nameList.firstChild) fill(nameList, report.names().map(name => h("option", { value: name })));
    input.select();
  };
  input.oninput = () => {
    input.setCustomValidity(normalise(typed()) ? "" : "Type a name.");
    actions.forEach(({ verb }, at) => (buttons[at].textContent = verb(typed())));
  };
  input.oninput();
  const onsubmit = event => {
    event.preventDefault();
    event.submitter.apply(typed());
  };
  return h("form.naming", { onsubmit }, input, buttons);
}
