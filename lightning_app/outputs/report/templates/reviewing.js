// Reviewing images in the viewer, with one key for each decision.

/** Create a button that `key` also presses. */
const keyButton = (key, text, onclick, className = "chip") => button(
  [h("kbd", { ariaHidden: "true" }, key), text],
  onclick,
  { id: `decision-${key}`, className, ariaKeyShortcuts: key },
);

/** Return the image that `needsReview` after a decision on `image`. The first follows the last. */
function nextToReview(image, needsReview) {
  const { images, at } = placeInList();
  const copies = imagesWith(pictureId(image));
  return [...images.slice(at), ...images.slice(0, at)].find(other => needsReview(other) && !copies.includes(other));
}

function reviewProgress(needsReview) {
  const left = listedImages().filter(needsReview).length;
  return h(`p.progress.${left ? "muted" : "notice"}`, {}, left ? `${number(left)} left to review` : "You have reviewed them all.");
}
