from datetime import timedelta

import pytest

from rayagent import Agent, ConfigError, InvalidInput, Runtime, tool, workspace_tools
from rayagent.core.commands import Address, Delete
from rayagent.errors import Conflict
from rayagent.testing import call
from tests.fleet.support import ask, everything_in, ids
from tests.support.waiting import until


async def test_retention_spares_whatever_waits(start, store):
    runtime = await start(retention=timedelta(seconds=1))
    await ask(runtime, "approval", "refund")
    await ask(runtime, "unknown", "ship")
    await runtime.session("shop", "timer").schedule("Hello", delay=3600)
    await runtime.session("shop", "running").send("hang")
    await ask(runtime, "idle", "A private matter")

    async def is_erased():
        return "idle" not in await ids(runtime, order="recent")

    await until(is_erased)
    assert await ids(runtime) == ["approval", "running", "timer", "unknown"]


async def test_a_session_that_was_used_since_its_row_was_read_is_not_erased(start):
    runtime = await start()
    read_at = (await ask(runtime, "a")).finished_at.timestamp() - 0.001
    with pytest.raises(Conflict):
        await runtime._service.submit(Address("shop", "a"), Delete(if_idle_since=read_at))
    assert await ids(runtime) == ["a"]


@pytest.mark.parametrize("retention", [30, timedelta(), "30d"])
async def test_a_retention_is_a_timedelta(start, retention):
    with pytest.raises(ConfigError, match=r"timedelta\(days=30\)"):
        await start(retention=retention)


async def test_a_tenant_is_erased_with_its_sub_agents_and_claims(start, script, store):
    @tool(once_per=["order"])
    def pay(order: int) -> str:
        """Pay."""
        return "A private receipt"

    clerk = Agent("clerk", model=script.model(), tools=[pay])
    runtime = await start(Agent("shop", model=script.model(), tools=[clerk]))
    script.add(call("clerk", task="A private task"), call("pay", order=1))
    await ask(runtime, "a", "A private matter", tenant="acme")
    await ask(runtime, "a", tenant="globex")
    await ask(runtime, "a")
    assert await runtime.count(tenant="acme") == 2
    assert await runtime.erase(tenant="acme") == 1
    assert [each.tenant async for each in runtime.sessions()] == [None, "globex"]
    await runtime.close()
    assert b"private" not in everything_in(store)


async def test_erasing_a_user_goes_on_after_an_interruption(start, store):
    runtime = await start()
    for number in range(5):
        await ask(runtime, f"s{number}", "A private matter", metadata={"user": "u7"})
    await ask(runtime, "other", metadata={"user": "u77"})
    await runtime.close()

    async with Runtime(store=store) as first:
        # As if the command had died after this, before it had purged the index.
        await first._service._submit(Address("shop", "s2"), Delete())
    async with Runtime(store=store) as second:
        assert await second.erase(metadata={"user": "u7"}) == 4
        assert await second.erase(metadata={"user": "u7"}) == 0
        assert await ids(second) == ["other"]
        with pytest.raises(InvalidInput, match="whose sessions"):
            await second.erase("shop")
    assert b"private" not in everything_in(store)


async def test_a_replaced_file_is_reclaimed_unless_a_fork_could_have_it(start, script, store):
    agent = Agent("shop", model=script.model(), tools=workspace_tools())
    runtime = await start(agent)
    session = runtime.session("shop", "a")
    for draft in (b"draft one", b"seen by a turn"):
        await session.put_file("notes", draft)
    turn = await ask(runtime, "a")
    for draft in (b"draft two", b"the latest", b"draft three", b"the latest"):
        await session.put_file("notes", draft)
    await session.put_file("scrap", b"draft four")
    await session.delete_file("scrap")
    await runtime.close()
    assert b"draft" not in everything_in(store)

    session = (await start(agent)).session("shop", "a")
    assert await session.file("notes") == b"the latest"
    assert await (await session.fork("b", turn=turn.id)).file("notes") == b"seen by a turn"


async def test_a_users_session_is_erased_also_if_a_file_began_it(start):
    runtime = await start()
    await runtime.session("shop", "a").put_file("upload", b"1")
    await ask(runtime, "a", metadata={"user": "u7"})
    assert await runtime.erase(metadata={"user": "u7"}) == 1
