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

/** What has every word of the query: a test for any text, and the images whose keys pass it. */
function matcher(query) {
  const words = fold(query).split(/\s+/);
  const passes = folded => words.every(word => folded.includes(word));
  foldedKeys ??= data.keys.map(fold);
  return {
    matches: text => passes(fold(text)),
    images: everyImage.filter(image => passes(foldedKeys[image])),
  };
}
