"""The long forms: a chaos run, or a soak."""

import argparse
import asyncio
import secrets
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from random import Random

from rayagent import Scaling
from tests.chaos import faults, soak, trial
from tests.chaos.network import NoPrivateNetwork, private_network
from tests.chaos.testbed import DENSE, ONE_EACH, open_testbed

ONLY = {"signals": faults.SIGNALS, "partitions": faults.PARTITIONS}


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--turns", type=positive, default=2000, help="at least this many")
    parser.add_argument("--faults", type=positive, default=100)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1_000_000))
    parser.add_argument("--only", choices=ONLY, help="inject no other faults")
    parser.set_defaults(scaling=ONE_EACH)
    scalings = parser.add_mutually_exclusive_group()
    for flag, scaling, meaning in (
        ("--dense", DENSE, "share actors and workers"),
        ("--default-scaling", Scaling(), "use Scaling() as it comes"),
    ):
        scalings.add_argument(
            flag, dest="scaling", action="store_const", const=scaling, help=meaning
        )
    parser.add_argument("--soak", type=positive, metavar="MINUTES", help="light load, no faults")
    return parser.parse_args()


async def passes(asked, folder, network):
    async with open_testbed(folder, asked.scaling, network) as testbed:
        if asked.soak:
            outcome, grown = await soak.run(testbed, seed=asked.seed, minutes=asked.soak)
            print(outcome, *(grown or ["Nothing has grown."]), sep="\n")
            return bool(outcome.evidence.payments) and not (outcome.violations or grown)
        kinds = ONLY.get(asked.only, faults.KINDS)
        bursts = faults.plan(kinds, asked.faults, faults.SOME_LONG, Random(asked.seed))
        outcome = await trial.run(testbed, seed=asked.seed, turns=asked.turns, bursts=bursts)
        print(outcome)
        return bool(outcome.evidence.payments) and not (outcome.violations or outcome.missed)


def main():
    asked = options()
    if not shutil.which("minio"):
        sys.exit("minio is not on PATH; conda-forge's minio-server has it.")
    on_loopback = asked.soak or asked.only == "signals"
    try:
        with nullcontext() if on_loopback else private_network() as network:
            folder = Path(tempfile.mkdtemp(prefix="rayagent-chaos-"))
            print(f"Seed {asked.seed}. The store, ledger and logs are in {folder}.", flush=True)
            if not asyncio.run(passes(asked, folder, network)):
                sys.exit(f"Failed. {folder} is kept.")
    except NoPrivateNetwork as reason:
        sys.exit(f"{reason} To run without them, pass --only signals.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
