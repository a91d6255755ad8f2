// The two labels files that the discovery report can save. data/saved_labels.py reads the full one.

const LABELS_FORMAT = 1;

/** Escape formulas and non-UTF-8 bytes in a CSV cell, as Python's `escape_cell` does. */
function escapeCell(cell) {
  const text = String(cell).replace(/\p{Cs}/gu, byte => `\\u${byte.charCodeAt(0).toString(16)}`);
  return /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
}

/** Return rows as RFC 4180 CSV. Cells with ; | or tabs are quoted too, for spreadsheets. */
function csv(rows) {
  const quote = text => (/[",;|\t\r\n]|^ | $/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rows.map(row => `${row.map(escapeCell).map(quote).join(",")}\r\n`).join("");
}

function statusOf(image) {
  if (isConfirmed(image)) return moved.has(image) ? "moved" : "confirmed";
  return isOutlier(image) ? "outlier" : "";
}

/** Return every image's category, with what is needed to tell reviewed from unreviewed ones. */
const fullLabels = () => csv([
  ["key", "name", "status", "score", "was", "synset", "confidence", "imagetaxa_format"],
  ...everyImage.map(image => {
    const category = categoryOf(image);
    return [
      data.keys[image],
      category.name,
      statusOf(image),
      isConfirmed(image) ? 1 : data.scores[image] / 100,
      data.categories[data.assignments[image]].name,
      isRenamed(category) ? "" : category.synset ?? "",
      category.confirmed ? "confirmed" : category.confidence,
      LABELS_FORMAT,
    ];
  }),
]);

/**
 * Return the images that the user confirmed, and those of the categories whose names they did. If
 * only a few of a merged category were labelled, the rest would split off again.
 */
const reviewedImages = () => everyImage.filter(image => {
  const { confirmed, images } = categoryOf(image);
  return isConfirmed(image) || (confirmed && (!isOutlier(image) || rank(image) === 0 || image === images[0]));
});

function labelChoices() {
  const reviewed = reviewedImages();
  const rerun = "imagetaxa discover IMAGES --labels labels.csv";
  const others = [`If your command has --k, make it at least ${current.length}. Leave out --into.`];
  return [
    {
      label: "Every category, exactly as it is now.",
      note: `${counted(data.keys.length, "image")}, outliers too. What you did not review stays unconfirmed.`,
      text: fullLabels,
      usage: [
        ["Apply it to this report’s folder, and so to its exports. Add --xmp for sidecars.", "imagetaxa correct RUN labels.csv"],
        ["Keep these categories in the next run, with any new images:", rerun],
        others,
        [data.keys.length < data.total && "That run clusters the images that this page does not hold again."],
      ],
    },
    {
      label: "Only what you reviewed. The rest is discovered again.",
      note: counted(reviewed.length, "image"),
      isEmpty: !reviewed.length,
      text: () => csv([["key", "name"], ...reviewed.map(image => [data.keys[image], categoryOf(image).name])]),
      usage: [["Then run your command again:", rerun], others],
    },
  ];
}
