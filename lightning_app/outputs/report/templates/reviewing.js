// Reviewing images in the viewer, with one key for each decision.

/** Create a button that `key` also presses. */
const decision = (key, text, onclick, className = "chip") => button(
  [h("kbd", { ariaHidden: "true" }, key), text],
  onclick,
  { id: `decision-${key}`, className, ariaKeyShortcuts: key },
);

/** Return the viewer's next image that `needsReview`, continuing from the start after the last. */
function nextToReview(needsReview) {
  const { images, at } = viewing;
  return [...images.slice(at + 1), ...images.slice(0, at)].find(needsReview);
}

/** Create the viewer's own message line and Undo, since those of the page are behind it. */
const outcomeBar = () => h(
  "div.bar.outcome",
  {},
  h("small", { id: "outcome", role: "status" }),
  historyButton("Undo", undo, edits, "viewer-undo"),
);

viewer.addEventListener("keydown", event => {
  const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.repeat || event.target.matches("input"));
  const controls = [...viewer.querySelectorAll("[aria-keyshortcuts]")];
  const control = isPlain && controls.find(({ ariaKeyShortcuts }) => ariaKeyShortcuts === event.key.toUpperCase());
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});
