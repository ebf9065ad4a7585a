// Asks for the server's key.

import { Action } from "../data/action.js";
import { credentials } from "../data/api.js";
import { h } from "../dom.js";
import { button, focusOnArrival, problem } from "./parts.js";
import { brand } from "./shell.js";

const signingIn = new Action();

export function signIn(connect, error) {
  const onsubmit = (event) => {
    event.preventDefault();
    credentials.key = event.target.querySelector("input").value.trim();
    signingIn.run(connect);
  };
  const reason = error?.status === 401 || !error ? "The server did not accept that key." : error.message;
  document.title = "Sign in · rayagent";
  return h(
    "main.alone",
    h(
      "form.card.sign-in",
      { onsubmit },
      brand(),
      h("h1", "Sign in to the console"),
      h("p.muted", "This server needs its key. It is kept for this tab, and sent nowhere else."),
      h("label", "API key", h("input", { type: "password", required: true, autocomplete: "current-password", after: focusOnArrival })),
      credentials.key && !signingIn.busy && problem(reason),
      button("Sign in", null, { type: "submit", look: "primary", busy: signingIn.busy }),
    ),
  );
}
