// Where a message is written and sent, and a turn is stopped.

import { keyOf } from "../data/api.js";
import { connection } from "../data/connection.js";
import { kept } from "../data/kept.js";
import { outboxOf } from "../data/outbox.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { icon } from "./icons.js";
import { button, decision, focusOnArrival, keptAs, problem } from "./parts.js";

// A request holds 32 MiB, and base64 adds a third.
const MOST_BYTES = 23 << 20;

export function composer(feed, cancel, onSend) {
  const outbox = outboxOf(feed.address);
  const draft = `draft ${keyOf(feed.address)}`;
  let tooLarge = null;
  outbox.onSent = feed.status.refresh;

  function send(field) {
    if (!field.value.trim() && !outbox.files.length) return;
    outbox.add(field.value);
    kept.set(draft, (field.value = ""));
    tooLarge = null;
    onSend();
  }

  function attach(files) {
    const size = [...outbox.files, ...files].reduce((sum, file) => sum + file.size, 0);
    tooLarge = size > MOST_BYTES ? `A message's files hold at most ${MOST_BYTES >> 20} MiB. Send them in several messages.` : null;
    if (!tooLarge) outbox.files.push(...files);
    redraw();
  }

  function detach(file) {
    outbox.files = outbox.files.filter((each) => each !== file);
    redraw();
  }

  function takeBack(message) {
    const { text, files } = message;
    outbox.remove(message);
    kept.set(draft, [text, kept.get(draft)].filter(Boolean).join("\n"));
    outbox.files.push(...files);
  }

  const field = {
    rows: 1,
    placeholder: `Message ${feed.address.agent}`,
    "aria-label": "Message",
    "aria-keyshortcuts": "/",
    onkeydown: (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      send(event.target);
    },
    onpaste: ({ clipboardData }) => clipboardData.getData("text") || attach([...clipboardData.files]),
    after: (element) => feed.status.value === null && focusOnArrival(element),
  };

  const chooser = {
    type: "file",
    multiple: true,
    "aria-label": "Attach files",
    onchange: ({ target }) => {
      attach([...target.files]);
      target.value = "";
    },
  };

  function onsubmit(event) {
    event.preventDefault();
    send(event.target.querySelector("textarea"));
  }

  function unsentView(message) {
    const { key, text, files, held, setback } = message;
    const waiting = connection.lostAt ? "Waiting for the connection" : setback && setback.code !== "unreachable" ? `Trying again: ${setback.message}` : "Sending";
    const choice = (name, onclick) => button(name, onclick, { look: "quiet" });
    const ifHeld = ["Not confirmed", choice("Change it", () => takeBack(message)), choice("Send again", () => outbox.hold(message, null))];
    const ifNot = [waiting, setback && choice("Stop trying", () => outbox.hold(message, "It may have arrived all the same. Sending it again makes no second turn."))];
    return h(
      "article.turn.unsent",
      { key, tabindex: -1 },
      h("div.input", h("p.text", { dir: "auto" }, text), files.length && h("ul.chips", files.map(({ name }) => h("li", icon("file"), name)))),
      problem(held),
      h("footer.sent", held ? ifHeld : ifNot),
    );
  }

  function form(otherError) {
    const active = feed.turns.find(({ status }) => status === "running" || status === "waiting");
    const hint = active ? "A message sent now waits for this turn to end." : "Enter sends. Shift+Enter starts a new line.";
    const chip = (file) => h("li", `${file.name} · ${format.bytes(file.size)}`, h("button", { type: "button", "aria-label": `Remove ${file.name}`, onclick: () => detach(file) }, icon("close")));
    return h(
      "form.composer",
      { onsubmit, tabindex: -1 },
      problem(tooLarge ?? otherError?.message),
      outbox.files.length && h("ul.chips", outbox.files.map(chip)),
      h(
        "div.box",
        h("textarea", { ...field, ...keptAs(draft) }),
        active && decision("Stop", () => cancel(active), { symbol: "stop", subject: active.id }),
        h("label.button.attach", { title: "Attach files", "data-look": "quiet" }, icon("attach"), h("input.unseen", chooser)),
        button("Send", null, { type: "submit", symbol: "send", look: "primary" }),
      ),
      h("p.hint", hint),
    );
  }

  return { form, unsent: () => outbox.messages.map(unsentView) };
}
