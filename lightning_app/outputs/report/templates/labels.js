// The labels file that the discovery report saves.

const LABELS_FORMAT = 2;
const LABELS_COLUMNS = "key name status score was synset confidence imagetaxa_format picture decision time saved_as".split(" ");

/** Escape formulas and non-UTF-8 bytes in a CSV cell, as Python's `escape_cell` does. */
function escapeCell(cell = "") {
  const text = String(cell).replace(/\p{Cs}/gu, byte => `\\u${byte.charCodeAt(0).toString(16)}`);
  return /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
}

/** Return rows as RFC 4180 CSV. Cells with ; | or tabs are quoted too, for spreadsheets. */
function csv(rows) {
  const quote = text => (/[",;|\t\r\n]|^ | $/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rows.map(row => `${row.map(escapeCell).map(quote).join(",")}\r\n`).join("");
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
    if (latest) Object.assign(row, { decision: latest.verdict, time: new Date(latest.time).toISOString() });
  }
  return csv([LABELS_COLUMNS, ...rows.map(row => LABELS_COLUMNS.map(column => row[column]))]);
}
