"""The answering end."""

import asyncio
import logging
import pickle
from dataclasses import dataclass, field
from functools import partial

from rayagent.concurrency import Notifier, SilenceTimer, abandon
from rayagent.errors import RayAgentError
from rayagent.rpc import batching
from rayagent.rpc.messages import POLL, SILENCE, Refusal, Request, Response, decode_requests

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Channel:
    """One client's calls, and the responses that it has yet to fetch."""

    expected: int = 0
    """The number of its next message."""
    calls: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    responses: list[Response] = field(default_factory=list)
    latest: dict[int, int] = field(default_factory=dict)
    """Where in `responses` each call's last one is."""
    due: bool = False
    changed: Notifier = field(default_factory=Notifier)
    batch_timer: asyncio.TimerHandle | None = None
    expiry: SilenceTimer | None = None

    def add(self, response: Response, urgent: bool) -> None:
        number, kind, value = response
        index = self.latest.get(number)
        if index is not None and (both := batching.joined(self.responses[index][2], value)):
            self.responses[index] = number, kind, both
        else:
            self.latest[number] = len(self.responses)
            self.responses.append(response)
        if urgent:
            self.fall_due()
        elif self.batch_timer is None:
            loop = asyncio.get_running_loop()
            self.batch_timer = loop.call_later(batching.INTERVAL, self.fall_due)

    def fall_due(self) -> None:
        self.due = True
        self.changed.notify()

    def take(self) -> list[Response]:
        if self.batch_timer:
            self.batch_timer.cancel()
        taken, self.responses, self.latest = self.responses, [], {}
        self.due, self.batch_timer = False, None
        return taken


class Server:
    """Answers calls to the async methods of `target`. A client that falls silent has its calls
    cancelled."""

    def __init__(self, target: object) -> None:
        self._target = target
        self._channels: dict[str, _Channel] = {}

    async def exchange(
        self, name: str, number: int, established: bool, orders: bytes
    ) -> bytes | None:
        """Take the encoded requests in `orders`, and return the responses that are due.

        None if the client believes in a channel that is not here, so that its calls are lost.
        """
        if established and name not in self._channels:
            return None
        if name not in self._channels:
            self._channels[name] = _Channel()
            self._expect_more(name)
        channel = self._channels[name]
        if channel.expected < number and not await self._is_next(name, number):
            return None
        channel.expected += 1
        channel.changed.notify()
        if channel.expiry:
            channel.expiry.cancel()
        for request in decode_requests(orders):
            self._take(channel, request)
        if channel.calls and not channel.due:
            await channel.changed.wait(POLL)
        if channel.expected > number + 1:  # The later message takes the responses.
            return pickle.dumps([])
        self._expect_more(name)
        return pickle.dumps(channel.take())

    async def _is_next(self, name: str, number: int) -> bool:
        """Wait for the earlier message, since an async Ray actor may start calls in any order.

        It never comes if it went to a channel that has since expired. The client must hear that
        before it takes this process for frozen.
        """
        channel = self._channels[name]
        await channel.changed.wait_for(lambda: channel.expected >= number, POLL)
        return channel.expected >= number and self._channels.get(name) is channel

    def _take(self, channel: _Channel, request: Request) -> None:
        if request.method:
            channel.calls[request.call] = asyncio.create_task(self._answer(channel, request))
        elif task := channel.calls.pop(request.call, None):
            abandon(task)

    async def _answer(self, channel: _Channel, request: Request) -> None:
        def emit(signal: object) -> None:
            channel.add((request.call, "signal", signal), urgency.is_urgent(signal))

        urgency = batching.Urgency()
        response: Response
        try:
            method = getattr(self._target, str(request.method))
            call = partial(method, emit=emit) if request.streams else method
            response = request.call, "result", await call(*pickle.loads(request.arguments))
        except (RayAgentError, Refusal) as error:
            response = request.call, "error", error
        except Exception as error:
            logger.exception("%s failed.", request.method)
            message = f"An actor failed with {error!r}. Its log has the details."
            response = request.call, "error", RayAgentError(message, code="internal_error")
        channel.calls.pop(request.call, None)
        channel.add(response, urgent=True)

    def _expect_more(self, name: str) -> None:
        self._channels[name].expiry = SilenceTimer(SILENCE, partial(self._close, name))

    def _close(self, name: str) -> None:
        channel = self._channels.pop(name)
        channel.changed.notify()
        for task in channel.calls.values():
            abandon(task)
