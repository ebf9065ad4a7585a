"""A provider that is overloaded for minutes, on the simulation's clock."""

import pytest

from tests.simulation import agent
from tests.simulation.stories import facts, play


@pytest.mark.parametrize(
    ("limits", "failures", "status", "least_seconds", "most_seconds"),
    [
        ({}, ["overloaded"] * 14, "completed", 120, 300),
        ({}, ["overloaded"] * 10 + ["transient"] * 4, "completed", 120, 300),
        ({}, ["overloaded"] * 100, "failed", 270, 310),
        ({}, ["transient"] * 5, "failed", 0, 15),
        ({"overload_timeout": 60}, ["overloaded"] * 100, "failed", 30, 70),
        ({"turn_timeout": 60}, ["overloaded"] * 100, "failed", 30, 61),
        ({"transient_attempts": 2}, ["overloaded"] * 2, "failed", 0, 5),
    ],
)
def test_an_overload_is_waited_out(limits, failures, status, least_seconds, most_seconds):
    async def script(sim, client):
        sim.registry, sim.model.fixed_seconds = agent.registry(**limits), 0.02
        sim.model.follow(*failures)
        sim.add_site()
        await client.send()
        await sim.settle()
        return facts(sim, client, "TurnEnded")[0]

    ended = play(script)
    assert ended["status"] == status
    assert least_seconds <= ended["at"] - ended["started_at"] <= most_seconds
