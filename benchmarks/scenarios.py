"""One scenario against one peer: python -m benchmarks.scenarios PEER SCENARIO RESULT_FILE."""

import asyncio
import importlib
import json
import statistics
import sys
import time
from pathlib import Path

from benchmarks.model_server import AT_ONCE
from benchmarks.peers.common import Peer, kilobyte

Result = dict[str, float]
SETTLE_S = 10
"""For whatever a peer still has to start after its first turn."""


def check(answer: str, number: int) -> None:
    """The mock's answer ends with the number of messages it was sent."""
    if answer != "word " * 19 + str(4 * number - 1):
        raise RuntimeError(f"wrong answer or lost history in turn {number}: {answer!r}")


async def timed(peer: Peer, session: str, number: int, text: str = "What is 1 + 2?") -> float:
    start = time.perf_counter()
    check(await peer.turn(session, number, text), number)
    return (time.perf_counter() - start) * 1000


async def warm_up(peer: Peer, turns: int) -> None:
    for number in range(1, turns + 1):
        await timed(peer, "warm", number)
    await asyncio.sleep(SETTLE_S)


async def latency(peer: Peer) -> Result:
    await warm_up(peer, 10)
    times = sorted([await timed(peer, f"s{s}", n) for n in range(1, 11) for s in range(10)])
    return {"p50_ms": statistics.median(times), "p99_ms": times[98], "max_ms": times[99]}


async def awake(peer: Peer) -> Result:
    """As `latency`, but each session has its ten turns in a row, so it stays in memory."""
    await warm_up(peer, 10)
    times = [await timed(peer, f"s{s}", n) for s in range(10) for n in range(1, 11)]
    return {"p50_ms": statistics.median(times)}


async def throughput(peer: Peer) -> Result:
    """32 conversations at a time, each replaced after 10 turns so history stays comparable."""
    await warm_up(peer, 10)
    start = time.perf_counter()

    async def converse(slot: int) -> int:
        done = 0
        while time.perf_counter() - start < 15 and done < 10_000:
            await timed(peer, f"s{slot}x{done // 10}", done % 10 + 1)
            done += 1
        return done

    turns = sum(await asyncio.gather(*map(converse, range(32))))
    return {"turns_per_s": turns / (time.perf_counter() - start)}


async def at_once(peer: Peer, count: int, prefix: str = "s") -> Result:
    start = time.perf_counter()
    turns = (timed(peer, f"{prefix}{s}", 1) for s in range(count))
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for error in errors[:3]:
        print(repr(error), file=sys.stderr)
    return {"wall_s": time.perf_counter() - start, "failed": len(errors)}


async def fanout(peer: Peer) -> Result:
    await warm_up(peer, 1)
    return await at_once(peer, 500)


async def fanout5000(peer: Peer) -> Result:
    await warm_up(peer, 1)
    return await at_once(peer, 5000)


async def users(peer: Peer) -> Result:
    """120 newcomers at once, beside a regular whose model answers without delay."""
    await timed(peer, "regular", 1, AT_ONCE)
    await asyncio.sleep(SETTLE_S)
    newcomers, times = asyncio.create_task(at_once(peer, 120)), list[float]()
    while not newcomers.done():
        times.append(await timed(peer, "regular", len(times) + 2))
        await asyncio.sleep(0.2)
    return newcomers.result() | {"regular_max_ms": max(times)}


async def burst(peer: Peer) -> Result:
    """Every burst is of new sessions, so each needs a place."""
    bursts = {f"burst{n}": await at_once(peer, 30, f"b{n}x") for n in range(1, 6)}
    failed = sum(each["failed"] for each in bursts.values())
    return {f"{name}_s": each["wall_s"] for name, each in bursts.items()} | {"failed": failed}


async def long(peer: Peer) -> Result:
    """Turns 10 and 200 are each reported as the median of the five turns ending there."""
    await asyncio.sleep(SETTLE_S)
    times = [await timed(peer, "long", number, kilobyte()) for number in range(1, 201)]
    return {
        "turn10_ms": statistics.median(times[5:10]),
        "turn200_ms": statistics.median(times[195:]),
        "total_s": sum(times) / 1000,
    }


SCENARIOS = {
    run.__name__: run
    for run in (latency, awake, throughput, fanout, fanout5000, users, burst, long)
}
ON_A_SLOW_MODEL = ("fanout", "fanout5000", "users", "burst")


async def main(name: str, scenario: str, result_file: str) -> None:
    async with importlib.import_module(f"benchmarks.peers.{name}").connect() as peer:
        Path(result_file).write_text(json.dumps(await SCENARIOS[scenario](peer)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
