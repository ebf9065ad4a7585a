"""An event loop on virtual time, whose callbacks belong to processes that can pause and die."""

import asyncio
import heapq
from collections import deque
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from itertools import count

_PROCESS = ContextVar("process")
_MAX_CALLBACKS = 2_000_000


class Stuck(Exception):
    """The run can go no further, or goes round without end."""


class Gone(Exception):
    """The process died before it answered."""


class Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments, self.context = function, arguments, context

    def cancel(self):
        self.function = None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.errors = []
        self._now = 0.0
        self._ready, self._timers, self._order = deque(), [], count()
        self._held = []
        # Kept to the end. Were a dead process's task collected, its `finally` blocks would run.
        self._tasks = []

    def time(self):
        return self._now

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_soon(self, function, *arguments, context=None):
        callback = Callback(function, arguments, context or copy_context())
        self._ready.append(callback)
        return callback

    def call_at(self, when, function, *arguments, context=None):
        callback = Callback(function, arguments, context or copy_context())
        heapq.heappush(self._timers, (when, next(self._order), callback))
        return callback

    def call_later(self, delay, function, *arguments, context=None):
        return self.call_at(self._now + delay, function, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def run_in_executor(self, _executor, function, *arguments):
        """In place of a thread, in a later turn of the loop."""

        async def call():
            return function(*arguments)

        return self.create_task(call())

    def create_task(self, coroutine, *, name=None, context=None):
        context = context or copy_context()
        task = asyncio.Task(coroutine, loop=self, name=name, context=context)
        self._tasks.append((task, context[_PROCESS]))
        return task

    def call_exception_handler(self, context):
        """Called by the garbage collector, so at no fixed moment. `run` looks for itself."""

    def release_held(self):
        """Give the callbacks of stopped processes another chance."""
        self._ready.extend(self._held)
        self._held.clear()

    def run(self, coroutine, max_callbacks=_MAX_CALLBACKS):
        asyncio._set_running_loop(self)
        try:
            main = Process(self, "test").spawn(coroutine)
            self._run_until(main, max_callbacks)
            result = main.result()
            self.errors += [
                task.exception()
                for task, process in self._tasks
                if task._log_traceback and not process.dead  # "Exception was never retrieved".
            ]
            return result
        finally:
            self._discard_tasks()
            asyncio._set_running_loop(None)

    def _run_until(self, main, max_callbacks):
        ready, timers = self._ready, self._timers
        for _ in range(max_callbacks):
            if main.done():
                return
            if ready:
                callback = ready.popleft()
            elif timers:
                when, _, callback = heapq.heappop(timers)
                self._now = max(self._now, when)
            else:
                raise Stuck("Everything waits for something else.")
            process = callback.context[_PROCESS]
            if callback.function is None:
                continue
            if process.paused or process.dead:
                self._held.append(callback)
                continue
            try:
                callback.context.run(callback.function, *callback.arguments)
            except Exception as error:
                self.errors.append(error)
        raise Stuck(f"Still running after {self._now:.0f} s.")

    def _discard_tasks(self):
        """Let every task unwind. Time has stopped, so no request of theirs lands."""
        self.release_held()
        while tasks := [task for task, _ in self._tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            while self._ready:
                callback = self._ready.popleft()
                with suppress(Exception):
                    callback.context.run(callback.function, *callback.arguments)


class Process:
    """Whatever its code starts belongs to it. Once it is dead, none of that runs again."""

    def __init__(self, loop, name, owner=None):
        self.name, self.owner = name, owner
        self.dead = self.paused = False
        self._loop = loop
        self._callers = []
        self._context = Context()
        self._context.run(_PROCESS.set, self)

    @staticmethod
    def current():
        return _PROCESS.get()

    def run(self, function, *arguments, **options):
        return self._context.copy().run(function, *arguments, **options)

    def post(self, function, *arguments, delay=0):
        self._loop.call_later(delay, function, *arguments, context=self._context)

    def spawn(self, coroutine):
        return self._loop.create_task(coroutine, context=self._context.copy())

    async def call(self, coroutine):
        """Run a coroutine here for another process, which gets `Gone` if this one dies."""
        task, over = self.spawn(coroutine), asyncio.Event()
        task.add_done_callback(partial(_hand_back, over), context=self._context)
        self._callers.append(over)
        try:
            if not self.dead:
                await over.wait()
        finally:
            self._callers.remove(over)
            self.post(task.cancel)
        if self.dead:
            raise Gone(self.name)
        return task.result()

    def crash(self):
        self.dead = True
        for over in self._callers:
            over.set()

    def pause(self):
        self.paused = True

    def resume(self):
        self.paused = False
        self._loop.release_held()


def _hand_back(over, task):
    if not task.cancelled():
        task.exception()  # It is the caller's business now, even if the caller has left.
    over.set()
