// One response of server-sent events. `EventSource` would do, but it cannot send a key.

import { ApiError, parse, request } from "./api.js";

// A browser has six connections to a server for all of its tabs. So none is held for long: a
// request that waits for one gets it at the next reconnection.
const LONGEST_FOLLOW = 2000;
// The server sends a comment every 10 s, so a longer silence is a connection that died unnoticed.
const SILENCE_LIMIT = 35_000;

/** Hands over the events of each chunk, even if it has none. Returns once the response ends. */
export async function readEvents(route, query, signal, onEvents) {
  const hangUp = new AbortController();
  const response = await request(route, { query, signal: AbortSignal.any([signal, hangUp.signal]) });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const watch = () => setTimeout(() => hangUp.abort(), SILENCE_LIMIT);
  const turnToEnd = query.follow && setTimeout(() => reader.cancel(), LONGEST_FOLLOW);
  let watchdog = watch();
  try {
    let unfinished = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = (unfinished + chunk.value).split("\n");
      unfinished = lines.pop();
      const events = lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5)));
      const interruption = events.at(-1)?.type === "stream.interrupted" && events.pop();
      onEvents(events);
      if (interruption) throw new ApiError(interruption.error, interruption.resume ? 503 : 409);
    }
  } finally {
    clearTimeout(turnToEnd);
    clearTimeout(watchdog);
    hangUp.abort();
  }
}
