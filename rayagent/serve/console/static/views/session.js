// One session: its heading, one of its panes, and its details.

import { DEFAULT_SIGNER } from "../data/answers.js";
import { Action } from "../data/action.js";
import { at, remove } from "../data/api.js";
import { connection } from "../data/connection.js";
import { Feed } from "../data/feed.js";
import { fork, forkId } from "../data/forks.js";
import { outboxOf } from "../data/outbox.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { go, link } from "../routes.js";
import { chatPane } from "./chat.js";
import { detailsPane } from "./details.js";
import { filesPane } from "./files.js";
import { icon } from "./icons.js";
import { button, decision, dialog, failure, pill, problem, skeleton, stateOf, tab } from "./parts.js";
import { timelinePane } from "./timeline.js";

export function sessionPage(agent, address, inbox, signal) {
  const feed = new Feed(agent, address, inbox, signal);
  const details = detailsPane(agent, feed);
  const panes = { chat: chatPane(feed), timeline: timelinePane(feed), files: filesPane(feed), details: () => h("div.scroller", details()) };
  const forking = new Action();
  const nextFork = forkId(address, "fork");
  let deleting = null;

  async function erase() {
    const outbox = outboxOf(address);
    outbox.remove(...outbox.messages); // Or one of them would create the session again.
    await remove(at(address), { by: DEFAULT_SIGNER });
    inbox.refresh();
    go(link.sessions({ agent: agent.name }));
  }

  function askToDelete() {
    deleting = new Action();
    redraw();
  }

  function deletion({ unknown_effects: effects }) {
    return dialog(
      "Delete this session?",
      () => (deleting = null),
      h("p", "This stops ", h("code", address.id), " and erases its messages, files and sub-agents for good."),
      problem(effects.length && `That includes the record of ${format.plural(effects.length, "write")} whose outcome is unknown.`),
      problem(deleting.error?.message),
      (close) => h("div.choices", button("Keep it", close), decision("Delete for good", () => deleting.run(erase), { look: "danger", busy: deleting.busy })),
    );
  }

  function content(current) {
    const refusal = feed.status.error?.isFinal && feed.status.error;
    const error = feed.error || refusal || (!feed.ready && feed.status.error);
    if (error) return failure("Could not load this session", error, feed.status.refresh);
    return feed.ready ? panes[current]() : skeleton();
  }

  function state() {
    const status = feed.status.value;
    if (feed.lostAt || connection.lostAt || (feed.ready && feed.status.error)) return pill("reconnecting");
    return status !== undefined && pill(status ? stateOf(status) : "new");
  }

  function view(route) {
    const current = Object.hasOwn(panes, route.tab) ? route.tab : "chat";
    const status = feed.status.value;
    const to = (name, symbol) => tab(link.session(address, name), current === name, icon(symbol), h("span", format.label(name)));
    const forkIt = () => forking.run(async () => go(link.session(await fork(address, nextFork))));
    return h(
      "div.session",
      { "data-tab": current },
      h(
        "header.bar",
        h(
          "div.name",
          h("a", { href: link.sessions({ agent: agent.name }) }, agent.name),
          icon("chevron"),
          h("h1", { title: address.id }, address.id),
          h("span", { role: "status" }, state()),
        ),
        h("nav.segments", { "aria-label": "View" }, to("chat", "chat"), to("timeline", "timeline"), to("files", "folder"), to("details", "info")),
        feed.ready && feed.takesInput && button("Fork", forkIt, { symbol: "fork", busy: forking.busy, disabled: !status?.last_turn, title: "Fork" }),
        feed.actions?.includes("delete") && button("Delete", askToDelete, { symbol: "delete", disabled: !status, title: "Delete" }),
        problem(forking.error?.message),
      ),
      h("div.pane", { key: current }, content(current)),
      current === "chat" && feed.ready && h("aside", { "aria-label": "Details" }, details()),
      deleting && status && deletion(status),
    );
  }

  return { title: address.id, view };
}
