// Everything that waits for a person, from every agent.

import { inboxAsks } from "../data/asks.js";
import { h } from "../dom.js";
import { askControls, NEEDS } from "./ask.js";
import { icon } from "./icons.js";
import { argumentList, blank, polled, sessionLink, time } from "./parts.js";

export function inboxPage(inbox) {
  /** Oldest first, and then as they arrive, so that nothing new slides under the pointer. */
  const places = new Map();

  function list(pages) {
    const asks = inboxAsks(inbox).sort((a, b) => new Date(a.at) - new Date(b.at));
    for (const { key } of asks) if (!places.has(key)) places.set(key, places.size);
    asks.sort((a, b) => places.get(a.key) - places.get(b.key));
    return [
      asks.map(card),
      !asks.length && h("div.card", blank("check", "Nothing is waiting for you", "Approvals and unknown effects appear here as they come up.")),
      pages.some(({ next }) => next) && h("p.muted", "There are more. They appear as these are answered."),
    ];
  }

  function view() {
    return h(
      "div.page.narrow",
      h("header.heading", h("div", h("h1", "Inbox"), h("p.muted", "Calls that wait for an answer, and writes that may or may not have happened."))),
      h("div.results", { tabindex: -1 }, polled(inbox, "the inbox", list)),
    );
  }

  inbox.refresh();
  return { title: "Inbox", view };
}

function card(ask) {
  const { session, kind, tool } = ask;
  return h(
    "article.card.request",
    { key: ask.key, tabindex: -1, "aria-label": `${tool} in ${session.id}` },
    h(
      "header",
      h("div.emblem", { "data-kind": kind }, icon({ approval: "person", result: "chat", settlement: "alert", secrets: "alert" }[kind])),
      h("div", h("h2", h("code", tool)), h("p.muted", sessionLink(session), ask.via && " · from a sub-agent", " · ", time(ask.at))),
      h("span.pill", { "data-tone": kind === "settlement" ? "bad" : "warning" }, NEEDS[kind]),
    ),
    argumentList(ask.arguments),
    askControls(ask),
  );
}
