"""The tutorial's commands as they are written, with a scripted model and a bank that we hold."""

import asyncio
import re
import subprocess

import pytest

from rayagent.testing import ScriptedModel, call
from tests.cli.shell import EXECUTABLE, Shell
from tests.support.docs import examples
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.own_ray

_, TALK, [SERVE], (EXPORT, ASK), (APPROVE, LEDGER, KILL), (SHOW, _) = (
    re.findall(r"^\$ (.*)", block, re.MULTILINE) for block in examples("tutorial", "console")
)
HELD = "while not LEDGER.with_name('answered').exists(): time.sleep(0.02)"


async def test_the_refund_survives_the_kill(tmp_path):
    (tmp_path / "support.py").write_text(examples("tutorial")[0].replace("time.sleep(20)", HELD))
    steps = call("order", order_id=7), "It is lost.", call("refund", order_id=7), "Refunded."
    port = str(free_port())

    def start(command, **options):
        return subprocess.Popen(["bash", "-ec", command], cwd=tmp_path, env=environment, **options)

    async def run(*commands):
        running = start("\n".join(commands), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = (await asyncio.to_thread(running.communicate))[0].decode()
        assert running.returncode == 0, output
        return output

    with ScriptedModel(*steps) as model, (log := tmp_path / "log").open("w") as errors:
        environment = Shell(tmp_path, model).environment
        environment["PATH"] = f"{EXECUTABLE.parent}:{environment['PATH']}"
        del environment["RAYAGENT_LOCAL"]
        assert (await run(*TALK)).count("It is lost.") == 2

        with start(f"exec {SERVE} --port {port}", stderr=errors) as server:
            try:
                await until(lambda: "Serving" in log.read_text() or server.poll() is not None)
                url = EXPORT.replace("8000", port)
                waiting = re.search(r"call_\w+", await run(url, ASK))[0]
                await run(url, APPROVE.replace("CALL", waiting))
                await until((tmp_path / "ledger.txt").exists)
                await run(url, KILL)
                (tmp_path / "answered").touch()

                async def has_finished():
                    return "Refunded." in await run(url, SHOW)

                await until(lambda: len(model.requests) == len(steps))
                await until(has_finished)
            finally:
                server.terminate()

    assert model.requests[-1].messages[-1]["content"] == "The refund is on its way."
    assert await run(LEDGER) == "Refunded order 7\n"
    journal = "".join(path.read_text() for path in tmp_path.glob(".rayagent/sessions/**/*.json"))
    assert '"crashed"' in journal
