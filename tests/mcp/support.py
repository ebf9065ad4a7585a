"""The test servers on each transport, and the means to kill them."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from rayagent.mcp import mcp_tools
from rayagent.testing import say
from tests.cluster.conftest import is_gone
from tests.mcp import odd
from tests.support.bank import Ledger
from tests.support.waiting import free_port, until

SCRIPT = Path(__file__).with_name("shop.py")
TOKEN = "tok-5f2a9c71e0"


async def results_of(start, tools, *calls):
    rig = await start(say(*calls), "Done.", tools=tools)
    assert (await rig.ask()).output == "Done."
    return rig, [each.content for each in await rig.results()]


class Shop:
    def __init__(self, folder, transport):
        self.folder, self.ledger, self.pin = folder, Ledger(folder), folder / "tools.json"
        self.command = [sys.executable, str(SCRIPT), str(folder)]
        self._process, self._port = None, free_port() if transport == "http" else None
        self.address = {"command": self.command, "env": {"SHOP_TOKEN": TOKEN}}
        if self._port:
            url = f"http://127.0.0.1:{self._port}/mcp?key={TOKEN}"
            self.address = {"url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}

    def tools(self, **choices):
        return mcp_tools(**{"pin": self.pin, **self.address, **choices})

    async def open(self):
        """Over stdio, that is the product's job."""
        if self._port and not self._process:
            self._process = subprocess.Popen([*self.command, str(self._port)])
            await until(self._is_listening)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    async def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        await until(lambda: is_gone(pid))
        self.close()

    def _is_listening(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


class OddServer:
    def __init__(self, folder, transport):
        self.folder, self.transport, self.ledger = folder, transport, Ledger(folder)
        self.address = {"command": [sys.executable, "-I", odd.__file__, folder]}
        self._http = None
        if transport != "stdio":
            self._http = odd.http_server(folder, transport)
            threading.Thread(target=self._http.serve_forever, args=[0.01]).start()
            self.address = {"url": f"http://127.0.0.1:{self._http.server_port}/mcp"}

    def tools(self, answers=(), listed=None, **choices):
        """`answers` holds the text to answer with, by method or by tool."""
        answers = dict(answers)
        if listed is None:
            listed = [{"name": name, "inputSchema": {"type": "object"}} for name in answers]
        self.plan({"tools/list": odd.result({"tools": listed}), **answers})
        return mcp_tools(**{**self.address, **choices})

    def plan(self, answers):
        (self.folder / "plan.json").write_text(json.dumps(answers))

    def close(self):
        if self._http:
            self._http.shutdown()
            self._http.server_close()
