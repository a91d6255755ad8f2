// The tree at the side. A node is { name, href, size, parent, children }.

const opened = new Set(); // by href
const bySize = (a, b) => b.size - a.size;
const lineage = node => (node ? [...lineage(node.parent), node] : []);

/** Give each node its children, the largest first, and return those of the top level. */
function plant(nodes) {
  const roots = [];
  for (const node of nodes) node.children = [];
  for (const node of nodes.toSorted(bySize)) (node.parent?.children ?? roots).push(node);
  return roots;
}

const crumbs = node => node.parent && h(
  "nav.crumbs",
  { ariaLabel: "Ancestors" },
  lineage(node.parent).map(({ href, name }) => h("a", { href }, name)),
);

/** Only the rows of open branches are made. `wanted` is the href of a row that must be. */
function drawTree(wanted = location.hash) {
  const tree = $("#tree");
  const hadFocus = tree.contains(document.activeElement);
  const visible = node => [node, opened.has(node.href) ? node.children.map(visible) : []];
  const nodes = report.roots().map(visible).flat(Infinity);
  const at = nodes.findIndex(node => node.href === wanted);
  const { scrollTop } = tree;
  const least = Math.max(at + STEP, tree.firstChild?.children.length ?? 0);
  const rows = lazyList("div", nodes, treeRow, least);
  fill(tree, rows).scrollTop = scrollTop;
  const row = rows.children[at];
  if (!row) return;
  makeTabStop(rows, row);
  if (hadFocus) row.focus();
  const hidden = row.offsetTop < scrollTop || row.offsetTop > scrollTop + tree.clientHeight - 30;
  if (hidden) tree.scrollTop = row.offsetTop - tree.clientHeight / 2;
}

function treeRow(node) {
  const { name, href, size, parent, children } = node;
  const [depth, isOpen] = [lineage(parent).length, opened.has(href)];
  const toggle = event => {
    event.preventDefault();
    if (!opened.delete(href)) opened.add(href);
    drawTree(href);
  };
  const onkeydown = event => {
    if (event.altKey || event.metaKey) return;
    if (children.length && event.key === (isOpen ? "ArrowLeft" : "ArrowRight")) toggle(event);
    else if (parent && event.key === "ArrowLeft") {
      event.preventDefault();
      drawTree(parent.href);
    }
  };
  const row = h(
    "a",
    { href, onkeydown, role: "treeitem", ariaLevel: depth + 1, ariaSelected: href === location.hash },
    h("span.twisty", { onclick: children.length ? toggle : null }),
    h("span.name", { title: name }, name),
    " ",
    small(number(size)),
  );
  if (children.length) row.ariaExpanded = isOpen;
  row.style.setProperty("--depth", depth);
  return row;
}

/** Open the tree level by level, for as long as it stays short. */
function openTop(level, rows = level.length) {
  const next = level.flatMap(node => node.children);
  if (!next.length || (rows + next.length > 24 && level.length > 1)) return;
  for (const node of level) opened.add(node.href);
  openTop(next, rows + next.length);
}
