// The audit report's views, and its controls to keep, drop and relabel images.

const suspects = new Map(data.suspects.map(suspect => [suspect.image, suspect]));
const sizes = new Map(data.groups.flat().map(([image, width, height, bytes]) => (
  [image, `${width} × ${height}, ${number(Math.ceil(bytes / 1000))}\u00a0kB`]
)));
const classNames = () => [...new Set([...data.classes, ...classes.map(node => node.name)])];
const isOpenFinding = image => hasFinding(image) && !decisionOn(image);

function findingEdit(images, verdict, name = "") {
  const described = describeImages(images);
  return {
    message: { kept: `Kept ${described}`, dropped: `Dropped ${described}`, relabelled: `Relabelled ${described} as “${name}”` }[verdict],
    decisions: images.map(image => ({ id: pictureId(image), key: data.keys[image], verdict, path: [name] })),
  };
}

/** Return the spelling of the class that a typed name means. A new name is returned as it is. */
const spelled = typed => classNames().find(name => name === typed) ?? classNames().find(name => normalise(name) === normalise(typed)) ?? typed;

/** Return whether an image is left out, while an identical file that is not in `dropped` is exported. */
function isSpare(image, dropped = [image]) {
  const isExported = other => !reasonToOmit(other);
  return !isExported(image) && identicalTo(image).some(other => isExported(other) && !dropped.includes(other));
}

/** Pass `apply` the edit that drops images. The last copy of a group goes only if the user agrees. */
function drop(chosen, apply) {
  const images = chosen.filter(image => !isSpare(image, chosen)); // It would take the exported file with it.
  if (!images.length) return announce("That copy is left out already.");
  const lost = countLostGroups(images);
  const question = `This drops the last copy of ${counted(lost, "picture")}, with any identical files. `
    + "To export another copy instead, cancel and keep that one. Drop it?";
  if (!lost || confirm(question)) apply(findingEdit(images, "dropped"));
}

/** Return an image's choices, as [key, text, action, isChosen]. An action passes its edit to `apply`. */
function choices(image, apply) {
  const verdict = !isSpare(image) && decisionOn(image)?.verdict;
  const { likelier } = suspects.get(image) ?? {};
  return [
    ["K", "Keep", () => apply(findingEdit([image], "kept")), verdict === "kept"],
    ["D", "Drop", () => drop([image], apply), verdict === "dropped"],
    likelier && ["R", `Relabel as ${likelier}`, () => apply(findingEdit([image], "relabelled", likelier)), labelOf(image) === likelier],
  ].filter(Boolean);
}

const relabelForm = (properties, apply) =>
  nameForm({ label: "Another label", actions: [{ verb: () => "Relabel", apply: name => apply(spelled(name)) }], ...properties });

function fate(image) {
  const reason = reasonToOmit(image);
  if (reason) return h("span.pill.unsure", {}, reason === "flagged" ? "Left out" : `Left out: ${reason}`);
  return h("span.pill.yours", {}, decisionOn(image) ? "✓ Kept by you" : "Kept");
}

const findingCaption = image => [fate(image), small([labelOf(image), data.splits[image]].filter(Boolean).join(" · ")), small(fileName(image))];
const choiceButtons = image => h("div.chips", {}, choices(image, correct).map(([key, text, action, isChosen]) => (
  button(text, action, { id: `choice-${key}-${image}`, className: "chip", ariaPressed: isChosen })
)));
const figure = image => h("div.figure", {}, tile(image, () => [findingCaption(image), sizes.has(image) && small(sizes.get(image))]), choiceButtons(image));
const figures = images => lazyList("div.grid.figures", images, figure);

const distinct = (images, values) => [...new Set(images.map(values).filter(Boolean))].sort();
const splitsOf = group => distinct(group, image => data.splits[image]);

const groupPanel = group => h(
  "article.panel",
  {},
  h(
    "h3",
    {},
    counted(group.length, "copy", "copies"),
    splitsOf(group).length > 1 && [" ", h("span.pill.unsure", {}, `in ${splitsOf(group).join(" and ")}`)],
    distinct(group, labelOf).length > 1 && [" ", h("span.pill.unsure", {}, "labels differ")],
  ),
  figures(group),
  reasonToOmit(keptFile(group[0])) && group.filter(image => !reasonToOmit(image) && !decisionOn(image)).length > 1 &&
    muted("The best copy is left out, so the export compares the others again."),
);

function suspectPanel({ image, likelier, examples }) {
  const example = (other, at) => tile(other, () => `Example of ${data.labels[other]}`, {
    id: `example-${image}-${at}`,
    className: "example", // It cannot be selected.
    ariaPressed: null,
    onclick: () => view({ images: [image, ...examples], at: at + 1, origin: placeOf(image) }),
  });
  return h(
    "article.panel",
    {},
    h("h3", {}, `Labelled ${data.labels[image]}, but looks like ${likelier}`),
    h("div.evidence", {}, tile(image, findingCaption), examples.map(example)),
    choiceButtons(image),
  );
}

const SECTIONS = {
  duplicates: {
    name: "Duplicates",
    total: data.findings.duplicate,
    listed: groupOf.size - groups.length,
    images: groups.flat(),
    note: "The first of a group shows all that its copies do, in at least as many pixels. Copies in several splits inflate test scores.",
    content: () => lazyList("div.panels", groups, groupPanel),
  },
  labels: {
    name: "Probably wrong labels",
    total: data.findings.label,
    listed: suspects.size,
    images: [...suspects.keys()],
    note: data.coverage,
    content: () => lazyList("div.panels", data.suspects, suspectPanel),
  },
  outliers: {
    name: "Outliers",
    total: data.findings.outlier,
    listed: data.strays.length,
    images: data.strays,
    note: "An outlier is unlike the other images. The most unusual is first.",
    content: () => figures(data.strays),
  },
};

function sectionView(id) {
  const { name, total, listed, note, content } = SECTIONS[id];
  redirect(`#${id}`);
  return [
    title(name, " ", small(total ? number(total) : "none found")),
    muted(note),
    total && muted("No image is changed or deleted. An export leaves these findings out, unless you keep or relabel them."),
    truncationNote(listed, total, "findings.csv"),
    content(),
  ];
}

function classView() {
  const node = shownNode(classes);
  return node && [title(node.name, " ", small(counted(node.size, "image"))), figures(node.images)];
}

/** Return the viewer's details for an image. A decision on a label or an outlier leads to the next. */
function about(image) {
  const isReviewing = ["#labels", "#outliers"].includes(address.view) && hasFinding(image);
  const apply = edit => correct(edit, isReviewing ? nextToReview(image, isOpenFinding) : undefined);
  return [
    h("p", { role: "status" }, h("strong", {}, labelOf(image) || "No label"), " ", fate(image)),
    sizes.has(image) && muted(`One of ${counted(copiesOf(image).length, "copy", "copies")}: ${sizes.get(image)}`),
    isReviewing && reviewProgress(isOpenFinding),
    h("div.chips", {}, choices(image, apply).map(([key, text, action]) => keyButton(key, text, action))),
    relabelForm({ id: "destination", shortcut: "M" }, name => apply(findingEdit([image], "relabelled", name))),
  ];
}

start({
  title: () => data.summary,
  links: () => [
    ...Object.entries(SECTIONS).map(([id, { name, total }]) => [`#${id}`, name, total || null]),
    ["#decided", "Your decisions", everyImage.filter(decisionOn).length],
  ],
  views: {
    "": () => sectionView(Object.keys(SECTIONS).find(id => SECTIONS[id].total) ?? "duplicates"),
    ...Object.fromEntries(Object.keys(SECTIONS).map(id => [id, () => sectionView(id)])),
    decided: () => [title("Your decisions"), figures(everyImage.filter(decisionOn))],
    class: classView,
  },
  listed: () => SECTIONS[address.view.slice(1)]?.images,
  search: {
    kind: "Labels",
    noun: "label",
    nodes: () => classes,
    text: node => node.name,
    card: node => card({ ...node, note: counted(node.size, "image") }),
  },
  caption: fate,
  names: classNames,
  selectionForm: () => [
    button("Keep", () => correctSelected(images => findingEdit(images, "kept"))),
    button("Drop", () => hasSelection() && drop([...selected], edit => correctSelected(() => edit))),
    relabelForm({ id: "destinations" }, name => correctSelected(images => findingEdit(images, "relabelled", name))),
  ],
  saving: { title: "Save decisions", file: "audit.jsonl", text: decisionsFile },
});
