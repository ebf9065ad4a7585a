// Everything that waits for a person, from every agent. A card stays where it is, with its outcome,
// until it is dismissed. New ones come at the end.

import { dismiss, explain, isOver, outcomeOf, reopen, surprises } from "../data/answers.js";
import { h } from "../dom.js";
import { askControls, askPill } from "./ask.js";
import { icon } from "./icons.js";
import { argumentList, blank, decision, heading, polled, sessionLink, time } from "./parts.js";

const SYMBOLS = { approval: "person", result: "chat", settlement: "alert", secrets: "alert" };

/** For each sign-in, so that they outlast a look at another page. */
const cardsOf = new WeakMap();

export function inboxPage(inbox) {
  const cards = cardsOf.get(inbox) ?? new Map();
  for (const ask of surprises()) if (!cards.has(ask.key)) cards.set(ask.key, ask);
  cardsOf.set(inbox, cards);
  let listed = new Set();

  function update(asks) {
    const before = listed;
    listed = new Set(asks.map(({ key }) => key));
    for (const ask of asks) {
      if (!before.has(ask.key)) reopen(ask);
      if (cards.has(ask.key) || !isOver(ask)) cards.set(ask.key, ask);
    }
    for (const [key, ask] of cards) {
      if (outcomeOf(ask)?.dismissed) cards.delete(key);
      else if (!listed.has(key)) explain(ask);
    }
  }

  function list({ more }) {
    return [
      [...cards.values()].map(card),
      !cards.size && h("div.card", blank("check", "Nothing is waiting for you", "Approvals and unknown effects appear here as they come up.")),
      more && h("p.muted", "There are more. They appear as these are answered."),
    ];
  }

  function view() {
    if (inbox.value) update(inbox.value.asks);
    const over = [...cards.values()].filter((ask) => isOver(ask) && !outcomeOf(ask).notice);
    // It is always there, or the heading would change its height.
    const clear = decision("Clear answered", () => over.forEach(dismiss), { busy: !over.length });
    return h(
      "div.page.narrow",
      heading("Inbox", "Calls that wait for an answer, and writes that may or may not have happened. Oldest first.", clear),
      h("div.results", { tabindex: -1 }, polled(inbox, "the inbox", list)),
    );
  }

  inbox.refresh();
  return { title: "Inbox", view };
}

function card(ask) {
  const { session, kind, tool, also_in: forks = [] } = ask;
  const facts = [session.tenant, ask.via && "from a sub-agent", time(ask.asked_at)].filter(Boolean);
  return h(
    "article.card.request",
    { key: ask.key, tabindex: -1, "aria-label": `${tool} in ${session.id}`, "data-over": isOver(ask) },
    h(
      "header",
      h("div.emblem", { "data-kind": kind }, icon(SYMBOLS[kind])),
      h(
        "div",
        h("h2", h("code", tool)),
        h("p.muted", sessionLink(session), facts.map((fact) => [" · ", fact])),
        forks.length && h("p.muted", "Also in ", forks.map((fork, index) => [index && ", ", sessionLink(fork)])),
      ),
      h("div.state", askPill(ask)),
    ),
    argumentList(ask.arguments),
    askControls(ask),
  );
}
