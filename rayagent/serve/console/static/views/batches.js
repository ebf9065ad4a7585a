// The latest batches, and how far each has come.

import { get } from "../data/api.js";
import { Poll } from "../data/poll.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { blank, heading, polled, table, time } from "./parts.js";

const INTERVAL = 3000;

export function batchesPage(signal) {
  const poll = new Poll(() => get("batches"), INTERVAL, signal);
  const name = (batch) => [h("a.whole", { href: link.batch({ ...batch, id: batch.name }) }, batch.name), h("p.muted", [batch.agent, batch.tenant].filter(Boolean).join(" · "))];
  const columns = [
    ["Batch", name],
    ["Progress", progress, ".state"],
    ["Rows", ({ rows }) => format.count(rows), ".number.wide"],
    ["Mean score", ({ mean_score }) => format.score(mean_score), ".number"],
    ["Updated", ({ updated_at }) => time(updated_at), ".number.wide"],
  ];
  const list = ({ batches }) =>
    batches.length
      ? table("batches", columns, batches, ({ agent, tenant, name }) => JSON.stringify([agent, tenant, name]))
      : h("div.card", blank("batch", "No batches yet", "Run one on this store with rayagent batch, or runtime.map."));
  const view = () => h("div.page", heading("Batches", "The latest 100. Progress is of the samples that have begun."), h("div.results", { tabindex: -1 }, polled(poll, "the batches", list)));
  return { title: "Batches", view };
}

export function progress({ samples, completed, failed, cancelled }) {
  const part = (count, tone) => h("i", { "data-tone": tone, style: { width: `${(100 * count) / samples}%` } });
  const facts = [`${format.count(completed + failed + cancelled)} of ${format.count(samples)} ended`, failed && `${format.count(failed)} failed`, cancelled && `${format.count(cancelled)} cancelled`];
  return [h("div.meter", part(completed, "good"), part(failed, "bad"), part(cancelled, 5)), h("p.muted", facts.filter(Boolean).join(" · "))];
}
