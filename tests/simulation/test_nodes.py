"""A deployment as a tenant of a cluster whose nodes are loaded, drained and given back."""

import asyncio

import pytest

from rayagent.placement.interfaces import DIRECTORY
from tests.simulation.deployment import HEAD, Deployment
from tests.simulation.placement import sessions_in
from tests.simulation.stories import facts, hosting, outcomes, play, story, until


def start_on_a_worker(sim, **scaling):
    """Every actor starts on the node that this returns, and later ones may start anywhere."""
    sim.scaling = sim.scaling.model_copy(update=scaling)
    deployment = sim.deployment = Deployment(sim)
    deployment.nodes.clear()
    worker = deployment.add_node()
    sim.add_deployment_site()
    return worker


def nodes_with_sessions(sim):
    return {each.node for each in sim.deployment.session_actors if sessions_in(each)}


@story
async def test_a_drain_lets_a_write_finish_and_leaves_the_node_empty(sim, client):
    worker = start_on_a_worker(sim)
    sim.model.follow("mail", "mail")
    sim.ledger.fixed_seconds = 8
    await client.send()
    await until(lambda: sim.ledger.runs)

    sim.deployment.drain(worker)
    await until(lambda: not sim.deployment.on(worker))
    assert len(facts(sim, client, "CallEnded")) == 1  # The second write is another node's.
    await until(lambda: facts(sim, client, "TurnEnded"))
    assert [each["outcome"] for each in facts(sim, client, "CallEnded")] == ["ok", "ok"]
    assert DIRECTORY in sim.deployment.actors


@story
async def test_a_write_that_outlasts_the_hand_over_keeps_its_supervisor(sim, client):
    worker = start_on_a_worker(sim, drain_timeout=2)
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = 9.5
    await client.send()
    await until(lambda: sim.ledger.runs)

    sim.deployment.drain(worker)
    await asyncio.sleep(8)
    assert [each.name for each in sim.deployment.on(worker)] == [f"supervisor-{worker}"]
    await until(lambda: not sim.deployment.on(worker))
    assert [each["outcome"] for each in facts(sim, client, "CallEnded")] == ["ok"]


@story
async def test_a_broken_connection_does_not_cut_a_hand_over_short(sim, client):
    worker = start_on_a_worker(sim)
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = 9
    await client.send()
    await until(lambda: sim.ledger.runs)
    actor = hosting(sim)
    sim.deployment.drain(worker)
    await asyncio.sleep(2)
    sim.random.random = lambda: 0.1  # A partition then breaks connections.
    actor.partition(5)
    await until(lambda: actor.process.dead)
    assert outcomes(sim, client) == ["ok"]


@story
async def test_load_adds_a_node_and_calm_gives_it_back(sim, client):
    sim.scaling = sim.scaling.model_copy(update={"idle_timeout": 100, "spare_actors": 1})
    sim.add_deployment_site()
    deployment, clients = sim.deployment, [client, sim.add_client(), sim.add_client()]
    deployment.can_add_nodes = True

    async def talk_until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.gather(*(each.send(when_busy="queue") for each in clients))
                await asyncio.sleep(2)

    await talk_until(lambda: sim.now > 30)
    assert deployment.nodes == [HEAD]

    deployment.overload(HEAD, 40)
    await talk_until(lambda: len(nodes_with_sessions(sim)) > 1)

    added = deployment.nodes[1:]
    deployment.pick_node = lambda avoid=(): HEAD  # Ray prefers the node of whoever asks.
    await asyncio.sleep(150)
    assert [each.name for node in added for each in deployment.on(node)] == []


@story
async def test_rejoin_reaches_the_successor_of_a_supervisor_that_has_retired(sim, client):
    """A long-lived actor collects from a node's supervisor, and later from that node's next one."""
    sim.scaling = sim.scaling.model_copy(update={"sessions_per_actor": 1, "idle_timeout": 1})
    await until(sim.add_deployment_site().hosting.ready.done)
    deployment = sim.deployment
    worker = deployment.add_node()
    await asyncio.sleep(3)
    pool = deployment.actors[DIRECTORY].target._pool
    lasting, other = deployment.session_actors
    deployment.pick_node = lambda avoid=(): worker
    other.crash()
    sim.ledger.fixed_seconds = 6
    for writes in (1, 2):
        await asyncio.sleep(3)
        # The session starts on the worker, as when the head is overloaded.
        pool.state.load[HEAD] = 1.0
        sim.model.follow("mail")
        await client.send(when_busy="queue")
        await until(lambda writes=writes: len(sim.ledger.runs) == writes)
        assert hosting(sim).node == worker
        deployment.pick_node = lambda avoid=(): HEAD
        hosting(sim).crash()  # Only the session's actor dies.
        await until(lambda writes=writes: len(facts(sim, client, "TurnEnded")) == writes)
        if writes == 1:
            await until(lambda: not deployment.on(worker))  # Its supervisor has retired.
            await asyncio.sleep(3)
            deployment.pick_node = lambda avoid=(): worker
            next(each for each in deployment.session_actors if each is not lasting).crash()
    assert outcomes(sim, client) == ["ok", "ok"]
    await until(lambda: not deployment.on(worker))


@pytest.mark.parametrize("case", ["sweeping client", "client without sweep", "no client"])
def test_a_turn_survives_the_drain_of_the_directorys_node(case):
    async def script(sim, client):
        worker = start_on_a_worker(sim)
        site = sim.sites[0]
        site.hosting._sweep = case == "sweeping client"
        sim.model.follow("mail")
        sim.ledger.fixed_seconds = 4
        await client.send()
        await until(lambda: sim.ledger.runs)
        if case == "no client":
            await site.process.call(site.hosting.close())
        sim.deployment.drain(worker)
        await until(lambda: facts(sim, client, "TurnEnded"))

    play(script)


@pytest.mark.parametrize("seconds", [4.0, 4.5])
@pytest.mark.parametrize("sweep", [True, False])
def test_a_turn_survives_that_drain_when_the_new_node_is_slow(seconds, sweep):
    """The directory fits on the head, and session actors wait for the autoscaler."""

    async def script(sim, client):
        worker = start_on_a_worker(sim)
        deployment = sim.deployment
        sim.sites[0].hosting._sweep = sweep
        sim.model.follow("mail")
        sim.ledger.fixed_seconds = seconds
        await client.send()
        await until(lambda: sim.ledger.runs)
        deployment.can_add_nodes = True
        deployment.pick_node = lambda avoid=None: HEAD if avoid is None else None
        deployment.drain(worker)
        await until(lambda: deployment.actors[DIRECTORY].node == HEAD)
        await until(lambda: facts(sim, client, "TurnEnded"))

    play(script)


@story
async def test_a_key_survives_the_drain_of_the_directorys_node_with_no_client(sim, client):
    worker = start_on_a_worker(sim, drain_timeout=2)
    sim.model.follow("mail")
    sim.ledger.fixed_seconds = 9
    await client.send(when_busy="queue", key="of-a-tenant")
    await until(lambda: sim.ledger.runs)
    await sim.sites[0].process.call(sim.sites[0].hosting.close())
    sim.deployment.drain(worker)
    await until(lambda: facts(sim, client, "TurnEnded"))
    [ended] = facts(sim, client, "TurnEnded")
    assert ended["status"] == "completed", ended["error"]
