// Something that a person asked for: under way at most once, and with its failure kept to show.

import { redraw } from "../dom.js";

export class Action {
  busy = false;
  error = null;

  async run(work) {
    if (this.busy) return;
    this.busy = true;
    this.error = null;
    redraw();
    try {
      await work();
    } catch (error) {
      this.error = error;
    }
    this.busy = false;
    redraw();
  }
}
