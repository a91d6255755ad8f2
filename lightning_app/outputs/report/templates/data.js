// Loads the data that Python embedded. An `image` is an index into `data.keys` and into
// the other per-image arrays.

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
