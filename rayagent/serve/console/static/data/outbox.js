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
  /** Each has `text` and `files`. One that is `held`, with the reason, holds up those after it. */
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
    // Much may have changed since, so none of these goes until the person says so.
    const held = ({ hadFiles }) => `The page was reloaded before the server confirmed this.${hadFiles ? " Its files are no longer attached." : ""}`;
    this.messages = (kept.get(this.#name) ?? []).map((each) => ({ ...each, files: [], held: held(each) }));
  }

  /** A file is a `File`, or the `url` of an image. */
  add(text, files = this.files.splice(0)) {
    this.messages.push({ key: randomId(16), text, files, hadFiles: files.length > 0 });
    this.#changed();
  }

  /** With a reason it is not sent, or not again. With none it goes on. */
  hold(message, reason) {
    message.held = reason;
    this.#changed();
  }

  remove(...messages) {
    for (const message of messages) message.held = "It was removed.";
    this.messages = this.messages.filter((each) => !messages.includes(each));
    this.#changed();
  }

  #changed() {
    kept.set(this.#name, this.messages.map(({ key, text, hadFiles }) => ({ key, text, hadFiles })));
    redraw();
    this.#send();
  }

  async #send() {
    const [message] = this.messages;
    if (this.#sending || !message || message.held) return;
    this.#sending = true;
    try {
      const attached = await Promise.all(message.files.map(asPart));
      const input = attached.length ? [message.text, ...attached] : message.text;
      const send = () => message.held ? null : post(at(this.#address, "turns"), { input }, { "idempotency-key": message.key });
      if (await insist(send, (error) => (message.setback = error))) this.messages = this.messages.filter((each) => each !== message);
      this.onSent();
    } catch (error) {
      message.held = error.message;
    }
    this.#sending = false;
    this.#changed();
  }
}

async function asPart(file) {
  if (file.url) return { url: file.url };
  const url = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });
  const data = url.split(";base64,")[1] ?? "";
  return /^image\/(png|jpeg|gif|webp)$/.test(file.type) ? { data } : { name: file.name, data };
}

addEventListener("beforeunload", (event) => {
  if ([...outboxes.values()].some(({ messages }) => messages.some(({ held }) => !held))) event.preventDefault();
});
