"""What sessions share and what they must not: claims, tenants and secrets."""

import gzip
import math
from itertools import combinations

from tests.simulation.agent import RENEWS_AFTER
from tests.simulation.verdicts import require

_CLOCK_SKEW = 2 * 30


def check_all(sim):
    if "claims" in sim.features:
        claimed_calls_run_once(sim)
        for client in sim.clients:
            repeats_are_true(sim, client)
    for run in sim.ledger.runs:
        require("tenants", run.tenant == sim.client(run.session).tenant, "is misinformed", run)
    if "secrets" in sim.features:
        secrets_stay_in_their_turns(sim)


def claimed_calls_run_once(sim):
    runs = [each for each in sim.ledger.runs if each.tool in ("close", "renew")]
    for first, second in combinations(runs, 2):
        if (first.tenant, first.order) != (second.tenant, second.order):
            continue
        if first.call_id == second.call_id:
            require("claims", first.tool == "renew", "ran twice", first, second)
            continue
        is_cleared = first.declined or _was_settled(sim, first.call_id, False, second.began_at)
        lifetime = RENEWS_AFTER if first.tool == "renew" else math.inf
        skew = _CLOCK_SKEW if sim.faults.struck["clock skew"] else 0
        has_lapsed = second.began_at - first.began_at >= lifetime - skew
        require("claims", is_cleared or has_lapsed, "ran twice", first, second)


def repeats_are_true(sim, client):
    for ended in client.story.of("CallEnded", outcome="ok"):
        if ended["tool"] not in ("close", "renew") or "text calls" in sim.features:
            continue
        original = ended.get("repeat_of", ended["call"])
        runs = [each for each in sim.ledger.runs if each.call_id == original]
        confirmed = _was_settled(sim, original, True, ended.stored_at)
        require("claims", confirmed or any(each.applied for each in runs), "is untrue", ended)
        require("tenants", {each.tenant for each in runs} <= {client.tenant}, "not its own", ended)


def secrets_stay_in_their_turns(sim):
    for request in sim.bucket.sent:
        data = request.data or b""
        data = gzip.decompress(data) if request.key.endswith(".gz") and data else data
        require("secrets", b"hush" not in data, "is stored", request)
    for client in sim.clients:
        shown = [event for reading in client.readings for _, event in reading.seen]
        require("secrets", "hush" not in repr(shown), "is shown", client.id)
    for run in sim.ledger.runs:
        client = sim.client(run.session)
        is_its_own = run.secret is None or run.secret.split()[1] == client.root.id
        require("secrets", is_its_own, "is another session's", run)
        # A call in the background has no turn that could wait for them.
        if run.secret is None and run.tool != "ship" and _had_secrets(client, run):
            moved = client.story.of("CallEnded", call=run.call_id, outcome="background")
            require("secrets", moved, "ran without it", run)


def _had_secrets(client, run):
    return any(
        each.turn_id == started["turn"] and "secrets" in each
        for started in client.story.of("CallStarted", call=run.call_id)
        for each in client.story.of("InputAccepted")
    )


def was_confirmed(sim, tenant, order, by):
    """Whether an operator has said that a write for this order took effect."""
    runs = (each for each in sim.ledger.runs if (each.tenant, each.order) == (tenant, order))
    return any(_was_settled(sim, each.call_id, True, by) for each in runs)


def _was_settled(sim, call_id, applied, by):
    return any(
        (each.verb, each.subject, each.detail) == ("settlement", call_id, applied)
        for client in sim.clients
        for each in client.log
        if each.asked_at <= by
    )
