// The button that opens an empty chat. It asks only what it cannot tell: which agent, or which id.

import { Action } from "../data/action.js";
import { allowedAddress, newIds } from "../data/forks.js";
import { h, redraw } from "../dom.js";
import { go, link } from "../routes.js";
import { button, dialog, problem, select } from "./parts.js";

const REFUSED = "These credentials may not send to that id. The server may want it to begin with your tenant's name.";

export function newSession() {
  const starting = new Action();
  /** The agent's name and the id, while they are asked for. */
  let form = null;

  function start(agent, tenant, ids) {
    starting.run(async () => {
      const address = await allowedAddress(agent, tenant, ids);
      if (address) return go(link.session(address));
      form = { name: agent.name, id: ids[0] };
      throw new Error(REFUSED);
    });
  }

  function asking(agents, tenant) {
    // Looked up each time, since choosing one does not draw the form again.
    const chosen = () => agents.find(({ name }) => name === form.name) ?? agents[0];
    const onsubmit = (event) => {
      event.preventDefault();
      start(chosen(), tenant, form.id.trim() ? [form.id.trim()] : newIds(chosen()));
    };
    // A browser takes an id of one or two dots for a step in the path.
    const limits = { maxlength: 512, pattern: "(?!\\s*\\.\\.?\\s*$).*" };
    return dialog("New session", () => (form = null), (close) =>
      h(
        "form",
        { onsubmit },
        agents.length > 1 && h("label", "Agent", select("Agent to talk to", chosen().name, agents.map(({ name }) => [name, name]), (name) => (form.name = name))),
        h("label", "Id", h("input", { placeholder: "Chosen for you", value: form.id, oninput: ({ target }) => (form.id = target.value), ...limits })),
        problem(starting.error?.message),
        h("div.choices", button("Cancel", close), button("Start", null, { type: "submit", look: "primary", busy: starting.busy })),
      ),
    );
  }

  return function view(candidates, tenant) {
    const agents = candidates.filter((agent) => agent.takes_input && agent.may_send);
    const onclick = () => {
      if (agents.length === 1) start(agents[0], tenant, newIds(agents[0]));
      else form = { id: "" };
      redraw();
    };
    return agents.length && [form ? asking(agents, tenant) : problem(starting.error?.message !== REFUSED && starting.error?.message), button("New session", onclick, { symbol: "plus", look: "primary", busy: starting.busy })];
  };
}
