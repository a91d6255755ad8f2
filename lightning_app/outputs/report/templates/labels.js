// The labels file that the discovery report saves.

const LABELS_FORMAT = 2;
const LABELS_COLUMNS = "key name status score was synset confidence imagetaxa_format picture decision time saved_as".split(" ");

// The patterns of Python's `escape_cell`: where a spreadsheet could start a formula.
const FORMULA = /^(?='*[=+\-@\t\r])|(?<=[;|\t\r\n])(?=['"]*(?:[=+\-@]|$))|(?<= )(?=['"]*(?:[=+\-@](?! )|$))/g;
const FORMULA_IN_FIRST_CELL = new RegExp(String.raw`^(?='*[=+\-@\t\r])|(?:${FORMULA.source})(?=')`, "g");
const NEEDS_QUOTES = /[",;|\t\r\n]|^ | $| [=+\-@](?! )/;

/** Return a CSV cell with its formulas and non-UTF-8 bytes escaped, in quotes if it needs them. */
function escapeCell(cell = "", column) {
  const text = String(cell)
    .replace(/\p{Cs}/gu, byte => `\\u${byte.charCodeAt(0).toString(16)}`)
    .replace(column === 0 ? FORMULA_IN_FIRST_CELL : FORMULA, "'");
  return NEEDS_QUOTES.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function csv(rows) {
  return rows.map(row => `${row.map(escapeCell).join(",")}\r\n`).join("");
}

function statusOf(image) {
  if (isPlaced(image)) return categoryOf(image) === successors[data.assignments[image]] ? "confirmed" : "moved";
  return isOutlier(image) ? "outlier" : "";
}

function imageRow(image) {
  const { name, found, confirmed } = categoryOf(image);
  return {
    key: data.keys[image],
    name,
    status: statusOf(image),
    score: isPlaced(image) ? 1 : data.scores[image] / 100,
    was: data.categories[data.assignments[image]].name,
    synset: found?.synset ?? "",
    confidence: confirmed ? "confirmed" : found.confidence,
    picture: pictureId(image),
  };
}

/** Return a row for every image, and for every decision on a picture that the page lacks. */
function labelsFile() {
  const decisionRow = ({ id, path: [name] }) => ({ key: id, name, score: 1, confidence: "confirmed", picture: id });
  const rows = [...everyImage.map(imageRow), ...pendingDecisions().filter(it => !imagesWith(it.id).length).map(decisionRow)];
  for (const row of rows) {
    const [latest] = decided.get(row.picture) ?? [];
    Object.assign(row, { imagetaxa_format: LABELS_FORMAT, saved_as: row.name });
    const wasSplitOff = latest?.verdict === "named" && normalise(latest.path[0]) !== normalise(row.name);
    if (latest && !wasSplitOff) Object.assign(row, { decision: latest.verdict, time: new Date(latest.time).toISOString() });
  }
  return csv([LABELS_COLUMNS, ...rows.map(row => LABELS_COLUMNS.map(column => row[column]))]);
}
