// A session's messages from when Enter is pressed until the server has them. They go in order, each
// under its own idempotency key, so sending one again after a lost reply makes no second turn.

import { redraw } from "../dom.js";
import { at, keyOf, post, randomId } from "./api.js";
import { insist } from "./connection.js";
import { kept } from "./kept.js";

const outboxes = new Map();

/** It goes on sending after the session's page is left. */
export function outboxOf(address) {
  if (!outboxes.has(keyOf(address))) outboxes.set(keyOf(address), new Outbox(address));
  return outboxes.get(keyOf(address));
}

class Outbox {
  /** Each has `text` and `files`. The first may have a `refusal`, which holds up the rest. */
  messages;
  /** The files chosen for the next message. */
  files = [];
  onSent = () => {};
  #address;
  #name;
  #sending = false;

  constructor(address) {
    this.#address = address;
    this.#name = `unsent ${keyOf(address)}`;
    this.messages = (kept.get(this.#name) ?? []).map((each) => ({ ...each, files: [] }));
    this.#send();
  }

  /** `stored` are images and documents that are in the form of the API already. */
  add(text, stored = []) {
    this.messages.push({ key: randomId(16), text, files: this.files.splice(0), stored });
    this.#changed();
  }

  retry() {
    this.messages[0].refusal = null;
    this.#changed();
  }

  /** Gives the message that was refused. */
  takeBack() {
    const message = this.messages.shift();
    this.#changed();
    return message;
  }

  #changed() {
    // Files cannot be kept through a reload, and their message must not go without them.
    const plain = this.messages.filter(({ files, stored }) => !files.length && !stored?.length);
    kept.set(this.#name, plain.map(({ key, text }) => ({ key, text })));
    redraw();
    this.#send();
  }

  async #send() {
    const [message] = this.messages;
    if (this.#sending || !message || message.refusal) return;
    this.#sending = true;
    try {
      const attached = [...(message.stored ?? []), ...(await Promise.all(message.files.map(asPart)))];
      const input = attached.length ? [message.text, ...attached] : message.text;
      const send = () => post(at(this.#address, "turns"), { input }, { "idempotency-key": message.key });
      await insist(send, (error) => (message.setback = error));
      this.messages.shift();
      this.onSent();
    } catch (error) {
      message.refusal = error;
    }
    this.#sending = false;
    this.#changed();
  }
}

export async function asPart(file) {
  const url = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });
  const data = url.split(";base64,")[1] ?? "";
  return /^image\/(png|jpeg|gif|webp)$/.test(file.type) ? { data } : { name: file.name, data };
}

addEventListener("beforeunload", (event) => {
  if ([...outboxes.values()].some(({ messages }) => messages.length)) event.preventDefault();
});
