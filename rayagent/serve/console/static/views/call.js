// A tool call in the chat: one line that opens, and is open while it needs an answer.

import { verdict } from "../data/spans.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { askControls, NEEDS } from "./ask.js";
import { icon } from "./icons.js";
import { argumentList, pill } from "./parts.js";

const PREVIEW_LENGTH = 200;

/** Takes the call's ask, if it has one, out of `asks`. */
export function callCard(call, asks) {
  const ask = asks.get(call.id);
  asks.delete(call.id);
  const given = Object.entries(call.arguments).filter(([, value]) => value !== null);
  const preview = given.map(([name, value]) => `${name}: ${format.value(value)}`);
  return h(
    "div.call",
    { key: call.id, tabindex: -1, role: "group", "aria-label": `Call of ${call.tool}`, "data-asking": Boolean(ask) },
    h(
      "details",
      { open: Boolean(ask) },
      h(
        "summary",
        icon("chevron"),
        h("code.tool", call.tool),
        h("span.preview", call.progress ?? preview.join(", ").slice(0, PREVIEW_LENGTH)),
        call.startedAt && call.endedAt && h("span.took", format.duration(new Date(call.endedAt) - new Date(call.startedAt))),
        ask ? h("span.pill", { "data-tone": "warning" }, NEEDS[ask.kind]) : pill(call.state),
      ),
      h("div.body", argumentList(call.arguments), output(call), call.answers?.map(answerLine)),
    ),
    call.child && h("p.child", icon("agent"), h("a", { href: link.session(call.child) }, `Open the session of ${call.child.agent}`)),
    call.inner.length && h("div.inner", call.inner.map((each) => callCard(each, asks))),
    ask && askControls(ask),
  );
}

function output({ output: text, images, tool }) {
  return [
    text && h("pre.output", { tabindex: 0, role: "region", "aria-label": `Output of ${tool}` }, text),
    images?.length && h("p.muted", format.plural(images.length, "image")),
  ];
}

function answerLine(event) {
  const { by, reason } = event;
  return h("p.muted", format.label(verdict(event) ?? "answered"), by && ` by ${by}`, reason && `: ${reason}`);
}
