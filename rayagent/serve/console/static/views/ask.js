// The controls by which a person answers a call, in the chat and in the inbox alike.

import { answer, dismiss, isOver, noteName, outcomeOf } from "../data/answers.js";
import { beside } from "../data/api.js";
import { kept } from "../data/kept.js";
import { signature, verdict } from "../data/spans.js";
import { h } from "../dom.js";
import { link } from "../routes.js";
import { decision, keptAs, pill, problem, time } from "./parts.js";

const NEEDS = { approval: "Needs approval", result: "Needs a result", settlement: "Outcome unknown", secrets: "Needs secrets" };

export function askPill(ask) {
  const { stored } = outcomeOf(ask) ?? {};
  if (isOver(ask)) return pill(stored ? verdict(stored) : "closed");
  return h("span.pill", { "data-tone": ask.kind === "settlement" ? "bad" : "warning" }, NEEDS[ask.kind]);
}

/** The outcome covers the controls and takes their room, so that nothing around it moves. */
export function askControls(ask) {
  const { session, kind, tool, expires_at } = ask;
  if (session.parent) {
    return h("div.ask", h("p", "This is answered in the ", h("a", { href: link.session(beside(session, session.parent)) }, "parent session"), "."));
  }
  const outcome = outcomeOf(ask);
  const isCovered = isOver(ask) || outcome?.state === "checking";
  const typed = () => kept.get(noteName(ask)) || null;
  const choice = (text, body, { look, busy } = {}) => decision(text, () => answer(ask, body()), { look, busy: busy || outcome?.state === "sending" });
  const offered = ask.may_answer || kind === "secrets";
  return h(
    "div.ask",
    { key: ask.key, role: "group", "aria-label": `Answer ${tool}` },
    h(
      "div.controls",
      { inert: isCovered, after: isCovered && leaveFocusOnTheCard },
      offered ? CONTROLS[kind](ask, choice, typed) : h("p.muted", "These credentials may not answer this."),
      expires_at && h("p.muted", "Expires ", time(expires_at), "."),
    ),
    isCovered && h("div.outcome", { role: "status", "data-surprise": Boolean(outcome.notice) }, outcomeView(ask, outcome)),
    outcome?.state === "open" && problem(outcome.notice),
  );
}

function leaveFocusOnTheCard(controls) {
  if (controls.contains(document.activeElement)) controls.closest("[tabindex]").focus({ preventScroll: true });
}

function outcomeView(ask, { state, stored, notice }) {
  if (state === "checking") return h("p.muted", "Checking what was stored…");
  const ending = state === "answered" ? "Answered" : "It no longer waits, and this session has no answer on record. It may have been cancelled, deleted or answered elsewhere";
  return [h("p", h("strong", stored ? signature(stored) : ending), notice && h("span", ` · ${notice}`)), decision("Dismiss", () => dismiss(ask), { look: "quiet" })];
}

// These are not forms, so that Enter in a note decides nothing.
const CONTROLS = {
  approval: (ask, choice, typed) =>
    h(
      "div.choices",
      note(ask),
      choice("Deny", () => ({ approve: false, reason: typed() })),
      choice("Approve", () => ({ approve: true, reason: typed() }), { look: "primary" }),
    ),
  result: (ask, choice, typed) =>
    h(
      "div.choices",
      h("textarea", { rows: 1, placeholder: "Write the result, as the model should read it", "aria-label": "Result", ...keptAs(noteName(ask)) }),
      choice("Send result", () => ({ result: typed() }), { look: "primary", busy: !typed()?.trim() }),
    ),
  settlement: (ask, choice, typed) => [
    h("p", "This call may or may not have taken effect. Check the outside system, then say which."),
    ask.idempotency_key && h("p.muted", "Idempotency key ", h("code", ask.idempotency_key)),
    h(
      "div.choices",
      note(ask),
      choice("Not applied", () => ({ applied: false, reason: typed(), everywhere: true })),
      choice("Applied", () => ({ applied: true, reason: typed(), everywhere: true })),
    ),
  ],
  secrets: () => h("p", "A restart lost this turn's secrets. It goes on once the application gives them again."),
};

function note(ask) {
  return h("input", { placeholder: "Add a note (optional)", "aria-label": "Note", maxlength: 4096, ...keptAs(noteName(ask)) });
}
