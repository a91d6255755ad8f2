// The map: a dot for each image in `data.onMap`, at its (x, y) in `data.positions`.

const INITIAL_CAMERA = { x: 0.5, y: 0.5, zoom: 1 };
const camera = { ...INITIAL_CAMERA };
const [ON_DOT, NEAR_DOT, MIN_PICTURE, MAX_PICTURE] = [3, 16, 20, 128]; // pixels

const nthColour = at => `oklch(${[68, 56, 78][at % 3]}% 0.15 ${(250 + at * 137.508) % 360})`;
const median = values => values.sort((a, b) => a - b)[values.length >> 1];

/** Return the dot nearest to the median. A merged category may have no dots near its mean. */
function centre(dots) {
  const [x, y] = [median(dots.map(dot => dot.x)), median(dots.map(dot => dot.y))];
  const distance = dot => Math.hypot(dot.x - x, dot.y - y);
  return dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
}

/** Create the legend of a Map from node to colour. `highlight` gets the pressed node, or null. */
function legend(colours, highlight) {
  const entry = ([node, colour]) => {
    const swatch = h("span.swatch", {});
    swatch.style.background = colour;
    const onclick = () => {
      const wasPressed = item.ariaPressed === "true";
      for (const other of list.children) other.ariaPressed = other === item && !wasPressed;
      highlight(wasPressed ? null : node);
    };
    const item = button([swatch, h("span", {}, node.name)], onclick, { ariaPressed: false, title: node.name });
    return item;
  };
  const list = lazyList("div.legend", [...colours], entry);
  return Object.assign(list, { role: "group", ariaLabel: "Legend" });
}

/**
 * Create the map view. `nodeOf(image)` returns a dot's category or tag, and `colourNode(node)`
 * returns the node whose colour it takes.
 */
function mapView(note, nodeOf, colourNode = node => node) {
  const dots = Array.from(data.onMap, (image, at) => (
    { image, node: nodeOf(image), x: data.positions[2 * at], y: data.positions[2 * at + 1] }
  ));
  const groups = [...Map.groupBy(dots, dot => dot.node)].map(([node, members]) => (
    { ...centre(members), members, size: node.size }
  )).sort(bySize);
  const coloured = [...new Set(groups.map(group => colourNode(group.node)))].sort(bySize);
  const colours = new Map(coloured.map((node, at) => [node, nthColour(at)]));
  let highlighted = null;
  const isDimmed = node => highlighted && colourNode(node) !== highlighted;
  const colour = node => (isDimmed(node) ? "#8883" : colours.get(colourNode(node)));

  const canvas = h("canvas", {
    id: "canvas", tabIndex: 0, role: "application",
    ariaLabel: "Map. The arrow keys move it, + and - zoom, and Enter opens the image nearest its middle.",
  });
  const tip = h("div.tip", { hidden: true });
  let width, height; // in CSS pixels
  let [labels, pictures] = [[], []]; // the boxes of the names and of the dots' pictures, as drawn
  const scale = () => [0.86 * width * camera.zoom, 0.88 * height * camera.zoom];
  // The spacing that layout.py keeps between dots, in pixels.
  const spacing = () => Math.min(Math.min(0.4 / Math.sqrt(dots.length), 0.02) * Math.min(...scale()), MAX_PICTURE);
  const onScreen = ({ x, y }) =>
    [(x - camera.x) * scale()[0] + width / 2, (y - camera.y) * scale()[1] + height / 2];

  function paint() {
    ({ clientWidth: width, clientHeight: height } = canvas);
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const radius = Math.min(7, Math.max(1.5, 0.15 * Math.sqrt(width * height * camera.zoom / dots.length)));
    for (const { node, members } of groups) {
      context.fillStyle = colour(node);
      context.beginPath();
      for (const [x, y] of members.map(onScreen)) {
        context.moveTo(x + radius, y);
        context.arc(x, y, radius, 0, 2 * Math.PI);
      }
      context.fill();
    }
    pictures = [];
    if (spacing() >= MIN_PICTURE) paintPictures(context, spacing());
    paintNames(context);
  }

  let pendingFrame; // the repaint that will show newly loaded thumbnails
  function paintPictures(context, side) {
    const onload = () => {
      cancelAnimationFrame(pendingFrame);
      pendingFrame = requestAnimationFrame(paint);
    };
    for (const dot of dots) {
      const [[x, y], src] = [onScreen(dot), thumbnails.get(dot.image)];
      if (!src || isDimmed(dot.node) || x < -side || x > width + side || y < -side || y > height + side) continue;
      dot.picture ??= h("img", { src, onload });
      const { naturalWidth: imageWidth, naturalHeight: imageHeight } = dot.picture;
      const [crop, left, top] = [Math.min(imageWidth, imageHeight), x - side / 2, y - side / 2];
      context.fillStyle = colour(dot.node);
      context.fillRect(left - 2, top - 2, side + 4, side + 4);
      pictures.push({ dot, x, y, half: side / 2 + 2 });
      if (crop) context.drawImage(dot.picture, (imageWidth - crop) / 2, (imageHeight - crop) / 2, crop, crop, left, top, side, side);
    }
  }

  /** Draw the names, the largest group first, skipping any that would overlap another. */
  function paintNames(context) {
    const { color, backgroundColor, fontFamily } = getComputedStyle(canvas);
    Object.assign(context, { font: `600 12px ${fontFamily}`, textAlign: "center", lineJoin: "round" });
    Object.assign(context, { fillStyle: color, strokeStyle: backgroundColor, lineWidth: 3 });
    labels = [];
    for (const group of groups) {
      const [middle, below] = onScreen(group);
      if (isDimmed(group.node) || middle < 0 || middle > width || below < 0 || below > height) continue;
      const half = Math.min(context.measureText(group.node.name).width / 2, 90);
      const x = Math.min(Math.max(middle, half + 4), width - half - 4);
      const isFree = y => labels.every(other => Math.abs(other.x - x) > other.half + half + 8 || Math.abs(other.y - y) > 16);
      const y = [below - 10 * Math.sqrt(camera.zoom), below + 10].find(isFree);
      if (y === undefined) continue;
      labels.push({ x, y, half, node: group.node });
      context.strokeText(group.node.name, x, y, 2 * half);
      context.fillText(group.node.name, x, y, 2 * half);
    }
  }

  function nearest(x, y) {
    const distances = dots.map(onScreen).map(place => Math.hypot(place[0] - x, place[1] - y));
    const distance = Math.min(...distances);
    return { dot: dots[distances.indexOf(distance)], distance };
  }

  /** Return the dot or the name under the pointer, if any. */
  function pointedAt(x, y) {
    const label = labels.find(box => Math.abs(box.x - x) < box.half && Math.abs(box.y - 5 - y) < 7);
    const { dot, distance } = nearest(x, y);
    const onTop = pictures.findLast(box => Math.max(Math.abs(box.x - x), Math.abs(box.y - y)) <= box.half);
    if (label && distance >= ON_DOT) return label;
    return onTop?.dot ?? (distance < Math.max(NEAR_DOT, spacing() / 2) ? dot : undefined);
  }

  /** Show a dot's tooltip, or hide the tooltip if the argument is not a dot. */
  function showTip(dot) {
    tip.hidden = dot?.image === undefined;
    if (tip.hidden) return;
    const [x, y] = onScreen(dot);
    fill(tip, picture(dot.image), h("strong", { role: "status" }, dot.node.name));
    tip.style.left = `${x < width / 2 ? x + 12 : x - 12 - tip.offsetWidth}px`;
    tip.style.top = `${y < height / 2 ? y + 12 : y - 12 - tip.offsetHeight}px`;
  }

  const open = ({ image, node }) => (image === undefined ? go(node.href) : openImage(image));
  canvas.imagesBeside = image => imagesOf(nodeOf(image));

  function pan(right, down) {
    const within = value => Math.min(1, Math.max(0, value));
    camera.x = within(camera.x + right / scale()[0]);
    camera.y = within(camera.y + down / scale()[1]);
    showTip(null);
    paint();
  }

  /** Zoom around the position that is `right` and `down` pixels from the centre. */
  function zoom(factor, right = 0, down = 0) {
    const before = camera.zoom;
    camera.zoom = Math.min(64, Math.max(1, before * factor));
    const growth = camera.zoom / before - 1;
    pan(right * growth, down * growth);
  }

  function highlight(node) {
    highlighted = node;
    paint();
  }

  function reset() {
    Object.assign(camera, INITIAL_CAMERA);
    pan(0, 0);
  }

  onGestures(canvas, {
    pan,
    zoom: (factor, x, y) => zoom(factor, x - width / 2, y - height / 2),
    hover(x, y) {
      const target = pointedAt(x, y);
      canvas.style.cursor = target ? "pointer" : "";
      showTip(target);
    },
    tap(x, y) {
      const target = pointedAt(x, y);
      if (target) open(target);
    },
  });
  canvas.onpointerleave = () => showTip(null);
  canvas.onkeydown = event => {
    const middle = () => nearest(width / 2, height / 2).dot;
    const action = {
      ArrowLeft: () => pan(-40, 0), ArrowRight: () => pan(40, 0),
      ArrowUp: () => pan(0, -40), ArrowDown: () => pan(0, 40),
      "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5), 0: reset,
      Enter: () => open(middle()),
    }[event.key];
    if (!action || hasModifier(event)) return;
    event.preventDefault();
    action();
    showTip(middle());
  };
  new ResizeObserver(paint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = paint;

  return [
    title("Map"),
    muted(
      `${note} Zoom in to see them.`,
      dots.length < data.total && ` It shows ${number(dots.length)} of the ${number(data.total)} images.`,
    ),
    h("div.map", {}, canvas, tip, h(
      "div.bar",
      {},
      button("+", () => zoom(1.5), { ariaLabel: "Zoom in" }),
      button("−", () => zoom(1 / 1.5), { ariaLabel: "Zoom out" }),
      button("Fit", reset),
    ), legend(colours, highlight)),
  ];
}
