// Starts the console, and keeps one page open for the route.

import { credentials, listAgents } from "./data/api.js";
import { watchInbox } from "./data/asks.js";
import { h, mount, redraw } from "./dom.js";
import { currentRoute, link } from "./routes.js";
import { inboxPage } from "./views/inbox.js";
import { blank, failure, skeleton } from "./views/parts.js";
import { sessionPage } from "./views/session.js";
import { sessionsPage } from "./views/sessions.js";
import { shell } from "./views/shell.js";
import { signIn } from "./views/sign-in.js";

const CLOCK_TICK = 1000;

let agents, inbox, error, page;
let lifetime = new AbortController();

async function connect() {
  try {
    agents = await listAgents();
    lifetime.abort();
    lifetime = new AbortController();
    inbox = watchInbox(agents, lifetime.signal);
    error = page = null;
    credentials.refused = false;
  } catch (caught) {
    error = caught;
    // An authorize hook may answer a missing key with 403.
    credentials.refused ||= caught.code === "forbidden";
  }
  redraw();
}

function view() {
  if (credentials.refused) {
    lifetime.abort();
    return signIn(connect, error);
  }
  if (error) return h("main.alone", failure("The console could not start", error, connect));
  if (!agents) return h("main.alone", skeleton());
  const route = currentRoute();
  if (!route.page) {
    const first = agents.find((agent) => agent.takes_input) ?? agents[0];
    history.replaceState(null, "", link.sessions(first.name));
    return view();
  }
  // A session's tabs share one page, and so one stream.
  const key = JSON.stringify([route.page, route.agent, route.id]);
  if (page?.key !== key) turnTo(key, route);
  document.title = `${page.title} · rayagent`;
  return shell({ agents, inbox, route, page });
}

function turnTo(key, route) {
  page?.closing.abort();
  const closing = new AbortController();
  const signal = AbortSignal.any([closing.signal, lifetime.signal]);
  page = { key, closing, wantsFocus: Boolean(page), ...open(route, signal) };
}

function open(route, signal) {
  if (route.page === "inbox") return inboxPage(inbox);
  const agent = route.page === "agents" && agents.find(({ name }) => name === route.agent);
  if (agent && route.id) return sessionPage(agent, route.id, inbox, signal);
  if (agent) return sessionsPage(agent, signal);
  const advice = "This server has no such page or agent, or these credentials may not see it.";
  return { title: "Not found", view: () => blank("search", "Nothing here", advice) };
}

/** "/" goes to the page's main field, which can be many calls away by Tab. */
function shortcut(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea")) return;
  const field = document.querySelector('[aria-keyshortcuts="/"]');
  if (field) event.preventDefault();
  field?.focus();
}

addEventListener("keydown", shortcut);
addEventListener("hashchange", redraw);
setInterval(redraw, CLOCK_TICK);
mount(document.getElementById("app"), view);
connect();
