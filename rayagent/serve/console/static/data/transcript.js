// Folds a session's events into turns, as the chat shows them. Unknown events are ignored.

import { verdict } from "./spans.js";

export const DELTAS = new Set(["text.delta", "reasoning.delta", "tool.progress"]);
const REWOUND = "A client went back to edit an earlier message. The model no longer sees the turns since that one";

export class Transcript {
  turns = new Map();
  calls = new Map();

  apply(event) {
    if (event.type === "session.deleted") {
      this.turns.clear();
      this.calls.clear();
    }
    if (event.type === "session.rewound") [...this.turns.values()].at(-1)?.items.push({ kind: "note", text: REWOUND });
    if (event.type === "turn.queued") {
      const { turn_id: id, at } = event;
      this.turns.set(id, { id, at, status: "queued", items: [], events: [] });
    }
    // Some news of a call can come after its turn has ended, or during another.
    const turn = this.calls.get(event.call_id)?.turn ?? this.turns.get(event.turn_id);
    // The settlement of a sub-agent's write, or of one from before a fork, names another session's turn.
    const foreign = event.kind === "settlement" && event.type === "input.received" && !this.calls.has(event.call_id);
    if (!turn || foreign || !Object.hasOwn(HANDLERS, event.type)) return;
    HANDLERS[event.type](turn, event, this);
    // Nobody stores when a crash happened, so the last sign of life has to stand for that.
    if (!DELTAS.has(event.type)) turn.events.push({ ...event, heard_before: turn.heardAt });
    turn.heardAt = event.at;
  }

  /** Made on first mention: no reply announces a sub-agent's calls, or a script's. */
  call(turn, { call_id, tool, arguments: given, parent_call_id, via }) {
    if (!this.calls.has(call_id)) {
      const call = { kind: "call", id: call_id, turn, tool, arguments: {}, state: "queued", inner: [] };
      this.calls.set(call_id, call);
      turn.items.push(call);
    }
    const call = this.calls.get(call_id);
    call.arguments = given ?? call.arguments;
    call.via ??= via;
    const parent = this.calls.get(parent_call_id ?? via);
    if (parent && !parent.inner.includes(call)) {
      turn.items = turn.items.filter((item) => item !== call);
      parent.inner.push(call);
    }
    return call;
  }
}

/** The replies that a regenerated answer has taken the place of. */
export function replacedReplies(turns) {
  const replaced = [];
  let answer = [];
  for (const { purpose, started, items } of turns) {
    if (started && purpose === "answer") answer = [];
    const said = items.filter(({ kind, text }) => kind !== "note" && (kind !== "reply" || text));
    if (purpose === "regenerate" && said.length) replaced.push(...answer.splice(0));
    for (const item of said) answer = item.kind === "reply" ? [...answer, item] : [];
  }
  return new Set(replaced);
}

const HANDLERS = {
  "turn.queued"(turn, { input, images, documents, source, purpose = "answer" }) {
    Object.assign(turn, { input, images, documents, source, purpose });
  },
  "turn.started"(turn, { model }, { turns }) {
    Object.assign(turn, { status: "running", started: true, model });
    // An interruption overtakes the queue, and turns are listed in the order that they ran.
    const waiting = [...turns.values()].filter(({ status }) => status === "queued");
    for (const each of [turn, ...waiting]) {
      turns.delete(each.id);
      turns.set(each.id, each);
    }
  },
  "model.started"(turn, { purpose }) {
    turn.status = "running";
    turn.activity = purpose === "summary" ? "Summarizing earlier messages" : "Thinking";
    if (purpose === "reply") openReply(turn);
  },
  "text.delta"(turn, { text }) {
    openReply(turn).text += text;
    turn.activity = "Writing";
  },
  "reasoning.delta"(turn, { text }) {
    openReply(turn).reasoning += text;
  },
  "model.retrying"(turn, { discarded, text, attempt, reason, fallback }) {
    const reply = openReply(turn);
    if (fallback) noteBeforeReply(turn, `Fell back to ${fallback}, after: ${reason.replaceAll("_", " ")}`);
    reply.text = reply.kept += discarded ? "" : text;
    reply.reasoning = "";
    turn.activity = `Trying again (attempt ${attempt}, ${reason.replaceAll("_", " ")})`;
  },
  "model.replied"(turn, { text, calls }, transcript) {
    const reply = openReply(turn);
    reply.text = reply.kept + text;
    turn.reply = turn.activity = null;
    for (const call of calls) transcript.call(turn, call);
  },
  "tool.started"(turn, event, transcript) {
    const call = transcript.call(turn, event);
    Object.assign(call, { state: "running", startedAt: event.at, child: event.child ?? call.child });
  },
  "tool.progress"(_, { call_id, text }, { calls }) {
    if (calls.has(call_id)) calls.get(call_id).progress = text;
  },
  "tool.finished": finishCall,
  "background.finished": finishCall,
  "input.required"(turn, event, transcript) {
    const call = transcript.call(turn, event);
    if (event.kind !== "settlement") call.state = "waiting";
  },
  "input.received"(turn, event, { turns, calls }) {
    if (turn.status === "waiting") turn.status = "running";
    if (event.kind === "steer") {
      turn.items.push({ ...turns.get(event.input_id), kind: "steer" });
      turns.delete(event.input_id);
    }
    const call = calls.get(event.call_id);
    if (!call) return;
    call.answers = [...(call.answers ?? []), event];
    if (call.state === "waiting" || event.kind === "settlement") call.state = verdict(event);
  },
  "turn.waiting"(turn) {
    turn.status = "waiting";
  },
  "agent.changed"(turn, { agent }) {
    turn.items.push({ kind: "note", text: `Handed over to ${agent}` });
  },
  "context.compacted"(turn, { messages }) {
    turn.activity = null;
    turn.items.push({ kind: "note", text: `${messages} earlier messages were summarized for the model` });
  },
  "session.recovered"(turn) {
    noteBeforeReply(turn, "Recovered from a crash");
  },
  "turn.finished"(turn, event, { calls }) {
    if (turn.reply) turn.reply.text = event.stop_reason === "blocked" ? "" : unfinishedText(turn, event.output);
    Object.assign(turn, { status: event.status, end: event, reply: null, activity: null });
    for (const call of calls.values()) {
      if (call.turn === turn && !call.via && ["queued", "waiting"].includes(call.state)) call.state = "cancelled";
    }
  },
};

/** The reply being written. It spans attempts, since a retry continues the text that was kept. */
function openReply(turn) {
  if (!turn.reply) {
    turn.reply = { kind: "reply", text: "", kept: "", reasoning: "" };
    turn.items.push(turn.reply);
  }
  return turn.reply;
}

/** The reply that was being written goes on after what the note tells of. */
function noteBeforeReply(turn, text) {
  turn.items.splice(turn.reply ? turn.items.indexOf(turn.reply) : turn.items.length, 0, { kind: "note", text });
}

function finishCall(turn, event, transcript) {
  const call = transcript.call(turn, event);
  // The end of a background call has no output, since that arrives as the next input.
  const { outcome, output = call.output, images = call.images, at: endedAt } = event;
  // The model is told of an expiry as of a denial.
  Object.assign(call, { state: call.state === "expired" ? call.state : outcome, output, images, endedAt, progress: null });
}

/**
 * No event closes a reply that a cancel or a failure cut short. What stands of it is at the end
 * of the turn's output, after any earlier replies that the output repeats.
 */
function unfinishedText(turn, output) {
  let rest = output;
  for (const { kind, text, kept } of turn.items.filter((item) => item !== turn.reply)) {
    const repeated = kind === "reply" && (kept ? rest.startsWith(text) : rest === text);
    if (repeated) rest = rest.slice(text.length).trimStart();
  }
  return rest;
}
