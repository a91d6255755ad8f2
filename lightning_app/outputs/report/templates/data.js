// Loads the data that Python embedded. An `image` is an index into `data.keys` and into
// the other per-image arrays.

const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array };

/** Replace an object's encoded arrays with typed ones, and return it. */
function decodeArrays(object) {
  for (const [name, value] of Object.entries(object)) {
    if (!value?.dtype) continue;
    const text = atob(value.base64);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    object[name] = new ARRAYS[value.dtype](bytes.buffer);
  }
  return object;
}

const data = decodeArrays(JSON.parse($("#data").textContent));
if (data.followed) decodeArrays(data.followed);
$("#data").remove();

const everyImage = data.keys.map((_, image) => image);

const HEX_BYTES = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));
/** Return the ID of an image's content, which exact copies share and later runs keep. */
const pictureId = image => data.pictures.subarray(16 * image, 16 * image + 16).reduce((id, byte) => id + HEX_BYTES[byte], "");

let imagesByPicture;
const imagesWith = id => (imagesByPicture ??= Map.groupBy(everyImage, pictureId)).get(id) ?? [];
