"""Short chaos runs: each kill and freeze once, and then partitions at default scaling."""

import asyncio
from random import Random

import pytest

from rayagent import Scaling
from tests.chaos import faults, load, trial
from tests.chaos.testbed import DENSE, open_testbed

# Beside other tests, a lost node's replacement can miss the 30 s that Ray gives it to start.
pytestmark = [pytest.mark.own_ray, pytest.mark.alone, pytest.mark.timeout(600)]


async def checked_run(folder, scaling, bursts, network=None):
    async with open_testbed(folder, scaling, network) as testbed:
        outcome = await trial.run(testbed, seed=1, turns=60, bursts=bursts)
    print(outcome)

    assert outcome.violations == {}
    assert {each.kind for each in outcome.evidence.receipts} == set(load.SCRIPTS)
    assert outcome.evidence.payments
    return outcome


async def test_the_promises_hold_under_each_kill_and_freeze(tmp_path):
    bursts = faults.plan(faults.SIGNALS, len(faults.SIGNALS), faults.BRIEF, Random(1))

    outcome = await checked_run(tmp_path, DENSE, bursts)

    assert outcome.injected == dict.fromkeys(faults.SIGNALS, 1)


def test_the_promises_hold_under_brief_and_long_partitions_at_default_scaling(network, tmp_path):
    planned = [
        faults.Fault(*kind, seconds) for seconds in (2, faults.LONG) for kind in faults.PARTITIONS
    ]
    bursts = [[each] for each in planned]

    # With a factory, the runner leaves alone the event loop that the other tests share.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        outcome = runner.run(checked_run(tmp_path, Scaling(), bursts, network))

    dropped = {str(fault): packets for fault, packets in outcome.partitions}
    assert dropped.keys() == set(map(str, planned))
    assert all(packets > 0 for packets in dropped.values())
