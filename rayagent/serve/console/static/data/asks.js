// What sessions ask of a person: approvals, results, and verdicts on unknown effects.

import { get, post, sessionPath, sessionsPath } from "./api.js";
import { Poll } from "./poll.js";

const INBOX_INTERVAL = 5000;
const ROUTES = { approval: "decision", result: "result", settlement: "settlement" };

// A status that was read before an answer can arrive after it.
const answered = new Set();

export function asksOf(session) {
  // A turn that waits for a settlement has the call in both lists.
  const effects = session.unknown_effects.map((effect) => ({ ...effect, kind: "settlement" }));
  const asks = new Map();
  for (const call of [...effects, ...session.pending]) {
    const key = JSON.stringify([session.agent, session.id, call.call_id, call.kind]);
    const viaParent = Boolean(session.parent) && session.pending.includes(call);
    asks.set(key, { at: session.updated_at, ...asks.get(key), ...call, key, session, viaParent });
  }
  return [...asks.values()].filter((ask) => (ask.kind in ROUTES || ask.kind === "secrets") && !answered.has(ask.key));
}

export async function answer(ask, body) {
  const path = sessionPath(ask.session, "calls", ask.call_id, ROUTES[ask.kind]);
  await post(path, { ...body, by: "console" });
  answered.add(ask.key);
}

export function watchInbox(agents, signal) {
  const load = () => Promise.all(agents.map(({ name }) => get(sessionsPath(name), { needs_input: true })));
  return new Poll(load, INBOX_INTERVAL, signal);
}

/** A sub-agent's pending call is also its parent's, and is answered there. */
export function inboxAsks(inbox) {
  const sessions = (inbox.value ?? []).flatMap((page) => page.sessions);
  return sessions.flatMap(asksOf).filter((ask) => !ask.viaParent);
}
