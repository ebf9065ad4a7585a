// A value that is loaded again and again, for as long as somebody can see it. While it stays the
// same and nobody touches the page, it is loaded less and less often.

import { redraw } from "../dom.js";

// A listing can read a whole store. However long that takes, it gets a small share of the time.
const REST_FACTOR = 5;
const SLOWING = 1.5;
const LONGEST_REST = 45_000;

export class Poll {
  /** Undefined until the first success. A failure leaves the last one in place. */
  value;
  error = null;
  #load;
  #interval;
  #rest;
  #signal;
  #timer;
  #loading = false;
  #overdue = false;
  #earliest = 0;

  constructor(load, interval, signal, delay = 0) {
    this.#load = load;
    this.#interval = this.#rest = interval;
    this.#signal = signal;
    document.addEventListener("visibilitychange", () => this.#overdue && this.refresh(), { signal });
    addEventListener("reconnected", () => this.#loading || this.refresh(), { signal });
    for (const type of ["pointermove", "pointerdown", "keydown", "focus"]) addEventListener(type, this.#quicken, { signal });
    this.#timer = setTimeout(this.refresh, delay);
  }

  refresh = async () => {
    clearTimeout(this.#timer);
    this.#overdue = this.#loading || document.hidden;
    if (this.#overdue || this.#signal.aborted) return;
    const [began, before] = [performance.now(), JSON.stringify(this.value)];
    this.#loading = true;
    try {
      this.value = await this.#load();
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.#loading = false;
    redraw();
    const least = Math.max(this.#interval, this.error ? 0 : (performance.now() - began) * REST_FACTOR);
    const isSame = JSON.stringify(this.value) === before;
    this.#rest = isSame ? Math.min(this.#rest * SLOWING, LONGEST_REST) : this.#interval;
    this.#earliest = performance.now() + least;
    this.#timer = setTimeout(this.refresh, this.#overdue ? 0 : Math.max(this.#rest, least));
  };

  #quicken = () => {
    if (this.#rest === this.#interval || this.#loading) return;
    this.#rest = this.#interval;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.refresh, this.#earliest - performance.now());
  };
}

/** Gives the poll for a query, and ends that of the last one. `delay` is for a query being typed. */
export function pollByQuery(load, interval, signal, delay = 0) {
  let current;
  return (query) => {
    const key = JSON.stringify(query);
    if (current?.key !== key) {
      current?.closing.abort();
      const closing = new AbortController();
      const poll = new Poll(() => load(query), interval, AbortSignal.any([signal, closing.signal]), current ? delay : 0);
      current = { key, closing, poll };
    }
    return current.poll;
  };
}
