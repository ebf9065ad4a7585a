"""Writes whose outcome is unknown: who must hear of them, and when one may be made again."""

import json

from tests.simulation.verdicts import require

_ENDS = ("CallEnded", "BackgroundEnded")


def a_repeat_was_allowed(sim, client, run):
    """The model repeats only what it was told is unknown, by itself or through another."""
    firsts = {}
    for each in sim.clients:
        for started in each.story.of("CallStarted", arguments={"order": run.order}):
            firsts.setdefault(started["call"], (each, started))
    intent = firsts[run.call_id][1]
    earlier = [pair for pair in firsts.values() if _precedes(*pair, client, intent)]
    if not earlier:
        return
    maker, before = max(earlier, key=lambda pair: (pair[1].stored_at, pair[1].position))
    failed = any(
        each["outcome"] in ("error", "cancelled")
        for each in maker.story.of(*_ENDS, call=before["call"])
    )
    if failed and "text calls" in sim.features:  # Such a model repeats whole steps too.
        return
    unknown = maker.story.of(*_ENDS, call=before["call"], outcome="unknown")
    # Once a repeat is allowed, parent and child may each make one before hearing of the other's.
    if len(earlier) > 1 and not (unknown and maker is client):
        return
    cleared = any(
        (each.verb, each.subject, each.detail) == ("settlement", before["call"], False)
        for other in sim.clients
        for each in other.log
        if each.asked_at <= run.began_at
    )
    # To a fork, a write that was in the background when it branched off stays unknown.
    if client.root.source and maker is client.root.source:
        unknown = unknown or maker.story.of("CallEnded", call=before["call"], outcome="background")
    confirmed = unknown and _asked_after_a_warning(client, intent, unknown[0].stored_at)
    require(2, cleared or confirmed, "was repeated without permission", run, before)


def are_shown(sim, client):
    for ended in client.story.of("CallEnded", outcome="unknown"):
        require(2, "unknown" in ended["text"], "the model is not told", ended)
    if client.parent:
        return
    for started, since in _known_to(client):
        for told in client.exchanges("status"):
            deleted = client.story.of("SessionDeleted", by=(by := told.answered_at))
            is_kept = all(each.position < since.position for each in deleted)
            if since.stored_at < told.asked_at and is_kept and _is_open(sim, started, by):
                shown = [each.call_id for each in told.result.unknown_effects]
                require(2, started["call"] in shown, "the operator is not told", started, told)


def were_heard_of(sim, client):
    """After a last turn, the model has been told of each that is still open."""
    life = client.story.lives()[-1]
    for started, since in _known_to(client):
        if since.position >= life[0].position and _is_open(sim, started, sim.now):
            heard = _was_told(client, life, started)
            require(2, heard, "the model never hears of", started, client.id)


def _was_told(client, facts, started):
    call, arguments = started["call"], json.dumps(started["arguments"])
    results = {each.turn_id for each in client.story.of("InputAccepted", call=call)}
    for fact in facts:
        match fact.type:
            case "CallEnded" if (fact["call"], fact["outcome"]) == (call, "unknown"):
                if "script" not in fact:
                    return True
            case "TurnStarted" | "Steered" if (fact.get("input") or fact["turn"]) in results:
                return True
            case "Noted" if "unknown" in fact["text"]:
                if call in fact["text"] or arguments in fact["text"]:
                    return True
            case "Forked" if _was_told(client.source, client.inheritance, started):
                return True
    return False


def _precedes(maker, started, client, intent):
    if maker is client:
        return started.position < intent.position
    return started.stored_at < intent.stored_at


def _asked_after_a_warning(client, intent, since):
    """Whether a person, not a timer, tool or batch, began the call's turn, and knew by then."""
    while client.parent:
        client, intent = client.parent, client.intent
    [asked] = [each for each in client.story.of("InputAccepted") if each.turn_id == intent["turn"]]
    before = [each for each in client.story.facts if each.position < asked.position]
    before += client.source.story.facts if client.source else []
    warnings = [
        each for each in before if each.get("status") == "completed" or "duplicate_of" in each
    ]
    by_a_person = any(e.subject == asked.get("text") for e in client.log if e.verb == "send")
    return by_a_person and any(since <= each.stored_at <= asked.stored_at for each in warnings)


def _known_to(client):
    """The intent of each unknown write, with the fact after which this session knows of it."""
    story = client.story
    for ended in story.of(*_ENDS, outcome="unknown"):
        yield story.of("CallStarted", call=ended["call"])[0], ended
    for child in client.children:
        for ended in story.of("CallEnded", call=child.intent["call"]):
            if not child.story.of("SessionDeleted", by=ended.stored_at):
                yield from ((started, ended) for started, _ in _known_to(child))
    for forked in story.of("Forked"):
        source = client.source
        asked_at = min(each.asked_at for each in source.log if each.subject == client.id)
        deleted = source.story.of("SessionDeleted", by=forked.stored_at)
        for started, since in _known_to(source):
            if since.stored_at < asked_at and all(e.position < since.position for e in deleted):
                yield started, forked


def _is_open(sim, started, by):
    for story in sim.history.values():
        settled = story.of("CallAnswered", call=started["call"], kind="settlement", by=by)
        starts = story.of("CallStarted", arguments=started["arguments"], by=by)
        if settled or any(
            each["call"] != started["call"] and each.stored_at >= started.stored_at
            for each in starts
        ):
            return False
    return True
