"""What must hold of guards, instructions, lifespans, handoffs, fallbacks, files and history."""

import math
import re
from collections import Counter

from tests.simulation import shell
from tests.simulation.agent import AGENT, BLOCKED, MAX_HANDOFFS, PRICES
from tests.simulation.verdicts import require

_UNPASSED = re.compile(r"<\d+\.\d+>")
_MODEL_FAULTS = ("first_token_timeout", "stalled", "transient", "server_tool_timeout", "fatal")


def check_all(sim):
    for run in sim.ledger.runs:
        require("lifespan", not run.deps_problem, run.deps_problem, run)
    checks = {
        "guards": guards_hold,
        "instructions": instructions_are_stored_once,
        "handoffs": the_active_agent_answers,
        "fallbacks": failing_models_are_given_up,
        "files": files_come_with_results,
        "history": edits_are_kept,
    }
    for client in sim.clients:
        for life in client.story.lives():
            costs_add_up(life)
            for feature in filter(checks.get, sim.features):
                checks[feature](sim, client, life)


def said_by_users(facts):
    """The position and text of each user's message that the conversation has after these facts."""
    texts = {each.turn_id: each.get("text") for each in facts if each.type == "InputAccepted"}
    said = []
    for fact in facts:
        match fact.type:
            case "Imported":
                said += [(fact.position, fact["messages"][0]["text"])]
            case "TurnStarted" | "InputPassed" | "Steered" if "unchecked" not in fact:
                said += [(fact.position, texts[fact.get("input") or fact["turn"]])]
            case "Rewound":
                said = [each for each in said if each[0] < tuple(fact["since"])]
    return [each for each in said if each[1]]


def guards_hold(sim, client, life):
    if client.parent:
        return
    for _, text in said_by_users(life):
        require("guards", not BLOCKED.fullmatch(text), "a blocked input was taken", text)
    for fact, prompt in _replies(sim, life):
        blocked = [each for each in prompt.messages if BLOCKED.search(each.text)]
        require("guards", not blocked, "the model saw", blocked, fact)
    stored = (each.get(name, "") for each in life for name in ("text", "kept", "output"))
    streams = (event for each in client.readings for _, event in each.seen)
    shown = (each.text for each in streams if each.type == "text.delta")
    of_children = [each for each in life if "child" in each]
    for text in (*(() if of_children else stored), *shown):
        require("guards", not _UNPASSED.search(text), "an unpassed reply got out", text)


def instructions_are_stored_once(sim, client, life):
    prompts = {fact.position: prompt for fact, prompt in _replies(sim, life)}
    stored, computed = {}, Counter()
    for fact, agent in _with_active_agent(client, life):
        if fact.type == "Instructed":
            computed[fact["turn"], agent] += 1
            require("instructions", computed[fact["turn"], agent] == 1, "computed twice", fact)
            require("instructions", fact.get("text") != stored.get(agent), "stored again", fact)
            stored[agent] = fact.get("text", stored.get(agent))
        elif prompt := prompts.get(fact.position):
            sent = prompt.instructions.partition("\n")[0]
            require("instructions", sent == stored.get(agent), "others were sent", sent, fact)


def the_active_agent_answers(sim, client, life):
    prompts = {fact.position: prompt for fact, prompt in _replies(sim, life)}
    for fact, agent in _with_active_agent(client, life):
        if prompt := prompts.get(fact.position):
            require("handoffs", prompt.instructions.split()[0] == agent, f"not by {agent}", fact)
        lost_its_tool = fact.type == "InputAccepted" and "changed or removed" in fact.get(
            "text", ""
        )
        require("handoffs", not lost_its_tool, "a background call was ended", fact)
    handoffs = Counter(each["turn"] for each in life if each.type == "HandedOff")
    require("handoffs", max(handoffs.values(), default=0) <= MAX_HANDOFFS, "a loop", handoffs)


def failing_models_are_given_up(sim, client, life):
    model, failures = "simulated", 0
    with_own_key = {each.turn_id for each in life if "key_id" in str(each.get("model"))}
    for fact in life:
        match fact.type:
            case "TurnStarted" | "HandedOff":
                model, failures = "simulated", 0
            case "ModelReplied":
                failures = 0
            case "AttemptFailed":
                model = fact.get("fallback", model)
                failures += fact["reason"] in _MODEL_FAULTS
            case "AttemptStarted":
                require("fallbacks", fact["model"] == model, f"did not ask {model}", fact)
                is_due = model == "simulated" and failures > 1 and "refusals" not in sim.features
                require(
                    "fallbacks", not is_due or fact["turn"] in with_own_key, "a third attempt", fact
                )


def costs_add_up(life):
    model, spent = None, Counter()
    for fact in life:
        usage = fact.get("ending", fact).get("usage", {})
        if fact.type == "AttemptStarted":
            model = fact["model"]
        elif fact.type == "ChildReported":
            spent[fact["turn"]] += usage.get("cost", 0)
        elif fact.type == "TurnEnded":
            parts = sum(each["cost"] for each in usage.get("by_model", {}).values())
            for cost in (usage.get("cost", 0), parts):
                require("cost", math.isclose(cost, spent[fact["turn"]]), "is not", spent, fact)
        elif usage:
            tokens, prices = Counter(usage), PRICES[model]
            cost = tokens["input_tokens"] * prices.input + tokens["output_tokens"] * prices.output
            spent[fact["turn"]] += cost / 1e6


def files_come_with_results(sim, client, life):
    written = {
        each["path"]: each for each in life if each.type == "FileWritten" and "shared" not in each
    }
    shell.commands_take_effect_once(client, life)
    shell.files_have_their_contents(sim, client)
    for ended in (each for each in life if each.type in ("CallEnded", "BackgroundEnded")):
        is_gone = "gone from the store" in ended.get("text", "")
        require("files", not is_gone, "a tool could not read a file", ended)
        has_run = client.story.of("CallStarted", call=ended["call"])
        if ended["tool"] == "stamp" and ended["outcome"] != "background" and has_run:
            file = written.pop(f"stamps/{ended['call']}", None)
            is_with_it = file is not None and file.position[0] == ended.position[0]
            require("files", is_with_it == (ended["outcome"] == "ok"), "differs", file, ended)
    left = [path for path in written if path.startswith("stamps/")]
    require("files", not left, "stored with no result", left)


def edits_are_kept(sim, client, life):
    if client.source or "refusals" in sim.features:
        return
    imports = [each for each in life if each.type == "Imported"]
    require("history", len(imports) <= 1, "imported twice", imports)
    for fact, prompt in _replies(sim, life):
        before = [each for each in life if each.position < fact.position]
        expected = [text for _, text in said_by_users(before) if _is_a_users(text)]
        lines = (each.text.partition("\n")[0] for each in prompt.messages if each.role == "user")
        sent = list(filter(_is_a_users, lines))
        if any(each.type == "Compacted" for each in before):
            expected = expected[len(expected) - len(sent) :]
        require("history", set(sent) == set(expected), "the model saw", sent, expected)


def _is_a_users(text):
    return re.fullmatch(r"\[(input\d+|imported into \w+)\]", text)


def _replies(sim, life):
    """Each that was stored, with the request to which it was the reply."""
    return [
        (each, sim.model.prompt_of[int(re.search(r"\d+", each["text"])[0])])
        for each in life
        if each.type == "ModelReplied"
    ]


def _with_active_agent(client, life):
    agent = own = client.address.agent
    for fact in life:
        match fact.type:
            case "HandedOff":
                agent = fact["agent"]
            case "Forked":
                agent = _active_after(client.source, client.inheritance)
            case "Rewound":
                earlier = [each for each in life if each.position < tuple(fact["since"])]
                agent = _active_after(client, earlier)
        yield fact, agent if own == AGENT else own


def _active_after(client, facts):
    return [AGENT, *(agent for _, agent in _with_active_agent(client, facts))][-1]
