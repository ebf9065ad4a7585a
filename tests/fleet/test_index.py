"""The stored index: made for a store that has none, merged, and made again when it is lost."""

import asyncio
import json
import shutil
import time
from pathlib import Path
from secrets import token_hex

import pytest

from rayagent import Runtime
from rayagent.core.api.filters import Filter
from rayagent.fleet.fleet import Fleet
from rayagent.index import merging, reader, scan, segments
from rayagent.index.database import Database
from rayagent.index.reader import Index
from rayagent.index.rows import Row
from rayagent.session import sweep
from rayagent.storage.folder import FolderStore
from tests.fleet.support import ask, everything_in, ids, reads, shop
from tests.support.waiting import until

RELEASED = Path(__file__).parents[1] / "release" / "store"


def is_built(store):
    progress = store / "index" / "progress"
    return progress.exists() and json.loads(progress.read_bytes())["done"]


async def opened(store):
    index = Index(FolderStore(store), lambda: token_hex(8))
    await index.refresh()
    return index


async def test_the_last_releases_store_lists_the_same_before_and_after_it_is_indexed(start, store):
    shutil.copytree(RELEASED, store)
    async with Runtime(store=store) as runtime:
        stored = [each async for each in runtime.sessions()]
        latest_first = sorted(stored, key=lambda each: each.updated_at, reverse=True)
        waiting = [each.id for each in stored if each.pending or each.unknown_effects]
        assert waiting
        assert await ids(runtime, needs_input=True) == waiting
    await (await opened(store)).build(lambda _: None)
    shutil.rmtree(store / "markers")
    async with Runtime(store=store) as runtime:
        with reads() as seen:
            assert await ids(runtime, needs_input=True) == waiting
        listed = [each async for each in runtime.sessions(order="recent")]
    assert [each.updated_at for each in listed] == [each.updated_at for each in latest_first]
    assert not [each for each in seen if each.startswith("sessions/")]


async def test_building_goes_on_from_where_it_was_stopped(start, store, monkeypatch):
    runtime = await start(sweep=False)
    for number in range(9):
        await ask(runtime, f"s{number}", tenant="acme" if number > 5 else None)
    await runtime.close()
    shutil.rmtree(store / "index")
    monkeypatch.setattr(scan, "_AT_ONCE", 2)
    monkeypatch.setattr(reader, "_ROWS_PER_CHECKPOINT", 4)

    def stop(_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        await (await opened(store)).build(stop)
    async with Runtime(store=store) as meanwhile:
        assert await meanwhile.count() == 9
    with reads() as seen:
        await (await opened(store)).build(lambda _: None)
    read = {each.split("/")[-2] for each in seen if each.endswith("snapshot.gz")}
    assert read == {f"s{number}" for number in range(4, 9)}
    assert await (await opened(store)).use(Database.count, Filter()) == 9


@pytest.mark.parametrize("mishap", ["lost", "damaged"])
async def test_an_index_is_rebuilt_under_a_running_server(start, store, mishap):
    earlier = await start()
    await ask(earlier, "a", "refund")
    await until(lambda: is_built(store))
    await earlier.close()
    if mishap == "damaged":
        for segment in (store / "index" / "rows").iterdir():
            segment.write_bytes(segment.read_bytes()[:-9])
    runtime = await start()
    if mishap == "lost":
        assert await runtime.count() == 1
        shutil.rmtree(store / "index")
    assert await ids(runtime, needs_input=True) == ["a"]
    await until(lambda: is_built(store))
    assert await (await opened(store)).use(Database.count, Filter(needs_input=True)) == 1


async def test_what_the_last_release_changed_is_indexed_once_it_has_left(start, store, monkeypatch):
    monkeypatch.setattr(sweep, "SWEEP_INTERVAL", 0.05)
    monkeypatch.setattr(sweep, "_SWEEPS_PER_LEASE_CLEARING", 1)
    runtime = await start()
    await until(lambda: is_built(store))
    shutil.copytree(RELEASED / "sessions", store / "sessions")
    assert await runtime.count() == 0
    lease = {"format": 1, "until": time.time() - 1, "host": "", "pid": None}
    await FolderStore(store).put("leases/old", json.dumps(lease).encode())
    await until(runtime.count)
    assert await runtime.count() == len(await ids(runtime))


async def test_two_mergers_at_once_lose_no_row_and_leave_few_segments(store, monkeypatch):
    monkeypatch.setattr(segments, "MOST_ROWS", 40)
    folder, latest = FolderStore(store), {}
    mergers = [await opened(store), await opened(store)]

    async def merge(index):
        await index.refresh()
        await merging.merge(index)

    for entry in range(1, 61):
        keys = [f"sessions/a/s{(entry * 7 + n) % 100}/" for n in range(5)]
        latest |= dict.fromkeys(keys, entry)
        rows = [Row(key, entry, 0, "a", key, updated_at=entry) for key in keys]
        await segments.put(folder, rows, lambda: token_hex(8))
        await asyncio.gather(*map(merge, mergers))
    found = await (await opened(store)).use(Database.find, Filter(), "id", None, 1000)
    assert {each.position[1]: each.position[0] for each in found} == latest
    assert len(await folder.keys("index/rows/")) <= 100 // 20 + 7


async def test_a_deletion_returns_only_once_the_index_has_nothing_of_the_session(start, store):
    earlier = await start()
    await ask(earlier, "gone", "refund my secret order", metadata={"user": "secret-user"})
    await ask(earlier, "kept", "An ordinary question")
    await earlier.close()
    assert b"secret order" in everything_in(store / "index")
    async with Runtime(store=store) as runtime:
        await runtime.session("shop", "gone").delete()
        assert b"secret" not in everything_in(store)
        assert await ids(runtime, order="recent") == ["kept"]


async def test_a_renamed_agents_unfinished_sessions_are_reported_and_can_be_settled(
    start, script, store, caplog
):
    old = await start()
    await ask(old, "done")
    await ask(old, "paid", "ship")
    await old.session("shop", "later").schedule("Hello", delay=3600)
    await old.close()
    await start(shop(script, "store"))
    await until(lambda: "2 session(s) of the agent 'shop'" in caplog.text)
    async with Runtime(store=store) as operator:
        (paid,) = [each async for each in operator.sessions("shop", needs_input=True)]
        await operator.session("shop", "paid").settle(paid.unknown_effects[0].call_id, applied=True)
        assert await operator.count(needs_input=True) == 0


async def test_building_anew_follows_journals_that_were_restored(start, store, tmp_path):
    runtime = await start()
    await ask(runtime, "a")
    await runtime.close()
    shutil.copytree(store / "sessions", tmp_path / "backup")
    runtime = await start()
    for id in "ab":
        await ask(runtime, id, "fail")
    await runtime.close()
    async with Runtime(store=store) as reader, Runtime(store=store) as operator:
        assert await reader.count(outcome="failed") == 2
        shutil.rmtree(store / "sessions")
        shutil.copytree(tmp_path / "backup", store / "sessions")
        await operator._service.hosting.fleet(Fleet.rebuild, True, lambda _: None)
        assert [e.last_turn.status async for e in reader.sessions(order="recent")] == ["completed"]


async def test_a_new_stores_index_is_complete_without_a_sweep(start, store):
    await ask(await start(sweep=False), "a")
    assert is_built(store)
