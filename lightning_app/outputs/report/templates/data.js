// What Python wrote. An image is its place in `data.keys`, and in each column beside it.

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

/** Text as search compares it: without case, accents or underscores. */
const fold = text => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();

let foldedKeys;

/**
 * What has every word of the query: a test for any text, and the images that do. An image has a
 * word if it is part of its key, or a whole word in the name of one of the `nodes` that hold it.
 */
function matcher(query, nodes, imagesOf) {
  const words = fold(query).split(/\s+/);
  const named = words.map(() => new Uint8Array(data.keys.length));
  for (const node of nodes) {
    const own = fold(node.name).split(/\s+/);
    words.forEach((word, at) => own.includes(word) && imagesOf(node).forEach(image => (named[at][image] = 1)));
  }
  foldedKeys ??= data.keys.map(fold);
  return {
    matches: text => words.every(word => fold(text).includes(word)),
    images: everyImage.filter(image => words.every((word, at) => named[at][image] || foldedKeys[image].includes(word))),
  };
}
