// Reads a session's events into a transcript, each time from where it left off.

import { redraw } from "../dom.js";
import { at, beside, keyOf } from "./api.js";
import { readEvents } from "./stream.js";
import { Transcript } from "./transcript.js";

const SUB_AGENT_INTERVAL = 3000;

export class Reader {
  transcript = new Transcript();
  #signal;
  #cursor;
  #children = new Map();

  constructor(address, signal) {
    this.address = address;
    this.#signal = signal;
  }

  /** With `follow` it goes on for a moment past the last event. */
  async read(follow, onEvents = () => {}) {
    const receive = (events) => {
      for (const event of events) {
        this.#cursor = event.cursor;
        this.transcript.apply(event);
      }
      onEvents(events);
      redraw();
    };
    for (;;) {
      try {
        return await readEvents(at(this.address, "events"), { after: this.#cursor, follow, missing_ok: true }, this.#signal, receive);
      } catch (error) {
        if (error.code !== "stream_full") throw error;
      }
    }
  }

  /**
   * The reader of a call's sub-agent, or null if it is not read yet, or false if it cannot be. It is
   * read only when a view asks, and again if `version` has changed or it is at work.
   */
  child(call, version) {
    const address = beside(this.address, call.child);
    const known = this.#children.get(keyOf(address)) ?? { reader: new Reader(address, this.#signal), result: null };
    const tick = call.turn.status === "running" && Math.floor(Date.now() / SUB_AGENT_INTERVAL);
    const wanted = call.endedAt ?? `${version} ${tick}`;
    this.#children.set(keyOf(address), known);
    if (known.version !== wanted && !known.reading) {
      Object.assign(known, { version: wanted, reading: true });
      const failed = (error) => (error.isFinal ? (known.result = false) : setTimeout(() => (known.version = null), SUB_AGENT_INTERVAL));
      known.reader
        .read(false)
        .then(() => (known.result = known.reader), failed)
        .finally(() => {
          known.reading = false;
          redraw();
        });
    }
    return known.result;
  }
}
