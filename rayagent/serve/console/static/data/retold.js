// Messages as turns, for what has no events: a fork's inheritance, an import, or a batch's sample.

import { at, get } from "./api.js";
import { Transcript } from "./transcript.js";

export async function inheritedTurns(address) {
  // A page never ends among inherited messages, so the first has them all.
  const { messages } = await get(at(address, "messages"), { limit: 1, missing_ok: true });
  return retold(messages.filter(({ turn_id }) => !turn_id));
}

export function retold(messages) {
  const transcript = new Transcript();
  const endings = new Map();
  let turn_id;
  for (const { role, content, turn_status, ...message } of messages) {
    const apply = (type, fields) => transcript.apply({ ...message, turn_id, type, ...fields });
    if (role === "user" || !turn_id) {
      turn_id = message.id;
      apply("turn.queued", role === "user" ? { input: content } : { images: [], documents: [] });
    }
    if (role === "assistant") apply("model.replied", { text: content });
    if (role === "tool") apply("tool.finished", { output: content });
    if (turn_status) endings.set(turn_id, turn_status);
  }
  return [...transcript.turns.values()].map((turn) => ({ ...turn, status: endings.get(turn.id) ?? "completed", started: true }));
}
