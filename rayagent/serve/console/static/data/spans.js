// Folds one turn's events into the spans of its timeline, and lays them out.

import { label } from "../format.js";

const MODEL = Symbol("the model's attempt");
const PAUSE = Symbol("the time before the next attempt or the start");
const WORK = new Set(["model", "tool"]);
const CUT_SHORT = new Set(["crash", "interrupted", "unknown"]);
const NOTICEABLE = 100;
const LONGEST_GAP = 0.2;
const WAITS = { approval: "Approval", result: "Client result", settlement: "Settlement", secrets: "Secrets" };

/**
 * Each has a `kind`, `name`, `start` and `end`. A moment has no length, and an open span ends now.
 * `bound` is "≥" or "≤" if a crash has hidden the true length.
 */
export function spansOf(turn, now) {
  const spans = [];
  const open = new Map();
  const expired = new Set(turn.events.filter((event) => event.expired).map((event) => event.call_id));
  let attempt = 1;
  let step = 1;
  for (const event of turn.events) {
    const at = Date.parse(event.at);
    const mark = (span) => spans.push({ ...span, start: at, end: at, moment: true });
    const end = (key, result = {}) => {
      const span = open.get(key);
      if (span) Object.assign(span, { end: at, open: false }, result);
      if (span?.lastHeard) Object.assign(span, CUT_SHORT.has(result.outcome) ? { end: span.lastHeard, bound: "≥" } : { bound: "≤" });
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
        const other = event.model !== turn.model && event.model;
        const detail = [`step ${step}`, attempt > 1 && `attempt ${attempt}`, other].filter(Boolean).join(", ");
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
        end(MODEL, { outcome: event.reason, failed: true, usage: event.usage });
        if (event.reason !== "crash") mark(retryMark(event));
        if (event.delay) begin(PAUSE, { kind: "pause", name: "Backoff" });
        break;
      case "session.recovered": {
        const start = Date.parse(event.heard_before);
        for (const span of open.values()) if (WORK.has(span.kind) && !span.child) span.lastHeard ??= start;
        end(MODEL, { outcome: "crash", failed: true });
        spans.push({ kind: "crash", name: "Crash", detail: "down from the last sign of life", start, end: at, bound: "≤" });
        break;
      }
      case "agent.changed":
        mark({ kind: "handoff", name: "Handoff", detail: `to ${event.agent}` });
        break;
      case "tool.started": {
        const detail = event.attempt > 1 ? `attempt ${event.attempt}` : "";
        const { tool: name, child, parent_call_id: inner } = event;
        begin(event.call_id, { kind: "tool", id: event.call_id, name, detail, child, inner });
        break;
      }
      case "tool.finished":
      case "background.finished": {
        const { tool: name } = event;
        const outcome = expired.has(event.call_id) ? "expired" : event.outcome;
        const result = { outcome: outcome === "background" ? null : outcome, failed: outcome === "error" };
        if (!end(event.call_id, result)) mark({ kind: "tool", name, ...result });
        end(wait);
        if (outcome === "background") begin(event.call_id, { kind: "background", name, detail: "in the background" });
        break;
      }
      case "input.required":
        begin(wait, { kind: "wait", id: event.call_id, via: event.via, name: WAITS[event.kind] ?? label(event.kind), detail: event.tool });
        break;
      case "input.received":
        if (event.kind === "secrets") {
          for (const [key, span] of open) if (span.name === WAITS.secrets) end(key);
        } else if (!end(wait, { outcome: verdict(event), message: signature(event) })) {
          mark({ kind: "wait", name: WAITS[event.kind] ?? label(event.kind), outcome: verdict(event), message: signature(event) });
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
  const downtimes = spans.filter(({ kind }) => kind === "crash");
  const waits = spans.filter(({ kind }) => kind === "wait");
  // A sub-agent or a script stays open while a call of its own waits for a person.
  const scripts = new Set(spans.map(({ inner }) => inner).filter(Boolean));
  const direct = work.filter(({ id, child }) => !child && !scripts.has(id));
  const stretches = times.slice(1).map((end, index) => {
    const covers = (span) => span.start < end && span.end >= end;
    return { length: end - times[index], busy: !downtimes.some(covers) && (waits.some(covers) ? direct : work).some(covers) };
  });
  const worked = stretches.reduce((sum, { length, busy }) => sum + (busy ? length : 0), 0);
  const places = [0];
  for (const { length, busy } of stretches) {
    places.push(places.at(-1) + (busy || !worked ? length : Math.min(length, worked * LONGEST_GAP)));
  }
  const fractions = new Map(times.map((time, index) => [time, places[index] / (places.at(-1) || 1)]));
  return (time) => fractions.get(time);
}

export function verdict({ kind, answer, expired }) {
  if (expired) return "expired";
  if (kind === "approval") return answer ? "approved" : "denied";
  if (kind === "settlement") return answer ? "applied" : "not_applied";
  return kind === "result" ? "answered" : null;
}

/** Who answered and why, as in "Denied by ada: Too much". */
export function signature(answer) {
  if (answer.expired) return "Expired: nobody answered in time";
  return [label(verdict(answer) ?? "answered"), answer.by && ` by ${answer.by}`, answer.reason && `: ${answer.reason}`].filter(Boolean).join("");
}

function retryMark({ reason, discarded, text, message, fallback }) {
  if (fallback) return { kind: "retry", name: "Fallback", detail: `to ${fallback}`, message };
  const name = { server_tool_timeout: "Session reset", handover: "Handover" }[reason] ?? "Retry";
  const detail = discarded ? "text discarded" : text && "text kept";
  return { kind: "retry", name, detail, message };
}
