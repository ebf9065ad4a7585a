// Something that a person asked for: under way at most once, and with its failure kept to show.

import { redraw } from "../dom.js";
import { connection } from "./connection.js";

export class Action {
  busy = false;
  #error = null;

  /** A lost connection is an error only until it is back. The page then shows what came of it. */
  get error() {
    if (this.#error?.code === "unreachable" && connection.lostAt === null) this.#error = null;
    return this.#error;
  }

  async run(work) {
    if (this.busy) return;
    this.busy = true;
    this.#error = null;
    redraw();
    try {
      await work();
    } catch (error) {
      this.#error = error;
    }
    this.busy = false;
    redraw();
  }
}
