"""What a command costs on a small workspace and on a large one. `probes.py` runs this."""

import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.peers.common import setting
from benchmarks.scenarios import Result
from rayagent import Agent, Runtime, Scaling, Session, shell_tool
from rayagent.storage.opening import open_store
from rayagent.testing import ScriptedModel, call

STORE = setting("STORE")
_FILE_BYTES, _ROUNDS = 20_000, 30


async def shell() -> Result:
    """Whole turns with one command that changes one file. The two sessions take turns."""
    result: Result = {}
    with ScriptedModel() as scripted:
        tools = [
            shell_tool(name="bashkit"),
            shell_tool(name="bubblewrap", sandbox="bubblewrap"),
        ]
        agent = Agent("coder", model=scripted.model(), tools=tools)

        async def turn_ms(session: Session, tool: str) -> float:
            scripted.add(call(tool, command="echo more >> 0/0"), "Done.")
            start = time.perf_counter()
            await (await session.send("Go.")).wait()
            took = (time.perf_counter() - start) * 1000
            if scripted.requests[-1].messages[-1]["content"] != "Exit status 0.":
                raise RuntimeError(scripted.requests[-1].messages[-1])
            return took

        async with Runtime(agent, store=STORE, scaling=Scaling(idle_timeout=600)) as runtime:
            small, large = (runtime.session(agent, str(count)) for count in (50, 5000))
            await _fill(small)
            result["upload_s"] = await _fill(large)
            for tool in ("bashkit", "bubblewrap"):
                await turn_ms(small, tool)
                result[f"{tool}_cold_s"] = await turn_ms(large, tool) / 1000
                before = await _objects(large)
                pairs = [
                    (await turn_ms(small, tool), await turn_ms(large, tool)) for _ in range(_ROUNDS)
                ]
                result[f"{tool}_writes"] = (await _objects(large) - before) / _ROUNDS
                result[f"{tool}_50_ms"], result[f"{tool}_5000_ms"] = map(
                    median, zip(*pairs, strict=True)
                )
            start = time.perf_counter()
            await large.fork()
            result["fork_s"] = time.perf_counter() - start
    return result


async def _fill(session: Session) -> float:
    with TemporaryDirectory() as folder:
        for number in range(int(session.id)):
            (file := Path(folder, str(number // 50), str(number % 50))).parent.mkdir(exist_ok=True)
            file.write_text(os.urandom(_FILE_BYTES // 2).hex())
        start = time.perf_counter()
        await session.upload_folder(folder)
        return time.perf_counter() - start


async def _objects(session: Session) -> int:
    """An awake session replaces and removes nothing, so each write is a new object."""
    return len(await open_store(STORE).keys(f"sessions/{session.agent}/{session.id}/"))
