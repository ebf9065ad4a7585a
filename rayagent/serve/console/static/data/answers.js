// Answering an ask, and finding out what came of it. The server takes a repeated verdict without a
// word, and a reply can be lost, so the outcome is always read back and never assumed.

import { announce, redraw } from "../dom.js";
import { at, get, post } from "./api.js";
import { RIGHTS } from "./asks.js";
import { insist } from "./connection.js";
import { kept } from "./kept.js";

const ROUTES = { approval: "decision", result: "result", settlement: "settlement" };
export const DEFAULT_SIGNER = "console";

/**
 * By the ask's key. `state` is "sending", "checking", "answered" with the `stored` answer, "gone"
 * if it ended and none is on record, or "open" if it still waits after an attempt. `notice` tells the person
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
  if (!stored && error && (await stillWaits(ask))) return record(ask, { state: "open", notice: error.message });
  await conclude(ask, stored, body, error);
}

/** For an ask that has left a list, though nobody answered it here. */
export async function explain(ask) {
  const { state = "open", unconfirmed } = outcomeOf(ask) ?? {};
  if (state !== "open") return;
  outcomes.set(ask.key, { ask, state: "checking" });
  const stored = await storedAnswer(ask);
  if (unconfirmed) return conclude(ask, stored, unconfirmed, { isFinal: false });
  record(ask, { state: stored ? "answered" : "gone", stored, unasked: true, notice: notStored(kept.get(noteName(ask))).trim() });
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

async function conclude(ask, stored, body, error) {
  const notice = await noticeOf(ask, stored, body, error);
  if (!notice) kept.set(noteName(ask), "");
  record(ask, { state: stored || !error ? "answered" : "gone", stored, notice });
  announce(notice ?? `Your answer for ${ask.tool} is stored.`);
}

async function noticeOf(ask, stored, body, error) {
  const lost = notStored(body.reason ?? body.result);
  const verdict = body.approve ?? body.applied ?? null;
  if (!stored) return error && (error.isFinal ? `Your answer was not taken. ${error.message}${lost}` : "It is not known whether your answer arrived.");
  if (error?.isFinal || stored.expired || stored.answer !== verdict) return `Your answer came too late, and was not taken.${lost}`;
  const { signers } = await read(ask, "rights");
  const isOwn = stored.by === (signers?.[RIGHTS[ask.kind]] ?? DEFAULT_SIGNER) && stored.reason === (body.reason ?? null);
  // Only a digest of a result is on record, and two people can sign alike.
  if (ask.kind === "result" && error) return isOwn ? "The connection failed, so this may be another's result. The call's output shows which." : `Your answer came too late.${lost}`;
  return isOwn ? null : `The same answer had been given before yours.${ask.kind === "result" ? "" : lost}`;
}

function notStored(typed) {
  return typed ? ` What you wrote was not stored: “${typed}”` : "";
}

async function storedAnswer(ask) {
  const { answers = [] } = await read(ask, "answers");
  return answers.find((each) => each.call_id === ask.call_id && each.kind === ask.kind);
}

async function stillWaits(ask) {
  const { pending = [], unknown_effects = [] } = await read(ask);
  return (ask.kind === "settlement" ? unknown_effects : pending).some(({ call_id }) => call_id === ask.call_id);
}

/** Empty if the session is gone, or may no longer be read. */
function read({ session }, ...rest) {
  return insist(() => get(at(session, ...rest))).catch(() => ({}));
}

function record(ask, outcome) {
  outcomes.set(ask.key, { ask, ...outcome });
  redraw();
}
