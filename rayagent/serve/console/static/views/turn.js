// What was said and done in a turn.

import { h } from "../dom.js";
import * as format from "../format.js";
import { markdown } from "../markdown.js";
import { callCard } from "./call.js";
import { icon } from "./icons.js";
import { clock } from "./parts.js";
import { pictures } from "./pictures.js";

/** `control` goes beside the time. */
export function inputView({ input: text, images, documents, source, at }, feed, control) {
  if (!text && !images?.length && !documents?.length) return null;
  const sender = format.sender(source);
  return [
    h(
      "div.input",
      { "data-automatic": Boolean(sender) },
      sender ? h("p.caption", sender) : h("span.unseen", "User:"),
      text && h("p.text", { dir: "auto" }, text),
      images?.length && pictures(images, feed.images),
      documents?.length && h("ul.chips", documents.map(({ name, size }) => h("li", icon("file"), `${name} · ${format.bytes(size)}`))),
    ),
    h("footer.sent", control, clock(at)),
  ];
}

export function itemView(item, feed, asks) {
  if (item.kind === "call") return callCard(item, feed, asks);
  if (item.kind === "steer") return inputView(item, feed);
  if (item.kind === "note") return note(item.text);
  return h("div.reply", item.reasoning && aside("Reasoning", item.reasoning), item.text && markdown(item));
}

/** How it ended, with `control` after the facts. */
export function endingView({ status, end }, control) {
  const facts = [
    status === "completed" ? end && end.stop_reason !== "answer" && format.label(end.stop_reason) : format.label(status),
    end?.error?.code,
    end?.started_at && format.duration(new Date(end.finished_at) - new Date(end.started_at)),
    end && format.totalTokens(end.usage) && format.plural(format.totalTokens(end.usage), "token"),
    end?.usage.cost && format.dollars(end.usage.cost),
  ].filter(Boolean);
  return [
    end?.error && h("p.problem", icon("alert"), h("span", end.error.message)),
    end?.stop_reason === "blocked" && h("p.problem.blocked", icon("stop"), h("span", `A guardrail blocked this turn. ${end.output}`)),
    (facts.length || control) && h("footer", h("span", end && [clock(end.at), facts.length && " · "], facts.join(" · ")), control),
  ];
}

export function aside(title, text) {
  return h("details.aside", h("summary", icon("chevron"), title), h("p.text", { dir: "auto" }, text));
}

export function note(...content) {
  return h("p.note", h("span", content));
}
