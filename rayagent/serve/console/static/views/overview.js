// What the agents have done over time, and how much room is left. Each figure leads to its sessions.

import { get } from "../data/api.js";
import { pollByQuery } from "../data/poll.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { go, link } from "../routes.js";
import { icon } from "./icons.js";
import { heading, polled, select, tab, table } from "./parts.js";
import { meter, plot } from "./plot.js";

const INTERVAL = 10_000;
const HOUR = 3_600_000;
const RANGES = { day: { hours: 1, periods: 24, text: "24 hours" }, week: { hours: 6, periods: 28, text: "7 days" }, month: { hours: 24, periods: 30, text: "30 days" } };
const NOTHING = { turns: 0, failures: {}, input_tokens: 0, output_tokens: 0, cost: 0 };
const FAILURE_TONES = ["bad", 2, 3, 4, 5];
const QUOTAS = { cost_per_day: format.dollars, stored_bytes: format.bytes };
const MOST_QUOTAS = 12;

export function overviewPage(agents, signal) {
  const pollFor = pollByQuery(load, INTERVAL, signal);

  function view({ query: { agent, tenant, range: asked } }) {
    const query = { agent, tenant, range: Object.hasOwn(RANGES, asked) ? asked : "day" };
    const choices = [["", "All agents"], ...agents.filter((each) => each.is_operator).map(({ name }) => [name, name])];
    return h(
      "div.page",
      heading("Overview", "Of the sessions that exist. A sub-agent counts under its own name."),
      h(
        "div.toolbar",
        h("nav.segments", { "aria-label": "Period" }, Object.entries(RANGES).map(([range, { text }]) => tab(link.overview({ ...query, range }), range === query.range, text))),
        choices.length > 2 && select("Agent", agent, choices, (name) => go(link.overview({ ...query, agent: name }))),
        tenant && h("ul.chips", h("li", `Tenant ${tenant}`, h("a", { href: link.overview({ ...query, tenant: null }), "aria-label": "Remove the filter tenant" }, icon("close")))),
      ),
      h("div.results", { tabindex: -1 }, polled(pollFor(query), "the overview", (overview) => report(overview, query))),
    );
  }

  return { title: "Overview", view };
}

async function load({ agent, tenant, range }) {
  const { hours, periods } = RANGES[range];
  const length = hours * HOUR;
  const first = (Math.floor(Date.now() / length) - periods + 1) * length;
  const overview = await get("overview", { agent, tenant, since: new Date(first).toISOString(), period_hours: hours });
  const known = new Map(overview.periods.map((period) => [Date.parse(period.start), period]));
  const period = (start) => ({ ...NOTHING, ...known.get(start), start: new Date(start).toISOString(), end: new Date(start + length).toISOString() });
  return { ...overview, periods: Array.from({ length: periods }, (_, index) => period(first + index * length)) };
}

function report(overview, query) {
  const { periods, agents, tenants } = overview;
  const sessions = (more) => link.sessions({ agent: query.agent, tenant: query.tenant, active_since: periods[0].start, ...more });
  return [
    h("div.plots", plots(overview, sessions), capacity(overview)),
    agents.length && breakdown("agent", agents, query, sessions),
    tenants.some(({ tenant }) => tenant) && breakdown("tenant", tenants, query, sessions),
  ];
}

function plots({ total, periods }, sessions) {
  const over = (bars) =>
    periods.map((period) => ({
      label: format.shortTime(period.start),
      end: "now",
      bars: bars(period).map(({ failure, ...bar }) => ({ ...bar, href: sessions({ active_since: period.start, active_until: period.end, failure }) })),
    }));
  const codes = Object.keys(total.failures).sort((a, b) => total.failures[b] - total.failures[a]);
  const toneOf = (code) => FAILURE_TONES[Math.min(codes.indexOf(code), FAILURE_TONES.length - 1)];
  return [
    plot({ title: "Turns", summary: format.count(total.turns), amount: format.count, columns: over(({ turns }) => [{ size: turns, text: format.plural(turns, "turn"), tone: 0 }]) }),
    plot({
      title: "Failures",
      summary: format.count(failed(total)),
      amount: format.count,
      columns: over(({ failures }) => codes.map((code) => ({ size: failures[code] ?? 0, text: `${failures[code]} ${code}`, tone: toneOf(code), failure: code }))),
      legend: codes.map((code) => ({ text: `${code} ${format.count(total.failures[code])}`, tone: toneOf(code), href: sessions({ failure: code }) })),
    }),
    plot({
      title: "Latency",
      summary: format.seconds(total.median_seconds),
      amount: format.seconds,
      columns: over(({ median_seconds: median, p95_seconds: slow }) => [
        { size: median ?? 0, text: `median ${format.seconds(median)}`, tone: 0 },
        { size: (slow ?? 0) - (median ?? 0), text: `95th percentile ${format.seconds(slow)}`, tone: 1 },
      ]),
      legend: [{ text: "Median working time", tone: 0 }, { text: `95th percentile, ${format.seconds(total.p95_seconds)}`, tone: 1 }],
    }),
    plot({
      title: "Tokens",
      summary: format.count(format.totalTokens(total)),
      amount: format.count,
      columns: over((period) => [
        { size: period.input_tokens, text: `${format.count(period.input_tokens)} in`, tone: 1 },
        { size: period.output_tokens, text: `${format.count(period.output_tokens)} out`, tone: 0 },
      ]),
      legend: [{ text: "Input", tone: 1 }, { text: "Output", tone: 0 }],
    }),
    plot({
      title: "Dollars",
      summary: format.dollars(total.cost),
      amount: format.dollars,
      empty: total.cost === null ? "Unknown" : "None",
      columns: over(({ cost }) => [{ size: cost ?? 0, text: format.dollars(cost), tone: "good" }]),
      legend: total.cost === null ? [{ text: "Left out where a model has no known price" }] : [],
    }),
  ];
}

function capacity({ pool, quotas }) {
  const share = ({ used, limit }) => (limit ? used / limit : 1);
  const fullest = [...quotas].sort((a, b) => share(b) - share(a)).slice(0, MOST_QUOTAS);
  const quota = ({ tenant, quota: name, used, limit }) => meter([tenant && `${tenant} · `, format.label(name)], used, limit, QUOTAS[name] ?? format.count);
  return h(
    "section.card.plot.capacity",
    { "aria-label": "Capacity and quotas" },
    h("h2", "Capacity and quotas"),
    h(
      "ul",
      { tabindex: 0 },
      pool && meter("Sessions awake", pool.awake_sessions, pool.max_sessions, format.count),
      pool?.max_actors && meter("Actors", pool.actors, pool.max_actors, format.count),
      pool?.queued_sessions && meter("Waiting for a place", pool.queued_sessions, null, format.count),
      fullest.map(quota),
      !quotas.length && h("li.muted", "No quota applies."),
    ),
  );
}

function breakdown(by, rows, query, sessions) {
  const name = (row) => (row[by] ? h("a", { href: link.overview({ ...query, [by]: row[by] }), title: `Plot only ${row[by]}` }, row[by]) : h("span.muted", "No tenant"));
  const leading = (row, text, more) => (row[by] ? h("a.figure", { href: sessions({ [by]: row[by], ...more }) }, text) : text);
  const codes = (row) => Object.entries(row.failures).map(([code, count], index) => [index && ", ", leading(row, `${code} ${count}`, { failure: code })]);
  const columns = [
    [format.label(by), name],
    ["Failures", (row) => (failed(row) ? codes(row) : "—"), ".codes"],
    ["Turns", (row) => leading(row, format.count(row.turns)), ".number"],
    ["Median", (row) => format.seconds(row.median_seconds), ".number.wide"],
    ["Tokens", (row) => format.count(format.totalTokens(row)), ".number.wide"],
    ["Cost", (row) => format.dollars(row.cost), ".number.wide"],
  ];
  return table(`by-${by}`, columns, rows, (row) => row[by]);
}

function failed({ failures }) {
  return Object.values(failures).reduce((sum, count) => sum + count, 0);
}
