"""A deployment as a tenant of a cluster whose nodes are loaded, drained and given back."""

import asyncio

from rayagent.placement.interfaces import DIRECTORY
from tests.simulation.deployment import HEAD, Deployment
from tests.simulation.placement import sessions_in
from tests.simulation.stories import facts, story, until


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
