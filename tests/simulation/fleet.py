"""The index and the webhook's outbox, read as plain JSON and held against the journals."""

import gzip
from collections import defaultdict

import orjson

from rayagent.core.api.filters import Filter
from rayagent.fleet.fleet import Fleet
from tests.simulation.verdicts import Broken, require


def stored_rows(sim):
    """Every copy, by its session's prefix."""
    rows = defaultdict(list)
    for key in sim.bucket.under("index/rows/"):
        body = orjson.loads(gzip.decompress(sim.bucket.objects[key]))
        for values in body["rows"]:
            row = dict(zip(body["fields"], values, strict=True))
            rows[row["key"]].append(row)
    return rows


def is_not_built(sim):
    progress = orjson.loads(sim.bucket.objects.get("index/progress", b"{}"))
    return None if progress.get("done") else Broken("index", "it is never built")


async def has_converged(sim):
    """With no marker left, nothing will add to the index any more."""
    rows = stored_rows(sim)
    for client in [each for each in sim.clients if each.story.entries]:
        row = max(rows[client.prefix], key=lambda each: each["entry"], default={})
        require("index", row.get("entry") == client.story.entries[-1].number, "behind", client.id)
        life = client.story.lives()[-1]
        exists = any(each.type == "SessionOpened" for each in life)
        require("index", bool(row["session"]) == exists, "wrong about a deletion", client.id)
        if client.story.standing().questions:
            require("index", row["waiting_since"], "lacks a waiting call", client.id)
        ends = [each for each in life if each.type == "TurnEnded" and "started_at" in each]
        require("index", row["outcome"] == (ends[-1]["status"] if ends else ""), "outcome", row)
        require("index", sum(t[0] for _, t in row["hours"]) == len(ends), "miscounts turns", row)
    expected = {key for key, each in rows.items() if max(each, key=lambda r: r["entry"])["session"]}
    for site in sim.sites:
        finding = site.hosting.fleet(Fleet.find, Filter(), "recent", None, 1000, True)
        listed = {each.position[1] for each in await site.process.call(finding)}
        require("index", listed == expected, "lists other sessions", listed ^ expected)
    if sim.fleet.webhook:
        _all_is_told(sim)


def _all_is_told(sim):
    stored = (sim.bucket.objects[key] for key in sim.bucket.under("webhooks/"))
    payloads = [payload for each in stored for _, payload in orjson.loads(each)["notifications"]]
    told = {
        (
            each["type"],
            each["data"]["session"],
            each["data"].get("call_id", each["data"]["turn_id"]),
        )
        for each in payloads
    }
    for client in [each for each in sim.clients if not each.parent]:
        for fact in client.story.lives()[-1]:
            if fact.type == "TurnEnded":
                expected = "turn.ended", client.id, fact["turn"]
            elif fact.type == "CallHeld":
                expected = "input.needed", client.id, fact["pending"]["call_id"]
            elif fact.get("outcome") == "unknown":
                expected = "effect.unknown", client.id, fact["call"]
            else:
                continue
            require("webhook", expected in told, "never told", expected)
