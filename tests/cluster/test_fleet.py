"""The index and quotas through a real directory, which is killed."""

import os
import signal
import uuid

import pytest

from rayagent import Quotas, Unavailable
from tests.cluster.conftest import kill_actor, pid_of
from tests.support.bank import script, use
from tests.support.waiting import until


async def test_a_waiting_approval_is_listed_after_its_actor_and_the_directory_are_killed(runtime):
    session = runtime.session("teller", "a", tenant=(tenant := uuid.uuid4().hex))
    directory = pid_of(runtime, "directory")
    await (await session.send(script(use("refund", key="a")))).wait()
    assert await runtime.count(tenant=tenant, needs_input=True) == 1
    await kill_actor(session)
    os.kill(directory, signal.SIGKILL)
    await until(lambda: runtime.count(tenant=tenant, needs_input=True))
    (listed,) = [each async for each in runtime.sessions(tenant=tenant, order="recent")]
    assert listed.pending == (await session.status()).pending
    assert await runtime.erase(tenant=tenant) == 1
    assert await runtime.count(tenant=tenant) == 0


async def test_a_refusal_comes_back_from_the_directory(runtime, monkeypatch):
    monkeypatch.setattr(runtime._service, "_quotas", Quotas(concurrent_turns=1, turns_per_minute=2))
    tenant = uuid.uuid4().hex
    for id in "ab":
        await (await runtime.session("teller", id, tenant=tenant).send(script())).wait()
    with pytest.raises(Unavailable, match="2 turns a minute") as refusal:
        await runtime.session("teller", "c", tenant=tenant).send(script())
    assert refusal.value.retry_after > 1
