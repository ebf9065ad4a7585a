"""Measurements of rayagent against itself: python -m benchmarks.probes PROBE RESULT_FILE."""

import asyncio
import json
import os
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Awaitable
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import aiohttp

from benchmarks import batches, console, fleet, shell
from benchmarks.model_server import JUST_ANSWER
from benchmarks.peers.common import kilobyte, setting
from benchmarks.peers.on_rayagent import agent, served
from benchmarks.scenarios import Result
from benchmarks.servers import answers, child, free_port, wait_until
from rayagent import Agent, Limits, Runtime, Scaling, Session
from rayagent.testing import ScriptedModel, silence

STORE = setting("STORE")


async def ms(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def converse(session: Session, text: str = "What is 1 + 2?") -> None:
    state = await (await session.send(text)).wait()
    if state.status != "completed":
        raise RuntimeError(state.error)


async def woken_ms(session: Session) -> float:
    """From sending to a sleeping session until the input is acknowledged."""
    while (await session.status()).actor:
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.2)
    start = time.perf_counter()
    turn = await session.send("What is 1 + 2?")
    took = (time.perf_counter() - start) * 1000
    await turn.wait()
    return took


async def wake() -> Result:
    """On a spare actor, and on one that has to be started because the others are taken."""
    async with Runtime(
        agent, store=STORE, scaling=Scaling(idle_timeout=0.1, max_actors=1)
    ) as runtime:
        sessions = [runtime.session(agent, f"s{number}") for number in range(15)]
        for session in sessions * 3:
            await converse(session)
        on_spare = median([await woken_ms(session) for session in sessions])
    with ScriptedModel(respond=lambda _: silence()) as silent:
        async with Runtime(
            agent, store=STORE, scaling=Scaling(spare_actors=0, sessions_per_actor=1)
        ) as runtime:
            times = []
            for number in range(6):
                # A model that never answers keeps each session from making way for the next.
                session = runtime.session(agent, f"s{number}")
                times.append(await ms(session.send("Hello", model=silent.model())))
                await asyncio.sleep(3)
    return {"on_spare_ms": on_spare, "on_new_actor_ms": median(times[1:])}


async def wake_long() -> Result:
    """Both sessions are compacted, then given the same ten turns."""
    with ScriptedModel(respond=lambda _: "Noted.") as scripted:
        brief = Agent("brief", model=scripted.model(), limits=Limits(compact_at_tokens=8000))
        async with Runtime(brief, store=STORE, local=True) as runtime:
            for turns in (200, 2000):
                session = runtime.session(brief, str(turns))
                for _ in range(turns):
                    await converse(session, kilobyte())
                for _ in range(4):
                    await session.compact()
                for _ in range(10):
                    await converse(session, kilobyte())
        async with Runtime(
            brief, store=STORE, scaling=Scaling(idle_timeout=0.1, max_actors=1)
        ) as runtime:
            short, long = runtime.session(brief, "200"), runtime.session(brief, "2000")
            pairs = [(await woken_ms(short), await woken_ms(long)) for _ in range(24)]
    return {
        "after_200_ms": median(p[0] for p in pairs),
        "after_2000_ms": median(p[1] for p in pairs),
    }


async def commit() -> Result:
    """From `send` to its acknowledgement, which is one commit. The two sessions take turns."""
    async with Runtime(agent, store=STORE, scaling=Scaling(idle_timeout=600)) as runtime:
        young, old = runtime.session(agent, "young"), runtime.session(agent, "old")
        for session, turns in ((old, 190), (young, 1)):
            for _ in range(turns):
                await converse(session, kilobyte())
        times: dict[Session, list[float]] = {young: [], old: []}
        for session in [young, old] * 19:
            start = time.perf_counter()
            turn = await session.send(kilobyte())
            times[session].append((time.perf_counter() - start) * 1000)
            await turn.wait()
    return {"turn10_ms": median(times[young]), "turn200_ms": median(times[old])}


async def slow_store() -> Result:
    """A proxy in front of MinIO holds each request back, and counts those for the session."""
    upstream, requests, delay = urlsplit(os.environ["AWS_ENDPOINT_URL"]), Counter[bytes](), 0.0

    async def pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(1 << 16):
            if request := re.match(rb"(GET|PUT|DELETE) (\S+)", data):
                requests[request[1]] += b"/sessions/" in request[2]
                await asyncio.sleep(delay)
            sink.write(data)
        sink.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        back, forth = await asyncio.open_connection(upstream.hostname, upstream.port)
        await asyncio.gather(pipe(reader, forth), pipe(back, writer), return_exceptions=True)

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    async with Runtime(agent, store=STORE, scaling=Scaling(spare_actors=0)) as runtime:
        session, times = runtime.session(agent, "s"), {0.0: list[float](), 0.05: list[float]()}
        await converse(session)
        requests.clear()
        for delay in [0.0, 0.05] * 15:
            times[delay].append(await ms(converse(session)))
        counts = {"puts_a_turn": requests[b"PUT"] / 30, "gets_a_turn": requests[b"GET"] / 30}
    return {"round_trips_waited": (median(times[0.05]) - median(times[0.0])) / 50, **counts}


async def first_token() -> Result:
    """Through the HTTP front, against asking the same model directly."""

    async def until_text(
        client: aiohttp.ClientSession, url: str, body: object, sign: bytes
    ) -> float:
        start, took = time.perf_counter(), 0.0
        async with client.post(url, json=body, headers={"Accept": "text/event-stream"}) as response:
            async for line in response.content:
                if sign in line and not took:
                    took = (time.perf_counter() - start) * 1000
        if not took:
            raise RuntimeError(f"no text came from {url}")
        return took

    url = f"{setting('MODEL_URL')}/chat/completions"
    direct = {"stream": True, "messages": [{"role": "user", "content": JUST_ANSWER}]}
    async with served() as front, aiohttp.ClientSession() as model:
        pairs = [
            (
                await until_text(model, url, direct, b"word"),
                await until_text(front, "s/turns", {"input": JUST_ANSWER}, b"text.delta"),
            )
            for _ in range(50)
        ][20:]
    own = median(pair[0] for pair in pairs)
    return {"model_ms": own, "added_ms": median(pair[1] for pair in pairs) - own}


async def recovery() -> Result:
    """From SIGKILL of an actor whose turn waits for the model, until the model is asked again."""
    with ScriptedModel(respond=lambda _: silence()) as scripted:
        patient = Agent("patient", model=scripted.model())
        async with Runtime(patient, store=STORE) as runtime:
            times = []
            for number in range(11):
                session = runtime.session(patient, str(number))
                scripted.add("Hello.")
                await converse(session)
                turn = await session.send("Hello")
                await asyncio.sleep(5)  # The spare that this took is replaced.
                asked, actor = len(scripted.requests), (await session.status()).actor
                assert actor
                start = time.perf_counter()
                os.kill(actor.pid, signal.SIGKILL)
                while len(scripted.requests) == asked:
                    await asyncio.sleep(0.002)
                times.append((time.perf_counter() - start) * 1000)
                await turn.cancel()
    return {"median_ms": median(times), "max_ms": max(times)}


async def ready() -> Result:
    """From starting `rayagent serve` until it answers, against a bare Ray Serve application."""
    from rayagent.cluster.starting import PRIVATE_RAY
    from rayagent.serve.launch import ONE_LOOP

    port, start, alike = free_port(), time.perf_counter(), os.environ | PRIVATE_RAY | ONE_LOOP
    with child(sys.executable, "-m", "benchmarks.hello", port, env=alike):
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/"))
        bare = time.perf_counter() - start
    start = time.perf_counter()
    async with served():
        own = time.perf_counter() - start
    return {"bare_s": bare, "ready_s": own, "ratio": own / bare}


PROBES = {
    run.__name__: run for run in (wake, wake_long, commit, slow_store, first_token, recovery, ready)
} | {
    run.__name__: run
    for run in (
        fleet.listing,
        fleet.flood,
        fleet.batch_flood,
        shell.shell,
        console.console,
        batches.batch_memory,
    )
}

if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(asyncio.run(PROBES[sys.argv[1]]())))
