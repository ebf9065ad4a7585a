"""Whole programs: the example in the docs, and one that is killed."""

import os
import shutil
import subprocess
import sys

import psutil

from rayagent.testing import ScriptedModel, call
from tests.cluster.conftest import is_gone
from tests.mcp.support import SCRIPT
from tests.support.bank import Ledger
from tests.support.docs import examples
from tests.support.waiting import until

EXAMPLE = examples("agents/mcp")[0]


def launch(folder, program, scripted):
    shutil.copy(SCRIPT, folder)
    (folder / "support.py").write_text(program)
    env = os.environ | {"OPENAI_BASE_URL": scripted.url, "OPENAI_API_KEY": "unused"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "support.py"], cwd=folder, env=env, **pipes)


async def test_the_example_runs_and_leaves_a_pin_and_no_server(tmp_path):
    with ScriptedModel(call("shop_order", order_id=7), "It is paid.") as scripted:
        assert launch(tmp_path, EXAMPLE, scripted).communicate() == ("It is paid.\n", "")

    assert '"paid"' in scripted.requests[-1].messages[-1]["content"]
    assert '"refund"' in (tmp_path / "shop.tools.json").read_text()
    await until(lambda: is_gone(Ledger(tmp_path).lines("order")[0]["pid"]))


async def test_a_server_that_will_not_stop_ends_with_its_killed_client(tmp_path):
    (tmp_path / "shop.tools.json").write_text(
        '{"order": {"inputSchema": {}}, "refund": {"inputSchema": {}}, '
        '"freeze": {"inputSchema": {}}}'
    )
    program = EXAMPLE.replace('only=["order", "refund"]', 'only=["freeze"]')
    freeze = call("shop_freeze")
    with ScriptedModel(freeze) as scripted, launch(tmp_path, program, scripted) as client:
        try:
            (frozen,) = await until(lambda: Ledger(tmp_path).lines("freeze"))
            family = [each.pid for each in psutil.Process(client.pid).children(recursive=True)]
        finally:
            client.kill()

    assert frozen["pid"] in family
    await until(lambda: all(map(is_gone, family)), timeout=20)
