// Folds one turn's events into the spans of its timeline, and lays them out.

import { label } from "../format.js";

const MODEL = Symbol("the model's attempt");
const PAUSE = Symbol("the time before the next attempt or the start");
const WORK = new Set(["model", "tool"]);
const NOTICEABLE = 100;
const LONGEST_GAP = 0.2;
const WAITS = { approval: "Approval", result: "Client result", settlement: "Settlement", secrets: "Secrets" };

/** Each has a `kind`, `name`, `start` and `end`. A moment has no length, and an open span ends now. */
export function spansOf(turn, now) {
  const spans = [];
  const open = new Map();
  let attempt = 1;
  let step = 1;
  for (const event of turn.events) {
    const at = Date.parse(event.at);
    const mark = (span) => spans.push({ ...span, start: at, end: at, moment: true });
    const end = (key, result) => {
      if (open.has(key)) Object.assign(open.get(key), { end: at, open: false }, result);
      return open.delete(key);
    };
    const begin = (key, span) => {
      end(key, { outcome: "interrupted" });
      open.set(key, { ...span, start: at, end: Math.max(at, now), open: true });
      spans.push(open.get(key));
    };
    const wait = `wait ${event.call_id}`;

    switch (event.type) {
      case "turn.queued":
        begin(PAUSE, { kind: "pause", name: "Queued" });
        break;
      case "turn.started":
        end(PAUSE);
        break;
      case "model.started": {
        const detail = attempt > 1 ? `step ${step}, attempt ${attempt}` : `step ${step}`;
        end(PAUSE);
        begin(MODEL, event.purpose === "summary" ? { kind: "model", name: "Summary" } : { kind: "model", name: "Model", detail });
        break;
      }
      case "model.replied":
        [step, attempt] = [step + 1, 1];
        end(MODEL, { usage: event.usage });
        break;
      case "context.compacted":
        end(MODEL, { usage: event.usage, detail: `${event.messages} messages` });
        break;
      case "model.retrying":
        attempt += 1;
        end(MODEL, { outcome: event.reason, failed: true });
        if (event.reason !== "crash") mark(retryMark(event));
        if (event.delay) begin(PAUSE, { kind: "pause", name: "Backoff" });
        break;
      case "session.recovered":
        end(MODEL, { outcome: "crash", failed: true });
        mark({ kind: "crash", name: "Crash", detail: "the session was rebuilt from its journal" });
        break;
      case "tool.started": {
        const detail = event.attempt > 1 ? `attempt ${event.attempt}` : "";
        const { tool: name, child, parent_call_id: inner } = event;
        begin(event.call_id, { kind: "tool", id: event.call_id, name, detail, child, inner });
        break;
      }
      case "tool.finished":
      case "background.finished": {
        const { outcome, tool: name } = event;
        const result = { outcome: outcome === "background" ? null : outcome, failed: outcome === "error" };
        if (!end(event.call_id, result)) mark({ kind: "tool", name, ...result });
        end(wait);
        if (outcome === "background") begin(event.call_id, { kind: "background", name, detail: "in the background" });
        break;
      }
      case "input.required":
        begin(wait, { kind: "wait", name: WAITS[event.kind] ?? label(event.kind), detail: event.tool });
        break;
      case "input.received":
        if (event.kind === "secrets") {
          for (const [key, span] of open) if (span.name === WAITS.secrets) end(key);
        } else if (!end(wait, { outcome: verdict(event) })) {
          mark({ kind: "wait", name: WAITS[event.kind] ?? label(event.kind), outcome: verdict(event) });
        }
        break;
      case "turn.finished":
        for (const [key, { kind }] of open) {
          const outcome = event.status === "completed" ? null : event.status;
          if (kind !== "background") end(key, { outcome, failed: outcome === "failed" });
        }
        break;
    }
  }
  return spans.filter(({ kind, start, end }) => kind !== "pause" || end - start >= NOTICEABLE);
}

/**
 * Maps a time to a fraction of the width. Stretches in which nothing works are shortened, or an
 * hour's wait for approval would leave no room for the seconds around it.
 */
export function scaleOf(spans) {
  const times = [...new Set(spans.flatMap(({ start, end }) => [start, end]))].sort((a, b) => a - b);
  const work = spans.filter(({ kind }) => WORK.has(kind));
  const waits = spans.filter(({ kind }) => kind === "wait");
  // A sub-agent or a script stays open while a call of its own waits for a person.
  const scripts = new Set(spans.map(({ inner }) => inner).filter(Boolean));
  const direct = work.filter(({ id, child }) => !child && !scripts.has(id));
  const stretches = times.slice(1).map((end, index) => {
    const covers = (span) => span.start < end && span.end >= end;
    return { length: end - times[index], busy: (waits.some(covers) ? direct : work).some(covers) };
  });
  const worked = stretches.reduce((sum, { length, busy }) => sum + (busy ? length : 0), 0);
  const places = [0];
  for (const { length, busy } of stretches) {
    places.push(places.at(-1) + (busy || !worked ? length : Math.min(length, worked * LONGEST_GAP)));
  }
  const fractions = new Map(times.map((time, index) => [time, places[index] / (places.at(-1) || 1)]));
  return (time) => fractions.get(time);
}

export function verdict({ kind, answer }) {
  if (kind === "approval") return answer ? "approved" : "denied";
  if (kind === "settlement") return answer ? "applied" : "not_applied";
  return kind === "result" ? "answered" : null;
}

function retryMark({ reason, discarded, text, message }) {
  const name = { server_tool_timeout: "Session reset", handover: "Handover" }[reason] ?? "Retry";
  const detail = discarded ? "text discarded" : text && "text kept";
  return { kind: "retry", name, detail, message };
}
