// Returning to the same place in a view, after Back or a reload: its scroll position and its focus.

/** Values that last as long as the tab. If storage is disabled or full, they last until a reload. */
const tabMemory = {
  values: new Map(),
  get(name) {
    try {
      return this.values.get(name) ?? JSON.parse(sessionStorage.getItem(`imagetaxa-${name}`));
    } catch {
      return null;
    }
  },
  set(name, value) {
    this.values.set(name, value);
    try {
      sessionStorage.setItem(`imagetaxa-${name}`, JSON.stringify(value));
    } catch {}
  },
};

/** Return the child indices that lead from <body> to an element. */
const indicesOf = element => (element === document.body
  ? []
  : [...indicesOf(element.parentElement), [...element.parentElement.children].indexOf(element)]);

/** Return the scroll position, the focus, and how much of each list is rendered. */
function currentPlace() {
  const focused = (viewer.open ? imageOpener() : document.activeElement) ?? main;
  return {
    top: scrollY,
    lists: [...main.querySelectorAll(".lazy")].map(list => [list.children.length, list.scrollLeft]),
    focus: { id: focused.id, indices: indicesOf(focused) },
  };
}

/** Return to a `currentPlace()` in a view that has been drawn again. */
function restorePlace({ top, lists, focus }) {
  main.querySelectorAll(".lazy").forEach((list, at) => {
    const [length, left] = lists[at] ?? [0, 0];
    if (list.children.length < length) list.grow(length - list.children.length);
    list.scrollLeft = left;
  });
  scrollTo(0, top);
  const focused = document.getElementById(focus.id) ?? focus.indices.reduce((parent, at) => parent?.children[at], document.body);
  for (const element of [main, focused]) element?.focus({ preventScroll: true });
}

const rememberPlace = () => tabMemory.set(`place-${address.visit}`, currentPlace());
const rememberedPlace = () => tabMemory.get(`place-${address.visit}`);

addEventListener("pagehide", rememberPlace);
