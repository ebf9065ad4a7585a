"""A runtime's end of a deployment. It talks straight to the session actors that it knows."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from rayagent.concurrency import Tasks
from rayagent.core.api.schemas import SessionStatus, TurnState
from rayagent.core.commands import Address, Command, Control, Send, WithSecrets
from rayagent.errors import RayAgentError, Unavailable
from rayagent.placement import keys
from rayagent.placement.interfaces import RETRY_PAUSE, Cluster, DirectoryCalls, KeyChange, KeyTable
from rayagent.placement.session_actor import SessionActor
from rayagent.rpc import Client, Disconnected
from rayagent.session.feed import Cursor, Page
from rayagent.session.interfaces import FleetMethod, NotHere

P = ParamSpec("P")
R = TypeVar("R")
_Method = Callable[Concatenate[SessionActor, Address, P], Awaitable[R]]

_ROUTES_KEPT = 20_000
_START_TIMEOUT = 120.0
_CONTROL_WAITS = 1.0
_DIRECTORY_TRIES = 300


class Router:
    """`Hosting` on a cluster. `pack` pickles credentials, which may hold code."""

    def __init__(
        self, cluster: Cluster, client_id: str, sweep: bool, pack: Callable[[object], bytes]
    ) -> None:
        self.cluster, self._id, self._sweep, self._pack = cluster, client_id, sweep, pack
        self._directory = Client[DirectoryCalls](
            cluster.start_directory(), kill_if_silent=True, start_timeout=_START_TIMEOUT
        )
        self._actors: dict[str, Client[SessionActor]] = {}
        self._routes: dict[Address, str] = {}
        self._keys: KeyTable = {}
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._closed, self._tasks = False, Tasks()
        self._tasks.keep_running(self._keep_alive)

    async def submit(self, address: Address, command: Command) -> str:
        if self._closed or not self.cluster.is_connected:
            raise Unavailable(
                "The runtime is closed, or has left its Ray cluster. The request may have been "
                "stored; send it again with the same request id."
            )
        if isinstance(command, WithSecrets) and command.keys:
            command = replace(
                command, keys={id: self._pack(key) for id, key in command.keys.items()}
            )
        try:
            name = self._routes.get(address) or await self._place(address, command)
            if name is None:
                return await self._directory.call(DirectoryCalls.store_for, address, command)
            return await self._ask(name, SessionActor.submit, address, command)
        except Disconnected:
            raise NotHere from None

    async def read(self, address: Address, cursor: Cursor, wait: float) -> Page | None:
        return await self._if_awake(SessionActor.read, address, cursor, wait)

    async def turn(self, address: Address, turn_id: str, wait: float) -> TurnState | None:
        return await self._if_awake(SessionActor.turn, address, turn_id, wait)

    async def status(self, address: Address) -> SessionStatus | None:
        return await self._if_awake(SessionActor.status, address)

    async def until_awake(self, address: Address, timeout: float) -> None:
        try:
            await self._directory.call(DirectoryCalls.find, address, timeout)
        except Disconnected:
            await asyncio.sleep(min(timeout, RETRY_PAUSE))

    async def fleet(self, method: FleetMethod[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        assert not kwargs, "RPC carries only positional arguments."
        for _ in range(_DIRECTORY_TRIES):
            if self._closed or not self.cluster.is_connected:
                break
            with suppress(Disconnected):
                answer: R = await self._directory.call(DirectoryCalls.fleet, method, args)
                return answer
            await asyncio.sleep(RETRY_PAUSE)
        raise Unavailable("The runtime is closed, or cannot reach its directory. Try again.")

    async def close(self, hand_over: bool = False) -> None:
        self._closed = True
        self._tasks.cancel()
        self._keys.clear()
        with suppress(Disconnected):
            await self._directory.call(DirectoryCalls.leave, self._id, hand_over)

    async def _place(self, address: Address, command: Command) -> str | None:
        """None if the command must do without a place."""
        if not isinstance(command, Control):
            in_batch = isinstance(command, Send) and command.source == "batch"
            return await self._directory.call(DirectoryCalls.place, address, in_batch)
        try:
            async with asyncio.timeout(_CONTROL_WAITS):
                return await self._directory.call(DirectoryCalls.place, address)
        except TimeoutError:
            return await self._directory.call(DirectoryCalls.find, address, 0)
        except Unavailable as refusal:
            if refusal.code != "overloaded":
                raise
        return None

    async def _keep_alive(self) -> None:
        def hear(change: KeyChange | None) -> None:
            if change:
                keys.apply(self._keys, change)
            elif not self.ready.done():
                self.ready.set_result(None)

        while self.cluster.is_connected:
            try:
                keep_alive = DirectoryCalls.keep_alive
                await self._directory.call(keep_alive, self._id, self._sweep, self._keys, emit=hear)
            except (Disconnected, RayAgentError) as error:
                # A transport gives the cause if the directory itself cannot start.
                fault = error.__cause__ if isinstance(error, Disconnected) else error
                if not self.ready.done() and isinstance(fault, RayAgentError):
                    return self.ready.set_exception(fault)
            await asyncio.sleep(RETRY_PAUSE)
        return None

    async def _if_awake(
        self, method: _Method[P, R], address: Address, *args: P.args, **kwargs: P.kwargs
    ) -> R | None:
        for _ in range(2):  # The route we knew may be out of date.
            with suppress(NotHere, Disconnected):
                name = self._routes.get(address)
                name = name or await self._directory.call(DirectoryCalls.find, address, 0)
                return await self._ask(name, method, address, *args, **kwargs) if name else None
        return None

    async def _ask(
        self, name: str, method: _Method[P, R], address: Address, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        if address not in self._routes and len(self._routes) >= _ROUTES_KEPT:
            self._routes.clear()
            self._actors.clear()
        self._routes[address] = name
        if name not in self._actors:
            self._actors[name] = Client(self.cluster.find(name))
        try:
            return await self._actors[name].call(method, address, *args, **kwargs)
        except (NotHere, Disconnected) as error:
            self._routes.pop(address, None)
            if isinstance(error, Disconnected):
                self._actors.pop(name, None)
            raise
