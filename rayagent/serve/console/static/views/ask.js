// The controls by which a person answers a call, in the chat and in the inbox alike.

import { Action } from "../data/action.js";
import { answer } from "../data/asks.js";
import { announce, h } from "../dom.js";
import { link } from "../routes.js";
import { button, problem, time } from "./parts.js";

export const NEEDS = { approval: "Needs approval", result: "Needs a result", settlement: "Outcome unknown", secrets: "Needs secrets" };

const actions = new Map();

export function askControls(ask) {
  if (ask.viaParent) {
    return h("div.ask", h("p", "This is answered in the ", h("a", { href: link.session(ask.session.parent) }, "parent session"), "."));
  }
  const action = actions.get(ask.key) ?? new Action();
  const choice = (text, body, look) => {
    const choose = ({ currentTarget }) => {
      const typed = currentTarget.closest(".ask").querySelector("input, textarea").value;
      actions.set(ask.key, action);
      action.run(async () => {
        await answer(ask, body(typed));
        actions.delete(ask.key);
        announce(`Your answer for ${ask.tool} is stored.`);
      });
    };
    return button(text, choose, { look, busy: action.busy });
  };
  return h(
    "div.ask",
    { key: ask.key, role: "group", "aria-label": `Answer ${ask.tool}` },
    CONTROLS[ask.kind](ask, choice),
    ask.expires_at && h("p.muted", "Expires ", time(ask.expires_at), "."),
    problem(action.error?.message),
  );
}

// These are not forms, so that Enter in a note decides nothing.
const CONTROLS = {
  approval: (_, choice) =>
    h(
      "div.choices",
      note(),
      choice("Deny", (typed) => ({ approve: false, reason: typed || null })),
      choice("Approve", (typed) => ({ approve: true, reason: typed || null }), "primary"),
    ),
  result: (_, choice) =>
    h(
      "div.choices",
      h("textarea", { rows: 1, placeholder: "The result, as the model should read it", "aria-label": "Result" }),
      choice("Send result", (result) => ({ result }), "primary"),
    ),
  settlement: ({ idempotency_key: key }, choice) => [
    h("p", "This call may or may not have taken effect. Check the outside system, then say which."),
    key && h("p.muted", "Idempotency key ", h("code", key)),
    h(
      "div.choices",
      note(),
      choice("Not applied", (typed) => ({ applied: false, reason: typed || null })),
      choice("Applied", (typed) => ({ applied: true, reason: typed || null })),
    ),
  ],
  secrets: () => h("p", "A restart lost this turn's secrets. It goes on once the application gives them again."),
};

function note() {
  return h("input", { placeholder: "Add a note (optional)", "aria-label": "Note" });
}
