"""A steady flow of turns of every kind, and what their clients saw of them."""

import asyncio
import math
import time
from dataclasses import dataclass, field
from itertools import count

from tests.chaos.client import Refused
from tests.support.bank import script, speak, together, use

OPEN_TURNS = 16
SESSIONS_IN_USE = 6
TURNS_A_SESSION = 10

SCRIPTS = {
    "read": lambda key: [together(use("look", key=f"{key}a"), use("look", key=f"{key}b"))],
    "write": lambda key: [use("pay", key=key, seconds=0.3)],
    "two writes": lambda key: [use("pay_blocking", key=f"{key}a"), use("pay", key=f"{key}b")],
    # Ten turns in a row, and so several sessions, would make the same payment.
    "claimed": lambda key: [use("pay_once", key=f"{key[:-1]}x", note=key)],
    "idempotent": lambda key: [use("upsert", key=key)],
    "approved": lambda key: [use("refund", key=key)],
    "denied": lambda key: [use("refund", key=key)],
    "streamed": lambda key: [speak(" ".join(f"{key}{n:02}" for n in range(12)), delay=0.03)],
    "cancelled": lambda key: [use("pay", key=key, seconds=0.3), speak("Far too long", delay=0.2)],
}


@dataclass
class Receipt:
    """A client's log of one input."""

    kind: str
    session: str
    input: str
    turn: str | None = None
    """Set once the input is acknowledged."""
    approved: list[str] = field(default_factory=list)
    streamed: list[dict] = field(default_factory=list)
    ending: dict | None = None
    refusal: str = ""


class Load:
    def __init__(self, client, ledger, random, name):
        self._client, self._ledger, self._random, self._name = client, ledger, random, name
        self.receipts = []
        self.ended = 0
        self.stuck = False

    async def run(self, is_enough, rate=math.inf):
        """Begin up to `rate` turns a second, until that is enough. Then see the open ones out."""
        began, places = time.monotonic(), asyncio.Semaphore(OPEN_TURNS)
        async with asyncio.TaskGroup() as turns:
            for number in count():
                await asyncio.sleep(began + number / rate - time.monotonic())
                await places.acquire()
                if is_enough() or self.stuck:
                    return
                turn = turns.create_task(self._run_turn(*self._plan(number)))
                turn.add_done_callback(lambda _: places.release())

    async def histories(self):
        sessions = sorted({each.session for each in self.receipts if each.turn})
        return {session: await self._client.history(session) for session in sessions}

    def _plan(self, number):
        # The sessions in use move on, so new ones keep being made, and each sleeps between turns.
        session = number // TURNS_A_SESSION + self._random.randrange(SESSIONS_IN_USE)
        kind = self._random.choice(list(SCRIPTS))
        text = script(*SCRIPTS[kind](f"{self._name}-{number}"))
        self.receipts.append(receipt := Receipt(kind, f"{self._name}-{session}", text))
        return receipt, self._random.uniform(0, 0.6)

    async def _run_turn(self, receipt, cancel_after):
        client, session = self._client, receipt.session
        try:
            receipt.turn = await client.send(session, receipt.input, self._ledger.metadata)
            if receipt.kind == "streamed":
                receipt.streamed = await client.follow(session, receipt.turn)
            elif receipt.kind == "cancelled":
                await asyncio.sleep(cancel_after)
                await client.cancel(session, receipt.turn)
            elif receipt.kind in ("approved", "denied"):
                await self._decide(receipt)
            receipt.ending = await client.wait(session, receipt.turn)
            self.ended += 1
        except Refused as refusal:
            receipt.refusal, self.stuck = str(refusal), True
        except TimeoutError:
            self.stuck = True

    async def _decide(self, receipt):
        client, session = self._client, receipt.session
        for pending in (await client.wait(session, receipt.turn))["pending"]:
            if receipt.kind == "approved":
                receipt.approved.append(pending["call_id"])
                await client.approve(session, pending["call_id"])
            else:
                await client.deny(session, pending["call_id"])
