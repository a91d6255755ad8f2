// Loads the data that Python embedded, and searches it. An `image` is an index into `data.keys`
// and into the other per-image arrays.

const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array };

const data = JSON.parse($("#data").textContent);
$("#data").remove();
for (const [name, value] of Object.entries(data)) {
  if (!value?.dtype) continue;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  data[name] = new ARRAYS[value.dtype](bytes.buffer);
}

const everyImage = data.keys.map((_, image) => image);

/** Normalise text for searching: remove case, accents and underscores. */
const fold = text => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();

let foldedKeys;

/**
 * Return `matches`, which tests whether a text contains every word of the query, and the `images`
 * that match every word. An image matches a word that is part of its key, or that is a whole word
 * in the name of one of its `nodes` (categories or tags).
 */
function matcher(query, nodes, imagesOf) {
  const words = fold(query).split(/\s+/);
  const matchedByName = words.map(() => new Uint8Array(data.keys.length));
  for (const node of nodes) {
    const nameWords = fold(node.name).split(/\s+/);
    words.forEach((word, at) => nameWords.includes(word) && imagesOf(node).forEach(image => (matchedByName[at][image] = 1)));
  }
  foldedKeys ??= data.keys.map(fold);
  return {
    matches: text => words.every(word => fold(text).includes(word)),
    images: everyImage.filter(image => words.every((word, at) => matchedByName[at][image] || foldedKeys[image].includes(word))),
  };
}
