"""What must hold of each feature, judged like the promises: from outside."""

import json
import re
from collections import Counter
from itertools import pairwise

from tests.simulation.agent import WRITES
from tests.simulation.batch import ROWS, paused_rows_ask_nothing, scores_stand
from tests.simulation.model import PATHS
from tests.simulation.open_agent import said_by_users
from tests.simulation.sharing import was_confirmed
from tests.simulation.verdicts import require

_FILE_CHANGES = ("workspace_write", "workspace_edit", "workspace_delete")
_LEFT_OUT = re.compile(r"\[(A message is left out|This call has ended)")
_CHANGES = (*WRITES, *_FILE_CHANGES, "save", "buyer", "porter", "timer_set", "timer_cancel")


def check_all(sim):
    """What must hold at any moment."""
    for client in sim.clients:
        files_change_once(sim, client)
        children_follow_their_calls(client)
        timers_fire_once(client)
        slow_results_arrive_once(sim, client)
        nothing_is_rerun(sim, client)
        if sim.registry.agents[client.address.agent].output_type:
            answers_are_typed(client)
        if "text calls" in sim.features:
            repeated_steps_do_not_run(client)
    if "typed" in sim.features:
        whole_answers_are_enforced(sim)
    if sim.batch:
        rows_are_done_once(sim, sim.batch)


# Workspace


def files_change_once(sim, client):
    versions = _versions(sim, client)
    for put in client.exchanges("put_file", "delete_file"):
        require("workspace", put.detail in _held_during(versions, put), "was never so", put)
    for read in client.log:
        if read.verb == "file" and (read.acknowledged or _code(read) == "not_found"):
            text = read.result and read.result.decode()
            require("workspace", text in _held_during(versions, read), "was never so", read)


async def files_can_be_read(sim, client):
    for path in PATHS if "workspace" in sim.features else ():
        await client.file(path)


def _versions(sim, client):
    """Each fact that changes the files, with all their contents after it, as callers meant them."""
    story, versions, files = client.story, [], {}
    asked = Counter()
    for each in (each for each in client.log if "_file" in each.verb):
        asked[each.subject, each.detail] += 1 + _answers_lost(sim, story, each)
    for fact, following in zip(story.facts, [*story.facts[1:], None], strict=False):
        if fact.type == "SessionDeleted":
            files = {}
        elif fact.type == "Forked":
            files = _inherited(sim, client)
        elif fact.get("path") in PATHS:
            path, text = fact["path"], _blob(sim, client, fact) if "blob" in fact else None
            if "shared" in fact and client.parent:
                before = client.intent.position
                theirs = [e for f, e in _versions(sim, client.parent) if f.position < before]
                require("workspace", theirs[-1][path] == text, "not its parent's", fact, text)
            elif _changes_a_file(following) and not _answers_a_repeat(sim, story, following):
                meant = _meant(story, following, files)
                require("workspace", (path, text) == meant, "not what was meant", text, meant)
                require("workspace", following.stored_at == fact.stored_at, "stored apart", fact)
            else:
                asked[path, text] -= 1
                require("workspace", asked[path, text] >= 0, "nobody was told of", fact, text)
            files = files | {path: text}
        else:
            if _changes_a_file(fact) and not _answers_a_repeat(sim, story, fact):
                last = versions[-1][0].position if versions else None
                require("workspace", last == (fact.position[0], fact.position[1] - 1), "no", fact)
            continue
        versions.append((fact, files))
    return versions


def _answers_lost(sim, story, exchange):
    """A change to a file has no request id, so it is taken again if its answer is lost."""
    if not sim.deployment:
        return 0
    began, ended = exchange.asked_at, exchange.answered_at or sim.now
    new_owners = [each.stored_at for each in story.of("Claimed", by=ended)]
    return sum(began < at <= ended for at in (*new_owners, *sim.deployment.broken_at))


def _changes_a_file(fact):
    return fact and fact.get("tool") in _FILE_CHANGES and fact.get("outcome") == "ok"


def _meant(story, ended, files):
    asked = story.of("CallStarted", call=ended["call"])[0]["arguments"]
    if ended["tool"] == "workspace_edit":
        return asked["path"], (files.get(asked["path"]) or "").replace(asked["old"], asked["new"])
    return asked["path"], asked.get("content")


def _blob(sim, client, fact):
    key = f"{client.prefix}blobs/{fact['blob']}"
    puts = [each for each in sim.bucket.landed if each.key == key and each.wrote]
    require("workspace", puts and puts[0].landed_at <= fact.stored_at, "has no content", fact)
    return puts[0].data.decode()


def _inherited(sim, client):
    point = client.inheritance[-1]
    then = [files for e, files in _versions(sim, client.source) if e.position <= point.position]
    return then[-1] if then else {}


def _held_during(versions, exchange):
    before = [files for fact, files in versions if fact.stored_at <= exchange.asked_at]
    until = [files for fact, files in versions if fact.stored_at <= exchange.answered_at]
    held = [before[-1] if before else {}, *until[len(before) :]]
    return [files.get(exchange.subject) for files in held]


def _code(exchange):
    return getattr(exchange.error, "code", "")


# Sub-agents


def children_follow_their_calls(client):
    story = client.story
    calls = Counter(each["call"] for each in story.of("CallStarted") if "child" in each)
    require("agents", sum(calls.values()) == len(client.children) == len(calls), "twice", calls)
    for child in client.children:
        call, tasks = child.intent["call"], child.story.of("InputAccepted", source="parent")
        given = [child.intent["arguments"]["task"]][: len(tasks)]
        require("agents", [each["text"] for each in tasks] == given, "was given", tasks)
        require("agents", all(e.stored_at > child.intent.stored_at for e in tasks), "early", tasks)
        for ended in story.of("CallEnded", call=call):
            _ends_with_its_call(child, ended)
        for stop in story.of("TurnStopping", turn=child.intent["turn"]):
            for told in story.of("LetterDelivered", call=call):
                if told.position > stop.position:
                    _asks_no_model_after(child, told)
    for deletion in client.exchanges("delete"):
        asked_for = [e for e in client.children if e.intent.stored_at < deletion.asked_at]
        for child in [each for top in asked_for for each in (top, *top.descendants)]:
            _is_erased(child, deletion)


def questions_surface(client, status):
    """With all at rest, a parent shows just what it and those below it wait for."""
    own = [e.story.standing().questions.values() for e in (client, *client.descendants)]
    asked = {(e["call_id"], e["kind"]) for each in own for e in each if not e.get("via")}
    shown = {(each.call_id, each.kind) for each in status.pending}
    require("agents", asked == shown, "questions differ", asked, shown)


def _ends_with_its_call(child, ended):
    standing = child.story.standing(by=ended.stored_at)
    require("agents", not (standing.inputs or standing.background), "outlives its call", ended)
    _asks_no_model_after(child, ended)
    if ended["outcome"] == "ok" and "is withheld" not in ended["text"]:
        last = [each for each in child.story.of("TurnEnded") if "started_at" in each][-1]
        answer = last["status"], last.get("output", "")
        require("agents", answer == ("completed", ended["text"]), "not its answer", ended, last)


def _asks_no_model_after(child, fact):
    late = [each for each in child.story.of("AttemptStarted") if each.stored_at > fact.stored_at]
    require("agents", not late, "goes on after", fact, child.id)


def _is_erased(child, deletion):
    tombstones = child.story.of("SessionDeleted", by=deletion.answered_at)
    require("agents", tombstones, "outlives its parent", child.id)
    erased = {e.number for e in child.story.erasures if e.request.landed_at <= deletion.answered_at}
    kept = [e for e in child.story.of("InputAccepted") if e.position[0] not in erased]
    require("agents", not kept, "is kept after its parent's deletion", child.id, kept)


# Timers


def timers_fire_once(client):
    """That each does fire is a matter of `Standing.unfinished`."""
    story = client.story
    for asked in client.exchanges("schedule"):
        stored = story.of("TimerSet", text=asked.subject, timer=asked.result, by=asked.answered_at)
        require("timers", stored, "not stored", asked)
    for ended in story.of("CallEnded", tool="timer_set"):
        for started in story.of("CallStarted", call=ended["call"])[:1]:
            timer = ended["call"].replace("call_", "timer_")
            stored = story.of("TimerSet", text=started["arguments"]["message"], timer=timer)
            require("timers", len(stored) == (ended["outcome"] == "ok"), "untrue", ended)
    for timer in story.of("TimerSet"):
        same = [e for e in story.life_of(timer) if e.get("text") == timer["text"]]
        if any(each.get("script") for each in story.of("CallEnded", tool="timer_set")):
            # A model may run a failed script again, and so set a second timer with this text.
            same = [each for each in same if each["timer"] == timer["timer"]]
        inputs = [each for each in same if each.type == "InputAccepted"]
        require("timers", len(same) == len(inputs) + 1, "set twice", timer)
        require("timers", all(e["at"] >= timer["due"] for e in inputs), "early", timer, inputs)
        if "cron" in timer:
            minutes = [each["at"] // 60 for each in inputs]
            require("timers", all(a < b for a, b in pairwise(minutes)), "twice", inputs)
        else:
            fired = story.of("TimerFired", timer=timer["timer"])
            require("timers", len(fired) == len(inputs) <= 1, "not once", timer, inputs)
        for cancel in client.exchanges("cancel_timer"):
            if cancel.subject == timer["timer"]:
                late = [each for each in inputs if each.stored_at > cancel.answered_at]
                require("timers", not late, "fired after", cancel)


# Slow tools


def slow_results_arrive_once(sim, client):
    story = client.story
    for asked in client.exchanges("background"):
        moved = story.of(
            "CallEnded", call=asked.subject, outcome="background", by=asked.answered_at
        )
        require("slow", moved, "not stored", asked)
    for moved in story.of("CallEnded", outcome="background"):
        call = moved["call"]
        ends, results = story.of("BackgroundEnded", call=call), story.of("InputAccepted", call=call)
        require("slow", len(results) <= len(ends) <= 1, "ended twice", ends, results)
        if ends and not results:
            require("slow", _was_stopped(client, moved, ends[0]), "its result is lost", ends)
        if (
            results
            and ends[0]["outcome"] == "ok"
            and moved["tool"] not in ("export", "peek", "shell")
        ):
            order = story.of("CallStarted", call=call)[0]["arguments"]["order"]
            own = rf" order {order}\.|is withheld"
            if was_confirmed(sim, client.tenant, order, results[0].stored_at):
                own += "|Its output was lost"
            is_own = re.search(own, results[0]["text"])
            require("slow", is_own, "another's result", results)
        for cancel in client.exchanges("cancel_call"):
            if cancel.subject == call:
                late = [each for each in results if each.stored_at > cancel.answered_at]
                require("slow", not late, "a result came after", cancel)


def _was_stopped(client, moved, ended):
    return (
        any(each.verb == "cancel_call" and each.subject == moved["call"] for each in client.log)
        or client.story.of("TurnStopping", turn=moved["turn"], by=ended.stored_at)
        or client.story.of("ErrandStopped", by=ended.stored_at)
    )


# Forks and regenerated answers


def nothing_is_rerun(sim, client):
    story = client.story
    for asked in client.exchanges("fork"):
        forked = sim.client(asked.subject).story.of("Forked", by=asked.answered_at)
        require("forks", forked, "not stored", asked)
    for forked in story.of("Forked"):
        point, inherited = client.inheritance[-1], json.dumps(forked["heritage"]["messages"])
        for later in client.source.story.of("ModelReplied"):
            for call in later.get("calls", ()) if later.position > point.position else ():
                require("forks", call["id"] not in inherited, "inherits what came later", call)
        for blob in re.findall(
            r"\d+-[0-9a-f]{32}(?:-[0-9a-f]{12})?", json.dumps(forked["heritage"])
        ):
            key = f"{client.prefix}blobs/{blob}"
            require("forks", any(e.key == key and e.wrote for e in sim.bucket.landed), "lacks", key)
        own = {call["id"] for each in story.of("ModelReplied") for call in each.get("calls", ())}
        for started in story.of("CallStarted"):
            require("forks", started.get("script", started["call"]) in own, "reruns", started)
    for asked in story.of("InputAccepted", purpose="regenerate"):
        for started in story.of("CallStarted", turn=asked.turn_id):
            require("forks", started["tool"] not in _CHANGES, "an effect in regenerating", started)


async def history_is_inherited(client):
    if any(each.type == "Forked" for each in client.story.lives()[-1]):
        taken = [text for _, text in said_by_users(client.inheritance)]
        messages = await client.messages()
        inherited = [e.content for e in messages if e.role == "user" and not e.turn_id]
        require("forks", inherited == taken, "inherits", inherited, taken)


# Typed output


def answers_are_typed(client):
    story = client.story
    compactions = {each.turn_id for each in story.of("InputAccepted", purpose="compact")}
    for ended in story.of("TurnEnded"):
        replies = story.of("ModelReplied", turn=ended["turn"])
        answers = [each.get("text", "") for each in replies if "calls" not in each]
        require("typed", len(answers) <= 3, "too many corrections", answers)
        if (
            ended["status"] == "completed"
            and ended["turn"] not in compactions
            and ended["stop_reason"] != "blocked"
        ):
            fits = re.fullmatch(r'\{"serial": \d+\}', ended.get("output", ""))
            require("typed", fits and fits[0] == answers[-1], "does not fit", ended)


def whole_answers_are_enforced(sim):
    """A schema on the rest of an answer that broke off would make the model start again."""
    can_enforce = not {"text calls", "refusals", "secrets"} & set(sim.features)
    for prompt in filter(lambda each: "schema" in each.instructions, sim.model.prompts):
        replies = [each for each in prompt.messages[-3:] if each.role == "assistant"]
        if not any(each.partial for each in replies):
            require("typed", prompt.output_schema or not can_enforce, "no schema was sent", prompt)


# Batches


def rows_are_done_once(sim, batch):
    inputs = [each for story in sim.history.values() for each in story.of("InputAccepted")]
    texts = Counter(each.get("text") for each in inputs)
    require("batch", all(texts[e] <= 1 for turns in ROWS.values() for e in turns), "twice", texts)
    if batch.finished:
        ids = sorted(each.id for each in batch.passes[-1])
        require("batch", ids == list(ROWS), "gave the rows", ids)
    for client in sim.clients:
        paused_rows_ask_nothing(client)
    scores_stand(sim, [each for results in batch.passes for each in results])
    for result in (each for results in batch.passes for each in results):
        if result.status != "waiting":
            story = sim.client(result.session).story
            ends = story.of("TurnEnded", status=result.status)
            outputs = [each.get("output", "") for each in ends]
            require("batch", result.output in outputs, "no turn ended so", result)


# Refusals


def timed_out_in_a_search(client, turn_id):
    errors = [each.get("error", {}) for each in client.story.of("TurnEnded", turn=turn_id)]
    was_refused = client.story.of("AttemptFailed", turn=turn_id, reason="refused")
    return bool(was_refused) and any(each.get("code") == "turn_timeout" for each in errors)


async def repairs_last(sim, client):
    """After a turn that was answered, nothing is refused again, and nothing else is left out."""
    # With a full stop, since a client adds an image to a text that ends in "7]".
    before, text = sim.model.refusals, f"[{sim.name('harmless')}.]"
    ends = client.story.of("TurnEnded")
    if ends[-1].get("model") != "simulated":
        return  # A repair holds for the model that answered with it, which was the fallback.
    await client.send(text, site=sim.sites[0])
    await sim.settle()
    require("refusals", sim.model.refusals == before, "refused again", client.id)

    if sum(timed_out_in_a_search(client, each["turn"]) for each in ends) >= 3:
        return  # The search was hurried.
    filtered = sim.model.filtered.findall(json.dumps(client.story.facts))
    for prompt in (each for each in sim.model.prompts if text in each.messages[-1].text):
        notes = [each for each in prompt.messages if _LEFT_OUT.match(each.text)]
        require("refusals", len(notes) <= len(filtered), "harmless messages are left out", notes)


# Text calls


def repeated_steps_do_not_run(client):
    succeeded = {each["call"] for each in client.story.of("CallEnded", outcome="ok")}
    started = {each["call"] for each in client.story.of("CallStarted")}
    steps = client.story.of("ModelReplied", "Steered")
    for earlier, later in pairwise(steps):
        if earlier["turn"] != later["turn"]:
            continue
        calls, again = earlier.get("calls", []), later.get("calls", [])
        done = _asked(calls) - _asked(each for each in calls if each["id"] not in succeeded)
        # A call that follows a new one may be meant, and a read runs unless nothing has changed.
        # After a handoff the same step can name a tool that is gone, and then it is no repeat.
        is_valid = not any("problem" in each for each in later.get("checks", []))
        is_whole = is_valid and done == _asked(calls) == _asked(again)
        for each, check in zip(again, later.get("checks", []), strict=True):
            if not _asked([each]) <= _asked(calls):
                break
            if _asked([each]) <= done and (is_whole or check.get("effect", "read") != "read"):
                require("text calls", each["id"] not in started, "ran", each, later)


def _answers_a_repeat(sim, story, ended):
    return "text calls" in sim.features and not story.of("CallStarted", call=ended["call"])


def _asked(calls):
    return {(each["name"], each["arguments"]) for each in calls}
