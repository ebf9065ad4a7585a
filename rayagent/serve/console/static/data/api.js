// The native HTTP API, with the key.

import { redraw } from "../dom.js";
import { queryString } from "../routes.js";
import { connection } from "./connection.js";
import { kept } from "./kept.js";

const ROOT = new URL("../../v1/", import.meta.url);
const TIME_TO_ANSWER = 30_000;

export const credentials = {
  refused: false,
  get key() {
    return kept.get("key") ?? "";
  },
  set key(key) {
    kept.set("key", key);
  },
};

export class ApiError extends Error {
  constructor({ code, message }, status = 0) {
    super(message);
    Object.assign(this, { code, status });
  }

  /** Whether the same request would be refused again. If not, it may also have been stored. */
  get isFinal() {
    // Serve's proxy answers 404, with no code, for an application that is being deployed anew.
    return this.status >= 400 && this.status < 500 && this.status !== 408 && Boolean(this.code);
  }
}

export const path = (...names) => names.map(encodeURIComponent).join("/");

/** A route of one session. It stands wherever a path does. */
export function at({ agent, id, tenant }, ...rest) {
  return { path: path("agents", agent, "sessions", id, ...rest), tenant };
}

export const keyOf = ({ tenant, agent, id }) => JSON.stringify([tenant ?? null, agent, id]);

/** A parent, a sub-agent or a fork's source is named without its tenant, which is the same. */
export const beside = ({ tenant }, { agent, id }) => ({ agent, id, tenant });

export function get(route, query) {
  return json(route, { query });
}

export function post(route, body, headers) {
  return json(route, { method: "POST", body: body && JSON.stringify(body), headers: { "content-type": "application/json", ...headers } });
}

export function remove(route, query) {
  return request(route, { method: "DELETE", query });
}

/** Each with what the caller may do with it. */
export async function listAgents() {
  const { agents: rights } = await get("rights");
  const agents = [];
  let after;
  do {
    const page = await get("agents", { after, limit: 1000, include_sub_agents: true });
    agents.push(...page.agents.map((agent) => ({ ...agent, ...rights[agent.name] })));
    after = page.next;
  } while (after);
  return agents;
}

export async function request(route, { query = {}, headers = {}, signal, ...options } = {}) {
  if (credentials.key) headers.authorization = `Bearer ${asBytes(credentials.key)}`;
  if (route.tenant) headers["rayagent-tenant"] = encodeURIComponent(route.tenant);
  const url = new URL((route.path ?? route) + queryString(query), ROOT);
  const tooLate = new AbortController();
  // An upload gets a second more for each 20 kB.
  const timer = setTimeout(() => tooLate.abort(), TIME_TO_ANSWER + (options.body?.length ?? 0) / 20);
  const either = AbortSignal.any([tooLate.signal, ...(signal ? [signal] : [])]);
  const response = await fetch(url, { ...options, headers, signal: either, cache: "no-store" })
    .catch((error) => Promise.reject(signal?.aborted ? error : unreachable()))
    .finally(() => clearTimeout(timer));
  connection.found();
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

async function json(route, options) {
  const response = await request(route, options);
  return parse(await response.text().catch(() => Promise.reject(unreachable())));
}

function unreachable() {
  connection.lost();
  return new ApiError({ code: "unreachable", message: "The server cannot be reached." });
}

function asBytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
