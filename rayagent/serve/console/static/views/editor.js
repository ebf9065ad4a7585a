// Putting an earlier message differently. That makes a fork, so the conversation so far is kept.

import { Action } from "../data/action.js";
import { keyOf } from "../data/api.js";
import { edit, forkId } from "../data/forks.js";
import { kept } from "../data/kept.js";
import { h, redraw } from "../dom.js";
import { go, link } from "../routes.js";
import { button, decision, dialog, focusOnArrival, keptAs, problem } from "./parts.js";

export function editor(feed) {
  let editing = null;

  function begin(turn) {
    const name = `edit ${keyOf(feed.address)} ${turn.id}`;
    if (!kept.get(name)) kept.set(name, turn.input);
    editing = { turn, name, id: forkId(feed.address, "edit"), saving: new Action() };
    redraw();
  }

  async function save({ turn, name, id }) {
    const copy = await edit(feed, id, turn, kept.get(name));
    kept.set(name, "");
    go(link.session(copy));
  }

  return {
    button(turn) {
      const isEditable = feed.takesInput && turn.started && turn.input && (turn.source ?? "user") === "user";
      return isEditable && button("Edit", () => begin(turn), { symbol: "edit", look: "quiet" });
    },

    dialog() {
      if (!editing) return null;
      const { name, saving } = editing;
      return dialog(
        "Edit this message",
        () => (editing = null),
        h("p.muted", "The conversation goes on from here in a new session. This one stays as it is, and so do the effects of its calls."),
        h("textarea", { rows: 3, "aria-label": "Edited text", after: focusOnArrival, ...keptAs(name) }),
        problem(saving.error?.message),
        (close) =>
          h(
            "div.choices",
            button("Cancel", close),
            decision("Send in a fork", () => saving.run(() => save(editing)), { look: "primary", busy: saving.busy || !kept.get(name)?.trim() }),
          ),
      );
    },
  };
}
