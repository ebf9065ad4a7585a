"""Sessions for code that is not async, such as a Flask view. Each method runs its namesake."""

import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from rayagent.agent import Agent
from rayagent.batches import Batch, Export, RowResult
from rayagent.client import Client
from rayagent.errors import ConfigError, Unavailable
from rayagent.handles import Session, Turn
from rayagent.loop_thread import LoopThread
from rayagent.runtime import Runtime

P = ParamSpec("P")
R = TypeVar("R")
_Method = Callable[Concatenate[Any, P], R]
_Async = Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]


class _Wrapper:
    def __init__(self, inner: Any, loop: Callable[[], LoopThread]) -> None:
        self._inner, self._loop = inner, loop

    def __repr__(self) -> str:
        return f"Blocking({self._inner!r})"

    def _namesake(self, method: Callable[..., Any]) -> Any:
        """By name, because a `Client` has methods of its own, and lacks some of a `Runtime`."""
        if not hasattr(self._inner, name := method.__name__):
            raise ConfigError(f"{name}() is not a method of a {type(self._inner).__name__}.")
        return getattr(self._inner, name)


def _waiting(method: _Async[P, R]) -> _Method[P, R]:
    @wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with _unless_closed():
            result: R = self._loop().wait(self._namesake(method)(*args, **kwargs))
            return result

    return call


def _iterating(method: _Method[P, AsyncIterator[R]]) -> _Method[P, Iterator[R]]:
    @wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        loop = self._loop()
        with _unless_closed():
            yield from loop.iterate(self._namesake(method)(*args, **kwargs))

    return call


def _giving(
    method: _Async[P, Any], wrapper: Callable[[Any, Callable[[], LoopThread]], R]
) -> _Method[P, R]:
    @wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wrapper(_waiting(method)(self, *args, **kwargs), self._loop)

    return call


def _wrapping(
    method: _Method[P, Any], wrapper: Callable[[Any, Callable[[], LoopThread]], R]
) -> _Method[P, R]:
    @wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self._loop()
        return wrapper(self._namesake(method)(*args, **kwargs), self._loop)

    return call


@contextmanager
def _unless_closed() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise Unavailable(
            "The runtime was closed during this call.", code="shutting_down"
        ) from None


class BlockingTurn(_Wrapper):
    def __init__(self, inner: Turn, loop: Callable[[], LoopThread]) -> None:
        super().__init__(inner, loop)
        self.id = inner.id

    events = _iterating(Turn.events)
    state = _waiting(Turn.state)
    wait = _waiting(Turn.wait)
    cancel = _waiting(Turn.cancel)
    diff = _waiting(Turn.diff)


def _session(inner: Session, loop: Callable[[], LoopThread]) -> "BlockingSession":
    return BlockingSession(inner, loop)


class BlockingSession(_Wrapper):
    def __init__(self, inner: Session, loop: Callable[[], LoopThread]) -> None:
        super().__init__(inner, loop)
        self.agent, self.id, self.tenant = inner.agent, inner.id, inner.tenant

    def turn(self, id: str) -> BlockingTurn:
        return BlockingTurn(self._inner.turn(id), self._loop)

    send = _giving(Session.send, BlockingTurn)
    regenerate = _giving(Session.regenerate, BlockingTurn)
    retry = _giving(Session.retry, BlockingTurn)
    fork = _giving(Session.fork, _session)
    events = _iterating(Session.events)
    import_messages = _waiting(Session.import_messages)
    messages = _waiting(Session.messages)
    image = _waiting(Session.image)
    trajectory = _waiting(Session.trajectory)
    status = _waiting(Session.status)
    approve = _waiting(Session.approve)
    deny = _waiting(Session.deny)
    respond = _waiting(Session.respond)
    settle = _waiting(Session.settle)
    schedule = _waiting(Session.schedule)
    timers = _waiting(Session.timers)
    cancel_timer = _waiting(Session.cancel_timer)
    files = _waiting(Session.files)
    file = _waiting(Session.file)
    put_file = _waiting(Session.put_file)
    upload_folder = _waiting(Session.upload_folder)
    download_folder = _waiting(Session.download_folder)
    delete_file = _waiting(Session.delete_file)
    move_to_background = _waiting(Session.move_to_background)
    cancel_call = _waiting(Session.cancel_call)
    compact = _waiting(Session.compact)
    resume = _waiting(Session.resume)
    delete = _waiting(Session.delete)


class BlockingBatch(_Wrapper):
    def __init__(self, inner: Batch, loop: Callable[[], LoopThread]) -> None:
        super().__init__(inner, loop)
        self.name, self.summary = inner.name, inner.summary
        self._results = loop().iterate(inner)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> RowResult:
        with _unless_closed():
            return next(self._results)

    groups = _iterating(Batch.groups)
    pause = _waiting(Batch.pause)
    resume = _waiting(Batch.resume)
    cancel = _waiting(Batch.cancel)


class BlockingExport(_Wrapper):
    def __init__(self, inner: Export, loop: Callable[[], LoopThread]) -> None:
        super().__init__(inner, loop)
        self.left_out, self.scorers = inner.left_out, inner.scorers

    __iter__ = _iterating(Export.__aiter__)
    write = _waiting(Export.write)
    dataset = _waiting(Export.dataset)


class Blocking(_Wrapper):
    """A `Runtime` or a `Client` without `await`. Make one for the process; threads can share it.

    It starts when it is first used, so it may be made before a server forks its workers. It closes
    when the process exits.
    """

    def __init__(self, runtime: Runtime | Client) -> None:
        if not isinstance(runtime, Runtime | Client):
            raise ConfigError("Pass a runtime or a client, as in Blocking(Runtime(agent)).")
        super().__init__(runtime, self._started)
        self._lock = threading.Lock()
        self._running: LoopThread | None = None
        self._pid = 0
        self._is_closed = False

    def start(self) -> Self:
        """Now, so that interrupted sessions are resumed before the first request comes."""
        self._is_closed = False
        self._started()
        return self

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            running, self._running, self._is_closed = self._running, None, True
            if running:
                try:
                    running.wait(self._inner.close())
                finally:
                    running.stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def session(self, agent: Agent | str, id: str, *, tenant: str | None = None) -> BlockingSession:
        self._started()
        return BlockingSession(self._inner.session(agent, id, tenant=tenant), self._loop)

    sessions = _iterating(Runtime.sessions)
    count = _waiting(Runtime.count)
    totals = _waiting(Runtime.totals)
    erase = _waiting(Runtime.erase)
    agents = _waiting(Client.agents)
    map = _wrapping(Runtime.map, BlockingBatch)
    export = _wrapping(Runtime.export, BlockingExport)

    def _started(self) -> LoopThread:
        if self._pid not in (0, os.getpid()):
            raise ConfigError(
                "This runtime was started before the process forked, and a thread does not survive "
                "that. Make it at import, but use it only in the workers."
            )
        if running := self._running:
            return running
        if self._is_closed:
            raise ConfigError("The runtime is closed. Use it inside its `with` block.")
        with self._lock:
            self._running = self._running or self._open()
            return self._running

    def _open(self) -> LoopThread:
        running = LoopThread("rayagent")
        try:
            running.wait(self._inner.__aenter__())
        except BaseException:
            running.stop()
            raise
        self._pid = os.getpid()
        # An ordinary exit handler runs after thread pools have shut down, and the store needs one.
        threading._register_atexit(self.close)  # type: ignore[attr-defined]
        return running
