// The facts of a session, from its status.

import { h } from "../dom.js";
import * as format from "../format.js";
import { argumentList, fields, sessionLink, time } from "./parts.js";

export function details(agent, feed) {
  const status = feed.status.value;
  return h(
    "div.details",
    status && [
      section("Session", overview(status)),
      section("Tokens", usage(status.usage)),
      status.timers?.length && section("Timers", h("ul.plain", status.timers.map(timer))),
      status.background?.length && section("In the background", names(status.background.map(({ tool }) => tool))),
      Object.keys(status.metadata).length && section("Metadata", argumentList(status.metadata)),
    ],
    section(
      "Agent",
      fields([["Model", agent.model], agent.version && ["Version", agent.version]]),
      agent.tools.length && names(agent.tools),
    ),
  );
}

function section(title, ...content) {
  return h("section", { key: title }, h("h2.caption", title), content);
}

function overview({ created_at, updated_at, actor, parent, forked_from, queue }) {
  return fields([
    ["Created", time(created_at)],
    ["Updated", time(updated_at)],
    actor && ["Process", h("span", { title: `Actor ${actor.id} on node ${actor.node}` }, actor.pid)],
    parent && ["Parent", sessionLink(parent)],
    forked_from && ["Fork of", sessionLink(forked_from)],
    queue.length && ["Queued", format.plural(queue.length, "input")],
  ]);
}

function usage({ input_tokens, cached_tokens, output_tokens, reasoning_tokens }) {
  return fields([
    ["Input", format.count(input_tokens)],
    cached_tokens && ["Cached", format.count(cached_tokens)],
    ["Output", format.count(output_tokens)],
    reasoning_tokens && ["Reasoning", format.count(reasoning_tokens)],
  ]);
}

function timer({ input, due_at, cron }) {
  return h("li", h("p", input), h("p.muted", time(due_at), cron && [" · ", h("code", cron)]));
}

function names(tools) {
  return h("ul.chips", tools.map((tool) => h("li", h("code", tool))));
}
