"""What each format stored keeps opening, and its sessions carry on."""

import json
import re
import shutil
import time
from types import SimpleNamespace

import pytest

from rayagent import Agent, Model, Runtime
from rayagent.serve.protocols.openai import retries
from rayagent.storage import codec, formats, outbox
from rayagent.storage.folder import FolderStore
from rayagent.testing import ScriptedModel, call
from tests.release.stored import (
    CONTENTS,
    FLEET_STORE,
    FORMAT_2_STORE,
    MILESTONES,
    OPEN_AGENT_STORE,
    REPAIRS_STORE,
    RETRIES_STORE,
    ROLLOUTS_STORE,
    SHELL_STORE,
    STORE,
    attempt_a_response,
    close,
    coder,
    contents,
    milestones_text,
    refund,
    transfer,
    triage,
)


@pytest.fixture(params=["with snapshots", "without snapshots"])
def store(request, tmp_path):
    copy = shutil.copytree(STORE, tmp_path / "store")
    snapshots = list(copy.rglob("snapshot.gz"))
    assert snapshots
    if request.param == "without snapshots":
        for snapshot in snapshots:
            snapshot.unlink()
    return copy


@pytest.fixture
def scripted():
    with ScriptedModel() as scripted:
        yield scripted
        assert scripted.rejected == []


@pytest.fixture
async def runtime(store, scripted):
    agent = Agent("shop", model=scripted.model(), tools=[refund])
    async with Runtime(agent, store=store, local=True) as runtime:
        yield runtime


def known_part(found, expected):
    """Leaves out the fields that later releases have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: known_part(found[key], expected[key]) for key in found if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(known_part, found, expected))
    return found


def test_the_milestones_keep_their_names_fields_and_defaults():
    assert milestones_text().splitlines() == MILESTONES.read_text(encoding="utf-8").splitlines(), (
        "This changes the stored format. See 'Adding a milestone' in CONTRIBUTING.md."
    )


@pytest.mark.parametrize(
    ("format", "roots"),
    [(1, [STORE]), (2, [STORE, FORMAT_2_STORE, OPEN_AGENT_STORE, SHELL_STORE, ROLLOUTS_STORE])],
)
def test_the_store_holds_every_kind_of_milestone(format, roots):
    entries = [json.loads(p.read_bytes()) for root in roots for p in root.rglob("journal/*/*")]
    stored = {milestone["type"] for entry in entries for milestone in entry["milestones"]}
    assert stored == {tag for tag, (_, needed) in formats.MILESTONES.items() if needed <= format}
    assert max(entry["format"] for entry in entries) == format


def test_every_entry_is_written_again_byte_for_byte():
    paths = [
        p
        for root in (
            STORE,
            REPAIRS_STORE,
            FORMAT_2_STORE,
            OPEN_AGENT_STORE,
            SHELL_STORE,
            ROLLOUTS_STORE,
            FLEET_STORE,
            RETRIES_STORE,
        )
        for p in root.rglob("journal/*/*")
    ]
    assert paths
    for path in paths:
        data = path.read_bytes()
        assert codec.encode_entry(codec.decode_entry(data, 1, str(path))) == data, path


async def test_every_session_reads_as_it_did(store):
    expected = json.loads(CONTENTS.read_bytes())
    async with Runtime(store=store) as runtime:
        found = await contents(runtime)
    assert found.keys() == expected.keys()
    for name, session in expected.items():
        assert known_part(found[name], session) == session, name


async def test_the_parked_call_is_approved_and_its_turn_goes_on(runtime, scripted):
    session = runtime.session("shop", "customer")
    before = await session.status()
    scripted.add("It is refunded.")
    await session.approve(before.pending[0].call_id)
    state = await session.turn(before.turn.id).wait(timeout=60)

    assert (state.status, state.output) == ("completed", "It is refunded.")
    (request,) = scripted.requests
    assert b"The teapot of order 7 is broken." in request.body
    assert request.messages[-1]["content"] == "Refunded 4200 cents for order 7."
    after = await session.status()
    assert [timer.input for timer in after.timers] == ["Ask for a review."]
    assert [effect.tool for effect in after.unknown_effects] == ["ship"]


async def test_a_stored_request_id_is_still_recognised(runtime):
    session = runtime.session("shop", "reused")
    turn = await session.send("Hello.", request_id="hello")
    assert turn.id == (await session.messages())[0].turn_id


async def test_every_idle_session_takes_another_turn(runtime, scripted):
    idle = [each.id async for each in runtime.sessions("shop") if each.status == "idle"]
    assert sorted(idle) == ["Fork of customer", "family", "moved", "reused", "workshop"]
    for id in idle:
        scripted.add("Still here.")
        turn = await runtime.session("shop", id).send("Are you there?")
        assert (await turn.wait(timeout=60)).output == "Still here."


async def test_repairs_and_exact_arguments_still_hold(tmp_path, scripted, monkeypatch):
    store = shutil.copytree(REPAIRS_STORE, tmp_path / "store")
    # Repairs hold for one model at one address, and the scripted model has a new port each time.
    entries = b"".join(path.read_bytes() for path in store.rglob("*.json"))
    monkeypatch.setattr(Model, "identity", re.findall(rb'"author":"(.*?)"', entries)[0].decode())
    agent = Agent("shop", model=scripted.model(), tools=[transfer])
    async with Runtime(agent, store=store, local=True) as runtime:
        session = runtime.session(agent, "repaired")
        waiting = (await session.status()).turn
        scripted.add("Paid.")
        await session.approve(waiting.pending[0].call_id)
        assert (await session.turn(waiting.id).wait(timeout=60)).output == "Paid."
    (request,) = scripted.requests
    assert request.messages[-1]["content"] == "Error-free transfer of 19.90."
    assert (b"lamp.png" in request.body, b"forbidden" in request.body) == (False, False)


async def test_claims_still_hold_and_a_turn_takes_its_secrets_again(tmp_path, scripted):
    store = shutil.copytree(FORMAT_2_STORE, tmp_path / "store")
    agent = Agent("shop", model=scripted.model(), tools=[close])
    async with Runtime(agent, store=store, local=True) as runtime:
        session = runtime.session(agent, "waiting", tenant="acme")
        waiting = (await session.status()).turn
        scripted.add(call("close", order=7), call("close", order=8), "Done.")
        await session.resume(secrets={"crm": "given again"})
        while pending := (await session.turn(waiting.id).wait(timeout=60)).pending:
            await session.approve(pending[0].call_id)
        new, repeat, refused = [each for each in await session.messages() if each.role == "tool"]
    assert "Closed order 9 with ['crm']." in new.content
    assert repeat.repeat_of and "Closed order 7" in repeat.content and len(repeat.images) == 1
    assert refused.content.startswith("Refused")


async def test_the_agent_that_took_over_goes_on_with_what_it_had(tmp_path, scripted):
    store = shutil.copytree(OPEN_AGENT_STORE, tmp_path / "store")
    async with Runtime(triage(scripted), store=store, local=True) as runtime:
        session = runtime.session("triage", "one")
        waiting = (await session.status()).turn
        scripted.add("Refunded.")
        await session.approve(waiting.pending[0].call_id)
        state = await session.turn(waiting.id).wait(timeout=60)
        said = [each.content for each in await session.messages() if each.role == "user"]

    assert (state.active_agent, said) == ("billing", ["Imported.", "Refund."])
    assert state.usage.cost > waiting.usage.cost > 0
    instructions, asked, *_ = (each["content"] for each in scripted.requests[0].messages)
    assert instructions == "Bill." and "7,100" in asked


async def test_the_index_and_the_webhooks_notifications_open(tmp_path):
    store = FolderStore(shutil.copytree(FLEET_STORE, tmp_path / "store"))
    batches = [await outbox.read(store, key) for key in await outbox.due_keys(store, time.time())]
    told = {each.payload["type"] for batch in batches for each in batch.notifications}
    assert told == {"input.needed", "turn.ended"}
    async with Runtime(store=store.path) as runtime:
        assert await runtime.session("shop", "failed").file("notes.txt") == b"Kept."
        shutil.rmtree(store.path / "tenants")  # So that only the index can know.
        (waits,) = [each async for each in runtime.sessions(metadata={"user": "u7"})]
        assert (waits.tenant, waits.title, waits.pending[0].tool) == ("acme", "refund it", "refund")
        assert [each.failures for each in await runtime.totals() if each.turns] == [{"bad_key": 1}]


async def test_a_shell_goes_on_where_it_was(tmp_path):
    shutil.copytree(SHELL_STORE, store := tmp_path / "store")
    with ScriptedModel(*[call("shell", command="ls; ./link"), "Done."] * 2) as scripted:
        async with Runtime(coder(scripted), store=store, local=True) as runtime:
            for name in ("one", "two"):
                await (await runtime.session("coder", name).send("Again.")).wait()
                shown = scripted.requests[-1].messages[-1]["content"]
                assert shown == "Exit status 0.\nempty\ngo\nlink\n1\n"
            [child] = [each async for each in runtime.sessions("reviewer")]
            assert await runtime.session("reviewer", child.id).file("a/go") == b"echo $A\n"


async def test_stored_rollouts_give_their_tokens_and_scores(tmp_path):
    async with Runtime(store=shutil.copytree(ROLLOUTS_STORE, tmp_path / "store")) as runtime:
        records = [each async for each in runtime.export("run", format="tokens")]
    found = sorted((e["id"], e["sample"], e["segment"], e["reward"]) for e in records)
    assert found == [("q", n, segment, n) for n in (0, 1) for segment in (0, 1)]
    assert {(bytes(e["response_ids"][:-1]), *e["versions"]) for e in records} == {(b"Hm.Yes.", "7")}


async def test_a_clients_retry_joins_the_attempt_that_is_stored(tmp_path, scripted, monkeypatch):
    store = shutil.copytree(RETRIES_STORE, tmp_path / "store")
    [record] = store.glob("requests/*/*")
    soon_after = json.loads(record.read_bytes())["at"] + 1
    monkeypatch.setattr(retries, "time", SimpleNamespace(time=lambda: soon_after))
    scripted.add("Paid again.")
    response = await attempt_a_response(store, scripted, 1)
    assert (response["output"][0]["content"][0]["text"], scripted.requests) == ("Paid.", [])
