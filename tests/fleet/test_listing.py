import shutil
from datetime import UTC, datetime, timedelta

import pytest

from rayagent import Blocking, InvalidInput, Runtime
from tests.fleet.support import ask, ids, reads, shop


@pytest.fixture
async def fleet(start, script):
    runtime = await start(shop(script), shop(script, "desk"))
    await ask(runtime, "a", "Where is my  PARCEL?\nIt is late.", metadata={"user": "u7", "n": 7})
    await ask(runtime, "b", "refund please", metadata={"user": "u8"})
    await ask(runtime, "c", "fail", tenant="acme", metadata={"user": "u7"})
    await ask(runtime, "d", "ship it", tenant="acme")
    await ask(runtime, "e", "Straße 100%", agent="desk")
    return runtime


CHOICES = [
    ({}, "edcba"),
    ({"tenant": "acme"}, "dc"),
    ({"status": "waiting"}, "b"),
    ({"status": "idle", "tenant": "acme"}, "dc"),
    ({"outcome": "failed"}, "c"),
    ({"needs_input": True}, "db"),
    ({"needs_input": False}, "eca"),
    ({"metadata": {"user": "u7"}}, "ca"),
    ({"metadata": {"user": "u7", "n": "7"}}, "a"),
    ({"metadata": {"user": "u7"}, "tenant": "acme"}, "c"),
    ({"search": "parcel? it"}, "a"),
    ({"search": "STRASSE"}, "e"),
    ({"search": "%"}, "e"),
    ({"search": "' OR 1 --"}, ""),
    ({"since": timedelta(hours=1)}, "edcba"),
    ({"until": timedelta(hours=1)}, ""),
]


@pytest.mark.parametrize("index", ["not stored yet", "stored", "lost"])
async def test_sessions_are_found_and_counted_by_each_condition(fleet, store, index):
    if index != "not stored yet":
        await fleet.close()
        if index == "lost":
            shutil.rmtree(store / "index")
        fleet = await Runtime(store=store).start()
    for conditions, expected in CHOICES:
        assert await ids(fleet, order="recent", **conditions) == list(expected), conditions
        assert await fleet.count(**conditions) == len(expected)
    assert await ids(fleet, "desk", order="recent") == ["e"]
    assert await ids(fleet, since=timedelta(hours=1)) == await ids(fleet) == list("eabcd")
    assert await ids(fleet, "shop", status="idle") == list("acd")


async def test_a_listed_status_is_the_sessions_own(fleet):
    await ask(fleet, "large", metadata={"user": "u9", "notes": "x" * 20_000})
    async for listed in fleet.sessions(order="recent"):
        own = await fleet.session(listed.agent, listed.id, tenant=listed.tenant).status()
        assert listed.model_dump() == own.model_dump()
    assert await ids(fleet, metadata={"user": "u9"}) == ["large"]
    status = await fleet.session("shop", "a").status()
    assert (status.title, status.last_turn.status) == (
        "Where is my PARCEL? It is late.",
        "completed",
    )
    failed = await fleet.session("shop", "c", tenant="acme").status()
    assert failed.last_turn.error.code == "bad_key"


async def test_a_batch_is_found_by_its_name(fleet):
    rows = [each.session async for each in fleet.map("shop", ["one", "two"], name="run-1")]
    assert [each async for each in fleet.map("shop", ["one"], name="run-1-b")]
    assert await ids(fleet, batch="run-1") == sorted(rows)


async def test_totals_are_by_agent_tenant_and_hour(fleet):
    totals = await fleet.totals("shop", since=timedelta(hours=1))
    ours, theirs = ([each for each in totals if each.tenant == name] for name in (None, "acme"))
    assert (sum(e.turns for e in ours), sum(e.waiting_approvals for e in ours)) == (1, 1)
    assert sum(each.turns for each in theirs) == 2
    assert [each.failures for each in theirs if each.failures] == [{"bad_key": 1}]
    usages = [each.usage async for each in fleet.sessions("shop")]
    assert sum(e.input_tokens + e.output_tokens for e in totals) == sum(
        e.total_tokens for e in usages
    )
    assert sum(e.cost for e in totals) == pytest.approx(sum(e.cost or 0 for e in usages))
    assert await fleet.totals(until=timedelta(days=1)) == []


async def test_a_tenants_listing_reads_no_other_tenants_session(fleet, store):
    await fleet.close()
    shutil.rmtree(store / "index")
    async with Runtime(store=store) as reader:
        with reads() as seen:
            assert await ids(reader, tenant="acme", order="recent") == ["d", "c"]
    assert {each.split("/")[0] for each in seen} == {"tenants", "index", "markers"}
    assert all(each.startswith("tenants/acme/") for each in seen if each.startswith("tenants"))


async def test_sync_code_lists_and_counts(fleet, store):
    await fleet.close()
    with Blocking(Runtime(store=store)) as reader:
        assert [each.id for each in reader.sessions(outcome="failed")] == ["c"]
        assert reader.count(tenant="acme") == 2


@pytest.mark.parametrize(
    ("conditions", "remedy"),
    [
        ({"status": "failed"}, "'idle', 'running', 'waiting'"),
        ({"order": "newest"}, "'id', 'recent'"),
        ({"since": datetime(2026, 1, 1)}, "needs its offset"),
        ({"metadata": {"user": {"id": 1}}}, "a string, a number"),
    ],
)
async def test_a_bad_condition_names_its_remedy(start, conditions, remedy):
    runtime = await start()
    with pytest.raises(InvalidInput, match=remedy):
        await ids(runtime, **conditions)
    with pytest.raises(TypeError, match="outcome"):
        await ids(runtime, result="failed", since=datetime.now(UTC))
