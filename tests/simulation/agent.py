"""The agents under test, and the ledger in which their tools write down what they really did."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from unittest.mock import patch

from pydantic import BaseModel

from rayagent import (
    Agent,
    Deferred,
    Limits,
    Model,
    ModelRetry,
    OutcomeUnknown,
    Prices,
    Tool,
    ToolContext,
    timer_tools,
    tool,
    workspace_tools,
)
from rayagent.core.results import ToolResult
from rayagent.execution.lifespans import Lifespans
from rayagent.execution.registry import AgentRegistry
from rayagent.tools.builtin.code import CallFailed, CodeTool
from rayagent.tools.context import without_secrets
from tests.simulation.loop import Process
from tests.simulation.shell import Shell

AGENT = "shop"
FEATURES = ("workspace", "agents", "timers", "slow", "code", "forks", "typed", "remote", "batch")
FEATURES += ("refusals", "text calls", "placement", "claims", "secrets", "tenants")
FEATURES += ("guards", "instructions", "lifespan", "handoffs", "fallbacks", "files", "history")
_LEDGER = ContextVar("ledger")


@dataclass(slots=True)
class Run:
    session: str
    call_id: str
    tool: str
    order: int
    key: str
    began_at: float
    applied: bool = False
    declined: bool = False
    tenant: str | None = None
    secret: str | None = None
    deps_problem: str = ""


class Ledger:
    def __init__(self, sim):
        self.runs = []
        self.fixed_seconds = None
        """If set, every run takes this long and succeeds."""
        self._sim = sim

    async def watching(self, call):
        _LEDGER.set(self)
        return await call

    async def work(self, ctx, name, order):
        sim = self._sim
        run = Run(ctx.session_id, ctx.call_id, name, order, ctx.idempotency_key, sim.now)
        run.tenant, run.secret = ctx.tenant, dict(ctx.secrets).get("token")
        self.runs.append(run)
        if "lifespan" in sim.features and name != "ship":  # That one runs on a server.
            run.deps_problem = ctx.deps.problem() if ctx.deps else "no deps"
        sim.note(f"runs {name}({order}) as {ctx.call_id}")
        seconds = self.fixed_seconds or sim.random.choice([0.01, 0.01, 0.1, 0.1, 0.1, 1, 1, 3, 14])
        fate = 1 if self.fixed_seconds else sim.random.random()
        ctx.progress(f"working{f' with {run.secret}' * bool(run.secret)}")
        await asyncio.sleep(seconds / 2)
        if fate < 0.08:
            run.declined = True
            raise ValueError(f"Declined {run.secret}." if run.secret else "Declined.")
        run.applied = fate > 0.13
        await asyncio.sleep(seconds / 2)
        if fate < 0.2:
            raise OutcomeUnknown("The connection broke.")
        return f"Did order {order}."

    async def start_job(self, ctx, order):
        """A quick job reports before its tool has returned."""
        await self.work(ctx, "book", order)
        seconds = self.fixed_seconds or self._sim.random.choice([0, 0.3, 2, 6])
        self._sim.meanwhile(self._sim.client(ctx.session_id).deliver(ctx.call_id, order, seconds))
        await asyncio.sleep(0.1)
        return Deferred(f"job{order}")

    def find(self, order):
        applied = any(run.applied for run in self.runs if run.order == order)
        return f"Found order {order}." if applied else None


async def _find_payment(order):
    await asyncio.sleep(0.05)
    return _LEDGER.get().find(order)


async def _is_large(ctx, arguments):
    await asyncio.sleep(0.02)
    return needs_approval("pay", arguments["order"])


async def _screen(ctx, call):
    await asyncio.sleep(0.02)
    return "Not this one." if call.arguments.get("order", 1) % 13 == 0 else None


async def _review(ctx, call, output):
    await asyncio.sleep(0.1)


async def _check_input(ctx, text):
    await asyncio.sleep(0.3)
    return "Not that." if BLOCKED.fullmatch(text) else None


async def _check_reply(ctx, text):
    await asyncio.sleep(0.1)
    if text.endswith("!"):
        raise ModelRetry("Not so loud.")
    return None if text.startswith("{") else f"passed {re.search(r'[0-9]+', text)[0]}"


async def _instructions(name, ctx):
    """They depend on the time, so a second call in one turn would often give others."""
    await asyncio.sleep(0.1)
    return f"{name} in period {int(asyncio.get_running_loop().time() / 3)}"


class _Pool:
    def __init__(self):
        self._process, self.is_open = Process.current(), True
        self._rivals = vars(self._process).setdefault("pools", [])
        self._rivals.append(self)

    def problem(self):
        if self._process is not Process.current() or not self.is_open:
            return "a pool that is closed, or another process's"
        return "one of several pools" if sum(each.is_open for each in self._rivals) > 1 else ""


@asynccontextmanager
async def _lifespan():
    await asyncio.sleep(0.2)
    yield (pool := _Pool())
    pool.is_open = False


class _LifespansOfEachProcess(Lifespans):
    """Real processes each unpickle a registry. Simulated ones share it."""

    def __init__(self):
        pass

    @property
    def _open(self):
        return vars(Process.current()).setdefault("lifespans", {})

    @_open.setter
    def _open(self, value):
        vars(Process.current())["lifespans"] = value


@tool(timeout=10)
async def stamp(ctx: ToolContext, order: int) -> str:
    await ctx.files.awrite(f"stamps/{ctx.call_id}", f"Order {order}.")
    return await _LEDGER.get().work(ctx, "stamp", order)


@tool(effect="read")
async def peek(ctx: ToolContext, order: int) -> str:
    return f"{sum([len(await ctx.files.aread(path)) for path in await ctx.files.alist()])} bytes."


def _working(name, **options):
    async def work(ctx: ToolContext, order: int) -> str:
        return await _LEDGER.get().work(ctx, name, order)

    return tool(work, name=name, timeout=10, **options)


@tool(effect="read")
async def export(order: int) -> str:
    """Too long for the journal, so it becomes a blob."""
    return f"Rows of order {order}. ".ljust(33_000)


@tool(client=True)
async def ask_user(order: int) -> str: ...


@tool(timeout=10)
async def book(ctx: ToolContext, order: int) -> Deferred:
    return await _LEDGER.get().start_job(ctx, order)


async def ship(order: int) -> str: ...


class _RemoteTool(Tool):
    """Like a tool of an MCP server: it connects first, and judges its own failures."""

    async def run_remotely(self, arguments, context, begin):
        await asyncio.sleep(0.2)
        if arguments["order"] % 7 == 0:
            return ToolResult("The tool did not run. Its server is down.", "error")
        if not await begin():
            return None
        try:
            return ToolResult(await _LEDGER.get().work(context, self.name, arguments["order"]))
        except ValueError as error:
            return ToolResult(without_secrets(context, str(error)), "error")
        except OutcomeUnknown as error:
            return ToolResult(str(error), "uncertain")


class _ListOfCalls(CodeTool):
    """A script is JSON: for each call its tool, its arguments, and whether a failure is caught."""

    async def interpret(self, script):
        for name, arguments, caught in json.loads(script.source):
            await asyncio.sleep(0.05)
            # With no arguments it takes another course each time, as a real script might.
            fickle = {"order": -round(1000 * asyncio.get_running_loop().time())}
            try:
                await script.call(name, json.dumps(arguments or fickle))
            except CallFailed:
                if not caught:
                    return ToolResult("The script failed.", "error")
        return ToolResult("The script ended.")


class Answer(BaseModel):
    serial: int


RENEWS_AFTER = 20
BLOCKED = re.compile(r"\[input\d*3\]")
MAX_HANDOFFS = 2
PRICES = {"simulated": Prices(input=3, output=15), "spare": Prices(input=1, output=2)}
TOOLS = (
    _working("look", effect="read"),
    _working("save", effect="idempotent"),
    _working("mail"),
    _working("pay", verify=_find_payment, approval=_is_large),
    _working("refund", approval=True),
    export,
    ask_user,
)
_TOOLS_OF = {
    "workspace": workspace_tools(),
    "timers": timer_tools(),
    "slow": [book, _working("bake", background_after=0.05)],
    "code": [_ListOfCalls(1, 1 << 20, approval=False)],
    "claims": [
        _working("close", once_per=["order"]),
        _working("renew", once_per=["order"], once_for=RENEWS_AFTER, effect="idempotent"),
    ],
    "remote": [_RemoteTool(ship, timeout=10)],
    "files": [stamp, peek, Shell()],
}
_TIGHT = {"max_queued": 2, "max_steps": 2, "turn_timeout": 8, "max_crashes": 2}
_SHARED = {"max_tool_calls": 6, "max_turn_tokens": 1500, "max_parallel_agents": 2}
WRITES = ("mail", "pay", "refund", "book", "bake", "ship", "stamp")


def needs_approval(name, order):
    return name == "refund" or (name == "pay" and order % 3 == 0)


@cache
def registry(features=(), on_unknown="tell", hooked=False, **limits):
    """With "agents", the shop has a buyer, which has a porter. With "handoffs", a cashier."""
    tool_calls = "text" if "text calls" in features else "native"
    # Only a known provider is asked for structured output beside tools. No address is called.
    url = "https://api.anthropic.com/v1" if "typed" in features else "http://model.invalid/v1"
    own, spare = (
        Model(name, base_url=url, api_key="none", tool_calls=tool_calls, prices=prices)
        for name, prices in PRICES.items()
    )

    def define(name, below, without="", **more):
        tools = [*TOOLS, *(t for each in features for t in _TOOLS_OF.get(each, ())), *below]
        return Agent(
            name,
            model=own,
            fallback_models=[spare] if "fallbacks" in features else [],
            instructions=partial(_instructions, name) if "instructions" in features else name,
            tools=[each for each in tools if each.name != without],
            output_type=Answer if "typed" in features else None,
            limits=Limits(**limits, max_handoffs=MAX_HANDOFFS),
            on_unknown=on_unknown,
            lifespan=_lifespan if "lifespan" in features else None,
            **more,
        )

    hooks = {"before_tool": _screen, "after_tool": _review if features else None} if hooked else {}
    guards = (
        {"before_turn": _check_input, "after_reply": _check_reply} if "guards" in features else {}
    )
    below = []
    for name in ("porter", "buyer") if "agents" in features else ():
        below = [define(name, below, **hooks).as_tool(files="files" in features)]
    handoffs = [define("cashier", below, without="bake")] if "handoffs" in features else []
    with patch("rayagent.execution.registry.Lifespans", _LifespansOfEachProcess):
        return AgentRegistry([define(AGENT, below, handoffs=handoffs, **hooks, **guards)], {})


def random_features(random):
    """About two seeds in three have none."""
    share = random.choice([0, 0, 0, 0, 0, 0.2, 0.3, 0.45])
    rarity = {"agents": 1.5, "typed": 0.6, "remote": 0.6, "batch": 0.2, "secrets": 0.6}
    return tuple(each for each in FEATURES if random.random() < share * rarity.get(each, 1))


def random_registry(random, features):
    return registry(
        features,
        on_unknown=random.choice(["tell", "tell", "ask", "stop"]),
        hooked=random.random() < 0.3,
        approval_timeout=random.choice([None, 12]),
        compact_at_tokens=random.choice([None, 400 + 400 * len(features)]),
        background_after=random.choice([None, 0.5]) if "slow" in features else None,
        **random.choice([{}, _TIGHT, _SHARED] if features else [{}, _TIGHT]),
    )
