// A model's Markdown. HTML in it is shown as text, and an image as a link, so that it can neither
// run a script nor have the browser fetch an address that carries data away.

import { h } from "./dom.js";
import DOMPurify from "./vendor/dompurify.js";
import { Marked } from "./vendor/marked.js";

// The parser's time can grow with the square of the length.
const LONGEST = 30_000;
const SLOWEST = 1000;

const parser = new Marked({
  breaks: true,
  // A list of sources looks like link definitions, which Markdown would hide.
  tokenizer: { html: () => undefined, tag: () => undefined, def: () => undefined },
  renderer: { checkbox: ({ checked }) => (checked ? "☑ " : "☐ ") },
  walkTokens(token) {
    if (token.type === "image") Object.assign(token, { type: "link", tokens: [{ type: "text", text: `Image: ${token.text || token.href}` }] });
  },
});

const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "href", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const rendered = new WeakMap();

/** `owner` has the `text`, which is parsed again only when it has changed. */
export function markdown(owner) {
  const { text } = owner;
  const last = rendered.get(owner);
  if (last?.text === text) return last.view;
  const began = performance.now();
  const nodes = text.length > LONGEST || last?.wasSlow ? null : parsed(text);
  const view = nodes ? h("div.text.markdown", { dir: "auto" }, nodes) : h("p.text", { dir: "auto" }, text);
  // A reply that streams is parsed for each part, and must not freeze the page each time.
  rendered.set(owner, { text, view, wasSlow: last?.wasSlow || performance.now() - began > SLOWEST });
  return view;
}

function parsed(text) {
  try {
    return [...DOMPurify.sanitize(parser.parse(text), ALLOWED).childNodes].map(described);
  } catch {
    return null; // It is nested too deeply.
  }
}

function described(node) {
  if (node.nodeType === Node.TEXT_NODE) return node.data;
  const props = Object.fromEntries([...node.attributes].map(({ name, value }) => [name, value]));
  if (props.href) Object.assign(props, { title: props.href, target: "_blank", rel: "noopener noreferrer" });
  return h(node.localName, props, [...node.childNodes].map(described));
}
