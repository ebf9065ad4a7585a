"""Rollouts on Ray and MinIO, with the whole cluster killed twice: python -m tests.chaos.rollouts"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from rayagent import Runtime
from rayagent.concurrency import for_each
from rayagent.storage.journal import Journal
from rayagent.storage.layout import agent_prefix
from rayagent.storage.opening import open_store
from tests.batches.token_server import TokenServer, counting_to
from tests.chaos import processes
from tests.chaos.cluster import ON_LOOPBACK
from tests.support.stores import Bucket, Minio, aws_environment
from tests.support.waiting import until

SAMPLES, STEPS = 4, 3
AGENT = """
from rayagent import Agent, Model, tool

@tool(effect="read")
def count(number: int) -> int:
    return number + 1

def grade(result):
    return result.sample

agent = Agent("counter", model=Model("m", base_url={url!r}, record_tokens=True), tools=[count])
"""


async def run(folder, rows, kills=2):
    with Minio(folder / "minio") as minio, TokenServer(counting_to(STEPS - 1)).running() as server:
        store, total = f"s3://{Bucket(minio).name}", rows * SAMPLES
        (folder / "counter.py").write_text(AGENT.format(url=server.model().base_url))
        (folder / "rows.csv").write_text("input\n" + "".join(f"Row {n}\n" for n in range(rows)))
        command = [sys.executable, "-m", "rayagent.cli", "batch", "counter.py", "rows.csv"]
        command += f"--samples {SAMPLES} --score counter.py:grade --name r --store {store}".split()
        variables = aws_environment(minio.endpoint) | ON_LOOPBACK | {"RAY_ADDRESS": "local"}
        with patch.dict(os.environ, variables):
            for number in range(1, kills + 2):
                seen = await _stored_steps(store), len(server.served)
                enough = total * STEPS * number / (kills + 1) if number <= kills else None
                await _run_until_served(command, folder, server, enough)
                _check_none_was_sampled_again(*seen, server)
            await _check_the_export(store, folder, server, rows)
        return len(server.served) - total * STEPS


async def _run_until_served(command, folder, server, enough):
    """Without `enough`, to its end."""
    batch = subprocess.Popen(command, cwd=folder, start_new_session=True)
    try:
        await until(
            lambda: batch.poll() is not None or (enough and len(server.served) >= enough), 3000
        )
        assert batch.poll() == (None if enough else 0)
    finally:
        victims = processes.kill_family(batch.pid)
        batch.wait()
    await until(lambda: not any(map(processes.is_alive, victims)))


async def _stored_steps(url):
    """For each seed, how many replies its session has stored."""
    store, prefix, steps = open_store(url), agent_prefix("counter"), Counter()

    async def add(folder):
        state = (await Journal(store, f"{prefix}{folder}/").load()).state
        replies = sum(each.role == "assistant" for each in state.messages)
        steps[state.sample and state.sample.sampling["seed"]] = replies

    await for_each(await store.folders(prefix), add)
    return steps


def _check_none_was_sampled_again(stored, since, server):
    for asked, *_ in server.served[since:]:
        step = sum(each["role"] == "assistant" for each in asked["messages"])
        assert step >= stored[asked["seed"]], f"Step {step} of {asked['messages'][0]} ran again."


async def _check_the_export(store, folder, server, rows):
    results = [json.loads(each) for each in (folder / "rows.csv.results.jsonl").open()]
    wanted = Counter((str(row + 1), n) for row in range(rows) for n in range(SAMPLES))
    assert Counter((each["id"], each["sample"]) for each in results) == wanted
    seeds = {each["session"]: each["seed"] for each in results}
    # Each reply has logprobs of its own, so this is the very one that was served last.
    last = {(asked["seed"], len(asked["messages"])): rest for asked, *rest in server.served}
    exported = Counter()
    async with Runtime(store=store) as runtime:
        async for record in runtime.export("r", format="tokens"):
            served = [last[seeds[record["session"]], 1 + 2 * step] for step in range(STEPS)]
            assert record["prompt_ids"] + record["response_ids"] == served[-1][0] + served[-1][1]
            marked = zip(
                record["response_ids"], record["logprobs"], record["loss_mask"], strict=True
            )
            sampled = [(id, logprob) for id, logprob, is_own in marked if is_own]
            assert sampled == [pair for _, *reply in served for pair in zip(*reply, strict=True)]
            assert record["reward"] == record["sample"]
            exported[record["id"], record["sample"]] += 1
    assert exported == wanted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500, help=f"each is run {SAMPLES} times")
    count, began = parser.parse_args().rows, time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        lost = asyncio.run(run(Path(scratch), count))
    took = time.monotonic() - began
    print(f"{count * SAMPLES:,} rollouts in {took:.0f} s. {lost} replies were lost on their way.")
