// Buttons that decide something, such as Approve and Stop. A click counts only if it can have been
// aimed at that very button: not the second of a double click, and not one that lands on a button
// which has only just appeared or moved there, or which has come under a pointer that is at rest.

const TIME_TO_NOTICE = 500;
const DELIBERATE_MOVE = 8;

const unsettled = new Map();
let pointer = null;

/** The props that make a button one of these. Its `key` must name what it decides. */
export function deciding(decide, busy) {
  const onclick = ({ detail: clicks, currentTarget: button }) => {
    const byKeyboard = clicks === 0;
    if (!busy && (byKeyboard || (clicks === 1 && !unsettled.has(button)))) decide();
  };
  return { onclick, "data-decides": true, "data-busy": busy };
}

export function guardingDecisions(draw) {
  const before = places();
  draw();
  let anyMoved = false;
  for (const [button, place] of places()) {
    const old = before.get(button);
    if (old && Math.hypot(old.x - place.x, old.y - place.y) < 1) continue;
    const restingAt = pointer && covers(place, pointer) ? pointer : null;
    unsettled.set(button, { until: performance.now() + TIME_TO_NOTICE, restingAt });
    anyMoved = true;
  }
  if (anyMoved) setTimeout(settle, TIME_TO_NOTICE + 1);
  settle();
}

function settle() {
  for (const [button, { until, restingAt }] of unsettled) {
    const rests = restingAt && Math.hypot(restingAt.x - pointer.x, restingAt.y - pointer.y) < DELIBERATE_MOVE;
    if (!rests) unsettled.get(button).restingAt = null;
    if (!button.isConnected || (performance.now() >= until && !rests)) unsettled.delete(button);
  }
  for (const button of buttons()) {
    button.ariaDisabled = button.dataset.busy || unsettled.has(button) ? "true" : null;
    button.title = unsettled.get(button)?.restingAt ? "This has come under the pointer. Move the pointer to use it." : "";
  }
}

function buttons() {
  return [...document.querySelectorAll("[data-decides]")];
}

function places() {
  return new Map(buttons().map((button) => [button, button.getBoundingClientRect()]));
}

function covers({ left, right, top, bottom }, { x, y }) {
  return left <= x && x <= right && top <= y && y <= bottom;
}

addEventListener("pointermove", ({ pointerType, clientX: x, clientY: y }) => {
  if (pointerType !== "mouse") return;
  pointer = { x, y };
  if (unsettled.size) settle();
});
