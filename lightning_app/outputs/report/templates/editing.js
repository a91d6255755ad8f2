// The controls that correct categories: renaming, merging, moving and confirming.

const MAX_DESTINATIONS = 5;

/** Return the category that has this name, unless it is `own`. */
const otherCategory = (name, own) => categoryNamed(name) !== own && categoryNamed(name);

/** Give the shown category a name. Another category of that name is merged with it, or swaps names. */
function rename(category, typed, swaps = false) {
  const other = otherCategory(typed, category);
  const name = other ? other.name : typed;
  const decisions = [...naming(category, name), ...(swaps ? naming(other, category.name) : [])];
  if (!decisions.length) return announce("This page holds none of the category’s images.");
  let message = name === category.name ? `Confirmed the name “${name}”` : `Renamed “${category.name}” to “${name}”`;
  if (other) message = swaps ? `Swapped “${category.name}” and “${name}”` : `Merged “${category.name}” into “${name}”`;
  redirect(hrefOf("category", name));
  correct({ message, decisions });
}

const renameForm = category => nameForm({
  id: "name",
  label: "A new name, or a category to merge into",
  value: category.name,
  actions: [
    {
      verb: name => (otherCategory(name, category) ? "Merge" : name === category.name ? "Confirm" : "Rename"),
      apply: name => rename(category, name),
    },
    { verb: name => otherCategory(name, category) && "Swap names", apply: name => rename(category, name, true) },
  ],
});

function moveEdit(images, typed) {
  const existing = categoryNamed(typed);
  const name = existing?.name ?? typed;
  const [verb, place] = images.every(image => categoryOf(image) === existing) ? ["Confirmed", "as"] : ["Moved", "to"];
  return {
    message: `${verb} ${describeImages(images)} ${place} “${name}”`,
    decisions: images.map(image => ({ id: pictureId(image), verdict: "placed", path: [name] })),
  };
}

/** Create a form for the category to move images to. */
const destinationForm = (properties, apply) => nameForm({
  label: "Any category, or a new one",
  actions: [{ verb: name => (!name || categoryNamed(name) ? "Move" : "Move to new"), apply }],
  ...properties,
});

const moveSelectedForm = () =>
  destinationForm({ id: "destinations" }, name => correctSelected(images => moveEdit(images, name)));

/** Return the current categories that look most like this one. */
const similarCategories = category =>
  [...new Set(category.parts[0]?.similar.map(at => successors[at]))].filter(other => other !== category && other.size);

/** Return the likeliest other categories for an image: those of similar images come first. */
function destinations(image) {
  const own = categoryOf(image);
  const candidates = new Set([...similarImages(image).map(categoryOf), ...similarCategories(own)]);
  return [...candidates].filter(category => category !== own).slice(0, MAX_DESTINATIONS);
}

/** Create the viewer's controls for an image. Among doubtful images, a decision leads to the next. */
function imageDecisions(image) {
  const isReviewing = address.view === "#doubtful";
  const decide = name => correct(moveEdit([image], name), isReviewing ? nextToReview(image, isDoubtful) : undefined);
  return [
    isReviewing && reviewProgress(isDoubtful),
    h("div", {}, keyButton("Y", "This one is right", () => decide(categoryOf(image).name), "primary")),
    chips("Move to", destinations(image).map(({ name }, at) => keyButton(`${at + 1}`, name, () => decide(name)))),
    destinationForm({ id: "destination", shortcut: "M" }, decide),
  ];
}
