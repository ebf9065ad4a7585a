"""Deploys the bank's agent on the current Ray. It runs under every release."""

import asyncio
import json
import signal
import sys
import time

import ray
from ray import serve

import rayagent.serve
from rayagent import Model, Runtime, Scaling, tool
from tests.support.bank import teller


@tool(effect="read")
def compute(seconds: float) -> str:
    """Like most tools, it asks Ray for no CPU."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
    return "computed"


@tool(effect="read", num_gpus=1, setup=dict, replicas=1)
def infer() -> str:
    return "inferred"


async def send_and_leave(agent, store, scaling, inputs, metadata):
    async with Runtime(agent, store=store, scaling=scaling) as runtime:
        for session, text in inputs.items():
            await runtime.session(agent, session).send(text, metadata=metadata)


def main(model, store, scaling, port=None, **inputs):
    model = Model("scripted", base_url=model, context_window=100_000, max_output_tokens=1000)
    agent, scaling = teller(model, compute, infer), Scaling(**scaling)
    ray.init(log_to_driver=False)
    if port is None:
        asyncio.run(send_and_leave(agent, store, scaling, **inputs))
    else:
        serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
        serve.run(rayagent.serve.app(agent, store=store, scaling=scaling))
        print("Deployed.")
        signal.pause()  # Ray keeps no idle worker for a job that has ended.


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
