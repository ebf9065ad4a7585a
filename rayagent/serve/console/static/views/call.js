// A tool call in the chat: one line that opens, and is open if it needed an answer.

import { isOver } from "../data/answers.js";
import { beside } from "../data/api.js";
import { signature, verdict } from "../data/spans.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { askControls, askPill } from "./ask.js";
import { icon } from "./icons.js";
import { argumentList, pill } from "./parts.js";
import { pictures } from "./pictures.js";

const PREVIEW_LENGTH = 200;

// These stay open once they are answered, or the text around them would jump.
const opened = new Set();

/** Takes the call's ask, if it has one, out of `asks`. */
export function callCard(call, feed, asks) {
  const ask = asks.get(call.id);
  asks.delete(call.id);
  if (ask) opened.add(call.id);
  const { state, answers = [] } = latest(call, feed);
  const waits = ask && !isOver(ask);
  const given = Object.entries(call.arguments).filter(([, value]) => value !== null);
  const preview = given.map(([name, value]) => `${name}: ${format.value(value)}`);
  return h(
    "div.call",
    { key: call.id, tabindex: -1, role: "group", "aria-label": `Call of ${call.tool}`, "data-asking": Boolean(waits) },
    h(
      "details",
      { open: opened.has(call.id) },
      h(
        "summary",
        icon("chevron"),
        h("code.tool", call.tool),
        h("span.preview", call.progress ?? preview.join(", ").slice(0, PREVIEW_LENGTH)),
        call.startedAt && call.endedAt && h("span.took", format.duration(new Date(call.endedAt) - new Date(call.startedAt))),
        waits ? askPill(ask) : pill(state ?? "unknown"),
      ),
      h("div.body", argumentList(call.arguments), output(call)),
    ),
    call.images?.length && h("div.shown", pictures(call.images, feed.images)),
    answers.map((answer) => h("p.answer", icon("person"), h("span", signature(answer)))),
    call.child && h("p.child", icon("agent"), h("a", { href: link.session(beside(feed.address, call.child)) }, `Open the session of ${call.child.agent}`)),
    call.inner.length && h("div.inner", call.inner.map((each) => callCard(each, feed, asks))),
    ask && askControls(ask),
  );
}

/** A sub-agent's call ends in its session, and its unknown write is settled in its parent's. */
function latest(call, feed) {
  const settlement = feed.settlements?.find(({ call_id }) => call_id === call.id);
  if (settlement && call.state === "unknown") return { state: verdict(settlement), answers: [...(call.answers ?? []), settlement] };
  if (!call.via || call.answers?.some(({ kind }) => kind === "settlement")) return call;
  const parent = feed.reader.transcript.calls.get(call.via);
  const child = parent?.child && feed.child(parent);
  const below = child && child.transcript.calls.get(call.id);
  if (below && below.state !== "waiting") return { state: below.state, answers: call.answers ?? below.answers };
  return call.state === "waiting" && parent?.endedAt ? { state: "below" } : call;
}

function output({ output: text, tool }) {
  return text && h("pre.output", { tabindex: 0, role: "region", "aria-label": `Output of ${tool}` }, text);
}
