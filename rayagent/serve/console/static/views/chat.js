// The conversation, with its calls in place.

import { Action } from "../data/action.js";
import { post, randomId, sessionPath } from "../data/api.js";
import { asksOf } from "../data/asks.js";
import { replacedReplies } from "../data/transcript.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { callCard } from "./call.js";
import { composer } from "./composer.js";
import { icon } from "./icons.js";
import { blank, button, problem, sessionLink, time } from "./parts.js";

const TURNS_AT_ONCE = 30;
const NEAR_THE_END = 48;

export function chatPane(feed) {
  const commanding = new Action();
  const command = (...path) => commanding.run(() => post(sessionPath(feed.address, ...path), null, { "idempotency-key": randomId(16) }));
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

  function footer(turn, mayRegenerate) {
    const { status, end, activity } = turn;
    if (status === "queued") return h("footer.sent", "Queued", button("Cancel", () => cancel(turn), { look: "quiet" }));
    if (status === "running") return activity && h("footer.activity", h("i.spinner"), activity);
    if (!end) return null;
    const facts = [
      status === "completed" ? end.stop_reason !== "answer" && format.label(end.stop_reason) : format.label(status),
      end.error?.code,
      end.started_at && format.duration(new Date(end.finished_at) - new Date(end.started_at)),
      format.totalTokens(end.usage) && format.plural(format.totalTokens(end.usage), "token"),
    ];
    return [
      end.error && h("p.problem", icon("alert"), h("span", end.error.message)),
      h(
        "footer",
        h("span", facts.filter(Boolean).join(" · ")),
        mayRegenerate && button("Regenerate", () => command("regenerate"), { symbol: "retry", look: "quiet", busy: commanding.busy }),
      ),
    ];
  }

  return function view() {
    const turns = [...feed.inherited, ...feed.transcript.turns.values()];
    if (hidden === undefined || hidden >= turns.length) hidden = Math.max(0, turns.length - TURNS_AT_ONCE);
    // Each card takes its own ask out. Those left belong to turns that are not shown.
    const asks = new Map((feed.status.value ? asksOf(feed.status.value) : []).map((ask) => [ask.call_id, ask]));
    const replaced = replacedReplies(turns);
    const { forked_from: origin, parent } = feed.status.value ?? {};
    const shown = turns.slice(hidden).map((turn) => [
      h(
        "article.turn",
        { key: turn.id, tabindex: -1 },
        turn.purpose === "answer" ? input(turn) : note(format.purpose(turn.purpose)),
        turn.items.map((each) => (replaced.has(each) ? aside("Earlier answer", each.text) : item(each, asks))),
        footer(turn, turn === turns.at(-1) && !parent),
      ),
      origin && turn === feed.inherited.at(-1) && note("Forked from ", sessionLink(origin)),
    ]);
    const strays = [...asks.values()].map((ask) => callCard({ ...ask, id: ask.call_id, inner: [] }, asks));
    return [
      h(
        "div.scroller",
        { tabindex: 0, role: "region", "aria-label": "Conversation", ...scrolling },
        !turns.length && blank("chat", `Talk to ${feed.address.agent}`, "The first message creates this session."),
        h("div.conversation", hidden && button("Show earlier turns", showEarlier), shown, strays),
      ),
      parent
        ? h("footer.composer", problem(commanding.error?.message), h("p.hint", "This sub-agent takes its input from ", sessionLink(parent), "."))
        : compose(commanding.error),
    ];
  };
}

function input({ input: text, images, source, at }) {
  if (!text && !images?.length) return null;
  const sender = format.sender(source);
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
    each.reasoning && aside("Reasoning", each.reasoning),
    each.text && h("p.text", { dir: "auto" }, each.text),
  );
}

function aside(title, text) {
  return h("details.aside", h("summary", icon("chevron"), title), h("p.text", { dir: "auto" }, text));
}

function note(...content) {
  return h("p.note", h("span", content));
}
