// A value that is loaded again and again, for as long as somebody can see it.

import { redraw } from "../dom.js";

// A listing can read a whole store. However long that takes, it gets a small share of the time.
const REST_FACTOR = 20;

export class Poll {
  /** Undefined until the first success. A failure leaves the last one in place. */
  value;
  error = null;
  #load;
  #interval;
  #signal;
  #timer;
  #loading = false;
  #overdue = false;

  constructor(load, interval, signal) {
    this.#load = load;
    this.#interval = interval;
    this.#signal = signal;
    document.addEventListener("visibilitychange", () => this.#overdue && this.refresh(), { signal });
    this.refresh();
  }

  refresh = async () => {
    clearTimeout(this.#timer);
    this.#overdue = this.#loading || document.hidden;
    if (this.#overdue || this.#signal.aborted) return;
    const began = performance.now();
    this.#loading = true;
    try {
      this.value = await this.#load();
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.#loading = false;
    redraw();
    const took = this.error ? 0 : performance.now() - began;
    const rest = this.#overdue ? 0 : Math.max(this.#interval, took * REST_FACTOR);
    this.#timer = setTimeout(this.refresh, rest);
  };
}
