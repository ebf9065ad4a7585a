// The samples of one row of a batch, side by side.

import { at, get } from "../data/api.js";
import { Images } from "../data/images.js";
import { Poll } from "../data/poll.js";
import { retold } from "../data/retold.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { blank, button, heading, pill, polled, problem, stateOf } from "./parts.js";
import { inputView, itemView } from "./turn.js";

const INTERVAL = 3000;
const SAMPLES_AT_ONCE = 8;
const MOST_SAMPLES = 1000;
const MOST_MESSAGES = 200;

export function samplesPage(batch, row, signal) {
  const { agent, tenant } = batch;
  /** By session id. Each is read again only when its session has changed. */
  const conversations = new Map();
  let shown = SAMPLES_AT_ONCE;

  async function load() {
    const { sessions } = await get("sessions", { agent, tenant, batch: batch.id, row, limit: MOST_SAMPLES });
    const samples = sessions.filter((each) => each.tenant === (tenant ?? null)).sort((a, b) => a.row.sample - b.row.sample);
    await Promise.all(samples.slice(0, shown).map(read));
    return samples;
  }

  async function read(address) {
    const known = conversations.get(address.id) ?? { address, images: new Images(address, signal) };
    if (known.version === address.updated_at) return;
    const { messages, next } = await get(at(address, "messages"), { limit: MOST_MESSAGES, missing_ok: true });
    conversations.set(address.id, { ...known, version: address.updated_at, turns: retold(messages), isCut: Boolean(next) });
  }

  function showMore() {
    shown += SAMPLES_AT_ONCE;
    poll.refresh();
    redraw();
  }

  function column(session) {
    const { row: sample, usage, last_turn } = session;
    const conversation = conversations.get(session.id);
    const turnView = (turn) => h("div.turn", inputView(turn, conversation), turn.items.map((item) => itemView(item, conversation, new Map())));
    return h(
      "article.card",
      { key: session.id, "aria-label": `Sample ${sample.sample}` },
      h("header", h("h2", h("a", { href: link.session(session) }, `Sample ${sample.sample}`)), pill(stateOf(session)), h("p.total", { title: "Score" }, format.score(sample.score))),
      h("p.muted", format.plural(format.totalTokens(usage), "token"), usage.cost != null && ` · ${format.dollars(usage.cost)}`),
      problem(last_turn?.error?.message),
      problem(sample.score_error && `The scorer failed: ${sample.score_error.message}`),
      conversation?.turns.map(turnView),
      conversation?.isCut && h("p.muted", "It goes on in its session."),
    );
  }

  const poll = new Poll(load, INTERVAL, signal);
  const list = (samples) =>
    samples.length
      ? h("div.samples", { tabindex: 0, role: "region", "aria-label": "Samples" }, samples.slice(0, shown).map(column), samples.length > shown && button("Show more samples", showMore))
      : h("div.card", blank("search", "No samples", "This row has not begun, or its sessions have been deleted."));
  const view = () => h("div.page.full", heading(`Row ${row}`, ["Of ", h("a", { href: link.batch(batch) }, batch.id)]), h("div.results", { tabindex: -1 }, polled(poll, "the samples", list)));
  return { title: `${batch.id} / ${row}`, view };
}
