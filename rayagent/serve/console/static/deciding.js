// Buttons that decide something, such as Approve and Stop. A click counts only if it can have been
// aimed at that very button: not the second of a double click, and not one that lands on a button
// which has only just appeared or moved there, or which has come under a pointer that is at rest.

const TIME_TO_NOTICE = 500;
const DELIBERATE_MOVE = 8;

const unsettled = new Map();
let places = new Map();
let pointer = null;

/** The props that make a button one of these. Its `key` must name what it decides. */
export function deciding(decide, busy) {
  const onclick = ({ detail: clicks, currentTarget: button }) => {
    noticeMoves();
    const byKeyboard = clicks === 0;
    if (!busy && (byKeyboard || (clicks === 1 && !unsettled.has(button)))) decide();
  };
  return { onclick, "data-decides": true, "data-busy": busy };
}

/** Call whenever something may have moved. */
export function noticeMoves() {
  const before = places;
  let anyMoved = false;
  places = new Map([...document.querySelectorAll("[data-decides]")].map((button) => [button, button.getBoundingClientRect()]));
  for (const [button, place] of places) {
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
  for (const button of places.keys()) {
    button.ariaDisabled = button.dataset.busy || unsettled.has(button) ? "true" : null;
    button.title = unsettled.get(button)?.restingAt ? "This has come under the pointer. Move the pointer to use it." : "";
  }
}

function covers({ left, right, top, bottom }, { x, y }) {
  return left <= x && x <= right && top <= y && y <= bottom;
}

for (const type of ["scroll", "resize", "toggle"]) addEventListener(type, noticeMoves, { capture: true });
addEventListener("pointermove", ({ pointerType, clientX: x, clientY: y }) => {
  if (pointerType !== "mouse") return;
  pointer = { x, y };
  if (unsettled.size) settle();
});
