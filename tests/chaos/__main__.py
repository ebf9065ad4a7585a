"""The long forms: a chaos run, or a soak."""

import argparse
import asyncio
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos import faults, soak, trial
from tests.chaos.rig import DENSE, ONE_EACH, rigged


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--turns", type=positive, default=2000, help="at least this many")
    parser.add_argument("--faults", type=positive, default=100)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1_000_000))
    parser.add_argument("--dense", action="store_true", help="share actors and workers")
    parser.add_argument("--soak", type=positive, metavar="MINUTES", help="light load, no faults")
    return parser.parse_args()


async def passes(asked, folder):
    async with rigged(folder, DENSE if asked.dense else ONE_EACH) as rig:
        if asked.soak:
            outcome, grown = await soak.run(rig, seed=asked.seed, minutes=asked.soak)
            print(outcome, *(grown or ["Nothing has grown."]), sep="\n")
            return bool(outcome.evidence.payments) and not (outcome.violations or grown)
        outcome = await trial.run(
            rig,
            seed=asked.seed,
            turns=asked.turns,
            fault_count=asked.faults,
            durations=faults.SOME_LONG,
        )
        print(outcome)
        return bool(outcome.evidence.payments) and not (outcome.violations or outcome.missed)


def main():
    asked = options()
    if not shutil.which("minio"):
        sys.exit("minio is not on PATH; conda-forge's minio-server has it.")
    folder = Path(tempfile.mkdtemp(prefix="rayagent-chaos-"))
    print(f"Seed {asked.seed}. The store, ledger and logs are in {folder}.", flush=True)
    if not asyncio.run(passes(asked, folder)):
        sys.exit(f"Failed. {folder} is kept.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
