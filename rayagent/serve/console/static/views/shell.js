// The frame around every page.

import { credentials } from "../data/api.js";
import { inboxAsks } from "../data/asks.js";
import { h, redraw } from "../dom.js";
import { link } from "../routes.js";
import { otherTheme, switchTheme } from "../theme.js";
import { icon } from "./icons.js";
import { button, tab } from "./parts.js";

export function shell({ agents, inbox, route, page }) {
  const waiting = inboxAsks(inbox).length;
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
        tab(link.inbox(), route.page === "inbox", icon("inbox"), h("span", "Inbox"), waiting && h("span.badge", waiting)),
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
  );
}

function group(caption, agents, route) {
  const to = ({ name }) => tab(link.sessions(name), route.agent === name, icon("agent"), h("span", name));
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
  credentials.key = "";
  location.reload();
}
