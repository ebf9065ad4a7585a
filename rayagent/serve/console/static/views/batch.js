// One batch: its progress, the distribution of its scores, and its rows.

import { get, path } from "../data/api.js";
import { pollByQuery } from "../data/poll.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { progress } from "./batches.js";
import { fields, heading, polled, tab, table } from "./parts.js";
import { plot } from "./plot.js";

const INTERVAL = 3000;
const PAGE_SIZE = 25;

/** The address has the batch's name as its `id`. */
export function batchPage(address, signal) {
  const { agent, id, tenant } = address;
  const pollFor = pollByQuery((query) => get({ path: path("agents", agent, "batches", id), tenant }, { ...query, limit: PAGE_SIZE }), INTERVAL, signal);
  const columns = [
    ["Row", (row) => [h("a.whole", { href: link.batch(address, { row: row.id }) }, row.title ?? row.id), h("p.muted", row.id)]],
    ["Samples", progress, ".state"],
    ["Mean score", ({ mean_score }) => format.score(mean_score), ".number"],
  ];

  function report({ batch, scores, rows }, { order, offset }) {
    const sorting = (each) => tab(link.batch(address, { order: each }), order === each, `${format.label(each)} scores first`);
    const page = (text, to) => h("a.button", { key: text, href: link.batch(address, { order, offset: to }) }, text);
    const failures = h("a", { href: link.sessions({ agent, tenant, batch: id, outcome: "failed" }) }, format.count(batch.failed));
    const facts = [["Rows", format.count(batch.rows)], ["Samples", format.count(batch.samples)], ["Scored", format.count(batch.scored)], batch.failed && ["Failed", failures]];
    return [
      h("div.plots", h("section.card.plot", h("h2", "Progress"), progress(batch), fields(facts)), scores.length && distribution(batch, scores)),
      h("div.toolbar", h("nav.segments", { "aria-label": "Order" }, ["lowest", "highest"].map(sorting))),
      table("rows", columns, rows, (row) => row.id),
      h("nav.pager", { "aria-label": "Pages" }, offset && page("Previous", Math.max(0, offset - PAGE_SIZE)), offset + PAGE_SIZE < batch.rows && page("Next", offset + PAGE_SIZE)),
    ];
  }

  function view({ query }) {
    const asked = { order: query.order ?? "lowest", offset: Number(query.offset) || 0 };
    return h("div.page", heading(id, [agent, tenant].filter(Boolean).join(" · ")), h("div.results", { tabindex: -1 }, polled(pollFor(asked), "the batch", (value) => report(value, asked))));
  }

  return { title: id, view };
}

function distribution({ mean_score }, scores) {
  const columns = scores.map(({ low, high, samples }) => {
    const [start, end] = [low, high].map(format.score);
    return { label: `${start} to ${end}`, start, end, bars: [{ size: samples, text: format.plural(samples, "sample"), tone: 0 }] };
  });
  return plot({ title: "Scores", summary: `mean ${format.score(mean_score)}`, amount: (count) => format.plural(count, "sample"), columns });
}
