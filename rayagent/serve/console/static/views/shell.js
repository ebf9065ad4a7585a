// The frame around every page.

import { isOver } from "../data/answers.js";
import { credentials } from "../data/api.js";
import { connection } from "../data/connection.js";
import { kept } from "../data/kept.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { otherTheme, switchTheme } from "../theme.js";
import { icon } from "./icons.js";
import { button, tab } from "./parts.js";

export function shell({ agents, inbox, route, page }) {
  const waiting = inbox.value?.asks.filter((ask) => !isOver(ask)).length;
  const isOperator = agents.some((agent) => agent.is_operator);
  const to = (name, symbol, ...more) => tab(link[name](), route.page === name && !(name === "sessions" && route.query.agent), icon(symbol), h("span", format.label(name)), more);
  const focusNewPage = (main) => {
    if (page.wantsFocus && !main.contains(document.activeElement)) main.focus();
    page.wantsFocus = false;
  };
  return h(
    "div.shell",
    h("button.button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "header.sidebar",
      brand(),
      h(
        "nav",
        { "aria-label": "Main" },
        isOperator && to("overview", "overview"),
        to("inbox", "inbox", waiting && h("span.badge", format.count(waiting), inbox.value.more && "+")),
        to("sessions", "chat"),
        isOperator && to("batches", "batch"),
        group("Agents", agents.filter((agent) => agent.takes_input), route),
        group("Sub-agents", agents.filter((agent) => !agent.takes_input), route),
      ),
      h(
        "div.settings",
        button(otherTheme() === "dark" ? "Dark theme" : "Light theme", changeTheme, { symbol: otherTheme(), look: "quiet", key: "theme" }),
        credentials.key && button("Forget key", forgetKey, { symbol: "leave", look: "quiet" }),
      ),
    ),
    h("main", { key: page.key, tabindex: -1, "aria-label": page.title, after: focusNewPage }, page.view(route)),
    connection.lostAt && h("p.offline", { role: "alert" }, "The server cannot be reached. This page may be out of date."),
  );
}

function group(caption, agents, route) {
  const current = { sessions: route.query.agent, agents: route.agent }[route.page];
  const to = ({ name }) => tab(link.sessions({ agent: name }), current === name, icon("agent"), h("span", name));
  return agents.length && [h("p.caption", caption), agents.map(to)];
}

export function brand() {
  return h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), h("span", "rayagent"));
}

function changeTheme() {
  switchTheme();
  redraw();
}

function forgetKey() {
  kept.forgetAll();
  location.reload();
}
