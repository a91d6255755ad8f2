// The form in which the user types the name of a category or a tag.

/** Remove case as Python's `casefold` does: `ß` matches `ss`, but the Turkish `ı` does not match `i`. */
const casefold = text => text.toLowerCase().replace(/[^ı]+/g, part => part.toUpperCase().toLowerCase());
/** Normalise a name as Python's `normalise` does, to ignore case, `_`, `-` and spacing. */
const normalise = name => casefold(name.normalize("NFC")).replace(/[\s_-]+/g, " ").trim();

/**
 * Create a form with a button for each of `actions`, of which Enter presses the first. An action is
 * { verb(name), apply(name) }, and is hidden without a verb. `shortcut` is its key in the viewer.
 */
function nameForm({ id, label, value = "", shortcut = null, actions }) {
  const input = h("input", {
    id, defaultValue: value, ariaLabel: label, ariaKeyShortcuts: shortcut,
    placeholder: shortcut ? `${label} (${shortcut})` : label, autocomplete: "off", autocapitalize: "off",
  });
  const buttons = actions.map((action, at) => h("button", { id: `${id}-submit-${at}`, apply: action.apply }));
  // This is the form in which Python reads a name.
  const typed = () => input.value.toWellFormed().normalize("NFC").replace(/[\s\p{Cc}]+/gu, " ").trim();
  input.setAttribute("list", "names");
  input.onfocus = () => {
    if (!$("#names").firstChild) fill($("#names"), report.names().map(name => h("option", { value: name })));
    input.select();
  };
  input.oninput = () => {
    input.setCustomValidity(normalise(typed()) ? "" : "Type a name.");
    actions.forEach(({ verb }, at) => (buttons[at].hidden = !fill(buttons[at], verb(typed())).firstChild));
  };
  input.onkeydown = event => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.preventDefault(); // Esc leaves only the field, and not the viewer.
    input.value = value;
    input.oninput();
    buttons[0].focus();
  };
  input.oninput();
  const onsubmit = event => {
    event.preventDefault();
    event.submitter.apply(typed());
  };
  return h("form.naming", { onsubmit }, input, buttons);
}

const hasTypedName = element => element.matches(".naming input") && element.value !== element.defaultValue;

/** Copy the text and the caret of a name's field to the field that has replaced it, if any. */
function resumeTyping({ id, value, selectionStart, selectionEnd }) {
  const input = document.getElementById(id);
  if (!input) return;
  input.value = value;
  input.setSelectionRange(selectionStart, selectionEnd);
  input.oninput();
}
