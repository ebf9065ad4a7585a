// A session's stored images. An `img` cannot send a key, so they are fetched and shown from memory.

import { redraw } from "../dom.js";
import { at, request } from "./api.js";
import { insist } from "./connection.js";

export class Images {
  #address;
  #urls = new Map();

  constructor(address, signal) {
    this.#address = address;
    signal.addEventListener("abort", () => this.#urls.forEach((url) => url && URL.revokeObjectURL(url)));
  }

  /** Null while it is fetched, and false if it cannot be. */
  url(blob) {
    if (!this.#urls.has(blob)) {
      this.#urls.set(blob, null);
      insist(() => this.fetch(blob))
        .then(URL.createObjectURL, () => false)
        .then((url) => this.#urls.set(blob, url))
        .then(redraw);
    }
    return this.#urls.get(blob);
  }

  async fetch(blob) {
    return (await request(at(this.#address, "images", blob))).blob();
  }
}
