// Where each turn's time and tokens went, latest turn first.

import { scaleOf, spansOf } from "../data/spans.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { icon } from "./icons.js";
import { blank, button, pill, time } from "./parts.js";

const TURNS_AT_ONCE = 10;
const SYMBOLS = { model: "model", tool: "tool", background: "tool", wait: "person", pause: "clock", retry: "retry", crash: "crash" };

export function timelinePane(feed) {
  let hidden;

  function showEarlier() {
    hidden = Math.max(0, hidden - TURNS_AT_ONCE);
    redraw();
  }

  return function view() {
    const turns = [...feed.transcript.turns.values()];
    if (hidden === undefined || hidden >= turns.length) hidden = Math.max(0, turns.length - TURNS_AT_ONCE);
    return h(
      "div.scroller",
      { tabindex: 0, role: "region", "aria-label": "Timeline" },
      !turns.length && blank("timeline", "No turns yet", "Each turn's model attempts and tool calls will be laid out here."),
      h("div.timeline", turns.slice(hidden).reverse().map(turnCard), hidden && button("Show earlier turns", showEarlier)),
    );
  };
}

function turnCard(turn) {
  const now = Date.now();
  const spans = spansOf(turn, now);
  const scale = scaleOf(spans);
  const usage = turn.end?.usage ?? usageSoFar(spans);
  const facts = [format.sender(turn.source), turn.id, turn.model, format.duration((turn.end ? Date.parse(turn.end.at) : now) - Date.parse(turn.at)), format.tokens(usage)];
  const head = h("tr", h("th", "Event"), h("th.track", h("span.unseen", "When")), h("th.number", "Duration"), h("th.number.tokens", "Tokens"));
  return h(
    "article.card",
    { key: turn.id },
    h("header", h("div", h("h2", titleOf(turn)), h("p.muted", time(turn.at), " · ", facts.filter(Boolean).join(" · "))), pill(turn.status)),
    spans.length && h("table.spans", h("thead", head), h("tbody", spans.map((span) => row(span, scale, Date.parse(turn.at))))),
    turn.end?.error && h("p.problem", icon("alert"), h("span", turn.end.error.message)),
  );
}

function titleOf({ id, input, source, purpose }) {
  if (purpose !== "answer") return format.purpose(purpose);
  return source === "tool" ? "A result arrived" : input || `Turn ${id}`;
}

function row(span, scale, origin) {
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
        h("span.title", child ? h("a", { href: link.session(child) }, title) : title),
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
    h("td.number", !span.moment && format.duration(end - start)),
    h("td.number.tokens", usage && format.tokens(usage)),
  );
}

function usageSoFar(spans) {
  const sum = (field) => spans.reduce((total, { usage }) => total + (usage?.[field] ?? 0), 0);
  return { input_tokens: sum("input_tokens"), output_tokens: sum("output_tokens") };
}

function percent(fraction) {
  return `${(fraction * 100).toFixed(2)}%`;
}
