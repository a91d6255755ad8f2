// Helpers that create DOM elements. Text is set as text nodes and properties, never parsed as HTML.

const $ = selector => document.querySelector(selector);
const number = new Intl.NumberFormat("en").format;
const scoreAsText = percent => (percent / 100).toFixed(2);
const hasModifier = event => event.altKey || event.ctrlKey || event.metaKey;
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** Create an element, as in h("a.chip", { href }, …children). Children are as for `fill`. */
function h(kind, properties, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, children);
}

/** Replace an element's children. Nested lists are flattened, and falsy values are ignored. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const muted = (...text) => h("p.muted", {}, text);
const small = text => h("small", {}, text);
const button = (text, onclick, more) => h("button", { type: "button", onclick, ...more }, text);
const section = (title, count, ...content) =>
  count > 0 && h("section", {}, h("h3", {}, title, " ", small(number(count))), content);

/** Create a labelled row of chips. Those after the first `limit` are behind a button. */
function chips(label, items, render = item => item, limit = Infinity) {
  const shown = items.length > limit + 1 ? limit : items.length;
  const showAll = () => {
    row.grow();
    row.children[1 + shown].focus();
  };
  const more = shown < items.length && button(`${number(items.length - shown)} more`, showAll, { className: "chip" });
  const row = h("div.chips.lazy", { role: "group", ariaLabel: label }, small(label), items.slice(0, shown).map(render), more);
  row.grow = () => more.isConnected && more.replaceWith(...items.slice(shown).map(render));
  return items.length > 0 && row;
}

const STEP = 48;

/** Create a list that renders items as they scroll into view. It is one tab stop, with arrow keys. */
function lazyList(kind, items, render, initialCount = STEP) {
  const list = h(`${kind}.lazy`, { items, onkeydown: moveInList });
  const observer = new IntersectionObserver(
    entries => entries.some(entry => entry.isIntersecting) && list.grow(),
    { rootMargin: "400px", scrollMargin: "400px" },
  );
  list.grow = (count = STEP) => {
    const rendered = list.children.length;
    const added = items.slice(rendered, rendered + count).map((item, at) => render(item, rendered + at));
    added.forEach((element, at) => (element.tabIndex = rendered + at ? -1 : 0));
    list.append(...added);
    observer.disconnect();
    if (list.children.length < items.length) observer.observe(list.lastChild);
    return added.length;
  };
  list.addEventListener("focusin", ({ target }) => makeTabStop(list, target));
  list.grow(initialCount);
  return list;
}

function makeTabStop(list, item) {
  for (const other of list.querySelectorAll(":scope > [tabindex='0']")) other.tabIndex = -1;
  item.tabIndex = 0;
}

/** Move the focus within a list or grid on the arrow, Home and End keys. */
function moveInList(event) {
  const list = event.currentTarget;
  const columns = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const at = [...list.children].findIndex(item => item.contains(event.target));
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const step = { ...steps, Home: -at, End: list.children.length - 1 - at }[event.key];
  if (step === undefined || event.altKey || event.metaKey || event.defaultPrevented) return;
  event.preventDefault();
  if (at + step >= list.children.length) list.grow();
  list.children[Math.min(at + step, list.children.length - 1)]?.focus();
}

let statusTimer;

/** Show a status message, which screen readers also announce. An open viewer has its own place. */
function announce(text) {
  fill($("#status"));
  ($("#viewer[open] #outcome") ?? $("#status")).textContent = text;
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => fill($("#status")), 6000);
}
