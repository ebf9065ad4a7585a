// Whether the server can be reached. The window hears "reconnected" when it can again.

import { redraw } from "../dom.js";

const HEALTH = new URL("../../healthz", import.meta.url);
const PROBE_EVERY = 1000;
const PROBE_TIMEOUT = 10_000;

let probing = false;

export const connection = {
  /** When it was lost. Null while it is there. */
  lostAt: null,

  lost() {
    this.lostAt ??= Date.now();
    redraw();
    if (!probing) probe();
  },

  found() {
    if (this.lostAt === null) return;
    this.lostAt = null;
    dispatchEvent(new Event("reconnected"));
    redraw();
  },
};

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Repeats a request that is safe to repeat until it is answered or refused. */
export async function insist(send, onSetback = () => {}) {
  for (let wait = 500; ; wait = Math.min(2 * wait, 10_000)) {
    try {
      return await send();
    } catch (error) {
      if (error.isFinal !== false) throw error;
      onSetback(error);
    }
    await (connection.lostAt === null ? pause(wait) : new Promise((resolve) => addEventListener("reconnected", resolve, { once: true })));
  }
}

async function probe() {
  probing = true;
  while (connection.lostAt !== null) {
    await pause(PROBE_EVERY);
    const response = await fetch(HEALTH, { cache: "no-store", signal: AbortSignal.timeout(PROBE_TIMEOUT) }).catch(() => null);
    if (response) connection.found();
  }
  probing = false;
}
