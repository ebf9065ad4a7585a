// Small pieces that every view uses.

import { kept } from "../data/kept.js";
import { deciding } from "../deciding.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { icon } from "./icons.js";

const TONES = {
  busy: ["running", "background"],
  good: ["ok", "completed", "approved", "applied"],
  warning: ["waiting", "unknown", "reconnecting", "interrupted", "expired", "blocked"],
  bad: ["error", "failed"],
};
const WORDS = { ok: "Done", unknown: "Outcome unknown", transient: "Transient error", background: "In the background", below: "See the sub-agent" };

export function pill(state, tone = Object.keys(TONES).find((each) => TONES[each].includes(state))) {
  return h("span.pill", { "data-tone": tone }, WORDS[state] ?? format.label(state));
}

/** What a session does or, if nothing, how its last turn ended. */
export function stateOf({ status, last_turn: last }) {
  if (status !== "idle" || !last) return status;
  return last.stop_reason === "blocked" ? "blocked" : last.status;
}

/** A busy button is not `disabled`, which would take the focus from it. */
export function button(text, onclick, { symbol, look, busy, ...props } = {}) {
  const attributes = { type: "button", key: text, onclick, "data-look": look, "aria-disabled": busy };
  return h("button.button", { ...attributes, ...props }, symbol && icon(symbol), h("span", text));
}

/** For what cannot be taken back. `subject` is what it decides on, if that can change. */
export function decision(text, decide, { busy, subject = "", ...options } = {}) {
  return button(text, null, { ...options, ...deciding(decide, busy), key: `${text} ${subject}` });
}

/** The props of a field whose text outlasts leaving the page, and a reload. */
export function keptAs(name) {
  const oninput = ({ target }) => {
    kept.set(name, target.value);
    redraw();
  };
  return { value: kept.get(name) ?? "", oninput };
}

/** `choices` are pairs of a value and its text. */
export function select(label, value, choices, onchange) {
  const options = choices.map(([each, text]) => h("option", { key: each, value: each }, text));
  return h("select", { "aria-label": label, value: value ?? "", onchange: ({ target }) => onchange(target.value) }, options);
}

export function dialog(title, onclose, ...content) {
  const after = (element) => element.open || element.showModal();
  const close = () => {
    onclose();
    redraw();
  };
  return h("dialog.card", { "aria-label": title, after, oncancel: close }, h("h2", title), content.map((each) => (each instanceof Function ? each(close) : each)));
}

export function heading(title, about, ...actions) {
  return h("header.heading", h("div", h("h1", title), about && h("p.muted", about)), actions);
}

/** Each column is a title, a function of a row, and the classes of its cells. */
export function table(name, columns, rows, keyOf) {
  const given = columns.filter(Boolean);
  const head = h("tr", given.map(([title, , classes = ""]) => h(`th${classes}`, title)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, given.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row)))));
  return h("div.card", h(`table.list.${name}`, h("thead", head), h("tbody", body)));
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

export function clock(at) {
  return h("time", { datetime: at, title: format.dateTime(at) }, format.shortTime(at));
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
    // The frame tells of a lost connection.
    const isNews = poll.error && poll.error.code !== "unreachable";
    return [problem(isNews && `${poll.error.message} This may be out of date.`), view(poll.value)];
  }
  return poll.error ? failure(`Could not load ${what}`, poll.error, poll.refresh) : skeleton();
}

/** For `after`: focuses an element once, when it appears. */
export function focusOnArrival(element) {
  if (element.dataset.arrived) return;
  element.dataset.arrived = "true";
  element.focus();
}
