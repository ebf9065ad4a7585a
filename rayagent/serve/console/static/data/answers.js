// Answering an ask, and finding out what came of it. The server takes a repeated verdict without a
// word, and a reply can be lost, so the outcome is always read back and never assumed.

import { announce, redraw } from "../dom.js";
import { at, get, post } from "./api.js";
import { insist } from "./connection.js";
import { kept } from "./kept.js";

const ROUTES = { approval: "decision", result: "result", settlement: "settlement" };
const DEFAULT_SIGNER = "console";

/**
 * By the ask's key. `state` is "sending", "checking", "answered" with the `stored` answer, "gone"
 * if it ended with none, or "open" if it still waits after an attempt. `notice` tells the person
 * how that differs from what they did.
 */
const outcomes = new Map();

export const outcomeOf = (ask) => outcomes.get(ask.key);
export const isOver = (ask) => ["answered", "gone"].includes(outcomeOf(ask)?.state);
export const noteName = (ask) => `note ${ask.key}`;

/** Those of which the person has yet to take notice. */
export function surprises() {
  return [...outcomes.values()].filter(({ ask, notice, dismissed }) => notice && !dismissed && isOver(ask)).map(({ ask }) => ask);
}

export async function answer(ask, body) {
  record(ask, { state: "sending" });
  const route = at(ask.session, "calls", ask.call_id, ROUTES[ask.kind]);
  const error = await post(route, { ...body, by: DEFAULT_SIGNER }).then(() => null, (caught) => caught);
  const isTooLate = error?.status === 404 || error?.status === 409;
  if (error?.isFinal && !isTooLate) return record(ask, { state: "open", notice: error.message });

  record(ask, { state: "checking" });
  const stored = await storedAnswer(ask);
  if (!stored && error && !error.isFinal) return record(ask, { state: "open", unconfirmed: body, notice: "Your answer has not been stored. Give it again." });
  conclude(ask, stored, body, error);
}

/** For an ask that has left a list, though nobody answered it here. */
export async function explain(ask) {
  const { state = "open", unconfirmed } = outcomeOf(ask) ?? {};
  if (state !== "open") return;
  record(ask, { state: "checking" });
  const stored = await storedAnswer(ask);
  if (unconfirmed) return conclude(ask, stored, unconfirmed, { isFinal: !stored });
  record(ask, { state: stored ? "answered" : "gone", stored, unasked: true });
}

/** For an ask that is listed again. A turn can lose its secrets twice, and a list can lag. */
export function reopen(ask) {
  const outcome = outcomeOf(ask);
  if (outcome?.state === "gone" && outcome.unasked) outcomes.delete(ask.key);
}

export function dismiss(ask) {
  outcomeOf(ask).dismissed = true;
  kept.set(noteName(ask), "");
  redraw();
}

function conclude(ask, stored, body, error) {
  const notice = noticeOf(ask, stored, body, error);
  if (!notice) kept.set(noteName(ask), "");
  record(ask, { state: stored || !error ? "answered" : "gone", stored, notice });
  announce(notice ?? `Your answer for ${ask.tool} is stored.`);
}

function noticeOf(ask, stored, body, error) {
  const typed = body.reason ?? body.result;
  const lost = typed ? ` What you wrote was not stored: “${typed}”` : "";
  const verdict = body.approve ?? body.applied ?? null;
  if (error?.isFinal && !stored) return `Your answer was not taken. ${error.message ?? ""}${lost}`;
  if (!stored) return null;
  if (error?.isFinal || stored.expired || stored.answer !== verdict) return `Your answer came too late, and was not taken.${lost}`;
  const isOwn = stored.by === (ask.signer ?? DEFAULT_SIGNER) && stored.reason === (body.reason ?? null);
  return isOwn ? null : `The same answer had been given before yours.${ask.kind === "result" ? "" : lost}`;
}

async function storedAnswer({ session, call_id, kind }) {
  const { answers } = await insist(() => get(at(session, "answers"))).catch(() => ({ answers: [] }));
  return answers.find((each) => each.call_id === call_id && each.kind === kind);
}

function record(ask, outcome) {
  outcomes.set(ask.key, { ask, ...outcome });
  redraw();
}
