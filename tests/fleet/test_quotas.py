import asyncio

import pytest

from rayagent import Agent, ConfigError, Conflict, Quotas, Runtime, Unavailable
from tests.fleet.support import ask


async def refusal(request):
    with pytest.raises(Unavailable) as raised:
        await request
    assert raised.value.code == "over_quota"
    return raised.value


async def is_refused(runtime, id, tenant="acme"):
    try:
        await ask(runtime, id, tenant=tenant)
    except Unavailable as error:
        return error


async def test_a_burst_gets_exactly_its_concurrent_turns(start):
    runtime = await start(quotas=Quotas(concurrent_turns=3))
    sessions = [runtime.session("shop", f"s{number}", tenant="acme") for number in range(10)]
    sent = await asyncio.gather(*(each.send("hang") for each in sessions), return_exceptions=True)
    turns = [each for each in sent if not isinstance(each, Unavailable)]
    assert len(turns) == 3
    assert await runtime.count() == 3
    assert (await ask(runtime, "s0", tenant="globex")).status == "completed"

    await turns[0].cancel()
    await turns[0].wait()
    for number in range(3):  # A turn makes room the moment that it ends, or waits for a person.
        assert (await ask(runtime, f"next{number}", "refund", tenant="acme")).status == "waiting"


async def test_a_repeated_request_is_never_refused(start):
    runtime = await start(quotas=Quotas(turns_per_minute=1))
    first = await ask(runtime, "a", request_id="r1")
    over = await refusal(ask(runtime, "a", request_id="r2"))
    assert over.details == {"quota": "turns_per_minute"}
    assert 0 < over.retry_after <= 60
    assert await ask(runtime, "a", request_id="r1") == first


async def test_answers_and_deletions_are_never_refused(start):
    runtime = await start(quotas=Quotas(turns_per_minute=1))
    waiting = await ask(runtime, "a", "refund")
    session = runtime.session("shop", "a")
    await session.approve(waiting.pending[0].call_id)
    assert (await session.turn(waiting.id).wait()).status == "completed"
    await session.delete()


async def test_a_days_dollars_outlast_a_restart_and_a_deletion(start):
    earlier = await start()
    spent = (await ask(earlier, "a", tenant="acme")).usage.cost
    await earlier.close()
    runtime = await start(quotas=Quotas(cost_per_day=spent))
    assert "midnight UTC" in (await refusal(ask(runtime, "b", tenant="acme"))).message
    await runtime.session("shop", "a", tenant="acme").delete()
    runtime._service.hosting._fleet._admission.forget_the_quiet()
    await refusal(ask(runtime, "b", tenant="acme"))
    assert (await ask(runtime, "b", tenant="globex")).status == "completed"


async def test_stored_bytes_refuse_files_until_some_are_deleted(start):
    runtime = await start(quotas=Quotas(stored_bytes=100_000))
    session = runtime.session("shop", "a", tenant="acme")
    await session.put_file("one", b"1" * 60_000)
    await refusal(session.put_file("two", b"2" * 60_000))
    await runtime.close()

    runtime = await start(quotas=Quotas(stored_bytes=100_000))
    session = runtime.session("shop", "a", tenant="acme")
    await refusal(session.put_file("two", b"2" * 60_000))
    await session.delete_file("one")
    await runtime.close()
    runtime = await start(quotas=Quotas(stored_bytes=100_000))
    await runtime.session("shop", "a", tenant="acme").put_file("two", b"2" * 60_000)


async def test_a_fork_that_exists_is_not_refused_when_it_is_made_again(start):
    runtime = await start()
    await ask(runtime, "a")
    await runtime.session("shop", "a").fork("b")
    await runtime.close()
    session = (await start(quotas=Quotas(stored_bytes=1))).session("shop", "a")
    assert (await session.fork("b")).id == "b"
    assert (await refusal(session.fork("c"))).details == {"quota": "stored_bytes"}


async def test_a_function_makes_exceptions_to_the_settings_that_it_states(start):
    async def plan(tenant):
        return {"gold": Quotas(turns_per_minute=None), "unpaid": Quotas(concurrent_turns=0)}.get(
            tenant
        )

    runtime = await start(quotas=Quotas(turns_per_minute=1, for_tenant=plan))
    refused = {
        tenant: [bool(await is_refused(runtime, f"s{n}", tenant)) for n in range(2)]
        for tenant in ("gold", "unpaid", "other", None)
    }
    assert refused == {
        "gold": [False, False],
        "unpaid": [True, True],
        "other": [False, True],
        None: [False, True],
    }


async def test_a_batch_waits_for_its_quota(start):
    runtime = await start(quotas=Quotas(concurrent_turns=2))
    results = [each async for each in runtime.map("shop", ["a", "b", "c"])]
    assert [each.status for each in results] == ["completed"] * 3


def test_dollars_need_prices_at_start_up(script, store):
    with pytest.raises(ConfigError, match="cost_per_day, and no price"):
        Runtime(Agent("shop", model=script.model()), store=store, quotas=Quotas(cost_per_day=5))


async def test_a_repeat_or_a_refused_input_uses_nothing_up(start):
    runtime = await start(quotas=Quotas(turns_per_minute=2, concurrent_turns=1))
    for _ in range(3):
        await ask(runtime, "a", request_id="r1")
    with pytest.raises(Conflict):
        await ask(runtime, "a", "Other text", request_id="r1")
    assert (await ask(runtime, "b")).status == "completed"


async def test_timers_and_imports_are_no_way_around(start):
    runtime = await start(quotas=Quotas(turns_per_minute=0, stored_bytes=1000))
    await refusal(runtime.session("shop", "a").schedule("Hello", delay=0))
    await refusal(
        runtime.session("shop", "a").import_messages([{"role": "user", "content": "x" * 2000}])
    )


async def test_refused_callers_are_told_to_come_back_at_different_times(start):
    runtime = await start(quotas=Quotas(concurrent_turns=0))
    refusals = await asyncio.gather(*(refusal(ask(runtime, f"s{n}")) for n in range(100)))
    waits = sorted(each.retry_after for each in refusals)
    assert waits[0] == 1
    assert 1 < waits[-1] <= 10
