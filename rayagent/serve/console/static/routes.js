// Where the console is. It all lives in the fragment, so the server has one page to serve.

const part = encodeURIComponent;

export const link = {
  inbox: () => "#/inbox",
  sessions: (agent, query = {}) => `#/agents/${part(agent)}${queryString(query)}`,
  session: ({ agent, id }, tab = "chat") => `#/agents/${part(agent)}/${part(id)}/${tab}`,
};

export function currentRoute() {
  const [path, query] = location.hash.slice(2).split("?");
  try {
    const [page, agent, id, tab] = path.split("/").map(decodeURIComponent);
    return { page, agent, id, tab, query: Object.fromEntries(new URLSearchParams(query)) };
  } catch {
    return { page: "malformed", query: {} };
  }
}

export function go(href) {
  location.hash = href;
}

export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
