// The controls that correct tags: adding, confirming and removing them.

/** Return whether each word starts with its only capital, as Python's `istitle` does. */
const isTitleCase = name => /\p{Lu}/u.test(name) && !/(?<!\p{L})\p{Ll}|\p{L}\p{Lu}/u.test(name);

/**
 * Return the tags that a name, an alias or a plural stands for, the likeliest first. If `above` is
 * a path, a tag that has a parent must be below it.
 */
function tagsNamed(name, above) {
  const isBelow = tag => pathTo(tag.parent).some(step => step === tagByPath.get(subjectOf(above)));
  const known = knownTags().sort((a, b) => (b.name === name) - (a.name === name) || bySize(a, b));
  const matches = wordForms(normalise(name)).flatMap(form => [
    ...known.filter(tag => normalise(tag.name) === form),
    ...known.filter(tag => tag.aliases.some(alias => normalise(alias) === form)),
  ]);
  return above.length ? [...matches.filter(isBelow), ...matches.filter(tag => !tag.parent)] : matches;
}

/**
 * Read `Rex` or `dog > Rex` as a tag's `path`. A name with capitals is somebody's name, so `Daisy`
 * is a new tag, and the tag `daisy` is its `namesake`. So is `Andrea` to `Andreas`.
 */
function readTag(text) {
  const parts = text.split(/[>›]/).map(name => name.trim()).filter(normalise);
  const isOneName = tagsNamed(text, []).length > 0 || !parts.length; // A name may contain `>`.
  const name = isOneName ? text : parts.pop();
  let above = [];
  for (const step of isOneName ? [] : parts) {
    const [ancestor] = tagsNamed(step, above);
    above = ancestor ? namesOf(ancestor) : [...above, step];
  }
  const typedPath = [...above, name];
  const matches = tagsNamed(name, above);
  const isPluralOf = tag => ![tag.name, ...tag.aliases].map(normalise).includes(normalise(name));
  const isNamesake = tag => isTitleCase(name) && (tag.name === tag.name.toLowerCase() || isPluralOf(tag));
  const tag = matches.find(it => !isNamesake(it)) ?? matches.find(it => it === tagByPath.get(subjectOf(typedPath)));
  return tag ? { tag, path: namesOf(tag) } : { path: typedPath, namesake: matches[0] };
}

const addEdit = (images, path) => ({
  message: `Tagged ${describeImages(images)} “${path.at(-1)}”`,
  decisions: images.map(image => ({ id: pictureId(image), verdict: "present", path })),
});

const removeEdit = (images, tag) => ({
  message: `Removed “${tag.name}” from ${describeImages(images)}`,
  decisions: images.flatMap(image => removal(image, tag)),
});

const addActions = add => [
  { verb: text => (!text || readTag(text).tag ? "Add" : "Add new"), apply: text => add(readTag(text).path) },
  {
    verb: text => readTag(text).namesake && `Add “${readTag(text).namesake.name}”`,
    apply: text => add(namesOf(readTag(text).namesake)),
  },
];

function removeFromSelected(text) {
  const { namesake, tag = namesake } = readTag(text);
  if (tag) correctSelected(images => removeEdit(images, tag));
  else announce(`There is no tag “${text}”.`);
}

const tagSelectedForm = () => nameForm({
  id: "tags",
  label: "Any tag, or a new one",
  actions: [
    ...addActions(path => correctSelected(images => addEdit(images, path))),
    { verb: () => "Remove", apply: removeFromSelected },
  ],
});

const removeButton = (image, tag, at) => button("✕", () => correct(removeEdit([image], tag)), {
  id: `remove-${at}`, ariaLabel: `Remove ${tag.name}`, title: `Remove ${tag.name}`,
});

/** Create the viewer's controls for an image. In a tag's view, a decision leads to the next image. */
function tagDecisions(image) {
  const tag = shownNode(allTags);
  const needsReview = other => !verdictOf(other, tag);
  const decide = edit => correct(edit, nextToReview(image, needsReview));
  return [
    tag && [reviewProgress(needsReview), h(
      "div.chips",
      {},
      keyButton("Y", `“${tag.name}” is right`, () => decide(addEdit([image], namesOf(tag))), "primary"),
      keyButton("N", "Wrong", () => decide(removeEdit([image], tag)), ""),
    )],
    nameForm({
      id: "tag",
      label: "A tag, such as dog > Rex",
      shortcut: "T",
      actions: addActions(path => correct(addEdit([image], path))),
    }),
  ];
}
