"""The calling end."""

import asyncio
import itertools
import logging
import pickle
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from rayagent.concurrency import SilenceTimer, take_error
from rayagent.rpc.messages import SILENCE, Died, Disconnected, Request, Response, encode_requests

logger = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

_IN_FLIGHT = 2
"""One message that the server holds open, and one that tells it of new requests."""
_CUT_OFF_AFTER = 1.0


class Transport(Protocol):
    """The way to one process."""

    async def exchange(
        self, channel: str, number: int, established: bool, requests: bytes
    ) -> bytes | None:
        """Call its `Server.exchange`. Raises `Disconnected`, or `Died` if that is certain."""

    async def until_in_cluster(self) -> None:
        """Return at once, unless this process is cut off from the cluster."""

    async def kill(self) -> None:
        """End the process. One that is set to restart does."""


class Client(Generic[S]):
    """Calls the methods of an `S` in another process, as in `client.call(Directory.place, at)`.

    A method that streams takes `emit`, by name and last. After a failure the next call connects
    anew.

    Args:
        kill_if_silent: Kill a server that has answered before, and then falls silent.
        start_timeout: Kill one that takes this long to give its first answer.
    """

    def __init__(
        self,
        transport: Transport,
        *,
        kill_if_silent: bool = False,
        start_timeout: float | None = None,
    ) -> None:
        self.transport = transport
        self._silence = SILENCE if kill_if_silent else None
        self._start_timeout = start_timeout
        self._numbers = itertools.count()
        self._calls: dict[int, tuple[asyncio.Future[Any], Callable[[Any], None] | None]] = {}
        self._requests: list[Request] = []
        self._in_flight: deque[asyncio.Task[bytes | None]] = deque()
        self._reader: asyncio.Task[None] | None = None
        self._heard_at: float | None = None
        self._open_channel()

    async def call(
        self, method: Callable[Concatenate[S, P], Awaitable[R]], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Cancelling this cancels the method."""
        emit = cast("Callable[[Any], None] | None", kwargs.pop("emit", None))
        assert not kwargs, "Only emit is passed by name."
        arguments = pickle.dumps(args)
        number, result = next(self._numbers), asyncio.get_running_loop().create_future()
        self._calls[number] = result, emit
        self._queue(Request(number, method.__name__, arguments, emit is not None))
        try:
            return cast(R, await result)
        finally:
            if self._calls.pop(number, None):
                self._queue(Request(number, None))

    def tell(
        self, method: Callable[Concatenate[S, P], Awaitable[Any]], *args: P.args, **_: P.kwargs
    ) -> None:
        """A call whose result, or loss, does not matter."""
        self._queue(Request(next(self._numbers), method.__name__, pickle.dumps(args)))

    def _open_channel(self) -> None:
        self._channel, self._sent, self._established = secrets.token_hex(8), 0, False

    def _queue(self, request: Request) -> None:
        if not self._requests:
            asyncio.get_running_loop().call_soon(self._send)
        self._requests.append(request)

    def _send(self) -> None:
        needs_poll = self._calls and not self._in_flight
        if not (self._requests or needs_poll) or len(self._in_flight) >= _IN_FLIGHT:
            return
        if self._reader is None:
            # The server may be about to forget a channel that has been unused for this long.
            if asyncio.get_running_loop().time() - (self._heard_at or 0) > SILENCE / 2:
                self._open_channel()
            self._reader = asyncio.create_task(self._read())
        requests, self._requests = encode_requests(self._requests), []
        sending = self.transport.exchange(self._channel, self._sent, self._established, requests)
        self._in_flight.append(task := asyncio.create_task(sending))
        task.add_done_callback(take_error)  # After one failure, nobody awaits the other message.
        self._sent += 1

    async def _read(self) -> None:
        try:
            while self._in_flight:
                responses = await self._next_answer()
                self._in_flight.popleft()
                self._heard_at, self._established = asyncio.get_running_loop().time(), True
                for response in responses:
                    self._deliver(response)
                if responses:
                    await asyncio.sleep(0)  # The calls that they lead to can share a message.
                self._send()
        except Exception as error:
            self._fail_all(error)
        finally:
            self._reader = None

    async def _next_answer(self) -> list[Response]:
        answer = self._in_flight[0]
        timeout = self._start_timeout if self._heard_at is None else self._silence
        if timeout and await self._stays_silent(answer, timeout):
            await self.transport.kill()
            raise Died(f"It gave no answer for {timeout:g} s.")
        if (data := await answer) is None:
            raise Disconnected("It has restarted, or has given up on this caller.")
        return cast("list[Response]", pickle.loads(data))

    async def _stays_silent(self, answer: asyncio.Task[bytes | None], seconds: float) -> bool:
        """To a process that is cut off, every server seems silent, so that time does not count."""
        clock, over = asyncio.get_running_loop().time, asyncio.Event()
        answer.add_done_callback(lambda _: over.set())
        while not answer.done():
            over.clear()
            timer = SilenceTimer(seconds, over.set)
            await over.wait()
            timer.cancel()
            if not answer.done():
                asked_at = clock()
                await self.transport.until_in_cluster()
                if clock() - asked_at < _CUT_OFF_AFTER:
                    return not answer.done()
        return False

    def _deliver(self, response: Response) -> None:
        number, kind, value = response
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

    def _fail_all(self, error: Exception) -> None:
        if not isinstance(error, Disconnected):
            logger.exception("A call to another process failed.")
            error = Disconnected(repr(error))
        calls, self._calls, self._requests = self._calls, {}, []
        if isinstance(error, Died):  # A successor under its name gets the time to start.
            self._heard_at = None
        self._in_flight.clear()
        self._open_channel()
        for result, _ in calls.values():
            if not result.done():
                own = type(error)(*error.args)  # Each caller adds to the traceback of its own.
                own.__cause__ = error.__cause__
                result.set_exception(own)
