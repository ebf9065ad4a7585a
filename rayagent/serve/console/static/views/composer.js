// Where a message is written and sent, and a turn is stopped.

import { Action } from "../data/action.js";
import { post, randomId, sessionPath } from "../data/api.js";
import { h } from "../dom.js";
import { button, focusOnArrival, problem } from "./parts.js";

export function composer(feed, cancel, onSent) {
  const sending = new Action();
  let draft = "";
  /** Kept until it is accepted, so that sending it again after a failure makes no second turn. */
  let unsent = null;

  function send(field) {
    const input = field.value;
    if (!input.trim()) return;
    sending.run(async () => {
      if (unsent?.input !== input) unsent = { input, key: randomId(16) };
      await post(sessionPath(feed.address, "turns"), { input }, { "idempotency-key": unsent.key });
      unsent = null;
      // Whatever was typed in the meantime stays.
      if (draft.startsWith(input)) field.value = draft = draft.slice(input.length);
      feed.status.refresh();
      onSent();
    });
  }

  const field = {
    rows: 1,
    placeholder: `Message ${feed.address.agent}`,
    "aria-label": "Message",
    "aria-keyshortcuts": "/",
    oninput: ({ target }) => (draft = target.value),
    onkeydown: (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      send(event.target);
    },
    after: (element) => {
      // A draft outlives a look at another tab.
      if (!element.value && draft) element.value = draft;
      if (feed.status.value === null) focusOnArrival(element);
    },
  };

  function onsubmit(event) {
    event.preventDefault();
    send(event.target.querySelector("textarea"));
  }

  return function view(otherError) {
    const active = [...feed.transcript.turns.values()].find(({ status }) => status === "running" || status === "waiting");
    const hint = active ? "A message sent now waits for this turn to end." : "Enter sends. Shift+Enter starts a new line.";
    return h(
      "form.composer",
      { onsubmit, tabindex: -1 },
      problem((sending.error ?? otherError)?.message),
      h(
        "div.box",
        h("textarea", field),
        active && button("Stop", () => cancel(active), { symbol: "stop" }),
        button("Send", null, { type: "submit", symbol: "send", look: "primary", busy: sending.busy }),
      ),
      h("p.hint", hint),
    );
  };
}
