// Views describe the page with `h`, and `redraw` changes only what differs. Elements therefore
// live on through updates, and keep their focus, selection and whatever was typed into them.
// A string always becomes a text node: nothing here can parse markup.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();
const finishing = [];
let draw = () => {};
let scheduled = false;

/**
 * `selector` is a tag with classes, as in "div.card". Props are attributes, but for `on...`
 * handlers, `style`, `value`, `key` (identity among siblings) and `after`, which gets the element once the
 * whole page is drawn, and so can measure it.
 */
export function h(selector, ...children) {
  const props = isProps(children[0]) ? children.shift() : {};
  return new Description(selector, props, children);
}

export function mount(root, view, afterEachDraw) {
  draw = () => {
    patchChildren(root, [view()]);
    for (const finish of finishing.splice(0)) finish();
    afterEachDraw();
  };
  draw();
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    draw();
  });
}

/** Tells a screen reader of a change that moved no focus. */
export function announce(text) {
  document.getElementById("announcer").textContent = text;
}

class Description {
  constructor(selector, props, children) {
    Object.assign(this, { selector, props, children });
  }
}

function isProps(value) {
  return value?.constructor === Object;
}

function patchChildren(parent, children) {
  const wanted = identified(children);
  const existing = new Map();
  let lostFocus = null;
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (wanted.has(identity)) {
      existing.set(identity, node);
    } else {
      if (node.contains(document.activeElement)) lostFocus = { next: node.nextElementSibling };
      node.remove();
    }
  }
  let place = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = existing.get(identity) ?? create(child, parent);
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
    if (child instanceof Description) patchElement(node, child);
    else patchText(node, String(child));
    drawn.set(node, { identity, props: child.props });
  }
  if (lostFocus && document.activeElement === document.body) rescueFocus(parent, lostFocus.next);
}

function identified(children) {
  const counts = new Map();
  const result = new Map();
  for (const child of children.flat(Infinity)) {
    if (!child) continue;
    const kind = child instanceof Description ? `${child.selector} ${child.props.key ?? ""}` : "";
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    result.set(`${counts.get(kind)} ${kind}`, child);
  }
  return result;
}

function create(child, parent) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const [tag, ...classes] = child.selector.split(".");
  const element = document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
  element.classList.add(...classes);
  return element;
}

function patchElement(element, { props, children }) {
  const before = drawn.get(element)?.props ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) setProp(element, name, props[name]);
  }
  patchChildren(element, children);
  // After the children, since a select takes only the value of an option that it has.
  if ("value" in props && element.value !== props.value) element.value = props.value;
  if (props.after) finishing.push(() => props.after(element));
}

function setProp(element, name, value) {
  if (name === "key" || name === "after" || name === "value") return;
  if (name.startsWith("on")) element[name] = value;
  else if (name === "style") Object.assign(element.style, value);
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

function patchText(node, text) {
  // Appending leaves a selection in the text so far alone.
  if (!text.startsWith(node.data)) node.data = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length));
}

/** Never to a button, or a key pressed twice would answer the next question too. */
function rescueFocus(parent, next) {
  const successor = next?.isConnected && next.matches("[tabindex]") ? next : parent.closest("[tabindex]");
  successor?.focus({ preventScroll: true });
}
