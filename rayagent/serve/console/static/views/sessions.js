// Sessions across agents and tenants, latest change first. The filters live in the address.

import { get, keyOf } from "../data/api.js";
import { asksOf } from "../data/asks.js";
import { pollByQuery } from "../data/poll.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { currentRoute, go, link, replaceRoute } from "../routes.js";
import { icon } from "./icons.js";
import { newSession } from "./new-session.js";
import { blank, heading, pill, polled, select, stateOf, tab, table, time } from "./parts.js";

const PAGE_SIZE = 25;
const INTERVAL = 3000;
const TYPING_PAUSE = 150;
const KINDS = { all: {}, running: { status: "running" }, waiting: { needs_input: "true" }, failed: { outcome: "failed" } };
const NEEDS = { approval: "needs approval", result: "needs a result", settlement: "has an unknown outcome", secrets: "needs secrets" };
const CHIPS = {
  tenant: (name) => `Tenant ${name}`,
  batch: (name) => `Batch ${name}`,
  failure: (code) => `A turn failed with ${code}`,
  active_since: (at) => `Active from ${format.shortTime(at)}`,
  active_until: (at) => `Active until ${format.shortTime(at)}`,
};

export function sessionsPage(agents, signal) {
  /** The API pages forwards only, so the way back is remembered. */
  const cursorBefore = new Map();
  const pollFor = pollByQuery(load, INTERVAL, signal, TYPING_PAUSE);
  const starting = newSession();

  function pager(query, next) {
    const { after } = query;
    if (next) cursorBefore.set(next, after);
    const to = (text, cursor) => h("a.button", { key: text, href: link.sessions({ ...query, after: cursor }) }, text);
    const back = after && to(cursorBefore.has(after) ? "Previous" : "First page", cursorBefore.get(after));
    return (back || next) && h("nav.pager", { "aria-label": "Pages" }, back, next && to("Next", next));
  }

  function view({ query }) {
    const agent = agents.find(({ name }) => name === query.agent);
    const about = agent && [agent.model, agent.version && `version ${agent.version}`, agent.tools.length && format.plural(agent.tools.length, "tool")];
    return h(
      "div.page",
      heading(agent?.name ?? "Sessions", about ? about.filter(Boolean).join(" · ") : "Of every agent, with the latest change first.", starting(agent ? [agent] : agents, query.tenant)),
      toolbar(agents, query),
      h(
        "div.results",
        { tabindex: -1 },
        polled(pollFor(query), "the sessions", ({ sessions, next }) => [sessions.length ? list(sessions, query) : none(query), pager(query, next)]),
      ),
    );
  }

  return { title: "Sessions", view };
}

function load(query) {
  // Whoever looks for something in particular wants it found in a sub-agent too.
  const include_sub_agents = Boolean(query.agent || query.search?.trim() || query.failure || query.active_since);
  return get("sessions", { ...query, search: query.search?.trim(), include_sub_agents, limit: PAGE_SIZE });
}

function changed(changes) {
  return link.sessions({ ...currentRoute().query, after: null, ...changes });
}

function toolbar(agents, query) {
  const none = { status: null, needs_input: null, outcome: null };
  const kind = ([name, filter]) => tab(changed({ ...none, ...filter }), Object.keys(none).every((key) => query[key] === filter[key]), format.label(name));
  const chip = ([name, text]) => query[name] && h("li", { key: name }, safely(text, query[name]), h("a", { href: changed({ [name]: null }), "aria-label": `Remove the filter ${name}` }, icon("close")));
  const choices = [["", "All agents"], ...agents.map(({ name }) => [name, name])];
  return [
    h(
      "div.toolbar",
      h("nav.segments", { "aria-label": "Status" }, Object.entries(KINDS).map(kind)),
      agents.length > 1 && select("Agent", query.agent, choices, (agent) => go(changed({ agent }))),
      agents.some((agent) => agent.all_tenants) && h("input.tenant", { placeholder: "Tenant", "aria-label": "Tenant", value: query.tenant ?? "", oninput: ({ target }) => replaceRoute(changed({ tenant: target.value })) }),
      searchField(query),
    ),
    Object.keys(CHIPS).some((name) => query[name]) && h("ul.chips", Object.entries(CHIPS).map(chip)),
  ];
}

/** The address may have been typed, with a time in it that is none. */
function safely(text, value) {
  try {
    return text(value);
  } catch {
    return value;
  }
}

function searchField(query) {
  async function onsubmit(event) {
    event.preventDefault();
    const asked = currentRoute().query;
    const { sessions } = await load(asked).catch(() => ({ sessions: [] }));
    const exact = sessions.filter(({ id }) => id === asked.search?.trim());
    if (exact.length === 1) go(link.session(exact[0]));
  }
  const text = "Search titles and ids";
  const oninput = ({ target }) => replaceRoute(changed({ search: target.value }));
  return h("form.opener", { onsubmit, role: "search" }, icon("search"), h("input", { placeholder: text, "aria-label": text, "aria-keyshortcuts": "/", maxlength: 512, value: query.search ?? "", oninput }));
}

function none({ agent, ...filters }) {
  if (Object.keys(filters).length) return h("div.card", blank("search", "No session matches", "This list updates by itself."));
  return h("div.card", blank("chat", "No sessions yet", "The first turn that is sent to an agent creates one."));
}

function list(sessions, query) {
  const name = (session) => [
    h("a.whole", { href: link.session(session), title: session.title }, session.title ?? session.id),
    h("p.muted", !query.agent && `${session.agent} / `, h("span.id", session.id)),
  ];
  const columns = [
    ["Session", name],
    ["Last turn", (session) => [pill(stateOf(session)), h("p.muted.activity", activity(session))], ".state"],
    sessions.some(({ tenant }) => tenant) && ["Tenant", ({ tenant }) => tenant ?? "—", ".tenant.wide"],
    ["Tokens", ({ usage }) => format.count(format.totalTokens(usage)), ".number.wide"],
    ["Cost", ({ usage }) => format.dollars(usage.cost), ".number.wide"],
    ["Updated", ({ updated_at }) => time(updated_at), ".number"],
  ];
  return table("sessions", columns, sessions, keyOf);
}

function activity(session) {
  const [ask, ...more] = asksOf(session);
  if (ask) return h("span.attention", h("code", ask.tool), ` ${NEEDS[ask.kind]}`, more.length && `, and ${more.length} more`);
  const { turn, last_turn, queue, timers, background, parent, forked_from } = session;
  const facts = [
    turn ? (turn.retry ? `Retrying, attempt ${turn.retry.attempt}` : ["Started ", time(turn.started_at)]) : last_turn?.error?.code,
    queue.length && `${queue.length} queued`,
    timers.length && format.plural(timers.length, "timer"),
    background.length && `${background.length} in the background`,
    parent && `Sub-agent of ${parent.agent}`,
    forked_from && `Fork of ${forked_from.id}`,
  ];
  return facts.filter(Boolean).map((fact, index) => [index && " · ", fact]);
}
