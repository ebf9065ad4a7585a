// What a forked session took over. It has messages but no events, so they are retold as events.

import { get, sessionPath } from "./api.js";
import { Transcript } from "./transcript.js";

export async function inheritedTurns(session) {
  if (!session.forked_from) return [];
  const transcript = new Transcript();
  let turn_id = 0;
  for await (const message of messagesBefore(session)) {
    if (message.role === "user") turn_id += 1;
    transcript.apply({ ...message, ...asEvent(message), turn_id: `inherited-${turn_id}` });
  }
  return [...transcript.turns.values()].map((turn) => ({ ...turn, status: "inherited", started: true }));
}

async function* messagesBefore(session) {
  let after;
  do {
    const page = await get(sessionPath(session, "messages"), { after, limit: 1000 });
    for (const message of page.messages) {
      if (message.turn_id) return;
      yield message;
    }
    after = page.next;
  } while (after);
}

function asEvent({ role, content }) {
  if (role === "user") return { type: "turn.queued", input: content };
  if (role === "assistant") return { type: "model.replied", text: content };
  return { type: "tool.finished", output: content };
}
