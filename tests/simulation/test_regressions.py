"""Each fault that was found in the protocol, as the shortest story that shows it."""

import asyncio
import re
from functools import partial

from rayagent.batches.conversation import Conversation, Plan
from rayagent.batches.rows import RowChecker
from rayagent.core import milestones as m
from rayagent.core.replies import Delta
from rayagent.placement.interfaces import DIRECTORY
from rayagent.session import committer, feed
from tests.simulation import agent
from tests.simulation.clients import Reading
from tests.simulation.deployment import HEAD, Deployment
from tests.simulation.sites import CLOCK_TICK
from tests.simulation.stories import facts, play, story, until


@story
async def test_the_lease_of_a_runtime_that_dies_with_no_work_left_is_cleared(sim, client):
    sim.add_site()
    sim.faults.plant("crash before", "delete", "leases/")
    await client.send()
    await sim.settle()
    assert sim.faults.struck["crash before"]
    assert not sim.bucket.under("leases/")


@story
async def test_a_delayed_reply_does_not_vouch_for_a_state_that_is_stale(sim, client):
    slow, other = sim.add_site(), sim.add_site()
    sim.faults.fixed_while = 5
    sim.faults.plant("delayed reply", "create", holding=b"TurnEnded")
    first = await client.send(site=slow)
    await until(lambda: facts(sim, client, "TurnEnded", turn=first))

    sim.model.fixed_seconds = 20
    second = await client.send(site=other)
    assert (await client.status(slow)).turn.id == second


@story
async def test_a_reader_is_not_shown_the_text_of_an_owner_that_was_fenced(sim, client):
    fenced, other = sim.add_site(), sim.add_site()
    sim.model.fixed_seconds, sim.model.fixed_pieces = 20, 40
    turn_id = await client.send(site=fenced)
    await asyncio.sleep(1)
    await client.cancel(turn_id, site=other)

    reading = Reading()
    await client.catch_up(reading, other)
    assert reading.seen[-1][1].type == "turn.finished"
    await asyncio.sleep(1)
    await client.catch_up(reading, fenced)
    assert reading.seen[-1][1].type == "turn.finished"


@story
async def test_a_session_deleted_elsewhere_leaves_no_snapshot_when_it_sleeps(sim, client):
    host, store_only = sim.add_site(), sim.add_site(store_only=True)
    sim.model.fixed_seconds = 0.1
    for _ in range(committer._SNAPSHOT_AT_SLEEP):
        await client.send(site=host)
        await asyncio.sleep(0.5)
    await client.delete(site=store_only)
    deleted_at = sim.now
    await sim.settle()
    late = [each for each in sim.bucket.landed if each.landed_at > deleted_at and each.wrote]
    assert not [each for each in late if each.sender == host.process.name and "snap" in each.key]


@story
async def test_a_hand_over_keeps_its_lease_until_the_running_write_has_ended(sim, client):
    leaving, other = sim.add_site(), sim.add_site()
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = 9
    await client.send(site=leaving)
    await until(lambda: sim.ledger.runs)
    leaving.cluster = other.cluster  # No successor can reach the write's supervisor.
    leaving.hand_over()
    await sim.settle()
    assert [each["outcome"] for each in facts(sim, client, "CallEnded")] == ["ok"]


@story
async def test_an_owner_fenced_by_its_own_runtime_does_not_fight_back(sim, client):
    stalled = sim.add_site(sweep=False)
    sim.model.fixed_seconds, sim.model.fixed_pieces = 5, 1
    await client.send(site=stalled)
    await asyncio.sleep(1)
    stalled.pause(3)
    sim.add_site(stalled.cluster, runtime=stalled.runtime)
    await sim.settle()
    assert len([each for each in facts(sim, client, "Claimed") if "crashed" in each]) == 1
    assert facts(sim, client, "TurnEnded", status="completed")


def test_a_retry_that_falls_due_between_two_readings_of_the_clock_is_made():
    async def timer_fires_early(ticks, sim, client):
        site = sim.add_site()
        sim.model.follow("transient")
        await client.send()
        await until(lambda: facts(sim, client, "AttemptFailed"))
        site.move_clock(-ticks * CLOCK_TICK)
        await until(lambda: facts(sim, client, "TurnEnded", status="completed"))

    for ticks in range(40):
        play(partial(timer_fires_early, ticks))


def test_a_reader_far_behind_gets_all_of_an_attempts_text_or_none(monkeypatch):
    monkeypatch.setattr(feed, "_RECORDS_KEPT", 2)
    shown = feed.Feed("activation", m.Position())

    def store(entry, milestone):
        shown.publish(m.Record(m.Position(entry, 1), 0, milestone))

    store(1, m.InputAccepted("first"))
    store(2, m.TurnStarted("t1-1", "model"))
    store(3, m.AttemptStarted("t1-1"))
    shown.publish(feed.Live("t1-1", "", 0, Delta("text", "Do not ")))
    store(4, m.InputAccepted("second"))
    shown.publish(feed.Live("t1-1", "", 0, Delta("text", "send it.")))
    store(5, m.ModelReplied("t1-1", "model", "Do not send it."))

    page = shown.after(feed.Cursor(m.Position(3, 1)))
    text = "".join(item.delta.text for _, item in page if isinstance(item, feed.Live))
    assert text in ("", "Do not send it.")


@story
async def test_a_job_deferred_after_a_cancel_does_not_keep_its_sub_agent_alive(sim, client):
    sim.registry = agent.registry(("agents", "slow"))
    sim.model.follow("buyer", buyer=["book"])
    sim.ledger.fixed_seconds = 5
    lost = sim.add_site()
    turn_id = await client.send()
    await until(lambda: sim.ledger.runs)
    lost.process.crash()
    await asyncio.sleep(5.5)  # The tool returns its handle to the supervisor meanwhile.

    sim.sites.remove(lost)
    sim.add_site(lost.cluster, runtime=lost.runtime, sweep=False)
    await client.cancel(turn_id)
    await asyncio.sleep(1)
    assert facts(sim, client.children[0], "CallDeferred")
    assert facts(sim, client, "TurnEnded", status="cancelled")


async def _queue_a_slow_result(sim, client):
    """The write ends during the turn's last reply, too late to join that turn."""
    sim.registry = agent.registry(("slow",))
    sim.model.follow("bake")
    sim.model.fixed_seconds, sim.ledger.fixed_seconds = 3, 1
    sim.add_site()
    await client.send()
    await until(lambda: facts(sim, client, "BackgroundEnded"))
    return facts(sim, client, "InputAccepted", source="tool")[0].turn_id


def _times_told(sim, text):
    return sum(text in each.text for each in sim.model.prompts[-1].messages)


@story
async def test_the_model_hears_of_a_slow_write_whose_queued_turn_was_cancelled(sim, client):
    await client.cancel(await _queue_a_slow_result(sim, client))
    await client.send(when_busy="queue")
    await sim.settle()
    assert _times_told(sim, "Did order 1.") == 1


@story
async def test_a_fork_hears_of_a_slow_write_whose_result_was_still_queued(sim, client):
    await _queue_a_slow_result(sim, client)
    await until(lambda: facts(sim, client, "TurnEnded"))
    fork = await client.fork()
    await sim.settle()
    await fork.send()
    await sim.settle()
    assert _times_told(sim, "Did order 1.") == 1


@story
async def test_a_row_waits_if_its_last_slow_result_is_queued_behind_a_question(sim, client):
    sim.registry = agent.registry(("slow",))
    sim.model.follow("bake", [], "bake", "refund")
    sim.model.fixed_seconds, sim.ledger.fixed_seconds = 3, 1
    site = sim.add_site()
    plan, row = (
        Plan("rows", agent.AGENT, lambda: site.service, print, ""),
        RowChecker().check("Bake."),
    )
    sim.client(row.session_in("rows"))
    running = site.process.spawn(Conversation(plan, row).result())
    await until(running.done)
    assert running.result().status == "waiting"


@story
async def test_a_directory_on_a_node_that_was_given_up_leaves_its_successor_alone(sim, client):
    deployment = sim.deployment = Deployment(sim)
    deployment.nodes[:] = [cut_off := "node-cut-off"]
    site = sim.add_deployment_site()
    await until(lambda: DIRECTORY in deployment.actors)
    deployment.nodes.append(HEAD)
    old = deployment.actors[DIRECTORY]
    await until(lambda: old.target._clients and old.target._pool.state.actors)

    deployment.give_up(cut_off, heals_after=40)
    site.crash()  # It was on that node too, and its replacement finds the new directory.
    await until(lambda: deployment.actors[DIRECTORY].target._clients)
    successor = deployment.actors[DIRECTORY]
    await until(lambda: old.target._pool.state.closed)  # It has heard from no client.
    await until(lambda: old.process.dead)
    assert not successor.process.dead


@story
async def test_actors_that_die_together_as_they_start_are_not_taken_for_bad_code(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"sessions_per_actor": 1, "spare_actors": 8})
    deployment = sim.deployment = Deployment(sim)
    deployment.wedged_starts = 8
    sim.add_deployment_site()
    await until(lambda: len(deployment.session_actors) == 8)
    pool = deployment.actors[DIRECTORY].target._pool.state
    doomed = set(pool.actors)

    for actor in deployment.session_actors:  # As when their node is lost.
        actor.crash()
    await until(lambda: doomed.isdisjoint(pool.actors))
    assert pool.problem is None
    await client.send()


@story
async def test_actors_that_keep_dying_as_they_start_are_taken_for_bad_code(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"spare_actors": 2})
    deployment = sim.deployment = Deployment(sim)
    deployment.wedged_starts = 1000
    ready = sim.add_deployment_site().hosting.ready

    def crash_them_all():
        for actor in deployment.session_actors:
            actor.crash()
        return ready.done()

    await until(crash_them_all)
    assert "die as they start" in str(ready.exception())


@story
async def test_a_search_for_refused_items_that_outlasts_every_turn_is_cut_short(sim, client):
    sim.registry = agent.registry(turn_timeout=8)
    sim.add_site()
    sim.model.fixed_seconds = 0.8
    for number in range(24):
        await client.send(f"[{'bad' if number % 2 else 'good'}{number}.]")
        await sim.settle()
    sim.features, sim.model.filtered = ("refusals",), re.compile("bad")
    endings = []
    while "completed" not in endings and len(endings) < 10:
        turn = await client.send(f"[next{len(endings)}.]")
        await sim.settle()
        endings += [each["status"] for each in facts(sim, client, "TurnEnded", turn=turn)]
    assert endings[:3] == ["failed"] * 3 and endings[-1] == "completed"
