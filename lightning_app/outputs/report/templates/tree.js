// The tree in the sidebar. A node is { name, href, size, parent, children, aliases, broader }.

let roots; // the top-level nodes
const opened = new Set(); // the hrefs of the expanded nodes
const bySize = (a, b) => b.size - a.size;
/** Return a node's ancestors from the top level down, followed by the node. */
const pathTo = node => (node ? [...pathTo(node.parent), node] : []);
/** Expand a node and its ancestors, so that its children are visible. */
const expand = node => pathTo(node).forEach(step => opened.add(step.href));

/** Set each node's `children`, the largest first, and the `roots`. */
function buildTree(nodes) {
  roots = [];
  for (const node of nodes) node.children = [];
  for (const node of nodes.toSorted(bySize)) (node.parent?.children ?? roots).push(node);
}

const nodeChip = ({ href, name }) => h("a.chip", { href }, name);

const crumbs = node => node.parent && h(
  "nav.crumbs",
  { ariaLabel: "Ancestors" },
  pathTo(node.parent).map(({ href, name }) => h("a", { href }, name)),
);

/** Render the rows of the expanded branches, and scroll to the row whose href is `wanted`. */
function drawTree(wanted = address.view) {
  const tree = $("#tree");
  const hadFocus = tree.contains(document.activeElement);
  const visible = node => [node, opened.has(node.href) ? node.children.map(visible) : []];
  const nodes = roots.map(visible).flat(Infinity);
  const at = nodes.findIndex(node => node.href === wanted);
  const { scrollTop } = tree;
  const initialCount = Math.max(at + STEP, tree.firstChild?.children.length ?? 0);
  const rows = lazyList("div", nodes, treeRow, initialCount);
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
  const [depth, isOpen] = [pathTo(parent).length, opened.has(href)];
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
    { href, onkeydown, role: "treeitem", ariaLevel: depth + 1, ariaSelected: href === address.view },
    h("span.twisty", { onclick: children.length ? toggle : null }),
    h("span.name", { title: name }, name),
    " ",
    small(number(size)),
  );
  if (children.length) row.ariaExpanded = isOpen;
  row.style.setProperty("--depth", depth);
  return row;
}

/** Expand the tree level by level, while it has few rows. */
function expandTopLevels(level, rows = level.length) {
  const next = level.flatMap(node => node.children);
  if (!next.length || (rows + next.length > 24 && level.length > 1)) return;
  for (const node of level) opened.add(node.href);
  expandTopLevels(next, rows + next.length);
}
