"""The pages' examples as scripts, on a Ray of their own."""

import subprocess
import sys

import pytest

from rayagent.testing import ScriptedModel, call
from tests.cli.shell import Shell
from tests.support.docs import examples

ENDING = """
import asyncio
from contextlib import contextmanager
from pathlib import Path

from rayagent import ToolContext


@contextmanager
def lifespan():
    yield
    Path(__file__).with_name("closed").touch()


@tool(effect="read")
def fail(ctx: ToolContext):
    print("Printed \\x1b[2J by a tool.")
    raise ValueError(ctx.secrets["token"])


async def main():
    seats.handoffs += [agent, Agent("odd", model=seats.model, tools=[fail], lifespan=lifespan)]
    agent.handoffs.append(seats)
    options = {"metadata": {"booking": "LX7", "customer": 42}, "secrets": {"token": "hush-hush"}}
    async with Runtime(triage) as runtime:
        await (await runtime.session(triage, "c42").send("Go.", **options)).wait()


asyncio.run(main())
"""


@pytest.mark.own_ray
def test_ported_tools_run_on_ray_and_a_failure_reaches_the_terminal(tmp_path):
    agents = [each.partition("async with")[0] for each in examples("migrating/frameworks")]
    (tmp_path / "ported.py").write_text("".join(agents) + ENDING)
    steps = [call("transfer_to_seats"), call("update_seat", seat="12A"), call("transfer_to_bank")]
    steps += [call("balance", with_pending=True), call("transfer_to_seats")]
    with ScriptedModel(*steps, call("transfer_to_odd"), call("fail"), "Done.") as model:
        environment = Shell(tmp_path, model).environment
        command = [sys.executable, "ported.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert done.returncode == 0, done.stderr
    results = [each["content"] for each in model.requests[-1].messages if each["role"] == "tool"]
    assert (results[1], results[3]) == ("Booking LX7 now has seat 12A.", "4201")
    assert "Printed \\x1b[2J by a tool." in done.stderr and "ValueError: [secret]" in done.stderr
    assert (tmp_path / "closed").exists()
