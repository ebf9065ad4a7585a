// One session, kept current. Its status is polled, and its events are read when that has changed.
// They are followed only while it works, so a session that sleeps costs the store next to nothing.

import { announce, redraw } from "../dom.js";
import { at, beside, get } from "./api.js";
import { asksOf } from "./asks.js";
import { pause } from "./connection.js";
import { Images } from "./images.js";
import { Poll } from "./poll.js";
import { Reader } from "./reader.js";
import { inheritedTurns } from "./retold.js";
import { DELTAS } from "./transcript.js";

const STATUS_INTERVAL = 1500;
const FIRST_PAUSE = 250;
const LONGEST_PAUSE = 5000;
const DEEPEST_SUB_AGENT = 16;
const CHANGES_INBOX = new Set(["input.required", "input.received", "turn.finished"]);

export class Feed {
  /** Turns from before a fork, or that were imported. */
  inherited = [];
  /** Its value is null for a session that has had no input. */
  status;
  /** What the caller may do in it. */
  actions;
  /** For a sub-agent: those that were given in its first ancestor, where its writes are settled. */
  settlements = [];
  /** Since when its events cannot be read, if they cannot. */
  lostAt = null;
  /** Why, if trying again will not help. */
  error = null;
  #agent;
  #signal;
  #inbox;
  #reading = false;
  /** The status's `updated_at` before the last complete read. */
  #readUpTo;
  /** The `created_at` of the session whose inherited turns have been read. */
  #inheritedBy;

  constructor(agent, address, inbox, signal) {
    this.address = address;
    this.reader = new Reader(address, signal);
    this.images = new Images(address, signal);
    this.#agent = agent;
    this.#inbox = inbox;
    this.#signal = signal;
    this.status = new Poll(() => this.#loadStatus(), STATUS_INTERVAL, signal);
  }

  get ready() {
    return this.#readUpTo !== undefined;
  }

  get turns() {
    return [...this.reader.transcript.turns.values()];
  }

  get asks() {
    return this.status.value ? asksOf(this.status.value, this.actions) : [];
  }

  /** A sub-agent takes no input, though it can be stopped and deleted. */
  get takesInput() {
    return this.actions.includes("send") && this.#agent.takes_input && !this.status.value?.parent;
  }

  child(call, reader = this.reader) {
    return reader.child(call, this.status.value?.updated_at);
  }

  async #loadStatus() {
    this.actions ??= (await get(at(this.address, "rights"))).actions;
    const found = await get(at(this.address), { missing_ok: true });
    const status = found.created_at ? found : null;
    if (status?.parent) await this.#loadSettlements(status);
    setTimeout(() => this.#read()); // Once the poll has this value.
    return status;
  }

  async #loadSettlements(status) {
    if (![...this.reader.transcript.calls.values()].some(({ state }) => state === "unknown")) return;
    try {
      for (let depth = 0; status.parent && depth < DEEPEST_SUB_AGENT; depth++) status = await get(at(beside(status, status.parent)));
      this.settlements = (await get(at(status, "answers"))).answers.filter(({ kind }) => kind === "settlement");
    } catch (error) {
      if (!error.isFinal) throw error;
    }
  }

  async #read() {
    if (this.#reading) return;
    this.#reading = true;
    for (let wait = FIRST_PAUSE; !this.#signal.aborted; ) {
      const status = this.status.value;
      const upTo = status?.updated_at ?? null;
      // The past is read by itself first, so that it is drawn once and not played back.
      const follow = this.ready && status?.status === "running" && !document.hidden;
      if (upTo === this.#readUpTo && !follow && !this.lostAt) break;
      try {
        if (status?.created_at !== this.#inheritedBy) await this.#inherit(status);
        await this.reader.read(follow, (events) => this.#receive(events));
        if (!this.ready && status?.parent) this.status.refresh();
        [this.#readUpTo, this.lostAt, this.error, wait] = [upTo, null, null, FIRST_PAUSE];
      } catch (error) {
        this.error = error.isFinal ? error : null;
        if (this.error) break;
        this.lostAt ??= Date.now();
        redraw();
        await pause((wait = Math.min(wait * 2, LONGEST_PAUSE)));
      }
      redraw();
    }
    this.#reading = false;
    redraw();
  }

  async #inherit(status) {
    this.inherited = status ? await inheritedTurns(this.address) : [];
    this.#inheritedBy = status?.created_at;
  }

  #receive(events) {
    this.lostAt = null;
    if (!this.ready) return;
    if (events.some(({ type }) => !DELTAS.has(type))) this.status.refresh();
    if (events.some(({ type }) => CHANGES_INBOX.has(type))) this.#inbox.refresh();
    for (const event of events) {
      if (event.type === "input.required") announce(`${event.tool} waits for your answer.`);
      if (event.type === "turn.finished") announce(`Turn ${event.status}. ${event.output}`);
    }
  }
}
