"""The directory, its actors and their calls, when one of them stalls, wedges or raises."""

import asyncio
import logging
from contextlib import suppress

import pytest

from rayagent.core.replies import Delta
from rayagent.core.results import ToolResult
from rayagent.execution.supervisor import VOID, WriteSupervisor
from rayagent.execution.work import ToolWork
from rayagent.placement import policy
from rayagent.placement.interfaces import DIRECTORY
from rayagent.placement.policy import events
from rayagent.rpc import Client
from tests.simulation.deployment import Actor, Cluster, Deployment, Member
from tests.simulation.placement import sessions_in
from tests.simulation.stories import facts, play, story, until


def hosting(sim):
    (actor,) = [each for each in sim.deployment.session_actors if sessions_in(each)]
    return actor


async def start_a_write(sim, client, seconds, **options):
    """Returns once the tool has been entered."""
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = seconds
    site = sim.add_deployment_site(**options)
    turn_id = await client.send()
    await until(lambda: sim.ledger.runs)
    return site, turn_id


def outcomes(sim, client):
    return [each["outcome"] for each in facts(sim, client, "CallEnded")]


@story
async def test_a_deployment_without_clients_stays_until_a_dead_actors_session_is_woken(sim, client):
    site, _ = await start_a_write(sim, client, seconds=9, sweep=False)
    await site.process.call(site.hosting.close())
    sim.bucket.down_until = sim.now + 8
    hosting(sim).crash()
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert outcomes(sim, client) == ["ok"]
    await until(lambda: not sim.deployment.actors)


@story
async def test_a_directory_that_stalls_kills_nobody(sim, client):
    site, _ = await start_a_write(sim, client, seconds=1)
    sim.model.fixed_seconds = 45
    await site.process.call(site.hosting.close())  # A client would restart a silent directory.
    sim.deployment.actors[DIRECTORY].pause(30)
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert (len(facts(sim, client, "Claimed")), outcomes(sim, client)) == (1, ["ok"])


@story
async def test_a_server_that_blocks_does_not_blame_its_caller(sim, client):
    class Worker:
        async def perform(self, emit):
            emit(Delta("progress", "Halfway."))
            await asyncio.sleep(0.001)  # Its answer has left, and the next poll has not arrived.
            worker.pause(30)
            await asyncio.sleep(31)
            return "Paid."

    deployment = Deployment(sim)
    worker = Actor(deployment, "worker", lambda _: Worker())
    caller = Client(Cluster(deployment, Member(sim, "caller")).find("worker"))
    assert await caller.call(Worker.perform, emit=lambda _: None) == "Paid."


@story
async def test_a_server_cancels_the_calls_of_a_caller_that_died(sim, client):
    class Worker:
        async def perform(self):
            try:
                await asyncio.Event().wait()
            finally:
                cancelled_at.append(sim.now)

    deployment, member, cancelled_at = Deployment(sim), Member(sim, "caller"), []
    Actor(deployment, "worker", lambda _: Worker())
    member.process.spawn(Client(Cluster(deployment, member).find("worker")).call(Worker.perform))
    await asyncio.sleep(100)
    assert cancelled_at == []
    member.process.crash()
    await until(lambda: cancelled_at)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_session_that_rejoins_a_frozen_supervisor_goes_on(cancelled):
    async def script(sim, client):
        _, turn_id = await start_a_write(sim, client, seconds=5)
        await asyncio.sleep(2)  # The spare actors have started, and so do not need the supervisor.
        sim.deployment.supervisors[0].pause(10_000)
        hosting(sim).crash()
        if cancelled:
            await client.cancel(turn_id)
        await until(lambda: facts(sim, client, "TurnEnded"))
        return outcomes(sim, client)

    assert play(script) == ["unknown"]


@story
async def test_an_actor_that_wedges_while_starting_is_replaced(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"spare_actors": 1, "max_actors": 1})
    sim.add_deployment_site()
    sim.deployment.wedged_starts = 1
    async with asyncio.timeout(100):
        await client.send()
    await until(lambda: facts(sim, client, "TurnEnded", status="completed"))


@story
async def test_a_late_call_from_a_dead_directory_does_not_take_an_actors_reports(sim, client):
    await start_a_write(sim, client, seconds=1)
    actor = hosting(sim)
    actor.process.spawn(actor.target.watch(lambda report: None))
    await until(lambda: not sim.deployment.actors[DIRECTORY].target._pool.state.bound)


@pytest.mark.parametrize("event", [events.Found, events.Tick])
def test_the_directory_logs_an_exception_and_carries_on(monkeypatch, event):
    handle, failed, logged = policy.handle, [], []

    def fail_once(pool, given, now):
        if isinstance(given, event) and not failed:
            failed.append(given)
            raise RuntimeError("A bug.")
        return handle(pool, given, now)

    async def script(sim, client):
        sim.add_deployment_site()
        await until(lambda: sim.deployment.session_actors)
        monkeypatch.setattr(policy, "handle", fail_once)
        sim.deployment.actors[DIRECTORY].crash()
        await until(lambda: failed)
        await client.send()
        await sim.settle(lambda: sim.placement.loose_ends(sim.deployment))

    logger = logging.getLogger("rayagent.concurrency")
    monkeypatch.setattr(logger, "filters", [lambda record: logged.append(record.exc_info[1])])
    play(script)
    assert [str(each) for each in logged] == ["A bug."]


# The supervisor's own rules


class Launches:
    """A supervisor whose calls wait at the tool's door until the test lets them end."""

    def __init__(self):
        self.runs, self.over = 0, asyncio.Event()
        self.supervisor = WriteSupervisor(self._run, lambda: "ticket")

    def launch(self):
        work = ToolWork("pay", {}, None, None, 1, 1, ticket="ticket")
        return asyncio.create_task(self.supervisor.launch(work, lambda _: None))

    async def _run(self, work, emit):
        self.runs += 1
        while not self.over.is_set():
            with suppress(asyncio.CancelledError):  # A worker takes a while to stop.
                await self.over.wait()
        return ToolResult("Paid.")


@pytest.mark.parametrize(("seconds", "runs"), [(29, 1), (31, 0)])
def test_a_ticket_expires(seconds, runs):
    async def script(sim, client):
        launches = Launches()
        launches.over.set()
        await launches.supervisor.issue()
        await asyncio.sleep(seconds)
        ending = await launches.launch()
        assert (launches.runs, ending == VOID) == (runs, not runs)

    play(script)


@pytest.mark.parametrize(
    "state", ["launched", "begun", "cancelled", "ended", "voided", "forgotten"]
)
def test_a_tool_is_entered_only_on_a_ticket_that_is_still_good(state):
    async def script(sim, client):
        launches = Launches()
        supervisor = launches.supervisor
        await supervisor.issue()
        if state == "voided":
            await supervisor.rejoin("ticket", False, lambda _: None)
        launched = launches.launch()
        await asyncio.sleep(1)
        if state == "begun":
            assert await supervisor.begin("ticket")
        elif state == "cancelled":
            sim.meanwhile(supervisor.rejoin("ticket", True, lambda _: None))
        elif state == "ended":
            launches.over.set()
            await launched
        elif state == "forgotten":
            supervisor.forget("ticket")
        await asyncio.sleep(1)
        is_entered = await supervisor.begin("ticket")
        launches.over.set()
        return is_entered

    assert play(script) == (state == "launched")
