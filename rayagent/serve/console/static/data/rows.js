// The rows of a turn's timeline: its own spans, with what only its sub-agents' sessions know.

import { signature, spansOf, verdict } from "./spans.js";

const TOKENS = ["input_tokens", "output_tokens"];

/** With the turn's `usage`, to which the rows' add up. */
export function rowsOf(turn, feed, now, reader = feed.reader) {
  const rows = [];
  let isWhole = true;
  for (const span of spansOf(turn, now)) {
    const call = reader.transcript.calls.get(span.via ?? span.id);
    const child = call?.child && feed.child(call, reader);
    rows.push(span);
    if (span.via) Object.assign(span, endedBelow(span, child));
    if (!span.child) continue;
    const below = child ? [...child.transcript.turns.values()].map((each) => rowsOf(each, feed, now, child)) : [];
    const crashes = below.flatMap((each) => each.rows).filter(({ kind }) => kind === "crash");
    rows.push(...crashes.map((crash) => ({ ...crash, inner: span.id, detail: `in ${span.child.agent}, ${crash.detail}` })));
    span.usage = below.length ? sum(below) : null;
    isWhole &&= below.length > 0;
  }
  const usage = turn.end?.usage ?? sum(rows);
  const counted = sum(rows);
  const rest = Object.fromEntries(TOKENS.map((field) => [field, usage[field] - counted[field]]));
  if (TOKENS.some((field) => rest[field] > 0)) {
    // No event tells of an attempt after which there is no other, or of a summary that failed.
    const silent = rows.filter((row) => row.kind === "model" && !row.usage && row.outcome !== "crash");
    const at = Date.parse(turn.end.at);
    const detail = isWhole ? "attempts that gave no reply" : "with sub-agents that are not shown";
    if (isWhole && silent.length === 1) silent[0].usage = rest;
    else rows.push({ kind: "model", name: "Other tokens", detail, start: at, end: at, moment: true, usage: rest });
  }
  return { rows, usage };
}

/** A sub-agent's question expires in its own session, and can be answered there. */
function endedBelow(wait, child) {
  const [answer] = (child && child.transcript.calls.get(wait.id)?.answers) || [];
  if (!answer || wait.message) return {};
  return { end: Date.parse(answer.at), open: false, outcome: verdict(answer), message: signature(answer) };
}

function sum(parts) {
  return Object.fromEntries(TOKENS.map((field) => [field, parts.reduce((total, { usage }) => total + (usage?.[field] ?? 0), 0)]));
}
