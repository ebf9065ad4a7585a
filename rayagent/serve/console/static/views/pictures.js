// Images in a conversation. Each has a box of a fixed size, so that nothing moves when it arrives.

import { h } from "../dom.js";

export function pictures(refs, images) {
  return h("div.pictures", refs.map(({ blob, url }) => (blob ? stored(images.url(blob)) : linked(url))));
}

function stored(url) {
  if (url) return h("a.picture", { href: url, target: "_blank" }, h("img", { src: url, alt: "An image in the conversation" }));
  return h("span.picture", url === false && "This image cannot be shown");
}

/** Fetching it would tell its host who reads the session. */
function linked(url) {
  return h("a.picture", { href: /^https?:\/\//.test(url) && url, title: url, target: "_blank", rel: "noopener noreferrer" }, "An image on another site");
}
