// Small pieces that every view uses.

import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { icon } from "./icons.js";

const TONES = {
  busy: ["running", "background"],
  good: ["ok", "completed", "approved", "applied"],
  warning: ["waiting", "unknown", "reconnecting", "interrupted"],
  bad: ["error", "failed"],
};
const WORDS = { ok: "Done", unknown: "Outcome unknown", transient: "Transient error", background: "In the background" };

export function pill(state, tone = Object.keys(TONES).find((each) => TONES[each].includes(state))) {
  return h("span.pill", { "data-tone": tone }, WORDS[state] ?? format.label(state));
}

/** A busy button is not `disabled`, which would take the focus from it. */
export function button(text, onclick, { symbol, look, busy, ...props } = {}) {
  const attributes = { type: "button", key: text, onclick, "data-look": look, "aria-disabled": busy };
  return h("button.button", { ...attributes, ...props }, symbol && icon(symbol), h("span", text));
}

export function tab(href, current, ...content) {
  return h("a", { href, "aria-current": current && "page" }, content);
}

export function sessionLink(session) {
  return h("a", { href: link.session(session) }, `${session.agent} / ${session.id}`);
}

export function time(at) {
  return h("time", { datetime: at, title: format.dateTime(at) }, format.fromNow(at));
}

export function fields(entries) {
  return h("dl.fields", entries.filter(Boolean).map(([name, content]) => h("div", { key: name }, h("dt", name), h("dd", content))));
}

export function argumentList(given) {
  const entries = Object.entries(given).map(([name, value]) => [format.value(name), h("code", format.value(value, 2))]);
  return entries.length ? fields(entries) : h("p.muted", "No arguments");
}

export function blank(symbol, title, text, ...actions) {
  return h("div.blank", h("div.emblem", icon(symbol)), h("h2", title), h("p", text), actions);
}

export function failure(title, error, retry) {
  return h("div.failure", { role: "alert" }, blank("alert", title, error.message, button("Try again", retry)));
}

export function problem(message) {
  return message && h("p.problem", { role: "alert" }, icon("alert"), h("span", message));
}

export function skeleton() {
  return h("div.skeleton", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
}

/** A poll's value, or why there is none. */
export function polled(poll, what, view) {
  if (poll.value !== undefined) {
    return [problem(poll.error && `${poll.error.message} This may be out of date.`), view(poll.value)];
  }
  return poll.error ? failure(`Could not load ${what}`, poll.error, poll.refresh) : skeleton();
}

/** For `after`: focuses an element once, when it appears. */
export function focusOnArrival(element) {
  if (element.dataset.arrived) return;
  element.dataset.arrived = "true";
  element.focus();
}
