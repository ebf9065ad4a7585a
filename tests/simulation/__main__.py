"""The long form: many seeds with their totals, or one seed's timeline."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter
from functools import partial
from multiprocessing import get_context

from tests.simulation.agent import FEATURES
from tests.simulation.simulation import Simulation


def attempt(seed, features=None):
    """The simulation, and what went wrong in it, if anything."""
    sim = Simulation(seed, features)
    try:
        return sim.run(), ""
    except AssertionError as broken:
        return sim, str(broken)
    except Exception:
        return sim, traceback.format_exc()


def tally(features, seed):
    began = time.process_time()
    sim, failure = attempt(seed, features)
    ends = [end for story in sim.history.values() for end in story.of("TurnEnded")]
    totals = Counter(f"turns {end['status']}" for end in ends)
    totals.update({"turns": len(ends), "faults": sim.faults.struck.total()})
    totals.update({f"faults: {kind}": count for kind, count in sim.faults.struck.items()})
    totals.update(f"seeds with {each}" for each in sim.features or ["no feature"])
    totals.update({"tool runs": len(sim.ledger.runs), "store requests": len(sim.bucket.sent)})
    return seed, failure, totals, time.process_time() - began


def collect_seldom():
    """A run frees nearly nothing until it ends, so frequent collections only cost time."""
    gc.freeze()
    gc.set_threshold(20_000)


def run_many(seeds, features, jobs):
    totals, failed, seconds = Counter(), 0, 0
    with get_context("fork").Pool(jobs, initializer=collect_seldom) as pool:
        for seed, failure, counts, took in pool.imap(partial(tally, features), seeds, 20):
            totals.update(counts)
            seconds += took
            if failure:
                failed += 1
                print(f"seed {seed}: {failure}", flush=True)
    for name, count in sorted(totals.items()):
        print(f"{count:>12,}  {name}")
    print(
        f"{len(seeds):,} seeds, {failed:,} failed, {1000 * seconds / len(seeds):.0f} ms of CPU each"
    )
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=500, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share them")
    parser.add_argument("--seed", type=int, help="print this seed's timeline instead")
    parser.add_argument("--features", nargs="*", choices=FEATURES, help="in place of the seed's")
    options = parser.parse_args()
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    if options.seed is None:
        seeds = range(options.start, options.start + options.seeds)
        return run_many(seeds, options.features, options.jobs)
    sim, failure = attempt(options.seed, options.features)
    print(sim.timeline(), failure or "Every promise held.", sep="\n\n")
    return failure


if __name__ == "__main__":
    sys.exit(1 if main() else 0)
