// The controls that correct tags: adding, confirming and removing them.

/** Read what the user typed as a path: `Rex`, or `dog > Rex` for a new tag under another. */
function typedPath(text) {
  const names = text.split(/[>›]/).map(name => name.trim()).filter(normalise);
  return byName.has(normalise(text)) || !names.length ? [text] : names;
}

const typedTag = text => byName.get(normalise(typedPath(text).at(-1)));

function tagEdit(images, path, verdict) {
  const [name, what] = [byName.get(normalise(path.at(-1)))?.name ?? path.at(-1), describeImages(images)];
  const message = verdict === "present" ? `Tagged ${what} “${name}”` : `Removed “${name}” from ${what}`;
  return { images, path, verdict, message };
}

const addAction = apply => ({
  verb: text => (!text || typedTag(text) ? "Add" : "Add new"),
  apply: text => apply(typedPath(text)),
});

const tagSelectedForm = () => nameForm({
  id: "tags",
  label: "Any tag, or a new one",
  actions: [
    addAction(path => correctSelected(images => tagEdit(images, path, "present"))),
    {
      verb: () => "Remove",
      apply: text => (typedTag(text)
        ? correctSelected(images => tagEdit(images, typedPath(text), "absent"))
        : announce(`There is no tag “${text}”.`)),
    },
  ],
});

const removeButton = (image, tag, at) => button("✕", () => correct(tagEdit([image], namesOf(tag), "absent")), {
  id: `remove-${at}`, ariaLabel: `Remove ${tag.name}`, title: `Remove ${tag.name}`,
});

/** Return the tag whose view is behind the viewer, if there is one. */
const viewedTag = () => itemAt(allTags, address.view.replace(/^#tag\//, ""));

/** Create the viewer's controls for an image. In a tag's view, a decision leads to the next image. */
function tagDecisions(image) {
  const tag = viewedTag();
  const decide = verdict => () =>
    correct(tagEdit([image], namesOf(tag), verdict), nextToReview(other => !verdictOf(other, tag)));
  return [
    tag && h(
      "div.chips",
      {},
      decision("Y", `“${tag.name}” is right`, decide("present"), "primary"),
      decision("N", "Wrong", decide("absent"), ""),
    ),
    nameForm({
      id: "tag",
      label: "A tag, such as dog > Rex",
      shortcut: "T",
      actions: [addAction(path => correct(tagEdit([image], path, "present")))],
    }),
  ];
}

const tagChoices = () => [{
  label: "The tags that you added, confirmed and removed.",
  note: counted(verdicts.size, "image"),
  isEmpty: !verdicts.size,
  text: tagCorrectionsFile,
  usage: [
    ["Apply them to this report’s folder, and so to its exports. Add --xmp for sidecars.", "imagetaxa correct RUN corrections.json"],
    [
      "Teach the tagger, to find new tags on other images too:",
      "imagetaxa fit --config corrections.yaml --data.images IMAGES --model.corrections corrections.json",
    ],
    ["If you tagged with --tree or --checkpoint, add it as --model.tree or --model.checkpoint."],
  ],
}];
