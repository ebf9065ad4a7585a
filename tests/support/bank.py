"""An agent whose tools write to a ledger that the product knows nothing of.

The input is the script: a JSON list with one step for each model reply. A turn's `ledger`
metadata names the folder for the ledger, and for gates, which are files that a tool waits for.
"""

import asyncio
import json
import os
import signal
import threading
import time
from collections import defaultdict
from pathlib import Path

from rayagent import Agent, Image, ToolContext, tool
from rayagent.testing import ScriptedModel, call, say
from rayagent.tools.options import ToolOptions

PNG = b"\x89PNG\r\n\x1a\n" + bytes(200_000)


class Ledger:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.metadata = {"ledger": str(folder)}

    def add(self, what, key, **more):
        line = json.dumps({"what": what, "key": key, "pid": os.getpid(), **more})
        with (self.folder / "ledger").open("a") as file:
            file.write(line + "\n")

    def lines(self, what, key=None):
        path = self.folder / "ledger"
        every = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [line for line in every if line["what"] == what and key in (None, line["key"])]

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    def is_open(self, gate):
        return not gate or (self.folder / f"gate-{gate}").exists()

    async def pass_gate(self, gate):
        while not self.is_open(gate):
            await asyncio.sleep(0.01)


def ledger_of(ctx):
    return Ledger(ctx.metadata["ledger"])


@tool
async def pay(ctx: ToolContext, key: str, gate: str = "", seconds: float = 0) -> str:
    ledger_of(ctx).add("pay", key)
    ctx.progress("paid, not yet confirmed")
    await ledger_of(ctx).pass_gate(gate)
    await asyncio.sleep(seconds)
    return f"receipt for {key}"


@tool
def pay_blocking(ctx: ToolContext, key: str, gate: str = "") -> str:
    ledger_of(ctx).add("pay", key)
    while not ledger_of(ctx).is_open(gate):
        time.sleep(0.01)
    return f"receipt for {key}"


@tool(approval=True)
async def refund(ctx: ToolContext, key: str) -> str:
    ledger_of(ctx).add("pay", key)
    return f"refunded {key}"


# The tests of upgrades also run this file on release 0.1.0, which lacks the option.
@tool(**{"once_per": ["key"]} if "once_per" in ToolOptions.__annotations__ else {})
async def pay_once(ctx: ToolContext, key: str, note: str, gate: str = "") -> str:
    ledger_of(ctx).add("pay", key)
    await ledger_of(ctx).pass_gate(gate)
    await asyncio.sleep(0.3)
    return f"receipt for {key}"


@tool(effect="read")
async def use_secret(ctx: ToolContext, key: str, gate: str = "") -> str:
    ledger_of(ctx).add("secret", key, value=ctx.secrets["token"], tenant=ctx.tenant)
    await ledger_of(ctx).pass_gate(gate)
    return f"sent {ctx.secrets['token']}"


@tool(effect="idempotent")
async def upsert(ctx: ToolContext, key: str, gate: str = "") -> str:
    ledger_of(ctx).add("upsert", key, idempotency_key=ctx.idempotency_key)
    await ledger_of(ctx).pass_gate(gate)
    return f"stored {key}"


@tool(effect="read")
async def look(ctx: ToolContext, key: str, gate: str = "") -> str:
    ledger_of(ctx).add("look", key)
    await ledger_of(ctx).pass_gate(gate)
    return f"saw {key}"


@tool(effect="read")
def picture() -> list:
    return ["x" * 300_000, Image(PNG)]


@tool(timeout=0.5)
def hang(ctx: ToolContext) -> str:
    ledger_of(ctx).add("hang", "")
    threading.Event().wait()


@tool(effect="read", timeout=0.5, num_cpus=0.1)
async def block_the_loop(ctx: ToolContext) -> str:
    ledger_of(ctx).add("hang", "")
    threading.Event().wait()


@tool(effect="read")
def die(ctx: ToolContext) -> str:
    """Ends as the kernel ends a process that has run out of memory."""
    ledger_of(ctx).add("die", "")
    os.kill(os.getpid(), signal.SIGKILL)


@tool
async def pay_and_exit() -> str:
    os._exit(1)


_leaked = []


@tool(effect="read")
async def leak(ctx: ToolContext) -> str:
    ledger_of(ctx).add("leak", "")
    _leaked.append(b"x" * (110 << 20))
    return "leaked"


@tool
async def leaky_write(ctx: ToolContext, key: str) -> str:
    return await leak(ctx)


@tool(effect="read", timeout=3)  # Long enough for it to begin on a busy machine.
async def leave_a_thread(ctx: ToolContext) -> str:
    ledger_of(ctx).add("leave_a_thread", "")
    return await asyncio.to_thread(threading.Event().wait)


async def before_tool(ctx, call):
    """Runs in the session's actor, after the reply and before the intent."""
    key, ledger = call.arguments.get("key", ""), ledger_of(ctx)
    if key.startswith("between"):
        ledger.add("hook", key)
        await ledger.pass_gate(key)
    if key.startswith("fatal"):
        ledger.add("hook", key)
        os.kill(os.getpid(), signal.SIGKILL)
    if key.startswith("frozen") and not ledger.lines("hook", key):
        ledger.add("hook", key)
        _freeze_before_launch(ledger, key)


def _freeze_before_launch(ledger, key):
    from rayagent.placement.supervisors import Supervisors

    launch = Supervisors.launch

    async def freeze_then_launch(*arguments):
        Supervisors.launch = launch
        ledger.add("freezing", key)
        os.kill(os.getpid(), signal.SIGSTOP)
        ending = await launch(*arguments)
        ledger.add("launched", key, ending=repr(ending))
        return ending

    Supervisors.launch = freeze_then_launch


TOOLS = [pay, pay_blocking, pay_once, refund, upsert, look, picture, hang, block_the_loop, die]
TOOLS += [use_secret, pay_and_exit, leak, leaky_write, leave_a_thread]


def teller(model, *more_tools, name="teller", **options):
    return Agent(name, model=model, tools=[*TOOLS, *more_tools], before_tool=before_tool, **options)


def script(*steps):
    """After its last step the model answers with the results it has seen, joined by `|`."""
    return json.dumps(steps)


def use(tool, **arguments):
    return {"calls": [[tool, arguments]]}


def together(*steps):
    return {"calls": [each for step in steps for each in step["calls"]]}


def speak(text, hold="", delay=0):
    return {"text": text, "hold": hold, "delay": delay}


class Playwright(ScriptedModel):
    """Stateless, so it answers a rebuilt session as it would have answered the first."""

    def __init__(self):
        super().__init__(respond=self._next_step)
        self.holds = defaultdict(threading.Event)

    def requests_for(self, text):
        return [each for each in self.requests if _turn_of(each)[0]["content"] == text]

    def _next_step(self, request):
        first, *since = _turn_of(request)
        steps = json.loads(first["content"].split("\n\n")[-1])  # Unanswered inputs come joined.
        made = sum("tool_calls" in message for message in since)
        if made >= len(steps):
            return "|".join(each["content"] for each in since if each["role"] == "tool") or "hello"
        step = steps[made]
        if "calls" in step:
            return say(*(call(name, **arguments) for name, arguments in step["calls"]))
        hold = self.holds[step["hold"]] if step["hold"] else None
        return say(step["text"], hold=hold, delay=step["delay"])


def _turn_of(request):
    def is_script(message):
        paragraphs = str(message.get("content")).split("\n\n")
        return message["role"] == "user" and any(e.startswith(('[{"', "[]")) for e in paragraphs)

    starts = [index for index, message in enumerate(request.messages) if is_script(message)]
    return request.messages[max(starts, default=0) :]
