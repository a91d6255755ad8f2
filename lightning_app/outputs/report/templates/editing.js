// The controls that correct categories: renaming, merging, moving and confirming.

const MAX_DESTINATIONS = 5;

function rename(category, name) {
  const existing = byName.get(normalise(name));
  let message = `Renamed “${category.name}” to “${name}”`;
  if (existing && existing !== category) message = `Merged “${category.name}” into “${existing.name}”`;
  else if (name === category.name) message = `Confirmed the name “${name}”`;
  correct({ category: category.id, name, message });
}

const renameForm = category => nameForm({
  id: "name",
  label: "A new name, or a category to merge into",
  value: category.name,
  actions: [{
    verb(name) {
      if (name === category.name) return "Confirm";
      return (byName.get(normalise(name)) ?? category) === category ? "Rename" : "Merge";
    },
    apply: name => rename(category, name),
  }],
});

function moveEdit(images, name) {
  const existing = byName.get(normalise(name));
  const [verb, place] = images.every(image => categoryOf(image) === existing) ? ["Confirmed", "as"] : ["Moved", "to"];
  return { images, name, message: `${verb} ${describeImages(images)} ${place} “${existing?.name ?? name}”` };
}

/** Create a form for the category to move images to. */
const destinationForm = (properties, apply) => nameForm({
  label: "Any category, or a new one",
  actions: [{ verb: name => (!name || byName.has(normalise(name)) ? "Move" : "Move to new"), apply }],
  ...properties,
});

const moveSelectedForm = () =>
  destinationForm({ id: "destinations" }, name => correctSelected(images => moveEdit(images, name)));

/** Return the current categories that look most like this one. */
const similarCategories = category =>
  [...new Set(category.similar.map(id => resolve(categories[id])))].filter(other => other !== category && other.size);

/** Return the likeliest other categories for an image: those of similar images come first. */
function destinations(image) {
  const own = categoryOf(image);
  const candidates = new Set([...similarImages(image).map(categoryOf), ...similarCategories(own)]);
  return [...candidates].filter(category => category !== own).slice(0, MAX_DESTINATIONS);
}

/** Create the viewer's controls for an image. Among doubtful images, a decision leads to the next. */
function imageDecisions(image) {
  const isReviewing = address.view === "#doubtful";
  const decide = name => correct(moveEdit([image], name), isReviewing ? nextToReview(isDoubtful) : undefined);
  return [
    isReviewing && !viewing.images.some(isDoubtful) && h("p.notice", {}, "You have reviewed them all."),
    h("div", {}, decision("Y", "This one is right", () => decide(categoryOf(image).name), "primary")),
    chips("Move to", destinations(image).map(({ name }, at) => decision(`${at + 1}`, name, () => decide(name)))),
    destinationForm({ id: "destination", shortcut: "M" }, decide),
  ];
}
