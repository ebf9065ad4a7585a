// What sessions ask of a person: approvals, results, and verdicts on unknown effects.

import { get, keyOf } from "./api.js";
import { Poll } from "./poll.js";

const INBOX_INTERVAL = 3000;
const INBOX_SESSIONS = 500;
export const RIGHTS = { approval: "approve", result: "respond", settlement: "settle", secrets: "send" };

/** From a session's status, with the `actions` that the caller may take in it. */
export function asksOf(session, actions = []) {
  // A turn that waits for a settlement has the call in both lists.
  const effects = session.unknown_effects.map((effect) => ({ ...effect, kind: "settlement", asked_at: effect.at }));
  const asks = new Map();
  for (const call of [...effects, ...session.pending]) asks.set(call.call_id, { ...asks.get(call.call_id), ...call });
  return [...asks.values()]
    .filter(({ kind }) => kind in RIGHTS)
    .map((call) => keyed({ ...call, session, may_answer: actions.includes(RIGHTS[call.kind]) }));
}

export function watchInbox(signal) {
  async function load() {
    const { items, more } = await get("inbox", { limit: INBOX_SESSIONS });
    return { asks: items.filter(({ kind }) => kind in RIGHTS).map(keyed), more };
  }
  return new Poll(load, INBOX_INTERVAL, signal);
}

/** An unknown effect is the same one in every fork that has it. */
function keyed(ask) {
  const { session, kind, call_id, idempotency_key } = ask;
  return { ...ask, key: JSON.stringify(idempotency_key ? [session.tenant, idempotency_key] : [keyOf(session), call_id, kind]) };
}
