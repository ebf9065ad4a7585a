"""Writes `store/`, and beside it what it holds: `python -m tests.release.write_store`.

A released store stands for users' data, so it is never written again.
"""

import asyncio
import json
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from rayagent import (
    Agent,
    Deferred,
    Image,
    Limits,
    OutcomeUnknown,
    Runtime,
    code_tool,
    tool,
)
from rayagent.core.results import Interruption
from rayagent.execution.local import LocalCalls
from rayagent.execution.work import Waiting
from rayagent.testing import ScriptedModel, call, cut, http_error, stall
from tests.release.stored import CONTENTS, MILESTONES, STORE, contents, milestones_text, refund
from tests.support.waiting import until

_NOT_IN_OUR_TIME = datetime(2125, 1, 1, tzinfo=UTC)
"""A timer can be at most a hundred years away."""


@tool(effect="read")
def stock(item: str) -> int:
    """Count an item."""
    return 3


@tool(effect="read")
def scan(page: int) -> str:
    """Read a page, on a GPU."""
    return "An invoice."


@tool
def ship(order: int) -> str:
    """Ship an order."""
    raise OutcomeUnknown("The carrier hung up.")


@tool
def engrave(text: str) -> Deferred:
    """Start an engraving."""
    return Deferred("job-1")


@tool(client=True)
def ask(question: str) -> str:
    """Ask the customer."""


class CallsAsOnRay(LocalCalls):
    """The first scan loses its worker, and the next waits for a GPU."""

    lost_one = False

    async def run(self, work, emit):
        if work.tool == scan.name:
            if not self.lost_one:
                self.lost_one = True
                return Interruption("lost", True, "The tool's process died.")
            emit(Waiting("Waiting for 1 GPU."))
        return await super().run(work, emit)


class Shop:
    """A runtime, and the script of its model."""

    def __init__(self, scripted):
        self.scripted = scripted
        packer = Agent("packer", model=scripted.model(), tools=[ship, refund])
        tools = [stock, scan, ship, engrave, ask, refund, code_tool(), packer]
        self.agent = Agent("shop", model=scripted.model(), tools=tools, version="1")

    def open(self, store):
        self.runtime = Runtime(self.agent, store=store, local=True, sweep=False)
        return self.runtime

    def session(self, id):
        return self.runtime.session(self.agent, id)

    async def talk(self, session, input, *steps, **options):
        self.scripted.add(*steps)
        turn = await session.send(input, **options)
        state = await turn.wait(timeout=60)
        assert state.status != "failed", state.error
        return turn, state

    async def stall(self, begin):
        """Returns once what `begin` starts is waiting for the model, and that is stored."""
        asked = len(self.scripted.requests)
        self.scripted.add(stall())
        begun = await begin
        await until(lambda: len(self.scripted.requests) > asked)
        return begun


async def at_rest(session):
    async def is_idle():
        return (await session.status()).status == "idle"

    await until(is_idle)


async def a_long_conversation(shop):
    """Long enough for a snapshot. It is forked, and ends on a question that nobody answers."""
    session = shop.session("customer")
    await shop.talk(
        session,
        ["My théière arrived like this. ☕", Image(b"\x89PNG\r\n\x1a\n\x00\xff")],
        cut("I am sorry "),
        "to see that.",
        request_id="first",
        metadata={"tenant": "acme"},
        context={"page": "Orders"},
    )
    await session.put_file("notes/order.txt", "Order 7\r\nOne teapot\n")
    await session.put_file("draft.txt", "Dear Sir")
    await session.delete_file("draft.txt")
    await shop.talk(session, "Read my invoice.", call("scan", page=1), "It is an invoice.")
    await shop.talk(session, "Send another.", call("ship", order=7), "It may have shipped.")

    turn, state = await shop.talk(session, "In another colour?", call("ask", question="Which?"))
    await session.send("And a lid.", when_busy="steer")
    shop.scripted.add("Blue, with a lid.")
    await session.respond(state.pending[0].call_id, "Blue.", by="ada")
    await turn.wait()

    shop.scripted.add(http_error(400), "The teapot of order 7 is broken.")
    await session.compact()
    await session.compact()
    await session.fork("Fork of customer")
    await session.schedule("Ask for a review.", at=_NOT_IN_OUR_TIME)
    await shop.talk(session, "Refund it.", call("refund", order=7, cents=4200))


async def long_work(shop):
    session = shop.session("workshop")
    script = call("run_code", code='print(stock("lid") + stock("pot"))')
    await shop.talk(session, "Count.", script, "Six.")
    await shop.talk(
        session, "Again.", call("stock", item="lid"), "Three lids.", limits=Limits(max_steps=1)
    )

    await shop.talk(session, "Engrave it.", call("engrave", text="Ada"), "Started.")
    await session.cancel_call((await session.status()).background[0].call_id)
    await at_rest(session)

    yearly = await session.schedule("Take stock.", cron="0 9 1 1 *", timezone="Europe/Paris")
    await session.cancel_timer(yearly)
    shop.scripted.add("Awake.")
    await session.schedule("Wake up.", delay=0.01)

    async def answered():
        return (await session.messages())[-1].content == "Awake."

    await until(answered)
    await at_rest(session)


async def a_family(shop):
    session = shop.session("family")
    packing = call("packer", task="Ship order 8.")
    await shop.talk(session, "Ship it.", packing, call("ship", order=8), "Unsure.", "It may have.")
    effect = (await session.status()).unknown_effects[0]
    await session.settle(effect.call_id, True, by="grace", reason="The carrier confirmed it.")

    refunding = call("packer", task="Refund order 8.")
    turn, _ = await shop.talk(session, "Refund it.", refunding, call("refund", order=8, cents=1))
    await turn.cancel()
    await at_rest(session)


async def a_deletion(shop):
    session = shop.session("reused")
    await shop.talk(session, "Forget this.", "I will.")
    await session.delete()
    await shop.talk(session, "Hello.", "Hello.", request_id="hello")


async def write(shop, folder):
    """Returns the store. The last turn is handed over once, and then loses its owner."""
    first, crashed = folder / "first", folder / "crashed"
    async with shop.open(first):
        for story in (a_long_conversation, long_work, a_family, a_deletion):
            await story(shop)
        turn = await shop.stall(shop.session("moved").send("Think hard."))
    async with shop.open(first):
        await shop.stall(shop.session("moved").resume())
        await shop.session("moved").status()
        shutil.copytree(first, crashed, ignore=shutil.ignore_patterns("leases", ".*"))
    async with shop.open(crashed):
        shop.scripted.add("Done.")
        await shop.session("moved").resume()
        await shop.session("moved").turn(turn.id).wait(timeout=60)
    return crashed


def _one_record_a_line(sessions):
    def dump(part, indent):
        if isinstance(part, list) and part:
            lines = [dump(each, "") for each in part]
            return "[\n" + ",\n".join(f"{indent}  {line}" for line in lines) + f"\n{indent}]"
        return json.dumps(part, ensure_ascii=False)

    blocks = [
        f"  {json.dumps(name)}: {{\n"
        + ",\n".join(f'    "{key}": {dump(part, "    ")}' for key, part in session.items())
        + "\n  }"
        for name, session in sessions.items()
    ]
    return "{\n" + ",\n".join(blocks) + "\n}\n"


async def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel(context_window=100_000) as scripted,
        patch("rayagent.session.local.LocalCalls", CallsAsOnRay),
    ):
        store = await write(Shop(scripted), Path(folder))
        # A lease names its machine.
        shutil.copytree(store, STORE, ignore=shutil.ignore_patterns("leases"))
        async with Runtime(store=store) as runtime:
            CONTENTS.write_text(_one_record_a_line(await contents(runtime)), encoding="utf-8")
    MILESTONES.write_text(milestones_text(), encoding="utf-8")


if __name__ == "__main__":
    if STORE.exists():
        sys.exit(f"{STORE} exists. Remove it first, and only if no release has had it.")
    asyncio.run(main())
