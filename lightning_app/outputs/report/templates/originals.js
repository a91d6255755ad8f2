// The images' own files, which the page finds by a relative path.
//
// If that path no longer leads to the folder that was read, the files there may be other photos of
// the same names. A page cannot read the pixels of local files, so it asks the user to compare them.

/** Return the CRC-32 of a string of bytes. */
function crc32(bytes) {
  let crc = -1;
  for (const byte of bytes) {
    crc ^= byte.charCodeAt(0);
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 && 0xedb88320);
  }
  return ~crc >>> 0;
}

// The page's security policy allows only local files.
const imageFolder = data.originals && location.protocol === "file:" && new URL(data.originals.url, location);
const FOLDER_ANSWER = `same-images-${data.originals?.checksum}-${imageFolder}`;
const isSameFolder = imageFolder && crc32(unescape(imageFolder.pathname)) === data.originals.checksum;
/** Whether the page can load this report's images, or null until the user has said so. */
let hasOriginals = imageFolder ? isSameFolder || tabMemory.get(FOLDER_ANSWER) : data.isServed;

function fileUrl(image) {
  // A lone surrogate represents a byte of a file name that is not UTF-8.
  const escape = letter => /\p{Cs}/u.test(letter)
    ? `%${(letter.charCodeAt(0) & 255).toString(16)}`
    : encodeURIComponent(letter);
  return imageFolder + data.keys[image].replace(/[^/\w.]/gu, escape);
}

/** Return the URL of an image's file, or null if it is not known to be that image. A server takes a `query`. */
function original(image, query = "") {
  if (data.isServed) return `image/${pictureId(image)}${query}`;
  return hasOriginals ? fileUrl(image) : null;
}

/** Create the question for a moved report. It is hidden unless a file of the same name loads. */
function folderQuestion() {
  const candidates = data.withThumbnail.length ? data.withThumbnail : everyImage;
  const samples = new Set([0, 1, 2].map(third => candidates[Math.floor(third * candidates.length / 3)]));
  const answer = isSame => () => {
    tabMemory.set(FOLDER_ANSWER, (hasOriginals = isSame));
    draw();
    main.focus({ preventScroll: true });
  };
  const pairs = [...samples].map(image => {
    const onload = () => (question.hidden = pair.hidden = false);
    const file = h("img", { alt: "The file", src: fileUrl(image), onload });
    const pair = h("span.pair", { hidden: true, title: data.keys[image] }, picture(image), file);
    return pair;
  });
  const question = h(
    "div.notice.question",
    { hidden: true, role: "group", ariaLabel: "Moved report" },
    h("p", {}, "This report has moved, and found files of the same names. Does each pair show the same photo?"),
    pairs,
    h("span.bar", {}, button("Yes, show the files", answer(true)), button("No", answer(false))),
  );
  return question;
}

let askedQuestion;
const pendingQuestion = () => hasOriginals === null && everyImage.length > 0 && (askedQuestion ??= folderQuestion());
