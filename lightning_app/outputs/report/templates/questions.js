// A served discovery's review and spot check. The server chooses each image, and an answer is a
// decision like any other.

const SPOT_CHECK_SIZE = 50;
const ANSWERS_PER_CATEGORY = 2; // enough for most categories to be learned

const skippedKeys = [];
let asked = null; // the server's latest question, and the `visit` and `version` that it is for
let version = 0; // It goes up whenever the question may have changed.
let namesBefore = null; // each image's category before the latest answer
let followers = null; // how many other images that answer moved

/** Take in the categories that the answers now give the other images. */
function onSaved({ followed }) {
  version++;
  if (followed || data.followed) {
    data.followed = followed && decodeArrays(followed);
    replay();
    followers = namesBefore && everyImage.filter(image => !isPlaced(image) && categoryOf(image).name !== namesBefore[image]).length;
    redrawInBackground();
  } else if ($(".questions")) redrawInBackground();
  namesBefore = null;
}

async function fetchQuestion(draw = 0) {
  const wanted = { visit: address.visit, version };
  const route = `question?is_check=${address.view === "#check"}&draw=${draw}`;
  const question = await request(route, skippedKeys).catch(error => ({ error: error.message }));
  if (wanted.visit !== address.visit || wanted.version !== version) return;
  asked = { ...question, ...wanted };
  redrawInBackground();
}

function answer(typed) {
  const name = categoryNamed(typed)?.name ?? typed;
  namesBefore = everyImage.map(categoryName);
  main.focus({ preventScroll: true }); // A text field must not take the next answer's key.
  const { key, picture } = asked;
  correct({
    message: `Answered “${name}” for ${baseName(key)}`,
    decisions: [{ id: picture, key, verdict: "answered", path: [name] }],
  });
}

function skipQuestion() {
  skippedKeys.push(asked.key);
  version++;
  redraw();
}

/** Create the image in question and the ways to answer. They are inert while the next one loads. */
function questionPanel({ key, picture: id, suggestions }, isCurrent) {
  const choice = ([name], at) => {
    const category = categoryNamed(name);
    const example = category && imagesOf(category).find(image => pictureId(image) !== id);
    const shown = example === undefined ? h("span.missing") : picture(example);
    return keyButton(`${at + 1}`, [shown, h("span", {}, name)], () => answer(name), "choice");
  };
  const onerror = ({ target }) => target.replaceWith(h("span.missing", {}, `${key} cannot be shown.`));
  return h(
    "div.asked",
    { inert: !isCurrent },
    h("figure", {}, h("img", { alt: "The image in question", src: `image/${id}`, onerror }), h("figcaption.key", {}, key)),
    h(
      "div.answers",
      {},
      h("div.choices", {}, suggestions.map(choice)),
      nameForm({
        id: "answer", label: "Another name", shortcut: "T",
        actions: [{ verb: name => (!name || categoryNamed(name) ? "Answer" : "Add new"), apply: answer }],
      }),
      h("div.chips", {}, keyButton("S", "Skip", skipQuestion), keyButton("U", "Undo", undo)),
    ),
  );
}

const progressBar = (value, max, ...text) => h("div.bar.meter", {}, h("progress", { value, max, ariaLabel: "Progress" }), small(text.filter(Boolean).join(" · ")));

function reviewParts({ key, answers }) {
  const learned = current.filter(category => category.placed.length >= Math.min(ANSWERS_PER_CATEGORY, category.size)).length;
  return [
    progressBar(
      learned, current.length,
      counted(answers, "answer"), `${learned} of ${counted(current.length, "category", "categories")} have ${ANSWERS_PER_CATEGORY} answers`,
      followers !== null && `the last moved ${counted(followers, "other image")}`,
    ),
    learned === current.length && h("p.done", {}, "Go on, or ", h("a", { href: "#check" }, "measure the accuracy with a spot check"), "."),
    !key && muted("No image is left to ask about."),
  ];
}

function checkParts({ key, checked, unchecked, accuracy }) {
  if (key) return progressBar(checked, checked + unchecked, `${checked} of ${checked + unchecked} random images`);
  const text = accuracy ? `Check another ${SPOT_CHECK_SIZE}` : `Check ${SPOT_CHECK_SIZE} random images`;
  return [
    accuracy && h("p.accuracy", { role: "status" }, accuracy),
    muted(accuracy
      ? `That is the share of ${counted(checked, "random image")} whose label was right before you answered, with its 95% interval.`
      : "Name images that are drawn at random, to estimate how many of all the labels are right."),
    h("div", {}, button(text, () => fetchQuestion(SPOT_CHECK_SIZE), { id: "draw", className: "primary" }), " ", accuracy && keyButton("U", "Undo", undo)),
  ];
}

/** Show a view of questions. `parts(question)` returns what goes above the image. */
function questionsView(heading, parts) {
  if (!data.isServed) return null;
  const [isSaved, isOwn] = [!pendingDecisions().length, asked?.visit === address.visit];
  const isCurrent = isSaved && isOwn && asked.version === version;
  if (isSaved && !isCurrent) fetchQuestion();
  const content = isOwn && (asked.error ? h("p.notice", {}, asked.error) : [parts(asked), asked.key && questionPanel(asked, isCurrent)]);
  return h("div.questions", { ariaBusy: !isCurrent }, title(heading), content);
}

addEventListener("keydown", event => $(".questions") && !$("dialog[open]") && pressShortcut(event, main));
