// The conversation, with its calls in place.

import { Action } from "../data/action.js";
import { post, sessionPath } from "../data/api.js";
import { asksOf } from "../data/asks.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { callCard } from "./call.js";
import { composer } from "./composer.js";
import { icon } from "./icons.js";
import { blank, button, time } from "./parts.js";

const TURNS_AT_ONCE = 30;
const NEAR_THE_END = 48;
const SOURCES = { timer: "Timer", tool: "Background tool", parent: "Parent session" };

export function chatPane(feed) {
  const commanding = new Action();
  const command = (...path) => commanding.run(() => post(sessionPath(feed.address, ...path)));
  const cancel = (turn) => command("turns", turn.id, "cancel");
  let atEnd = true;
  let hidden;
  const compose = composer(feed, cancel, () => (atEnd = true));

  const scrolling = {
    onscroll: ({ target }) => {
      atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_THE_END;
    },
    after: (scroller) => {
      // Only when it has grown, or a reader who starts to scroll up would be pulled back.
      const size = `${scroller.scrollHeight} ${scroller.clientHeight}`;
      if (atEnd && scroller.dataset.size !== size) scroller.scrollTop = scroller.scrollHeight;
      scroller.dataset.size = size;
    },
  };

  function showEarlier() {
    hidden = Math.max(0, hidden - TURNS_AT_ONCE);
    redraw();
  }

  function footer(turn, last) {
    const { status, end, activity } = turn;
    if (status === "queued") return h("footer.sent", "Queued", button("Cancel", () => cancel(turn), { look: "quiet" }));
    if (status === "running") return activity && h("footer.activity", h("i.spinner"), activity);
    if (!end) return null;
    const facts = [
      status === "completed" ? end.stop_reason !== "answer" && format.label(end.stop_reason) : format.label(status),
      end.started_at && format.duration(new Date(end.finished_at) - new Date(end.started_at)),
      format.totalTokens(end.usage) && format.plural(format.totalTokens(end.usage), "token"),
    ];
    return [
      end.error && h("p.problem", icon("alert"), h("span", end.error.message, " ", h("code", end.error.code))),
      h(
        "footer",
        h("span", facts.filter(Boolean).join(" · ")),
        last && button("Regenerate", () => command("regenerate"), { symbol: "retry", look: "quiet", busy: commanding.busy }),
      ),
    ];
  }

  return function view() {
    const turns = [...feed.inherited, ...feed.transcript.turns.values()];
    if (hidden === undefined || hidden >= turns.length) hidden = Math.max(0, turns.length - TURNS_AT_ONCE);
    // Each card takes its own ask out. Those left belong to turns that are not shown.
    const asks = new Map((feed.status.value ? asksOf(feed.status.value) : []).map((ask) => [ask.call_id, ask]));
    const shown = turns.slice(hidden).map((turn) => [
      h(
        "article.turn",
        { key: turn.id, tabindex: -1 },
        input(turn),
        turn.items.map((each) => item(each, asks)),
        footer(turn, turn === turns.at(-1)),
      ),
      turn === feed.inherited.at(-1) && note("Forked here"),
    ]);
    const strays = [...asks.values()].map((ask) => callCard({ ...ask, id: ask.call_id, inner: [] }, asks));
    return [
      h(
        "div.scroller",
        { tabindex: 0, role: "region", "aria-label": "Conversation", ...scrolling },
        !turns.length && blank("chat", `Talk to ${feed.address.agent}`, "The first message creates this session."),
        h("div.conversation", hidden && button("Show earlier turns", showEarlier), shown, strays),
      ),
      compose(commanding.error),
    ];
  };
}

function input({ input: text, images, source, at }) {
  if (!text && !images?.length) return null;
  const sender = source && source !== "user" && (SOURCES[source] ?? format.label(source));
  return h(
    "div.input",
    { "data-automatic": Boolean(sender) },
    sender ? h("p.caption", sender, " · ", time(at)) : h("span.unseen", "User:"),
    h("p.text", { dir: "auto" }, text),
    images?.length && h("p.muted", format.plural(images.length, "image")),
  );
}

function item(each, asks) {
  if (each.kind === "call") return callCard(each, asks);
  if (each.kind === "steer") return input(each);
  if (each.kind === "note") return note(each.text);
  return h(
    "div.reply",
    each.reasoning && h("details.reasoning", h("summary", icon("chevron"), "Reasoning"), h("p.text", each.reasoning)),
    each.text && h("p.text", { dir: "auto" }, each.text),
  );
}

function note(text) {
  return h("p.note", text);
}
