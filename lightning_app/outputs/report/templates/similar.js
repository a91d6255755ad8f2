// Finding similar images, by the Hamming distance between the binary codes in `data.codes`.

const SIMILAR_COUNT = 8;
const CODE_WORDS = data.codes.length / data.keys.length;

function countBits(word) {
  word -= (word >>> 1) & 0x55555555;
  word = (word & 0x33333333) + ((word >>> 2) & 0x33333333);
  return Math.imul((word + (word >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}

/** Return the images most like `image` that the page can show, the most similar first. */
function similarImages(image) {
  const { codes } = data;
  const code = codes.subarray(image * CODE_WORDS, (image + 1) * CODE_WORDS);
  if (!code.some(Boolean)) return []; // Nothing is known about the image.
  // Unrelated codes differ in half of their bits. Stay three standard deviations below that.
  let limit = 16 * CODE_WORDS - 1.5 * Math.sqrt(32 * CODE_WORDS);
  const nearest = [];
  for (const other of everyImage) {
    let distance = 0;
    for (let at = 0; at < CODE_WORDS; at++) distance += countBits(code[at] ^ codes[other * CODE_WORDS + at]);
    if (distance >= limit || other === image || !canShow(other)) continue;
    nearest.push({ other, distance });
    nearest.sort((a, b) => a.distance - b.distance).splice(SIMILAR_COUNT);
    if (nearest.length === SIMILAR_COUNT) limit = nearest.at(-1).distance;
  }
  return nearest.map(({ other }) => other);
}

/** Create the viewer's row of similar images. From one of them, ← and Back lead back. */
function similarRow(image) {
  const similar = similarImages(image);
  const open = at => view({ images: [image, ...similar], at: at + 1, origin: placeInList() });
  const link = (other, at) => button(picture(other), () => open(at), { title: data.keys[other], ariaLabel: data.keys[other] });
  return similar.length > 0 && [small("Similar images"), lazyList("div", similar, link)];
}
