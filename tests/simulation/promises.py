"""The seven promises, judged from outside.

The evidence is the store's raw traffic, the clients' logs, the tools' ledger and the prompts that
the model was sent. Nothing here looks at the product's state, or uses its rules.
"""

import re
from collections import Counter
from itertools import pairwise, takewhile

from tests.simulation import readers, unknown_writes
from tests.simulation.agent import WRITES, needs_approval
from tests.simulation.verdicts import Broken, require

_BYTES_PER_MILESTONE = 800
_NEW_TEXT = ("text", "kept", "output", "summary", "notice", "ending", "heritage", "arguments")
_NEW_TEXT += ("repair", "messages", "notices", "for_training", "sample", "settings", "score")


def check_all(sim):
    """What must hold at any moment."""
    for check in (one_history, no_write_runs_twice, acknowledged_is_durable, calls_have_results):
        for client in sim.clients:
            check(sim, client, client.story)
    prompts_are_whole(sim)
    for client in sim.clients:
        cost_follows_the_work(sim, client, client.story)


# 1. Acknowledged is durable.


def acknowledged_is_durable(sim, client, story):
    for sent in client.exchanges("send"):
        stored = story.of("InputAccepted", text=sent.subject, by=sent.answered_at)
        require(1, sent.result in [each.turn_id for each in stored], "not stored", sent)
    for life in story.lives():
        inputs = [each for each in life if each.type == "InputAccepted" and "source" not in each]
        texts = Counter(each.get("text") for each in inputs)
        texts.subtract(each.subject for each in client.log if each.verb == "edit")
        require(1, all(n <= 1 for text, n in texts.items() if text), "accepted twice", texts)

    for cancel in client.exchanges("cancel"):
        steered = story.of("Steered", input=cancel.subject, by=cancel.answered_at)
        turn_id = steered[0]["turn"] if steered else cancel.subject
        stops = story.of("TurnStopping", "TurnEnded", turn=turn_id, by=cancel.answered_at)
        require(1, stops or _was_deleted(story, cancel), "not stored", cancel)
    for given in client.exchanges("approval", "result", "settlement"):
        stored = story.of("CallAnswered", call=given.subject, kind=given.verb, by=given.answered_at)
        agrees = len(stored) == 1 and (
            given.verb == "result" or stored[0]["answer"] == given.detail
        )
        require(1, agrees, "not stored", given)
    for each in client.log:
        if each.verb in ("cancel", "wait") and getattr(each.error, "code", "") == "not_found":
            require(1, _was_deleted(story, each), "an acknowledged turn is not found", each)

    _views_are_stored(client, story)
    for deletion in client.exchanges("delete"):
        _deletion_is_thorough(sim, client, story, deletion)
    for reading in client.readings:
        readers.check(reading, story)


def _was_deleted(story, exchange):
    entry = int(re.match(r"t(\d+)", exchange.subject)[1])
    tombstones = story.of("SessionDeleted", by=exchange.answered_at)
    return any(each.position[0] > entry for each in tombstones)


def _views_are_stored(client, story):
    for told in client.exchanges("wait", "compact"):
        if (turn := told.result) and turn.finished_at:
            turn_id = turn.steered_into or turn.id
            ends = story.of("TurnEnded", turn=turn_id, status=turn.status, by=told.answered_at)
            require(
                1, [each.get("output", "") for each in ends] == [turn.output], "no such end", told
            )
    for told in client.exchanges("status"):
        status = told.result
        shown = {each.id for each in [*status.queue, status.turn] if each}
        accepted = {each.turn_id for each in story.of("InputAccepted", by=told.answered_at)}
        require(1, shown <= accepted, "shows input that is not stored", told)
        ended = {each["turn"] for each in story.of("TurnEnded", by=told.asked_at)}
        require(3, not shown & ended, "shows a turn as open that had ended", told)


def _deletion_is_thorough(sim, client, story, deletion):
    earlier = story.of("InputAccepted", by=deletion.asked_at)
    if not earlier:
        return
    tombstones = story.of("SessionDeleted", by=deletion.answered_at)
    tombstone = next((each for each in tombstones if each.position > earlier[-1].position), None)
    require(1, tombstone, "not stored", deletion)
    erased = {
        each.number for each in story.erasures if each.request.landed_at <= deletion.answered_at
    }
    require(1, erased >= set(range(1, tombstone.position[0])), "left contents", deletion)
    # A write that was on its way during the deletion is beyond it.
    last_writes = {each.key: each.landed_at for each in sim.bucket.landed if each.wrote}
    kept = sim.bucket.under(client.prefix)
    older = [
        key for key in kept if last_writes[key] < tombstone.stored_at and "/journal/" not in key
    ]
    left = [key for key in older if f"/blobs/{tombstone.position[0]}-" not in key]
    require(1, not left, "left files", left)


# 2. A write never runs twice by our doing.


def no_write_runs_twice(sim, client, story):
    runs = [run for run in sim.ledger.runs if run.session == client.id]
    for run in runs:
        own = [each for each in runs if each.call_id == run.call_id]
        if needs_approval(run.tool, run.order):
            require(2, _was_approved(sim, run), "ran unapproved", run)
        if run.tool != "look":
            intents = story.of("CallStarted", call=run.call_id, by=run.began_at)
            require(2, intents, "ran before its intent was stored", run)
        if run.tool == "save":
            require(2, len({each.key for each in own}) == 1, "changed its idempotency key", run)
        if run.tool in WRITES:
            require(2, len(own) == 1, "ran twice", run)
            unknown_writes.a_repeat_was_allowed(sim, client, run)

    for ended in story.of("CallEnded", "BackgroundEnded"):
        judged = ended["outcome"] not in ("unknown", "background")
        if judged and ended["tool"] in (*WRITES, "save"):
            own = [run for run in runs if run.call_id == ended["call"]]
            require(2, _is_true(sim, story, ended, own), "the outcome is untrue", ended, own)
    unknown_writes.are_shown(sim, client)


def _was_approved(sim, run):
    return any(
        (each.verb, each.subject, each.detail) == ("approval", run.call_id, True)
        for client in sim.clients
        for each in client.log
        if each.asked_at <= run.began_at
    )


def _is_true(sim, story, ended, own):
    applied = any(run.applied for run in own)
    if story.of("CallDeferred", call=ended["call"]):
        return applied  # It may be given up on, but its job did start.
    if "text calls" in sim.features and not story.of("CallStarted", call=ended["call"]):
        # A repeat is answered with the result of the call that it repeats.
        same = story.of("CallEnded", turn=ended["turn"], outcome="ok", text=ended["text"])
        return not applied and (ended["outcome"] != "ok" or same[0] is not ended)
    if ended["tool"] == "pay" and ended["outcome"] == "ok":
        # `verify` looks for the order, and so may find the effect of an earlier call.
        return sim.ledger.find(story.of("CallStarted", call=ended["call"])[0]["arguments"]["order"])
    return applied == (ended["outcome"] == "ok")


# 3. One history.


def one_history(sim, client, story):
    numbers = [entry.number for entry in story.entries]
    require(3, numbers == list(range(1, len(numbers) + 1)), "entries were written as", numbers)
    for before, entry in pairwise(story.entries):
        claims = entry.body["milestones"][0]["type"] == "Claimed"
        same_writer = entry.request.sender == before.request.sender
        require(3, claims or same_writer, "written with no claim", entry.request)
    kept = sim.bucket.under(f"{client.prefix}journal/")
    require(3, len(kept) == len(numbers), "journal keys were removed", client.id)
    tombstones = {each.position[0] for each in story.of("SessionDeleted")}
    for erasure in story.erasures:
        tombstone = erasure.body["erased_by"]
        require(
            3, tombstone in tombstones and erasure.number < tombstone, "erased", erasure.request
        )


# 4. A session never bricks.


def calls_have_results(sim, client, story):
    for life in story.lives():
        active, open_calls = None, set()
        for fact in life:
            if fact.type == "TurnStarted":
                require(4, active is None, "two turns at once", fact)
                active = fact["turn"]
            elif fact.type == "ModelReplied":
                require(4, not open_calls, "calls have no result", sorted(open_calls))
                open_calls = {call["id"] for call in fact.get("calls", ())}
            elif fact.type == "ScriptCalled":
                require(4, fact["script"] in open_calls, "a call of a script that ended", fact)
                open_calls.add(fact["call"]["id"])
            elif fact.type == "CallEnded":
                require(4, fact["call"] in open_calls, "a second result", fact)
                open_calls.remove(fact["call"])
            elif fact.type == "TurnEnded" and fact["turn"] == active:
                require(4, not open_calls, "calls have no result", sorted(open_calls))
                active = None


def prompts_are_whole(sim):
    """As providers demand: each call is followed by its result, and the last word is not theirs."""
    for prompt in sim.model.prompts:
        awaited = []
        for message in prompt.messages:
            if message.role == "tool":
                require(4, awaited[:1] == [message.call_id], "a result out of place", message)
                del awaited[0]
            else:
                require(4, not awaited, "a prompt lacks the results of", awaited)
                awaited = [call.id for call in getattr(message, "calls", ())]
        require(4, prompt.messages[-1].role != "assistant" and not awaited, "a prompt ends badly")


def still_answers(sim, client, turn_id):
    ends = client.story.of("TurnEnded", turn=turn_id)
    require(4, [each["status"] for each in ends] == ["completed"], "the last turn failed", ends)


# 5. Work finishes unattended.


def loose_ends(sim, tasks):
    """What would be wrong if it stayed as it is now."""
    for client in sim.clients:
        if unfinished := client.story.standing().unfinished():
            return Broken(5, f"{client.id} never finishes {unfinished}")
        if unanswered := [each for each in client.log if each.answered_at is None]:
            return Broken(5, f"never answered: {unanswered[0]}")
    for task in tasks:
        if task.done():
            task.result()
    if not all(each.done() for each in tasks):
        return Broken(5, "a batch, an outside job or a reaction is never done")
    if left := sim.bucket.under("markers/") + sim.bucket.under("leases/"):
        return Broken(6, f"never cleared away: {left}")
    # A fenced owner works on until its next commit, and one whose clock is ahead can clear its
    # lease in between two renewals.
    for request in takewhile(lambda each: sim.now - each.sent_at < 3, reversed(sim.bucket.sent)):
        if request.verb == "put" and request.key.startswith("leases/"):
            return Broken(6, f"never lets go: {request}")
    return None


# 6. Idle is free.


async def idle_is_free(sim, requests):
    for request in requests:
        tidies = request.key.startswith("leases/") and request.verb != "put"
        sweeps = tidies or (request.verb, request.key) == ("list", "markers/")
        # Merging may have work left from before. It reads no session, and then has none.
        sweeps |= request.key.startswith("index/")
        require(6, sweeps, "with every session asleep", request)
    for site in sim.sites:
        for client in sim.clients:
            require(6, not await site.has_awake(client.address), "still awake", client.id)


# 7. Cost follows the new work.


def cost_follows_the_work(sim, client, story):
    for entry in story.entries:
        milestones = entry.body["milestones"]
        calls = sum(len(each.get("calls", ())) for each in milestones)
        texts = sum(len(str(each.get(name, ""))) for each in milestones for name in _NEW_TEXT)
        allowed = _BYTES_PER_MILESTONE * (len(milestones) + calls) + texts
        require(7, len(entry.request.data) <= allowed, "too large", entry.request)
    # While a model streams, only a request or a sweep gives anything to store.
    streaming, unexplained = False, 0
    for entry in story.entries:
        types = {each["type"] for each in entry.body["milestones"]}
        unexplained += streaming and types <= {"Claimed", "Noted"}
        for each in entry.body["milestones"]:
            if each["type"].startswith(("Attempt", "ModelReplied", "Compact", "SessionDeleted")):
                streaming = each["type"] == "AttemptStarted"
    sweeps = [
        each for each in sim.bucket.sent if each.verb == "get" and f".{client.folder}." in each.key
    ]
    require(7, unexplained <= len(sweeps), "entries were written as text streamed", client.id)


async def waking_reads_only_the_tail(sim, client):
    since = len(sim.bucket.sent)
    await client.status()
    if any(each.key.startswith("markers/0") for each in sim.bucket.sent[since:]):
        return  # A sweep woke it meanwhile, for a marker that it had listed before.
    reads = {each.key for each in sim.bucket.sent[since:] if "/journal/0" in each.key}
    require(7, len(reads) <= sim.snapshot_after, f"waking took {len(reads)} reads", client.id)
