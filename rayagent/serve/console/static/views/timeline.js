// Where each turn's time and tokens went, latest turn first.

import { beside } from "../data/api.js";
import { connection } from "../data/connection.js";
import { rowsOf } from "../data/rows.js";
import { scaleOf } from "../data/spans.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { icon } from "./icons.js";
import { blank, button, pill, time } from "./parts.js";

const TURNS_AT_ONCE = 10;
const SYMBOLS = { model: "model", tool: "tool", background: "tool", wait: "person", pause: "clock", retry: "retry", crash: "crash", handoff: "agent" };

export function timelinePane(feed) {
  let hidden;

  function showEarlier() {
    hidden = Math.max(0, hidden - TURNS_AT_ONCE);
    redraw();
  }

  return function view() {
    const turns = feed.turns;
    if (hidden === undefined || hidden >= turns.length) hidden = Math.max(0, turns.length - TURNS_AT_ONCE);
    return h(
      "div.scroller",
      { tabindex: 0, role: "region", "aria-label": "Timeline" },
      !turns.length && blank("timeline", "No turns yet", "Each turn's model attempts and tool calls will be laid out here."),
      h("div.timeline", turns.slice(hidden).reverse().map((turn) => turnCard(turn, feed)), hidden && button("Show earlier turns", showEarlier)),
    );
  };
}

function turnCard(turn, feed) {
  // Nothing is known of the time since the connection was lost.
  const now = feed.lostAt ?? connection.lostAt ?? Date.now();
  const { rows: spans, usage } = rowsOf(turn, feed, now);
  const scale = scaleOf(spans);
  const facts = [format.sender(turn.source), turn.id, turn.model, format.duration((turn.end ? Date.parse(turn.end.at) : now) - Date.parse(turn.at)), format.tokens(usage)];
  const head = h("tr", h("th", "Event"), h("th.track", h("span.unseen", "When")), h("th.number", "Duration"), h("th.number.tokens", "Tokens"));
  return h(
    "article.card",
    { key: turn.id },
    h("header", h("div", h("h2", titleOf(turn)), h("p.muted", time(turn.at), " · ", facts.filter(Boolean).join(" · "))), pill(turn.end?.stop_reason === "blocked" ? "blocked" : turn.status)),
    spans.length && h("table.spans", h("thead", head), h("tbody", spans.map((span) => row(span, scale, Date.parse(turn.at), feed.address)))),
    turn.end?.error && h("p.problem", icon("alert"), h("span", turn.end.error.message)),
  );
}

function titleOf({ id, input, source, purpose }) {
  if (purpose !== "answer") return format.purpose(purpose);
  return source === "tool" ? "A result arrived" : input || `Turn ${id}`;
}

function row(span, scale, origin, address) {
  const { kind, name, detail, outcome, failed, message, child, usage, start, end } = span;
  const title = SYMBOLS[kind] === "tool" ? h("code", name) : name;
  const place = { left: percent(scale(start)), width: percent(scale(end) - scale(start)) };
  return h(
    "tr",
    { "data-kind": kind, "data-failed": failed, "data-inner": Boolean(span.inner) },
    h(
      "th",
      { scope: "row" },
      h(
        "div.what",
        icon(SYMBOLS[kind]),
        h("span.title", child ? h("a", { href: link.session(beside(address, child)) }, title) : title),
        detail && h("span.muted", detail),
        outcome && outcome !== "ok" && pill(outcome, failed ? "bad" : undefined),
      ),
      message && h("p.why", message),
    ),
    h(
      "td.track",
      { title: `${format.duration(start - origin)} into the turn` },
      h("div", span.moment ? h("i.moment", { style: { left: place.left } }) : h("i.length", { style: place, "data-open": span.open })),
    ),
    h("td.number", !span.moment && length(span)),
    h("td.number.tokens", usage && format.totalTokens(usage) && format.tokens(usage)),
  );
}

function length({ start, end, bound }) {
  if (bound === "≥" && start === end) return "Unknown";
  return [bound && `${bound} `, format.duration(end - start)];
}

function percent(fraction) {
  return `${(fraction * 100).toFixed(2)}%`;
}
