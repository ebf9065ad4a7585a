// The conversation, with its calls in place.

import { Action } from "../data/action.js";
import { explain, isOver, noteName, outcomeOf, surprises } from "../data/answers.js";
import { at, beside, get, keyOf, post, randomId } from "../data/api.js";
import { kept } from "../data/kept.js";
import { replacedReplies } from "../data/transcript.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { callCard } from "./call.js";
import { composer } from "./composer.js";
import { editor } from "./editor.js";
import { blank, button, decision, problem, sessionLink } from "./parts.js";
import { Scrolling } from "./scrolling.js";
import { aside, endingView, inputView, itemView, note } from "./turn.js";

const TURNS_AT_ONCE = 30;
const AGAIN = { completed: ["Regenerate", "regenerate"], cancelled: ["Regenerate", "regenerate"], failed: ["Try again", "retry"] };

export function chatPane(feed) {
  const repeating = new Action();
  const scrolling = new Scrolling();
  const compose = composer(feed, cancel, () => (scrolling.atEnd = true));
  const editing = editor(feed);
  let cancelling = new Action();
  let lastAsks = [];
  let hidden;

  /** It is safe to repeat, so it never waits for another request. */
  function cancel(turn) {
    cancelling = new Action();
    cancelling.run(() => post(at(feed.address, "turns", turn.id, "cancel")).then(feed.status.refresh));
  }

  function showEarlier() {
    scrolling.holdPlace();
    hidden = Math.max(0, hidden - TURNS_AT_ONCE);
    redraw();
  }

  /** Both routes act on whichever turn ran last, and this page may be behind. */
  function runAgain(turn, route) {
    repeating.run(async () => {
      const { status, last_turn } = await get(at(feed.address));
      if (status !== "idle" || last_turn?.id !== turn.id) throw new Error("The conversation has gone on since, so nothing was done.");
      await post(at(feed.address, route), null, { "idempotency-key": randomId(16) });
    }).then(feed.status.refresh);
  }

  function footer(turn, isLast) {
    const { status, activity, started, purpose, end } = turn;
    const mayCancel = feed.actions.includes("send");
    if (status === "queued") return h("footer.sent", "Queued", mayCancel && decision("Cancel", () => cancel(turn), { look: "quiet" }));
    if (status === "running") return activity && h("footer.activity", h("i.spinner"), feed.lostAt ? "Reconnecting" : activity);
    if (status === "waiting") return null;
    const answers = purpose !== "compact" && end?.stop_reason !== "blocked" && (status !== "failed" || purpose !== "regenerate");
    const [text, route] = isLast && started && end && answers && feed.takesInput ? AGAIN[status] : [];
    return endingView(turn, text && decision(text, () => runAgain(turn, route), { symbol: "retry", look: "quiet", busy: repeating.busy }));
  }

  /** An answered one is shown for as long as the person has to be told something. */
  function asksByCall() {
    const { asks } = feed;
    for (const ask of lastAsks) if (kept.get(noteName(ask)) && !asks.some(({ key }) => key === ask.key)) explain(ask);
    lastAsks = asks;
    const own = surprises().filter(({ session }) => keyOf(session) === keyOf(feed.status.value ?? feed.address));
    const open = asks.filter((ask) => !isOver(ask) || (outcomeOf(ask).notice && !outcomeOf(ask).dismissed));
    return new Map([...own, ...open].map((ask) => [ask.call_id, ask]));
  }

  return function view() {
    const turns = [...feed.inherited, ...feed.turns];
    if (hidden === undefined || hidden >= turns.length) hidden = Math.max(0, turns.length - TURNS_AT_ONCE);
    // Each card takes its own ask out. Those left belong to turns that are not shown.
    const asks = asksByCall();
    const replaced = replacedReplies(turns);
    const { forked_from: origin, parent } = feed.status.value ?? {};
    const shown = turns.slice(hidden).map((turn) => [
      h(
        "article.turn",
        { key: turn.id, tabindex: -1 },
        turn.purpose === "answer" ? inputView(turn, feed, editing.button(turn)) : note(format.purpose(turn.purpose)),
        turn.items.map((each) => (replaced.has(each) ? aside("Earlier answer", each.text) : itemView(each, feed, asks))),
        footer(turn, turn === turns.at(-1)),
      ),
      turn === feed.inherited.at(-1) && (origin ? note("Forked from ", sessionLink(beside(feed.address, origin))) : note("Imported")),
    ]);
    const strays = [...asks.values()].map((ask) => callCard({ ...ask, id: ask.call_id, inner: [], via: null, state: "closed" }, feed, asks));
    const unsent = compose.unsent();
    const error = cancelling.error ?? repeating.error;
    return [
      h(
        "div.scroller",
        { tabindex: 0, role: "region", "aria-label": "Conversation", ...scrolling.props },
        !turns.length && !unsent.length && emptyView(feed),
        h("div.conversation", hidden && button("Show earlier turns", showEarlier), shown, strays, unsent),
      ),
      feed.takesInput ? compose.form(error) : h("footer.composer", problem(error?.message), h("p.hint", whyNoInput(feed, parent))),
      editing.dialog(),
    ];
  };
}

function emptyView({ address, status, takesInput }) {
  if (status.value) return blank("chat", "No messages yet", "This session has had no turn.");
  if (!takesInput) return blank("search", "No such session", "It has been deleted, or never was.");
  return blank("chat", `Talk to ${address.agent}`, "There is no session of this id yet. The first message creates this session.");
}

function whyNoInput(feed, parent) {
  if (parent) return ["This sub-agent takes its input from ", sessionLink(beside(feed.address, parent)), "."];
  return feed.actions.includes("send") ? "This agent takes input only from another." : "These credentials may read this session, and not send to it.";
}
