"""The promises hold on the first 550 seeds, and each of them can be played again."""

import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from rayagent.core.replies import RetryReason
from tests.simulation.__main__ import attempt
from tests.simulation.agent import FEATURES
from tests.simulation.faults import KINDS

_REQUESTS = ("send", "cancel", "approval", "result", "settlement", "delete", "compact", "wait")
_REQUESTS += ("put_file", "delete_file", "file", "schedule", "cancel_timer")
_REQUESTS += ("background", "cancel_call", "fork", "regenerate", "retry", "import", "edit")
_OUTCOMES = ("ok", "error", "denied", "cancelled", "unknown", "background")
_RARE_MILESTONES = ("Steered", "Released", "Compacted", "CallInterrupted", "FileWritten")
_RARE_MILESTONES += ("FileDeleted", "TimerFired", "CallDeferred", "CallHalted", "ScriptCalled")
_RARE_MILESTONES += ("ErrandStopped", "DoubtShared", "HandedOff", "Rewound", "InputPassed")


def checked(seed):
    sim, failure = attempt(seed)
    assert not failure, f"See `python -m tests.simulation --seed {seed}`. {failure}"
    return sim


def test_the_promises_hold_on_50_seeds():
    assert sum(checked(seed).faults.struck.total() for seed in range(500, 550)) > 50


@pytest.mark.heavy
def test_the_promises_hold_on_500_seeds():
    met = set()
    for sim in map(checked, range(500)):
        met.update(sim.faults.struck, sim.features)
        for client in sim.clients:
            met.update(each.verb for each in client.log if each.acknowledged)
            for fact in client.story.facts:
                met.update([fact.type, fact.get("reason"), fact.get("outcome")])
    assert {*KINDS, "no free place", *FEATURES, *_REQUESTS} - met == set()
    assert {*_OUTCOMES, *_RARE_MILESTONES, *get_args(RetryReason)} - met == set()


def test_a_seed_replays_exactly_in_another_process():
    program = (
        "from tests.simulation.simulation import Simulation\n"
        "for seed in {seeds}: print(Simulation(seed).run().timeline(), end='\\0')"
    )

    def timelines(seeds, hash_seed):
        return subprocess.check_output(
            [sys.executable, "-c", program.format(seeds=seeds)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        ).split("\0")[:-1]

    # In opposite orders, so that no seed can lean on what an earlier one left behind.
    forwards, backwards = timelines(range(20), "1"), timelines(range(19, -1, -1), "2")
    assert forwards == backwards[::-1]
    assert len(set(forwards)) == 20
