// Making elements. Text only ever becomes text nodes and properties, never markup.

const $ = selector => document.querySelector(selector);
const number = new Intl.NumberFormat("en").format;
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** h("a.chip", { href }, …children). Children may be nested lists; false, null and "" are none. */
function h(kind, properties, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const muted = (...text) => h("p.muted", {}, text);
const small = text => h("small", {}, text);
const button = (text, onclick, more) => h("button", { type: "button", onclick, ...more }, text);
const chips = (label, items) =>
  items.length > 0 && h("div.chips", { role: "group", ariaLabel: label }, small(label), items);
const section = (title, count, ...content) =>
  count > 0 && h("section", {}, h("h3", {}, title, " ", small(number(count))), content);

const STEP = 48;

/** A list that makes its items as they come into view. It is one tab stop; arrows move in it. */
function lazyList(kind, items, render, least = STEP) {
  const list = h(kind, { onkeydown: moveInList });
  const watcher = new IntersectionObserver(
    entries => entries.some(entry => entry.isIntersecting) && list.grow(),
    { rootMargin: "400px" },
  );
  list.grow = (count = STEP) => {
    const made = list.children.length;
    const fresh = items.slice(made, made + count).map((item, at) => render(item, made + at));
    fresh.forEach((element, at) => (element.tabIndex = made + at ? -1 : 0));
    list.append(...fresh);
    watcher.disconnect();
    if (list.children.length < items.length) watcher.observe(list.lastChild);
    return fresh.length;
  };
  list.addEventListener("focusin", ({ target }) => makeTabStop(list, target));
  list.grow(least);
  return list;
}

function makeTabStop(list, item) {
  for (const other of list.querySelectorAll(":scope > [tabindex='0']")) other.tabIndex = -1;
  item.tabIndex = 0;
}

function moveInList(event) {
  const list = event.currentTarget;
  const columns = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const at = [...list.children].indexOf(event.target);
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const step = { ...steps, Home: -at, End: list.children.length - 1 - at }[event.key];
  if (step === undefined || event.altKey || event.metaKey || event.defaultPrevented) return;
  event.preventDefault();
  if (at + step >= list.children.length) list.grow();
  list.children[Math.min(at + step, list.children.length - 1)]?.focus();
}

let statusTimer;

/** Say what has happened, to the eye and to a screen reader. */
function announce(text) {
  $("#status").textContent = text;
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => fill($("#status")), 6000);
}
