// One session: its heading, the chat or the timeline, and its details.

import { Action } from "../data/action.js";
import { post, randomId, sessionPath } from "../data/api.js";
import { Feed } from "../data/feed.js";
import { h } from "../dom.js";
import { go, link } from "../routes.js";
import { chatPane } from "./chat.js";
import { details } from "./details.js";
import { icon } from "./icons.js";
import { button, failure, pill, problem, skeleton, tab } from "./parts.js";
import { timelinePane } from "./timeline.js";

export function sessionPage(agent, id, inbox, signal) {
  const address = { agent: agent.name, id };
  const feed = new Feed(address, inbox, signal);
  const panes = { chat: chatPane(feed), timeline: timelinePane(feed), details: () => h("div.scroller", details(agent, feed)) };
  const forking = new Action();

  const fork = () =>
    forking.run(async () => {
      // This id leads, so that a rule of access which looks at a prefix covers the fork.
      const name = `${[...id].slice(0, 400).join("")}-fork-${randomId(3)}`;
      const copy = await post(sessionPath(address, "fork"), { id: name });
      go(link.session(copy));
    });

  function content(current) {
    const error = feed.error ?? (!feed.ready && feed.status.error);
    if (error) return failure("Could not load this session", error, feed.status.refresh);
    return feed.ready ? panes[current]() : skeleton();
  }

  function view(route) {
    const current = Object.hasOwn(panes, route.tab) ? route.tab : "chat";
    const status = feed.status.value;
    const to = (name, symbol, text) => tab(link.session(address, name), current === name, icon(symbol), h("span", text));
    return h(
      "div.session",
      { "data-tab": current },
      h(
        "header.bar",
        h(
          "div.name",
          h("a", { href: link.sessions(agent.name) }, agent.name),
          icon("chevron"),
          h("h1", { title: id }, id),
          h("span", { role: "status" }, feed.connected ? status !== undefined && pill(status?.status ?? "new") : pill("reconnecting")),
        ),
        h("nav.segments", { "aria-label": "View" }, to("chat", "chat", "Chat"), to("timeline", "timeline", "Timeline"), to("details", "info", "Details")),
        !status?.parent && button("Fork", fork, { symbol: "fork", busy: forking.busy, disabled: !status }),
        problem(forking.error?.message),
      ),
      h("div.pane", { key: current }, content(current)),
      current === "chat" && feed.ready && h("aside", { "aria-label": "Details" }, details(agent, feed)),
    );
  }

  return { title: id, view };
}
