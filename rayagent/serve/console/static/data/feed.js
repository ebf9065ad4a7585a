// One session, kept current: its events, resumed by cursor, and its status.

import { announce, redraw } from "../dom.js";
import { get, sessionPath } from "./api.js";
import { inheritedTurns } from "./inherited.js";
import { Poll } from "./poll.js";
import { readEvents } from "./stream.js";
import { DELTAS, Transcript } from "./transcript.js";

const STATUS_INTERVAL = 10_000;
const FIRST_PAUSE = 250;
const LONGEST_PAUSE = 5000;
const CHANGES_INBOX = new Set(["input.required", "input.received", "turn.finished"]);

export class Feed {
  transcript = new Transcript();
  /** Turns from before a fork. */
  inherited = [];
  /** Its value is null for a session that has had no input. */
  status;
  caughtUp = false;
  connected = true;
  /** Why the events cannot be read, if trying again will not help. */
  error = null;
  #signal;
  #inbox;
  #cursor;
  #following = false;

  constructor(address, inbox, signal) {
    this.address = address;
    this.#inbox = inbox;
    this.#signal = signal;
    this.status = new Poll(() => this.#loadStatus(), STATUS_INTERVAL, signal);
  }

  get ready() {
    return this.caughtUp || this.status.value === null;
  }

  async #loadStatus() {
    const status = await get(sessionPath(this.address)).catch((error) => {
      if (error.code === "not_found") return null;
      throw error;
    });
    if (status && !this.#following) this.#follow(status);
    return status;
  }

  async #follow(status) {
    const path = sessionPath(this.address, "events");
    let pause = FIRST_PAUSE;
    this.#following = true;
    while (!this.#signal.aborted) {
      try {
        if (!this.#cursor) this.inherited = await inheritedTurns(status);
        // The past is read by itself first, so that it is drawn once and not played back.
        const query = { after: this.#cursor, follow: this.caughtUp };
        await readEvents(path, query, this.#signal, (events) => {
          pause = FIRST_PAUSE;
          this.#receive(events);
        });
        this.caughtUp = true;
      } catch (error) {
        if (error.code === "stream_full") continue;
        if (isFinal(error)) {
          this.error = error.code === "not_found" ? null : error;
          break;
        }
        this.connected = false;
        pause = Math.min(pause * 2, LONGEST_PAUSE);
      } finally {
        redraw();
      }
      if (!this.connected) await new Promise((resolve) => setTimeout(resolve, pause));
    }
    this.#following = false;
  }

  #receive(events) {
    if (!this.connected) this.status.refresh();
    this.connected = true;
    this.error = null;
    for (const event of events) {
      this.#cursor = event.cursor;
      this.transcript.apply(event);
      if (event.type === "session.deleted" && this.caughtUp) this.inherited = [];
    }
    if (this.caughtUp) this.#spreadNews(events);
    redraw();
  }

  #spreadNews(events) {
    if (events.some(({ type }) => !DELTAS.has(type))) this.status.refresh();
    if (events.some(({ type }) => CHANGES_INBOX.has(type))) this.#inbox.refresh();
    for (const event of events) {
      if (event.type === "input.required") announce(`${event.tool} waits for your answer.`);
      if (event.type === "turn.finished") announce(`Turn ${event.status}. ${event.output}`);
    }
  }
}

function isFinal(error) {
  const refused = error.status >= 400 && error.status < 500 && error.status !== 429;
  // Serve's proxy answers 404, with no code, for an application that is being deployed anew.
  return error.resume === false || (refused && Boolean(error.code));
}
