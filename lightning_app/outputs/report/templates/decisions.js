// The user's decisions: making, undoing and storing them. The results are what the models found
// plus these. Each report defines `replay()`, which computes them, `subjectOf(path)`, and
// `NO_DECISION`, the verdict that takes a decision back.
//
// A decision is { id, verdict, path, time }: a picture's content ID, what the user said about a
// category or tag, and when, in Unix milliseconds. The latest decision on a subject wins.
// In an audit it also has a `key`, which chooses one of several identical files.

const VERDICT_ORDER = ["withdrawn", "absent", "present"]; // of decisions with the same time

const decided = new Map(); // by picture: its latest decision on each subject, oldest first
let applied; // `decided` as the run's record has it. Any other decision is pending.
// An edit is { message, decisions }, with the decisions that reverse it, in `pack`ed form.
let [done, undone] = [[], []];
let isOnlyInMemory = false; // whether the latest edit is neither stored nor downloaded

const inOrder = (a, b) => a.time - b.time || VERDICT_ORDER.indexOf(a.verdict) - VERDICT_ORDER.indexOf(b.verdict);
const latestOn = ({ id, path }, among = decided) => among.get(id)?.find(other => subjectOf(other.path) === subjectOf(path));
const allDecisions = () => [...decided.values()].flat();
const pendingDecisions = () => allDecisions().filter(it => !applied.get(it.id)?.includes(it));

function merge(decision) {
  const replaced = latestOn(decision);
  if (replaced?.time >= decision.time) return;
  const others = decided.get(decision.id)?.filter(other => other !== replaced) ?? [];
  decided.set(decision.id, [...others, decision].sort(inOrder));
}

/** Make decisions on one picture, after all its earlier ones. Return those that reverse them. */
function decideOn(id, decisions, now) {
  const earlier = decided.get(id) ?? [];
  const replaced = decisions.map(it => latestOn(it) ?? { ...it, verdict: NO_DECISION, time: 0 });
  // Order matters between a tag and its ancestors, so what followed a restored decision is repeated.
  const following = earlier.filter(it => replaced.some(({ time }) => time && time <= it.time));
  const start = Math.max(now, (earlier.at(-1)?.time ?? 0) + 1);
  // New decisions have no time, and all get `start`. Restored ones keep their order, 1 ms apart.
  const times = [...new Set(decisions.toSorted(inOrder).map(it => it.time))];
  for (const it of decisions) merge({ ...it, time: start + times.indexOf(it.time) });
  return [...new Set([...replaced, ...following])];
}

/**
 * Make and store an edit's decisions, and add its reversal to the list `reversals`. Every change
 * goes through here. If the viewer is open, it then shows the image `next`, or else the same one.
 */
function commit({ message, decisions }, reversals, next, prefix = "") {
  if (data.isPartial) return announce("A partial report cannot be corrected.");
  const now = Date.now();
  const reversal = [...Map.groupBy(decisions, it => it.id)].flatMap(([id, own]) => decideOn(id, own, now));
  reversals.push({ message, decisions: pack(reversal) });
  isOnlyInMemory = !storeDecisions();
  const warning = isOnlyInMemory && !data.isServed ? " This browser cannot store changes: save them before you leave." : "";
  replay();
  redraw(next);
  announce(`${prefix}${message}.${warning}`);
  sendDecisions();
}

function correct(edit, next) {
  undone = [];
  hasJustCorrected = true;
  commit(edit, done, next);
}

function reverseLast(edits, reversals, prefix) {
  if (!edits.length) return;
  const { message, decisions } = edits.pop();
  commit({ message, decisions: unpack(decisions) }, reversals, imagesWith(decisions[0].ids[0])[0], prefix);
}

const undo = () => reverseLast(done, undone, "Undone: ");
const redo = () => reverseLast(undone, done, "Redone: ");

// localStorage holds about 5 MB, so decisions that differ only in their picture are stored together.
const pack = decisions => [...Map.groupBy(decisions, it => JSON.stringify([it.verdict, it.path, it.time, it.key])).values()]
  .map(group => ({ ...group[0], id: undefined, ids: group.map(it => it.id) }));
const unpack = groups => groups.flatMap(({ ids, ...shared }) => ids.map(id => ({ ...shared, id })));
const storageKey = () => `imagetaxa-${report.search.noun}-decisions-v1-${data.identity}`;

/** Store the pending decisions, with the undo history if there is room. Return whether it worked. */
function storeDecisions() {
  const pending = pack(pendingDecisions());
  return [[pending, done, undone], [pending, [], []]].some(state => {
    try {
      localStorage.setItem(storageKey(), JSON.stringify(state));
      return true;
    } catch {
      return false;
    }
  });
}

/** Merge in the stored decisions. In a file, an edit that the run has since received is not undoable. */
function readStoredDecisions() {
  const isUndoable = edit => data.isServed || !unpack(edit.decisions).some(it => latestOn(it, applied)?.time > it.time);
  try {
    const [pending, ...histories] = JSON.parse(localStorage.getItem(storageKey()));
    unpack(pending).forEach(merge);
    [done, undone] = histories.map(edits => edits.filter(isUndoable));
  } catch {} // Storage is disabled or empty.
  replay();
}

function loadDecisions() {
  for (const [image, verdict, path, time, key] of data.decisions) merge({ id: pictureId(image), verdict, path, time, key });
  applied = new Map(decided);
  readStoredDecisions();
  storeDecisions();
  sendDecisions();
}

// The next server has another port, and so its page cannot read what this one stored.
addEventListener("beforeunload", event => {
  const wouldLose = data.isServed ? pendingDecisions().length > 0 : isOnlyInMemory;
  if (wouldLose) event.preventDefault();
});

// The same report may be open in another tab.
addEventListener("storage", ({ key, newValue }) => {
  if (key !== storageKey() || !newValue) return;
  const [pending] = JSON.parse(newValue); // Storage no longer has those that a server has since saved.
  unpack(pending).forEach(merge);
  readStoredDecisions();
  redrawInBackground();
  sendDecisions();
});
