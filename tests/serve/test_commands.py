"""`rayagent serve` as far as it goes without Ray, and `rayagent doctor`."""

import json
import os
import pickle
import socket
import subprocess
import sys

import httpx
import pytest

from rayagent import Agent, ConfigError, tool
from rayagent.cli.serve import application
from rayagent.cluster.diagnosis import check_cluster, check_model
from rayagent.serve.replica import Replica
from rayagent.storage.opening import open_store
from rayagent.testing import ScriptedModel, http_error
from tests.support.waiting import free_port, until

RAYAGENT = [sys.executable, "-m", "rayagent.cli"]


@pytest.fixture
def script():
    with ScriptedModel(respond=lambda _: "OK") as script:
        yield script


@pytest.fixture
def target(tmp_path, script):
    path = tmp_path / "served.agent.py"
    path.write_text(
        "from rayagent import Agent, Model\n"
        f"agent = Agent('shop', model=Model('m', base_url={script.url!r}))\n"
    )
    return path


def rayagent(*arguments, cwd):
    command = [*RAYAGENT, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


async def test_serve_without_ray(target, tmp_path):
    port = free_port()
    command = [*RAYAGENT, "serve", target, "--local", "--port", str(port)]
    environment = os.environ | {"RAYAGENT_API_KEY": "sesame"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as server:
        try:
            assert f"Serving shop at http://127.0.0.1:{port}" in server.stderr.readline().decode()
            url = f"http://127.0.0.1:{port}/v1/agents/shop/sessions/s/turns?wait=true"
            key = {"authorization": "Bearer sesame"}
            turn = httpx.post(url, json={"input": "Hi"}, headers=key, timeout=60, trust_env=False)
            assert turn.json()["output"] == "OK"
        finally:
            server.terminate()
        await until(lambda: server.poll() is not None)
        assert (server.returncode, server.stderr.read()) == (0, b"")


def test_serve_refuses_a_public_address_without_authentication(target, tmp_path):
    # An address set aside for documentation, which no machine could listen on anyway.
    result = rayagent("serve", target, "--local", "--host", "192.0.2.1", cwd=tmp_path)
    assert result.returncode == 1
    assert "Set RAYAGENT_API_KEY" in result.stderr


def test_serve_says_when_its_port_is_taken(target, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = rayagent(
            "serve", target, "--local", "--port", taken.getsockname()[1], cwd=tmp_path
        )
    assert result.returncode == 1
    assert "Choose another --host or --port" in result.stderr


def test_serve_stores_no_credentials(target, monkeypatch):
    for name in (
        "RAYAGENT_API_KEY",
        "OPENAI_API_KEY",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
    ):
        monkeypatch.setenv(name, "hunter2")
    built = application({"target": str(target), "store": "s3://bucket/prefix", "replicas": 3})
    [config] = built._bound_deployment.init_args
    assert (config.store, config.needs_key) == ("s3://bucket/prefix", True)
    assert b"hunter2" not in pickle.dumps(config)
    assert built._bound_deployment.num_replicas == 3


async def test_a_replica_that_lacks_the_key_does_not_serve_openly(target, monkeypatch):
    monkeypatch.setenv("RAYAGENT_API_KEY", "sesame")
    [config] = application({"target": str(target)})._bound_deployment.init_args
    monkeypatch.delenv("RAYAGENT_API_KEY")
    with pytest.raises(ConfigError, match="Set it before `ray start`"):
        await Replica.__init__(None, config)


def test_a_misspelt_argument_is_refused(target):
    with pytest.raises(ConfigError, match="any of store, scaling, authorize"):
        application({"target": str(target), "authorise": "auth:check"})


def test_doctor_goes_on_after_a_failure(target, tmp_path):
    result = rayagent("doctor", target, "--store", "ftp://x", "--local", "--json", cwd=tmp_path)
    findings = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(each["subject"], each["verdict"]) for each in findings] == [
        ("store", "failed"),
        ("model m", "ok"),
    ]
    assert result.returncode == 1


async def test_doctor_finds_a_bad_key(script):
    script.add(http_error(401, "Incorrect API key provided."))
    finding = await check_model(script.model())
    assert finding.verdict == "failed"
    assert "Incorrect API key" in finding.message


async def test_doctor_checks_nodes_and_resources(shared_ray, tmp_path, script):
    @tool(resources={"printer": 1})
    def print_page() -> None:
        """Print."""

    @tool(num_gpus=8)
    def train() -> None:
        """Train."""

    agent = Agent("shop", model=script.model(), tools=[print_page, train])
    store = open_store(tmp_path / "store")
    findings = await check_cluster(store, [agent])
    assert [(each.subject.split(" (")[0], each.verdict) for each in findings] == [
        ("ray", "ok"),
        ("node 127.0.0.1", "ok"),
        ("tool print_page", "ok"),
        ("tool train", "failed"),
    ]
    assert "8 GPU" in findings[-1].message
