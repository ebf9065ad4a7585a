// Starts the console, and keeps one page open for the route.

import { credentials, listAgents } from "./data/api.js";
import { watchInbox } from "./data/asks.js";
import { noticeMoves } from "./deciding.js";
import { h, mount, redraw } from "./dom.js";
import { currentRoute, link } from "./routes.js";
import { batchPage } from "./views/batch.js";
import { batchesPage } from "./views/batches.js";
import { inboxPage } from "./views/inbox.js";
import { overviewPage } from "./views/overview.js";
import { blank, failure, skeleton } from "./views/parts.js";
import { samplesPage } from "./views/samples.js";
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
    inbox = watchInbox(lifetime.signal);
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
  if (!currentRoute().page) history.replaceState(null, "", link.sessions());
  const route = currentRoute();
  // A session's tabs share one page, and so does a list whatever its filters are.
  const key = JSON.stringify(route.id ? [route.page, route.agent, route.id, route.query.tenant, route.query.row] : [route.page]);
  if (page?.key !== key) turnTo(key, route);
  document.title = `${page.title} · rayagent`;
  return shell({ agents, inbox, route, page });
}

function turnTo(key, route) {
  page?.closing.abort();
  const closing = new AbortController();
  const signal = AbortSignal.any([closing.signal, lifetime.signal]);
  page = { key, closing, wantsFocus: Boolean(page), ...(open(route, signal) ?? notFound()) };
}

function open({ page, agent: name, id, query }, signal) {
  if (page === "inbox") return inboxPage(inbox);
  if (page === "overview") return overviewPage(agents, signal);
  if (page === "sessions") return sessionsPage(agents, signal);
  if (page === "batches" && !id) return batchesPage(signal);
  const agent = agents.find((each) => each.name === name);
  if (!agent || !id) return null;
  const address = { agent: name, id, tenant: query.tenant };
  if (page === "agents") return sessionPage(agent, address, inbox, signal);
  if (page === "batches") return query.row ? samplesPage(address, query.row, signal) : batchPage(address, signal);
  return null;
}

function notFound() {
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
addEventListener("reconnected", () => error && !credentials.refused && connect());
setInterval(redraw, CLOCK_TICK);
mount(document.getElementById("app"), view, noticeMoves);
connect();
