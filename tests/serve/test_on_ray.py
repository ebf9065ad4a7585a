"""Real Serve, on a Ray of its own that the tests of this file share."""

import asyncio
import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from rayagent import Agent, Runtime
from rayagent.testing import ScriptedModel, call, say
from tests.serve.support import SESSIONS, read_events, read_until, text_of
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.own_ray

HEAD = """
import sys, ray
context = ray.init(
    "local", num_cpus=2, include_dashboard=False, _metrics_export_port=int(sys.argv[1]),
    _system_config={"metrics_report_interval_ms": 1000},
)
print(context.address_info["address"], flush=True)
sys.stdin.read()
"""

SHOP = """
import os, pathlib, time
from rayagent import Agent, Model, tool

FOLDER = pathlib.Path(__file__).parent

@tool(approval=True)
def refund() -> str:
    "Give money back."
    return "refunded by EDITION"

@tool
def ship() -> str:
    "Send the parcel, once the test lets it go."
    with (FOLDER / "shipments").open("a") as shipments:
        shipments.write("one\\n")
    while not (FOLDER / "go").exists():
        time.sleep(0.02)
    return "shipped"

def authorize(request, agent, session):
    if request.url.path.endswith("/events"):
        (FOLDER / "streamer").write_text(str(os.getpid()))
    return session != "x"

agent = Agent("shop", model=Model("m", base_url="URL"), tools=[refund, ship], version="EDITION")
"""


@pytest.fixture(scope="module")
def cluster():
    environment = os.environ | {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_idle_worker_killing_time_threshold_ms": "60000",
        "RAY_worker_niceness": "0",  # Or any busy process on the machine starves the workers.
        "PYTHONDONTWRITEBYTECODE": "1",  # An edit within a second would hide behind its bytecode.
    }
    environment.pop("RAYAGENT_API_KEY", None)
    metrics = free_port()
    with subprocess.Popen(
        [sys.executable, "-c", HEAD, str(metrics)],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as head:
        environment["RAY_ADDRESS"] = head.stdout.readline().strip()
        yield SimpleNamespace(
            environment=environment, port=free_port(), metrics=f"http://127.0.0.1:{metrics}"
        )
        head.communicate(timeout=60)


class Shop:
    def __init__(self, cluster, folder, script):
        self.cluster, self.folder, self.script = cluster, folder, script
        self.target, self.store = folder / "shop.py", folder / "store"
        url = f"http://127.0.0.1:{cluster.port}"
        self.http = httpx.AsyncClient(base_url=url, timeout=60, trust_env=False)
        self.edit("first")

    def edit(self, edition):
        self.target.write_text(SHOP.replace("URL", self.script.url).replace("EDITION", edition))

    async def start(self, program, *arguments, **options):
        return await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name(program),
            *map(str, arguments),
            env=self.cluster.environment,
            cwd=self.folder,
            **options,
        )

    async def send(self, session, prefix="", **params):
        path = f"{prefix}{SESSIONS}/{session}/turns"
        response = await self.http.post(path, json={"input": "Hi"}, params=params)
        assert response.is_success, response.text
        return response.headers["location"], response.json()


@asynccontextmanager
async def opening_shop(cluster, folder):
    with ScriptedModel(respond=lambda _: "Done.") as script:
        shop = Shop(cluster, folder, script)
        async with shop.http:
            yield shop


@pytest.fixture(scope="class")
async def served(cluster, tmp_path_factory):
    async with opening_shop(cluster, tmp_path_factory.mktemp("shop")) as shop:
        shop.process = await shop.start(
            *("rayagent", "serve", shop.target, "--store", shop.store, "--port", cluster.port),
            *("--replicas", 2, "--sessions-per-actor", 4),
            stderr=subprocess.PIPE,
        )
        try:
            await until_said(shop.process, b"Serving shop")
            yield shop
        finally:
            with suppress(ProcessLookupError):
                shop.process.terminate()
            await shop.process.wait()


async def until_said(process, words):
    said = b""
    while words not in said:
        line = await process.stderr.readline()
        assert line, said.decode()
        said += line


class TestRayagentServe:
    """One server, which the last test stops."""

    async def test_metrics_appear_on_rays_endpoint(self, served, cluster):
        served.script.add(call("refund"))
        await served.send("parked", wait=True)
        await served.send("counted", wait=True)
        wanted = [
            ("ray_rayagent_turns_total", 'status="completed"', "} 1.0"),
            ("ray_rayagent_inputs_required_total", 'kind="approval"', "} 1.0"),
            ("ray_rayagent_sessions{", 'status="waiting"', "} 1.0"),
            ("ray_rayagent_sessions_needing_input{", 'agent="shop"', "} 1.0"),
            ("ray_rayagent_oldest_wait_seconds{", 'agent="shop"'),
            ("ray_rayagent_commit_seconds_count", 'agent="shop"'),
            ("ray_rayagent_wake_seconds_count", 'agent="shop"'),
            ("ray_rayagent_sessions_sharing{", 'agent="shop"'),
            ("ray_rayagent_calls_total{", 'process="own"'),
        ]

        async def all_are_exported():
            token = {"authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
            lines = (await served.http.get(cluster.metrics, headers=token)).text.splitlines()
            return all(any(all(p in line for p in parts) for line in lines) for parts in wanted)

        await until(all_are_exported)

    async def test_sigterm_lets_a_write_finish_and_hands_over(self, served):
        await served.send("idle", wait=True)
        served.script.add(call("ship"))
        turn, state = await served.send("shipping")
        await until((served.folder / "shipments").exists)
        async with served.http.stream("GET", f"{turn}/events") as response:
            served.process.terminate()
            last_word = [event async for event in read_events(response)][-1]
        assert last_word["error"]["code"] == "shutting_down"
        # The idle sessions leave as soon as the drain begins, and their markers go with them.
        # Left alone they would sleep too, but only after 30 s.
        await until(lambda: len(list(served.store.glob("markers/0*"))) == 1, timeout=25)
        (served.folder / "go").touch()
        assert await served.process.wait() == 0

        agent = Agent("shop", model=served.script.model())
        async with Runtime(agent, store=served.store, local=True) as runtime:
            session = runtime.session("shop", "shipping")
            assert (await session.turn(state["id"]).wait(60)).output == "Done."
            events = [event async for event in session.events(follow=False)]
        assert [each.output for each in events if each.type == "tool.finished"] == ["shipped"]
        assert "session.recovered" not in [each.type for each in events]
        assert (served.folder / "shipments").read_text() == "one\n"


@pytest.fixture(scope="class")
async def configured(cluster, tmp_path_factory):
    async with opening_shop(cluster, tmp_path_factory.mktemp("shop")) as shop:
        await deploy(shop, "first")
        yield shop


async def deploy(shop, edition):
    """The shipped config file, pointed at this test's agent, store and port."""
    config = yaml.safe_load((Path(__file__).parents[2] / "deploy" / "serve.yaml").read_text())
    config["http_options"] = {"host": "127.0.0.1", "port": shop.cluster.port}
    [application] = config["applications"]
    application["route_prefix"] = "/agents"
    application["args"] |= {
        "target": str(shop.target),
        "store": str(shop.store),
        "authorize": f"{shop.target}:authorize",
        "scaling": {"sessions_per_actor": 4, "spare_actors": 0, "idle_timeout": 600},
    }
    application["runtime_env"]["env_vars"]["RELEASE"] = edition
    (shop.folder / "serve.yaml").write_text(json.dumps(config))
    shop.edit(edition)
    process = await shop.start("serve", "run", "--non-blocking", "serve.yaml")
    assert await process.wait() == 0

    async def serves_only_that_edition():
        for _ in range(20):  # Each may go to either replica.
            try:
                listed = (await shop.http.get("/agents/v1/agents", timeout=5)).text
            except httpx.ReadTimeout:  # The proxy holds a request until a replica has started.
                return False
            if edition not in listed:
                await asyncio.sleep(0.25)  # The replicas that are starting need the CPU.
                return False
        return True

    await until(serves_only_that_edition)


class TestConfigFile:
    async def test_it_serves_under_a_prefix(self, configured):
        turn, state = await configured.send("a%2Fb", "/agents", wait=True)
        assert (state["output"], state["version"]) == ("Done.", "first")
        assert (await configured.http.get(turn)).json() == state
        assert (await configured.http.get("/agents/v1/agents/shop/sessions/x")).status_code == 403
        assert (await configured.http.get("/agents/readyz")).status_code == 200

    async def test_a_redeploy_runs_the_new_code_for_a_parked_session(self, configured):
        configured.script.add(call("refund"))
        turn, state = await configured.send("parked", "/agents", wait=True)
        session = turn.partition("/turns/")[0]
        async with configured.http.stream("GET", f"{session}/events") as response:
            await deploy(configured, "second")
            assert [event async for event in read_events(response)][-1]["resume"]

        decision = f"{session}/calls/{state['pending'][0]['call_id']}/decision"
        assert (await configured.http.post(decision, json={"approve": True})).status_code == 200
        assert (await configured.http.get(f"{turn}?wait=true")).json()["status"] == "completed"
        assert configured.script.requests[-1].messages[-1]["content"] == "refunded by second"

    async def test_a_stream_resumes_on_another_replica(self, configured, hold):
        words = "".join(f"w{number} " for number in range(100))
        configured.script.add(say(words, delay=0.01, hold=hold))
        asked_before = len(configured.script.requests)
        turn, _ = await configured.send("streamed", "/agents")
        async with configured.http.stream("GET", f"{turn}/events") as response:
            events = read_events(response)
            seen = await read_until(events, "text.delta")
            killed = int((configured.folder / "streamer").read_text())
            os.kill(killed, signal.SIGKILL)
            with suppress(httpx.TransportError):
                async for event in events:
                    seen.append(event)

        async def resumed():
            resume = {"last-event-id": seen[-1]["cursor"]}
            async with configured.http.stream("GET", f"{turn}/events", headers=resume) as response:
                if response.is_success:  # The proxy may try the dead replica once more.
                    async for event in read_events(response):
                        seen.append(event)
                        if text_of(seen) == words:
                            hold.set()
            return response.is_success

        if text_of(seen) == words:
            hold.set()
        await until(resumed)
        assert int((configured.folder / "streamer").read_text()) != killed
        assert text_of(seen) == words
        assert [each["type"] for each in seen if each["type"] != "text.delta"] == [
            *("turn.queued", "turn.started", "model.started", "model.replied", "turn.finished")
        ]
        assert len(configured.script.requests) == asked_before + 1
