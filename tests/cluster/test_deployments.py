"""A deployment's life: its pool, its code, and its meeting with another on the same store."""

import importlib
import os
import signal
import threading
from contextlib import suppress

import pytest

from rayagent import Agent, ConfigError, Limits, Runtime, Scaling, ToolContext, Unavailable, tool
from rayagent.cluster.actors import actor_names
from rayagent.placement.interfaces import DIRECTORY, DirectoryCalls
from rayagent.rpc import Client, Disconnected
from tests.cluster.conftest import is_gone, outcomes, pid_of
from tests.support.bank import pay, script, speak, teller, use
from tests.support.waiting import until

LEAN = Scaling(spare_actors=0)
pytestmark = pytest.mark.usefixtures("shared_ray")


async def test_one_actor_serves_sessions_in_turn_and_the_deployment_leaves(model, tmp_path):
    scaling = Scaling(sessions_per_actor=1, max_actors=1, max_wait=0.3, idle_timeout=1)
    async with Runtime(
        Agent("teller", model=model.model()), store=tmp_path, scaling=scaling
    ) as runtime:
        first, second = runtime.session("teller", "1"), runtime.session("teller", "2")
        busy = await first.send(script(speak("One", hold="full pool")))
        actor = (await first.status()).actor
        with pytest.raises(Unavailable) as refusal:
            await second.send(script(speak("Two")))
        assert (refusal.value.code, refusal.value.retry_after) == ("overloaded", 2)

        model.holds["full pool"].set()
        await busy.wait()
        turn = await second.send(script(speak("Two", hold="evicted")))
        assert (await second.status()).actor == actor
        assert (await first.status()).actor is None
        model.holds["evicted"].set()
        await turn.wait()

        async def asleep():
            return (await second.status()).actor is None

        await until(asleep)
        await until(lambda: not [*tmp_path.glob("markers/*"), *tmp_path.glob("leases/*")])
        assert [message.content for message in await first.messages()][1:] == ["One"]

        # Closing cancels nothing: the turn ends with no client, and then the actors leave.
        namespace = runtime._service.hosting.cluster.deployment.name
        last = await first.send(script(speak("Unwatched", hold="closed")))
    model.holds["closed"].set()
    async with Runtime(store=tmp_path) as reader:
        assert (await reader.session("teller", "1").turn(last.id).wait()).output == "Unwatched"
    await until(lambda: not actor_names(namespace))


async def test_after_editing_a_tool_the_new_code_runs(model, store_url, tmp_path, monkeypatch):
    """Only workers import the edited module, so the runtime's own process sees no change."""

    @tool(effect="read")
    def which() -> str:
        return importlib.import_module("edited").ANSWER

    monkeypatch.syspath_prepend(tmp_path)
    agent = Agent("teller", model=model.model(), tools=[which])
    for answer in ("old", "much newer"):
        (tmp_path / "edited.py").write_text(f"ANSWER = {answer!r}")
        async with Runtime(agent, store=store_url, scaling=LEAN) as runtime:
            turn = await runtime.session("teller", "same").send(script(use("which")))
            assert (await turn.wait()).output == answer


async def test_an_owner_frozen_between_intent_and_launch_causes_no_second_effect(model, ledger):
    store = ledger.folder / "store"
    old, new = (teller(model.model(), version=version) for version in ("old", "new"))
    async with (
        Runtime(new, store=store, scaling=LEAN) as second,
        Runtime(old, store=store, scaling=LEAN) as first,
    ):
        directory = pid_of(first, "directory")
        sent = await first.session("teller", "s").send(
            script(use("pay", key="frozen")), metadata=ledger.metadata
        )
        (frozen,) = await until(lambda: ledger.lines("freezing"))
        os.kill(directory, signal.SIGSTOP)
        try:
            for lease in store.glob("leases/*"):  # As if it had lapsed.
                lease.unlink()
            session = second.session("teller", "s")
            assert (await session.turn(sent.id).wait()).output == "receipt for frozen"
        finally:
            os.kill(frozen["pid"], signal.SIGCONT)
            with suppress(ProcessLookupError):  # Its client replaces one that stays silent.
                os.kill(directory, signal.SIGCONT)

        (launched,) = await until(lambda: ledger.lines("launched"))
        assert "void" in launched["ending"]
        assert len(ledger.lines("pay")) == 1
        assert (await sent.wait()).output == "receipt for frozen"
        assert await outcomes(session) == ["ok"]


async def test_a_crash_loop_ends_and_crashes_are_survived_without_a_sweep(model, ledger):
    agent = teller(model.model(), limits=Limits(max_crashes=2))
    scaling = Scaling(sessions_per_actor=10, spare_actors=0)
    async with Runtime(
        agent, store=ledger.folder / "store", scaling=scaling, sweep=False
    ) as runtime:
        poisoned, healthy = runtime.session("teller", "bad"), runtime.session("teller", "good")
        turn = await poisoned.send(script(use("look", key="fatal")), metadata=ledger.metadata)
        state = await turn.wait()

        assert (state.status, state.error.code) == ("failed", "crash_loop")
        assert all(is_gone(line["pid"]) for line in ledger.lines("hook"))
        turns = [
            await each.send(script(speak("Fine", hold="apart"))) for each in (poisoned, healthy)
        ]
        assert (await poisoned.status()).actor.pid != (await healthy.status()).actor.pid
        model.holds["apart"].set()
        assert [(await turn.wait()).output for turn in turns] == ["Fine", "Fine"]

        # With no sweep, and no directory left that saw the actor die.
        turn = await healthy.send(script(use("look", key="a", gate="g")), metadata=ledger.metadata)
        await until(lambda: ledger.lines("look"))
        for pid in (pid_of(runtime, "directory"), (await healthy.status()).actor.pid):
            os.kill(pid, signal.SIGKILL)
        ledger.open("g")
        assert (await turn.wait()).output == "saw a"


async def test_code_that_cannot_reach_workers_is_reported_at_start(model, tmp_path, monkeypatch):
    lock = threading.Lock()

    def locked() -> str:
        return str(lock)

    with pytest.raises(ConfigError, match=r"cannot be sent to Ray's workers.*setup="):
        await Runtime(Agent("a", model=model.model(), tools=[locked]), store=tmp_path).start()

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "only_here.py").write_text("def vanish() -> str: return ''\n")
    agent = Agent("a", model=model.model(), tools=[importlib.import_module("only_here").vanish])
    (tmp_path / "only_here.py").unlink()
    with pytest.raises(ConfigError, match=r"cannot be loaded on a Ray node.*only_here"):
        await Runtime(agent, store=tmp_path, scaling=LEAN).start()


async def test_a_process_on_a_node_that_ray_takes_for_dead_starts_and_kills_no_actor(
    model, tmp_path, shared_ray, monkeypatch
):
    async with Runtime(Agent("teller", model=model.model()), store=tmp_path, scaling=LEAN) as app:
        cluster, pid = app._service.hosting.cluster, pid_of(app, "directory")
        to_directory = Client(cluster.find("directory"))
        await to_directory.call(DirectoryCalls.restore_keys, {})
        dead = [node | {"Alive": False} for node in shared_ray.nodes()]

        with monkeypatch.context() as patch:
            patch.setattr(shared_ray, "nodes", lambda: dead)
            await to_directory.transport.kill()
            with pytest.raises(Disconnected, match="taken this node for dead"):
                await cluster.start_session_actor("stray", avoid=()).exchange("", 0, False, b"")

        assert "stray" not in await cluster.actor_names()
        assert pid_of(app, "directory") == pid


@tool(replicas=1)
async def pay_on_a_replica(ctx: ToolContext) -> str:
    return await pay(ctx, "replica", gate="go")


async def test_a_write_on_a_replica_outlasts_the_hand_over(model, ledger, tmp_path):
    agent, store = teller(model.model(), pay_on_a_replica), tmp_path / "store"
    hasty = Scaling(spare_actors=0, drain_timeout=0.1)
    async with Runtime(agent, store=store, scaling=hasty) as old:
        text = script(use("pay_on_a_replica"))
        turn = await old.session(agent, "s").send(text, metadata=ledger.metadata)
        [payment] = await until(lambda: ledger.lines("pay"))
        deployment = old._service.hosting.cluster.deployment.name
        await old._service.hosting.close(hand_over=True)
    await until(lambda: DIRECTORY not in actor_names(deployment))

    async with Runtime(agent, store=store, scaling=LEAN) as new:
        ledger.open("go")
        assert (await new.session(agent, "s").turn(turn.id).wait()).output == "receipt for replica"
    await until(lambda: is_gone(payment["pid"]))
