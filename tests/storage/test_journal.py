"""The journal on real stores, through the runtime that writes it and with no model involved."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest

from rayagent import JournalError, Runtime
from rayagent.core.commands import Address
from rayagent.core.milestones import Position
from rayagent.storage.formats import FORMAT
from rayagent.storage.journal import Journal
from rayagent.storage.layout import MARKERS, entry_name, session_prefix
from rayagent.storage.opening import open_store

PREFIX = session_prefix(Address("shop", "one"))
SNAPSHOT = f"{PREFIX}snapshot.gz"


@pytest.fixture
def store(store_url):
    return open_store(store_url)


@asynccontextmanager
async def opened(store):
    """With no agents, a runtime stores input and leaves it queued."""
    async with Runtime(store=store.url) as runtime:
        yield runtime.session("shop", "one")


async def fill(store, inputs):
    for index in range(inputs):
        async with opened(store) as session:
            await session.send(f"secret {index}")


async def queued(store):
    return [each.accepted.text for each in (await Journal(store, PREFIX).load()).state.queue]


async def contents(store, prefix=PREFIX):
    return {key: await store.get(key) for key in await store.keys(prefix)}


def key_of(entry):
    return f"{PREFIX}journal/{entry_name(entry)}"


async def test_inputs_that_arrive_together_share_an_entry(store):
    texts = [f"input {index}" for index in range(50)]
    async with opened(store) as session:
        turns = await asyncio.gather(*map(session.send, texts))
    assert {Position.of_turn(turn.id).entry for turn in turns} == {1}
    assert await queued(store) == texts


async def test_an_entry_is_plain_json_that_states_its_format(store):
    await fill(store, 1)
    entry = json.loads(await store.get(key_of(1)))
    assert entry["format"] == 1
    assert entry["milestones"][-1]["text"] == "secret 0"


async def test_a_damaged_snapshot_falls_back_to_the_journal(store):
    await fill(store, 14)
    journal, snapshot = Journal(store, PREFIX), await store.get(SNAPSHOT)
    sound = await journal.load()
    assert sound.snapshot_entry > 0
    flipped = snapshot[:99] + bytes([snapshot[99] ^ 1]) + snapshot[100:]
    for damaged in (b"", b"{}", snapshot[:-9], flipped):
        await store.put(SNAPSHOT, damaged)
        loaded = await journal.load()
        assert (loaded.state, loaded.head, loaded.snapshot_entry) == (sound.state, sound.head, 0)


DAMAGE = {
    "cut short": (lambda data: data[:40], "cannot be read"),
    "emptied": (lambda data: b"", "cannot be read"),
    "other json": (lambda data: b"[1]", "cannot be read"),
    "flipped byte": (lambda data: data.replace(b"secret", b"secreu"), "does not match"),
    "missing": (lambda data: None, "is missing"),
}


async def spoil(store, key, change):
    data = change(await store.get(key))
    await (store.delete(key) if data is None else store.put(key, data))


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_entry_is_named_and_the_session_can_only_be_deleted(store, damage):
    change, complaint = DAMAGE[damage]
    await fill(store, 3)
    await spoil(store, key_of(1), change)
    before = await contents(store) | await contents(store, MARKERS)
    async with opened(store) as session:
        for request in (session.status(), session.messages(), session.send("more")):
            with pytest.raises(JournalError, match=re.escape(f"{key_of(1)} {complaint}")) as caught:
                await request
            assert caught.value.code == "journal_damaged"
        assert await contents(store) | await contents(store, MARKERS) == before

        await session.delete()
        await session.send("afresh")
    assert await queued(store) == ["afresh"]
    assert b"secre" not in b"".join((await contents(store)).values())


async def test_a_journal_that_ends_before_its_snapshot_is_damaged(store):
    await fill(store, 14)
    reached = (await Journal(store, PREFIX).load()).snapshot_entry
    for key in await store.keys(f"{PREFIX}journal/", after=key_of(reached - 2)):
        await store.delete(key)
    async with opened(store) as session:
        with pytest.raises(JournalError, match=re.escape(f"{key_of(reached)} is missing")):
            await session.status()
        await session.delete()
    assert (await Journal(store, PREFIX).load()).state.origin == reached + 1


async def test_a_newer_entry_is_refused_and_not_even_deleted(store):
    await fill(store, 2)
    await store.put(key_of(2), json.dumps({"format": FORMAT + 1}).encode())
    before = await contents(store)
    async with opened(store) as session:
        for request in (session.status(), session.send("more"), session.delete()):
            with pytest.raises(JournalError, match="Upgrade rayagent") as caught:
                await request
            assert caught.value.code == "journal_too_new"
    assert await contents(store) == before


async def test_deletion_resumes_after_a_crash_and_keeps_the_keys(store, monkeypatch):
    await fill(store, 14)
    await Journal(store, PREFIX).put_blob("0-picture", b"secret picture")
    entries, put = await store.keys(f"{PREFIX}journal/"), type(store).put
    halfway = asyncio.Event()

    async def put_until_halfway(self, key, data):
        if key in entries[10:]:
            halfway.set()
            await asyncio.Event().wait()
        await put(self, key, data)

    with monkeypatch.context() as patch:
        patch.setattr(type(store), "put", put_until_halfway)
        async with opened(store) as session:
            deleting = asyncio.create_task(session.delete())
            await halfway.wait()
            deleting.cancel()
    assert b"secret" in b"".join((await contents(store)).values())
    assert await queued(store) == []

    async with opened(store) as session:
        await session.delete()
    left = await contents(store)
    assert b"secret" not in b"".join(left.values())
    assert SNAPSHOT not in left
    assert set(entries) < set(left)


async def test_odd_ids_are_distinct_sessions_inside_the_store(store):
    ids = ["a", "A", "a/b", "a-b", "a%2Fb", "..", ".", "../../out", "/", " ", "a.b", "nul", "\0"]
    ids += ["me@example.com", "\u00e9", "e\u0301", "会话", "x" * 512, "x" * 511, "a\n"]
    async with Runtime(store=store.url) as runtime:
        for each in ids:
            await runtime.session("shop", each).send("hello")
        listed = {status.id: len(status.queue) async for status in runtime.sessions()}
    assert listed == dict.fromkeys(ids, 1)
    folders = await store.folders("sessions/shop/")
    assert len(folders) == len(ids)
    assert all(re.fullmatch("[a-z0-9_=-]+", folder) for folder in folders)
