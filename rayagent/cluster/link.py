"""Many concurrent, cancellable, streaming calls to an actor, over few Ray messages.

Each message carries the orders that have piled up, and is answered with the news that has. It
stays open until there is news or the next message arrives, so a lone call costs one round trip.
"""

import asyncio
import itertools
import logging
import pickle
import secrets
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, cast

import ray
from ray.exceptions import RayError

from rayagent.cluster.switchboard import ABANDONED_AFTER, News, Order

logger = logging.getLogger(__name__)

_IN_FLIGHT = 2
SILENCE = 20.0
"""An actor that has not answered for this long is frozen."""


class LinkLost(Exception):
    """The call may or may not have been carried out."""


class Link:
    """The caller's end. With `silence`, an actor that falls silent for that long is killed."""

    def __init__(self, actor: Any, silence: float | None = None) -> None:
        self.actor = actor
        self._silence = silence
        self._numbers = itertools.count()
        self._calls: dict[int, tuple[asyncio.Future[Any], Callable[[Any], None] | None]] = {}
        self._orders: list[Order] = []
        self._in_flight: deque[asyncio.Future[bytes | None]] = deque()
        self._reader: asyncio.Task[None] | None = None
        self._heard_at: float | None = None
        self._new_line()

    async def call(
        self, method: str, *arguments: Any, emit: Callable[[Any], None] | None = None
    ) -> Any:
        packed = pickle.dumps(arguments)  # Each call's own, so that a bad one fails alone.
        number, result = next(self._numbers), asyncio.get_running_loop().create_future()
        self._calls[number] = result, emit
        self._order(Order(number, method, packed, emit is not None))
        try:
            return await result
        finally:
            if self._calls.pop(number, None):
                self._order(Order(number, None))

    def tell(self, method: str, *arguments: Any) -> None:
        """A call whose result, or loss, does not matter."""
        self._order(Order(next(self._numbers), method, pickle.dumps(arguments)))

    def _new_line(self) -> None:
        self._line, self._sent, self._established = secrets.token_hex(8), 0, False

    def _order(self, order: Order) -> None:
        if not self._orders:
            asyncio.get_running_loop().call_soon(self._send)
        self._orders.append(order)

    def _send(self) -> None:
        needs_poll = self._calls and not self._in_flight
        if not (self._orders or needs_poll) or len(self._in_flight) >= _IN_FLIGHT:
            return
        if self._reader is None:
            quiet_for = asyncio.get_running_loop().time() - (self._heard_at or 0)
            if quiet_for > ABANDONED_AFTER / 2:
                self._new_line()
            self._reader = asyncio.create_task(self._read())
        orders, self._orders = pickle.dumps(self._orders), []
        self._in_flight.append(asyncio.wrap_future(self._submit(orders)))
        self._sent += 1

    def _submit(self, orders: bytes) -> Future[bytes | None]:
        # With Ray shut down, a remote call would quietly start another.
        if ray.is_initialized():
            with suppress(RayError):
                sent = self.actor.exchange.remote(self._line, self._sent, self._established, orders)
                return cast("Future[bytes | None]", sent.future())
        refused: Future[bytes | None] = Future()
        refused.set_result(None)
        return refused

    async def _read(self) -> None:
        try:
            while self._in_flight:
                news = await self._next_answer()
                self._in_flight.popleft()
                self._heard_at, self._established = asyncio.get_running_loop().time(), True
                for each in news:
                    self._deliver(each)
                if news:
                    await asyncio.sleep(0)  # What the news leads to can go in the next message.
                self._send()
        except Exception as error:
            self._lose(error)
        finally:
            self._reader = None

    async def _next_answer(self) -> list[News]:
        answer = self._in_flight[0]
        if self._silence and self._heard_at:
            # In two halves, so that a pause of our own process does not count against the actor.
            for _ in range(2):
                await asyncio.wait([answer], timeout=self._silence / 2)
            if not answer.done():
                ray.kill(self.actor, no_restart=False)
                raise LinkLost("the actor fell silent")
        if (data := await answer) is None:
            raise LinkLost("the actor does not know this line")
        return cast("list[News]", pickle.loads(data))

    def _deliver(self, news: News) -> None:
        number, kind, value = news
        result, emit = self._calls.get(number, (None, None))
        if result is None or result.done():
            return
        if kind == "signal" and emit:
            emit(value)
            return
        del self._calls[number]
        if kind == "result":
            result.set_result(value)
        else:
            result.set_exception(value)

    def _lose(self, error: Exception) -> None:
        if not isinstance(error, RayError | LinkLost):
            logger.exception("A link to an actor failed.")
        calls, self._calls, self._orders, self._heard_at = self._calls, {}, [], None
        while self._in_flight:
            self._in_flight.pop().add_done_callback(
                lambda each: each.cancelled() or each.exception()
            )
        self._new_line()
        for result, _ in calls.values():
            if not result.done():
                lost = LinkLost(str(error))
                lost.__cause__ = error
                result.set_exception(lost)
