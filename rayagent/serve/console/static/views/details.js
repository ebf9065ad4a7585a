// The facts of a session, from its status.

import { Action } from "../data/action.js";
import { at, beside, post, remove } from "../data/api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { argumentList, decision, fields, problem, sessionLink, time } from "./parts.js";

export function detailsPane(agent, feed) {
  const cancelling = new Action();

  function cancelButton(request) {
    return feed.actions.includes("send") && decision("Cancel", () => cancelling.run(request).then(feed.status.refresh), { busy: cancelling.busy });
  }

  function timer({ id, input, due_at, cron, timezone }) {
    return h(
      "li",
      { key: id, "aria-label": `Timer: ${input}` },
      h("p", input),
      h("p.muted", "Due ", time(due_at), `, ${format.dateTime(due_at)}`),
      cron && h("p.muted", h("code", cron), ` in ${timezone}`),
      cancelButton(() => remove(at(feed.address, "timers", id))),
    );
  }

  function backgroundCall({ call_id, tool, arguments: given, started_at, handle }) {
    return h(
      "li",
      { key: call_id, "aria-label": `Background call of ${tool}` },
      h("p", h("code", tool)),
      argumentList(given),
      h("p.muted", "Started ", time(started_at), `, ${format.dateTime(started_at)}`),
      handle && h("p.muted", "Waits for the job ", h("code", handle)),
      cancelButton(() => post(at(feed.address, "calls", call_id, "cancel"))),
    );
  }

  return function view() {
    const status = feed.status.value;
    return h(
      "div.details",
      { tabindex: -1 },
      problem(cancelling.error?.message),
      status && [
        section("Session", overview(status)),
        section("Usage", usage(status.usage)),
        status.timers.length && section("Timers", h("ul.plain", status.timers.map(timer))),
        status.background.length && section("In the background", h("ul.plain", status.background.map(backgroundCall))),
        Object.keys(status.metadata).length && section("Metadata", argumentList(status.metadata)),
      ],
      section(
        "Agent",
        fields([["Model", agent.model], agent.version && ["Version", agent.version]]),
        agent.tools.length && h("ul.chips", agent.tools.map((tool) => h("li", h("code", tool)))),
      ),
    );
  };
}

function section(title, ...content) {
  return h("section", { key: title }, h("h2.caption", title), content);
}

function overview(status) {
  const { agent, tenant, created_at, updated_at, actor, parent, forked_from, queue, active_agent, row } = status;
  return fields([
    tenant && ["Tenant", tenant],
    ["Created", time(created_at)],
    ["Updated", time(updated_at)],
    active_agent && ["Handed to", active_agent],
    actor && ["Process", h("span", { title: `Actor ${actor.id} on node ${actor.node}` }, actor.pid)],
    parent && ["Parent", sessionLink(beside(status, parent))],
    forked_from && ["Fork of", sessionLink(beside(status, forked_from))],
    row && ["Batch", h("a", { href: link.batch({ agent, tenant, id: row.batch }, { row: row.id }) }, `${row.batch} / ${row.id}`)],
    row && ["Score", format.score(row.score)],
    queue.length && ["Queued", format.plural(queue.length, "input")],
  ]);
}

function usage({ input_tokens, cached_tokens, output_tokens, reasoning_tokens, cost }) {
  return fields([
    ["Input", format.count(input_tokens)],
    cached_tokens && ["Cached", format.count(cached_tokens)],
    ["Output", format.count(output_tokens)],
    reasoning_tokens && ["Reasoning", format.count(reasoning_tokens)],
    cost != null && ["Cost", format.dollars(cost)],
  ]);
}
