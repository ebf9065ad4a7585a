// Where the console is. It all lives in the fragment, so the server has one page to serve.

import { redraw } from "./dom.js";

const part = encodeURIComponent;

export const link = {
  overview: (query = {}) => `#/overview${queryString(query)}`,
  inbox: () => "#/inbox",
  sessions: (query = {}) => `#/sessions${queryString(query)}`,
  session: ({ agent, id, tenant }, tab = "chat") => `#/agents/${part(agent)}/${part(id)}/${tab}${queryString({ tenant })}`,
  batches: () => "#/batches",
  batch: ({ agent, id, tenant }, query = {}) => `#/batches/${part(agent)}/${part(id)}${queryString({ tenant, ...query })}`,
};

export function currentRoute() {
  const [path, search] = location.hash.slice(2).split("?");
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    const [page, agent, id, tab] = path.split("/").map(decodeURIComponent);
    if (page === "agents" && !id) return { page: "sessions", query: { ...query, agent } };
    return { page, agent, id, tab, query };
  } catch {
    return { page: "malformed", query: {} };
  }
}

export function go(href) {
  location.hash = href;
}

/** With no step in the browser's history, as for each letter of a search. */
export function replaceRoute(href) {
  history.replaceState(null, "", href);
  redraw();
}

export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
