// Dragging, pinching, tapping and the wheel, for a mouse, a pen or fingers.

const MAX_TAP_MOVEMENT = 6; // pixels

/**
 * Call `pan(right, down)`, `zoom(factor, x, y)`, `hover(x, y)` and `tap(x, y)` for the gestures on
 * an element. Positions are in pixels from its top left corner.
 */
function onGestures(element, { pan, zoom, hover, tap }) {
  const pointers = new Map(); // the position of each pointer that is down
  let movement = 0; // since the first of them went down
  const positionOf = event => [event.offsetX, event.offsetY];
  /** Return the midpoint of the first two pointers, and the distance between them. */
  const grip = () => {
    const [[x1, y1], [x2, y2] = [x1, y1]] = pointers.values();
    return { x: (x1 + x2) / 2, y: (y1 + y2) / 2, span: Math.hypot(x2 - x1, y2 - y1) };
  };
  element.onpointerdown = event => {
    if (event.button) return;
    element.setPointerCapture(event.pointerId);
    movement = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, positionOf(event));
  };
  element.onpointermove = event => {
    if (!pointers.has(event.pointerId)) return hover(...positionOf(event));
    const before = grip();
    pointers.set(event.pointerId, positionOf(event));
    const { x, y, span } = grip();
    movement += Math.hypot(x - before.x, y - before.y);
    pan(before.x - x, before.y - y);
    if (span && before.span) zoom(span / before.span, x, y);
  };
  element.onpointerup = element.onpointercancel = event => pointers.delete(event.pointerId);
  element.addEventListener("click", event => movement < MAX_TAP_MOVEMENT && tap(...positionOf(event)));
  element.onwheel = event => {
    event.preventDefault();
    // A pinch on a trackpad arrives as small wheel steps with Ctrl.
    zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 400)), ...positionOf(event));
  };
}
