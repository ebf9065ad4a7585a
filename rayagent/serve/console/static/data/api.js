// The native HTTP API, with the key.

import { redraw } from "../dom.js";
import { queryString } from "../routes.js";

const ROOT = new URL("../../v1/", import.meta.url);
// Two applications can share an origin under different prefixes.
const STORED_KEY = `rayagent.key ${ROOT.pathname}`;

export const credentials = {
  refused: false,
  get key() {
    return sessionStorage.getItem(STORED_KEY) ?? "";
  },
  set key(key) {
    sessionStorage.setItem(STORED_KEY, key);
  },
};

export class ApiError extends Error {
  constructor({ code, message }, status = 0) {
    super(message);
    Object.assign(this, { code, status });
  }
}

export const sessionsPath = (agent) => `agents/${encodeURIComponent(agent)}/sessions`;

export function sessionPath({ agent, id }, ...rest) {
  return [sessionsPath(agent), ...[id, ...rest].map(encodeURIComponent)].join("/");
}

export async function get(path, query) {
  return parse(await (await request(path, { query })).text());
}

export async function post(path, body, headers) {
  const response = await request(path, {
    method: "POST",
    body: body && JSON.stringify(body),
    headers: { "content-type": "application/json", ...headers },
  });
  return parse(await response.text());
}

export async function listAgents() {
  const agents = [];
  let after;
  do {
    const page = await get("agents", { after, limit: 1000, include_sub_agents: true });
    agents.push(...page.agents);
    after = page.next;
  } while (after);
  return agents;
}

export async function request(path, { query = {}, headers = {}, ...options }) {
  if (credentials.key) headers.authorization = `Bearer ${asBytes(credentials.key)}`;
  const url = new URL(path + queryString(query), ROOT);
  const response = await fetch(url, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new ApiError({ code: "unreachable", message: "The server cannot be reached." });
  });
  if (response.ok) return response;
  if (response.status === 401) {
    credentials.refused = true;
    redraw();
  }
  // A proxy's own errors are not JSON.
  const body = await response.json().catch(() => null);
  const message = `The server answered with status ${response.status}.`;
  throw new ApiError(body?.error?.message ? body.error : { message }, response.status);
}

/** Keeps the digits of an integer too long for a double, such as an id that awaits approval. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && context ? JSON.rawJSON(context.source) : value;
  });
}

export function randomId(bytes) {
  const random = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function asBytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
