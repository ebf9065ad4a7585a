// An agent's sessions, by status and a page at a time.

import { get, randomId, sessionsPath } from "../data/api.js";
import { asksOf } from "../data/asks.js";
import { Poll } from "../data/poll.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { go, link } from "../routes.js";
import { icon } from "./icons.js";
import { blank, button, pill, polled, tab, time } from "./parts.js";

const PAGE_SIZE = 25;
const INTERVAL = 3000;
const STATUSES = ["running", "waiting", "idle"];

export function sessionsPage(agent, signal) {
  /** The API pages forwards only, so the way back is remembered. */
  const cursorBefore = new Map();
  const start = () => go(link.session({ agent: agent.name, id: `chat-${randomId(4)}` }));
  let listing;

  function pollFor({ status, after }) {
    const key = link.sessions(agent.name, { status, after });
    if (listing?.key !== key) {
      listing?.closing.abort();
      const closing = new AbortController();
      const load = () => get(sessionsPath(agent.name), { status, after, limit: PAGE_SIZE });
      listing = { key, closing, poll: new Poll(load, INTERVAL, AbortSignal.any([signal, closing.signal])) };
    }
    return listing.poll;
  }

  function pager({ status, after }, next) {
    if (next) cursorBefore.set(next, after);
    const to = (text, cursor) => h("a.button", { key: text, href: link.sessions(agent.name, { status, after: cursor }) }, text);
    const back = after && to(cursorBefore.has(after) ? "Previous" : "First page", cursorBefore.get(after));
    return (back || next) && h("nav.pager", { "aria-label": "Pages" }, back, next && to("Next", next));
  }

  function view({ query }) {
    const filter = (status) => tab(link.sessions(agent.name, { status }), query.status === status, format.label(status ?? "all"));
    const about = [agent.model, agent.version && `version ${agent.version}`, agent.tools.length && format.plural(agent.tools.length, "tool")];
    return h(
      "div.page",
      h(
        "header.heading",
        h("div", h("h1", agent.name), h("p.muted", about.filter(Boolean).join(" · "))),
        agent.takes_input && button("New session", start, { symbol: "plus", look: "primary" }),
      ),
      h("div.toolbar", h("nav.segments", { "aria-label": "Status" }, filter(), STATUSES.map(filter)), opener(agent)),
      h(
        "div.results",
        { tabindex: -1 },
        polled(pollFor(query), "the sessions", ({ sessions, next }) => [
          sessions.length ? table(sessions) : none(agent, query),
          pager(query, next),
        ]),
      ),
    );
  }

  return { title: agent.name, view };
}

function opener(agent) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(link.session({ agent: agent.name, id: event.target.querySelector("input").value }));
  };
  const text = "Open a session by id";
  // A browser takes an id of one or two dots for a step in the path.
  const limits = { required: true, maxlength: 512, pattern: "(?!\\.\\.?$).+" };
  const field = h("input", { placeholder: text, "aria-label": text, "aria-keyshortcuts": "/", ...limits });
  return h("form.opener", { onsubmit, role: "search" }, icon("search"), field);
}

function none(agent, { status, after }) {
  if (status) return h("div.card", blank("search", `No ${after ? "more " : ""}${status} sessions`, "This list updates by itself."));
  if (after) return h("div.card", blank("search", "No more sessions", "Those on this page have been deleted."));
  const advice = agent.takes_input ? "Start one with New session, or send a turn over HTTP." : "One starts when another agent calls this one.";
  return h("div.card", blank("chat", "No sessions yet", advice));
}

function table(sessions) {
  const head = h("tr", h("th", "Session"), h("th", "Status"), h("th.wide", "Activity"), h("th.number.wide", "Tokens"), h("th.number", "Updated"));
  return h("div.card", h("table.sessions", h("thead", head), h("tbody", sessions.map(row))));
}

function row(session) {
  return h(
    "tr",
    { key: session.id },
    h("td", h("a", { href: link.session(session), title: session.id }, session.id)),
    h("td", pill(session.status)),
    h("td.wide", activity(session)),
    h("td.number.wide", format.count(format.totalTokens(session.usage))),
    h("td.number", time(session.updated_at)),
  );
}

function activity(session) {
  const [ask, ...more] = asksOf(session);
  if (ask) {
    const need = { approval: "needs approval", result: "needs a result", settlement: "has an unknown outcome" }[ask.kind];
    return h("span.attention", h("code", ask.tool), ` ${need}`, more.length && `, and ${more.length} more`);
  }
  const { turn, queue, timers, background, parent, forked_from } = session;
  const facts = [
    turn && (turn.retry ? `Retrying, attempt ${turn.retry.attempt}` : ["Turn started ", time(turn.started_at)]),
    queue.length && `${queue.length} queued`,
    timers?.length && format.plural(timers.length, "timer"),
    background?.length && `${background.length} in the background`,
    parent && `Sub-agent of ${parent.agent}`,
    forked_from && `Fork of ${forked_from.id}`,
  ].filter(Boolean);
  return h("span.muted", facts.length ? facts.map((fact, index) => [index && " · ", fact]) : "—");
}
