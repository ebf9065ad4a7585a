"""One session id, and a session for each tenant."""

import pytest

from rayagent import Agent, InvalidInput, ToolContext
from rayagent.testing import call
from tests.support.waiting import until

TENANTS = (None, "acme", "../Acme")


async def test_tenants_share_no_session_request_id_file_or_listing(start):
    rig = await start(respond=lambda request: request.messages[-1]["content"])
    for tenant in TENANTS:
        session = rig.runtime.session("desk", "one", tenant=tenant)
        await session.put_file("a.txt", str(tenant))
        turn = await session.send(f"I am {tenant}.", request_id="same")
        await turn.wait(60)
        await session.fork("copy")
    await rig.restart()
    await rig.runtime.session("desk", "one", tenant="acme").delete()
    for tenant in TENANTS:
        copy = rig.runtime.session("desk", "copy", tenant=tenant)
        assert [each.content for each in await copy.messages()] == [f"I am {tenant}."] * 2
        assert await copy.file("a.txt") == str(tenant).encode()
    listed = {(each.tenant, each.id) async for each in rig.runtime.sessions()}
    assert listed == {(each, id) for each in TENANTS for id in ("one", "copy")} - {("acme", "one")}
    assert [each.id async for each in rig.runtime.sessions("desk", tenant="acme")] == ["copy"]


async def test_a_timer_and_a_sub_agent_stay_with_their_tenant(start, ledger):
    def whose(ctx: ToolContext):
        ledger.append(ctx.tenant)

    rig = await start(call("clerk", task="Look."), call("whose"), "Seen.", "Done.")
    clerk = Agent("clerk", model=rig.scripted.model(), tools=[whose])
    await rig.runtime.session("desk", "one", tenant="acme").schedule("Wake up.", delay=0.5)
    await rig.restart(tools=[clerk])
    assert await until(lambda: ledger) == ["acme"]
    assert {each.tenant async for each in rig.runtime.sessions()} == {"acme"}


@pytest.mark.parametrize("tenant", ["", 7])
async def test_a_tenant_is_a_name(start, tenant):
    rig = await start()
    with pytest.raises(InvalidInput, match="A tenant is a string"):
        rig.runtime.session("desk", "one", tenant=tenant)
