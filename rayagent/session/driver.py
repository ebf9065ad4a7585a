"""The loop of one session: decide, commit, act. Recovery is this loop, begun on a loaded state."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rayagent.concurrency import Notifier, take_error
from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.commands import Address, Command
from rayagent.core.fold import apply
from rayagent.core.limits import Limits
from rayagent.core.replies import Delta
from rayagent.core.rules import handling, ownership, requests, rollouts, turns
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import CallState, State
from rayagent.errors import RayAgentError, Unavailable
from rayagent.execution.resolved_agent import ResolvedAgent
from rayagent.session import jobs
from rayagent.session.committer import Committer
from rayagent.session.dependencies import Dependencies, Executor
from rayagent.session.feed import Feed, Live
from rayagent.session.interfaces import NotHere
from rayagent.session.jobs import claims
from rayagent.storage import leases
from rayagent.storage.journal import Erasure, Fenced, Journal, Loaded
from rayagent.storage.layout import session_prefix
from rayagent.storage.markers import Marker
from rayagent.storage.retrying import persist
from rayagent.storage.store import Store

_NO_BLOBS: Mapping[str, bytes] = {}


class Driver:
    """One activation of a session, from waking in a process until it sleeps or fails there."""

    def __init__(
        self, deps: Dependencies, address: Address, journal: Journal, loaded: Loaded
    ) -> None:
        self.deps, self.address, self.journal = deps, address, journal
        self.state = loaded.state
        """Runs ahead of the store. Nothing read from it may be shown before `stored` returns."""
        activation = deps.token()[:8]
        self.feed = Feed(activation, loaded.head)
        self.changed = Notifier()
        self.failure: Exception | None = None
        self.streamed: list[str] = []
        self.images: dict[str, bytes] = {}
        self._owner = f"{deps.runtime}:{activation}"
        self._committer = Committer(deps, address, journal, loaded, self.feed)
        self._committing = self._spawn(self._committer.run())
        self._jobs: dict[turns.Job, asyncio.Task[None]] = {}
        self._deadline_timer: asyncio.TimerHandle | None = None
        self._resolved: tuple[object, ResolvedAgent] | None = None
        self._unstored_blobs = 0
        self._leaving = False
        self._erasure: Erasure | None = None
        self._key_ids = loaded.state.key_ids
        self._arriving_keys = Counter[str]()

    @classmethod
    async def wake(
        cls,
        deps: Dependencies,
        address: Address,
        by_force: Callable[[], bool],
        was_fenced: bool = False,
    ) -> "Driver":
        """`by_force` says whether to take a busy session even from a runtime that is alive.

        A process that `was_fenced` a moment ago does not take the session back from its own
        runtime, where no lease would keep two processes from taking it from each other for ever.
        """
        if deps.executor and address.agent not in deps.executor.registry.agents:
            deps = replace(deps, executor=None)
        journal = Journal(deps.store, session_prefix(address))
        loaded = await journal.load()
        deps.store_deadline.renew()
        runtime = loaded.state.owner.partition(":")[0]
        # An undelivered message does not hold a session: two that write to each other would wait.
        held = loaded.state.busy if was_fenced else loaded.state.working
        if held and runtime == deps.runtime and was_fenced:
            raise NotHere
        if held and runtime not in ("", deps.runtime):
            left = await leases.seconds_left(deps.store, runtime, deps.now())
            if left and not by_force():
                raise Unavailable(
                    f"The {address} is busy in another runtime. Try again once its turn has "
                    f"ended, or in {left:.0f} s if that runtime is gone.",
                    code="owned_elsewhere",
                    retry_after=min(left, 1),
                )
        if executor := deps.executor:
            for key_id in sorted(loaded.state.key_ids):
                if not executor.registry.has_credentials(key_id):
                    await executor.keys.get(address, key_id)  # So that this process has a copy.
        driver = cls(deps, address, journal, loaded)
        if loaded.state.busy:
            driver._acquire()
        driver.record([])
        return driver

    @property
    def idle(self) -> bool:
        """Whether leaving now would interrupt nothing."""
        return self._committer.idle and not (self.state.busy and self.deps.executor)

    @property
    def was_fenced(self) -> bool:
        """Whether it had won the session, and another has since taken it."""
        return isinstance(self.failure, Fenced) and bool(self.feed.records)

    # What callers ask

    async def submit(self, command: Command) -> str:
        """Return once the command is stored; with the id of the turn or timer that it made."""
        if not (isinstance(command, commands.WithSecrets) and command.keys and self.deps.executor):
            return await self._submit(command)
        # Counted, so that an earlier turn with the same key does not release it in the meantime.
        self._arriving_keys.update(command.keys.keys())
        try:
            self._key_ids.update(command.keys)
            await self.executor.keys.hold(self.address, command.keys)
            if self._leaving:  # It was asked to while we waited.
                raise NotHere
            turn_id = await self._submit(command)
            in_use = self.state.key_ids
            if kept := {id: key for id, key in command.keys.items() if id in in_use}:
                # Until now the journal gave no reason to keep them, so a copy may have gone.
                await self.executor.keys.hold(self.address, kept)
            return turn_id
        finally:
            self._arriving_keys -= Counter(command.keys.keys())
            self._release_keys()

    async def _submit(self, command: Command) -> str:
        since = self._committer.writing_since
        if since is not None and self.deps.store_deadline.left(since) < 0:
            raise self._store_is_down("The request was not taken")
        deps, executor = self.deps, self.deps.executor
        limits = (
            executor.registry.resolve(self.address.agent).policy.limits if executor else Limits()
        )
        try:
            if isinstance(command, commands.Settle):
                await claims.settle(self, command, deps.now())
            change = handling.handle(
                self.state, self.address, command, limits, deps.now(), deps.token
            )
        except RayAgentError:
            await self.confirm()  # An idle session may have moved on elsewhere.
            raise
        self.record(*change)
        receipt = requests.receipt(self.state, command)
        receipt = receipt if change.milestones else requests.Repeat(receipt)
        await self.confirm()
        while isinstance(command, commands.Delete) and self.state.deletion:
            if self.failure:
                raise self.failure
            await self.changed.wait()
            await self.stored()
        if isinstance(command, commands.Send | commands.Resume):
            await self._resume_children()
        return receipt

    async def confirm(self) -> None:
        """Return once the state as it is now is known to be stored, and the latest."""
        try:
            await self._promptly(self._committer.confirm(), "The request may yet be stored")
        except Fenced as fenced:
            self.fail(fenced)
            raise

    async def stored_promptly(self) -> None:
        """For a caller, who would rather hear that the store is down than wait it out."""
        await self._promptly(self.stored(), "The answer is not stored yet")

    async def adopt(self, markers: list[Marker]) -> None:
        """Remove the markers of earlier owners. Ours stands in for them."""
        if not markers:
            await self.confirm()  # Whoever asks may have just added to the journal.
            return
        # Winning a new entry shuts their writers out, even one that is only stalled.
        self._acquire()
        await self.confirm()
        superseded = list(filter(self._committer.supersedes, markers))
        # An owner that left no marker for later may have died before the webhook was told.
        if self.deps.updates.notifies and (lost := [e.entry for e in superseded if e.runtime]):
            async for records in self.journal.pages(m.Position(min(lost), 0)):
                self._committer.notify_of(records)
            await self._committer.store_updates()
        for marker in superseded:
            await self.deps.store.delete(marker.key)

    async def leave(self, grace: float = 0) -> None:
        """Sleep. Running writes get `grace` seconds; other work is left to the next owner."""
        self._leaving = True
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while not self.failure and self._is_writing():
                    await self.changed.wait()
        self._stop_jobs()
        try:
            if self.state.owner == self._owner:
                self._append(ownership.release(self.state))
            await self._committer.leave(ownership.due(self.state))
        finally:
            self.fail(Fenced())

    def fail(self, failure: Exception) -> None:
        """Stop at once, and drop whatever is not stored."""
        if self.failure is None:
            self.failure = failure
            self._committer.fail(failure)
            self._committing.cancel()
            self._stop_jobs()
            for notifier in (self.changed, self.feed.any_change, self.feed.stored_change):
                notifier.notify()

    async def drop_marker(self) -> None:
        """After losing an entry. Its winner stored a marker first, so ours is not needed."""
        await self._committer.drop_marker()

    # What jobs use: the `JobContext`

    @property
    def executor(self) -> Executor:
        assert self.deps.executor
        return self.deps.executor

    @property
    def store(self) -> Store:
        return self.deps.store

    @property
    def resolved(self) -> ResolvedAgent:
        state, current = self.state, self.state.current_input
        fallbacks = state.turn.fallbacks if state.turn else 0
        key = current and current.id, state.active_agent, fallbacks, state.batch_settings
        if self._resolved is None or self._resolved[0] != key:
            resolved = self.executor.registry.resolve(
                self.address.agent,
                self.turn_settings,
                active=state.active_agent,
                fallbacks=fallbacks,
            )
            self._resolved = key, resolved
        return self._resolved[1]

    @property
    def turn_settings(self) -> m.InputAccepted | None:
        own = self.executor.registry.own_model(self.address.agent)
        return rollouts.settings_of_the_turn(self.state, own)

    def resolved_for(self, call: CallState) -> ResolvedAgent:
        if call.agent == self.state.active_agent:
            return self.resolved
        return self.executor.registry.resolve(self.address.agent, active=call.agent)

    @property
    def rule_context(self) -> RuleContext:
        deps = self.deps
        return RuleContext(
            self.state,
            self.resolved.policy,
            deps.now(),
            self.executor.catalog,
            self._text,
            deps.token,
        )

    def record(self, milestones: list[m.Milestone], blobs: Mapping[str, bytes] = _NO_BLOBS) -> None:
        """Add milestones and all that follows from them, then bring the jobs into line."""
        try:
            self._append(milestones, blobs)
            while self.deps.executor and (following := turns.advance(self.rule_context)):
                self._append(following)
            self._reconcile()
        except Exception as error:
            self.fail(error)  # The state may be half changed.
            raise
        self.changed.notify()
        self._release_keys()

    async def record_and_go_on(self, milestone: m.Milestone) -> None:
        self.record([milestone])
        if asyncio.current_task() not in self._jobs.values():
            raise asyncio.CancelledError
        if turns.holds_up_its_job(self.state, milestone):
            await self.stored()

    def when_stored(self, callback: Callable[[], None]) -> None:
        self._committer.when_stored(callback)

    def show(self, delta: Delta, turn_id: str, call_id: str = "") -> None:
        self._committer.show(Live(turn_id, call_id, self.deps.now(), delta))

    async def blob(self, name: str) -> bytes | None:
        await self.stored()  # It may still be on its way.
        return await persist(partial(self.journal.blob, name))

    async def blobs_stored(self) -> None:
        if self._unstored_blobs:
            await self.stored()

    async def copy_blobs(self, address: Address, names: Mapping[str, str]) -> None:
        await self.stored()  # So that a deletion of this session knows of that one.
        theirs = Journal(self.store, session_prefix(address))
        await persist(partial(theirs.copy_blobs, self.journal, names))

    async def post(self, address: Address, message: Command) -> None:
        await self.stored()  # A message may only tell of what is already stored.
        await persist(partial(self.deps.post, address, message))

    async def erase(self, tombstone: int) -> None:
        await self.stored()
        await self.journal.erase(tombstone, self._erasure)

    # The loop

    async def stored(self) -> None:
        await self._committer.stored()

    def _append(
        self, milestones: list[m.Milestone], blobs: Mapping[str, bytes] = _NO_BLOBS
    ) -> None:
        if self.failure:
            raise self.failure
        if (
            milestones
            and self.state.owner != self._owner
            and not isinstance(milestones[0], m.Acquired)
        ):
            self._acquire()
        at = round(self.deps.now(), 3)
        for milestone in milestones:
            if isinstance(milestone, m.SessionDeleted):
                self._erasure = _erasure_of(self.state)
            apply(self.state, self._committer.add(milestone, at, blobs))
            if isinstance(milestone, m.AttemptStarted):
                self.streamed = []
            elif isinstance(milestone, m.Compacted | m.Rewound | m.SessionDeleted):
                self.images = {}
        if blobs:
            self._unstored_blobs += 1
            self.when_stored(self._note_stored_blobs)

    def _note_stored_blobs(self) -> None:
        self._unstored_blobs -= 1

    def _acquire(self) -> None:
        self._append(ownership.acquire(self.state, self._owner))

    def _reconcile(self) -> None:
        wanted, deadline = turns.cleanup_jobs(self.state), None
        if self.deps.executor:
            ctx = self.rule_context
            wanted, deadline = wanted + turns.jobs(ctx), turns.next_deadline(ctx)
        for job in [job for job in self._jobs if job not in wanted]:
            if (task := self._jobs.pop(job)) is not asyncio.current_task():
                task.cancel()
        for job in wanted:
            if job not in self._jobs and not self._leaving:
                self._jobs[job] = self._spawn(self._do(job))
        if self._deadline_timer:
            self._deadline_timer.cancel()
        if deadline is not None and not self._leaving:
            delay = max(deadline - self.deps.now(), 0.001)
            self._deadline_timer = asyncio.get_running_loop().call_later(delay, self.record, [])

    async def _do(self, job: turns.Job) -> None:
        if job.after_commit:
            await self.stored()
        await jobs.do(self, job)

    async def _resume_children(self) -> None:
        """A runtime that does not sweep would otherwise wait for ever on an interrupted child."""
        calls = self.state.turn.open_calls if self.state.turn else []
        for child in [call.child for call in calls if call.child and call.is_with_child]:
            with suppress(RayAgentError):
                await self.deps.post(child.address, commands.Resume())

    def _release_keys(self) -> None:
        def in_use() -> set[str]:
            return self.state.key_ids | set(self._arriving_keys)

        if self._key_ids and self.deps.executor and (done := self._key_ids - in_use()):
            self._key_ids -= done
            self.when_stored(lambda: self.executor.keys.release(self.address, done - in_use()))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if isinstance(error := take_error(task), Exception):
                self.fail(error)

        task = asyncio.create_task(work, context=self.deps.new_context())
        task.add_done_callback(check)
        return task

    def _stop_jobs(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1].cancel()
        if self._deadline_timer:
            self._deadline_timer.cancel()

    def _is_writing(self) -> bool:
        return any(self.state.call(j.call).ticket for j in self._jobs if isinstance(j, turns.Run))

    def _text(self) -> str:
        return "".join(self.streamed)

    async def _promptly(self, storing: Awaitable[None], consequence: str) -> None:
        try:
            await self.deps.store_deadline.wait_for(storing)
        except TimeoutError:
            raise self._store_is_down(consequence) from None

    def _store_is_down(self, consequence: str) -> Unavailable:
        return Unavailable(
            f"The store {self.deps.store.url} is not answering. {consequence}; send it again "
            "with the same request id.",
            code="store_unavailable",
            retry_after=2,
        )


def _erasure_of(state: State) -> Erasure | None:
    """None while an earlier deletion is unfinished, since the state has forgotten that session."""
    return None if state.deletion else Erasure(max(state.origin, 1), frozenset(state.last_entries))
