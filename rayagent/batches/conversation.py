"""One sample of one row, from its first input to its score.

Nothing here remembers progress. The session id and request ids follow from the row, so sending it
again finds the turns that have ended, and wakes the one that has not.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rayagent.backend import Backend
from rayagent.batches.results import RowResult
from rayagent.batches.rows import Row
from rayagent.batches.scoring import Scorer
from rayagent.core import commands
from rayagent.core.api import inputs
from rayagent.core.api.schemas import SessionStatus, TurnError, TurnState
from rayagent.core.digests import digest
from rayagent.errors import ConfigError, Conflict, NotFound, RayAgentError, Unavailable
from rayagent.handles import Session, Turn
from rayagent.models.model import Model
from rayagent.queued_turns import wait_or_turn_ahead
from rayagent.workspace import transfers

T = TypeVar("T")

_LOOK_AGAIN_AFTER, _WHILE_PAUSING = 0.5, 0.1
_RESEND_AFTER = 10.0
"""Waiting wakes nothing, and a session whose runtime was lost may have no sweep to wake it."""
_SEEDS = 1 << 31


@dataclass
class Plan:
    """What all of a batch's conversations share."""

    name: str
    agent: str
    backend: Callable[[], Backend]
    """It is called for each request, and raises once the runtime has closed."""
    on_refusal: Callable[[Unavailable], None]
    model_name: str
    """Of the agent's own."""
    attempts: int = 1
    samples: int = 1
    seed: int | None = None
    scorer: Scorer | None = None
    settings: commands.BatchSettings = field(default_factory=commands.BatchSettings)
    keys: dict[str, Any] = field(default_factory=dict)
    """The credentials of the model in the `settings`."""
    is_cancelled: bool = False


class Conversation:
    def __init__(self, plan: Plan, row: Row, sample: int = 0) -> None:
        self._plan, self._row, self._sample = plan, row, sample
        self._address = commands.Address(plan.agent, row.session_in(plan.name, sample))
        self._turns: list[TurnState] = []
        self._attempts = 1
        self._latest: commands.Send | None = None
        """The last input that was sent, while the row has work left."""
        self._sending = asyncio.Lock()
        """So that no request with older settings overtakes one with newer."""
        self._was_paused = False

    async def result(self) -> RowResult:
        try:
            return await self._scored(*await self._converse())
        except ConfigError:
            raise  # No other row would fare better.
        except RayAgentError as error:
            failure = TurnError(code=error.code, message=error.message, details=error.details)
            return self._result(status="failed", error=failure)
        finally:
            self._latest = None

    async def apply_settings(self) -> None:
        """Give the session the plan's settings. If they pause it, return once it has stopped."""

        async def has_stopped() -> bool:
            turn = (await self._session.status()).turn
            return turn is None or turn.paused or turn.at_rest

        try:
            await self._retrying(self._send_latest)
            while self._latest and self._plan.settings.paused:
                if await self._retrying(has_stopped):
                    return
                await asyncio.sleep(_WHILE_PAUSING)
        except ConfigError:
            raise
        except RayAgentError:
            pass  # The row meets the same error, and reports it.

    @property
    def _session(self) -> Session:
        return Session(self._plan.backend(), self._address.agent, self._address.session)

    async def _converse(self) -> tuple[RowResult, SessionStatus]:
        await self._retrying(self._prepare)
        for index in range(len(self._row.turns)):
            self._turns.append(turn := await self._take_turn(index))
            if turn.status != "completed":
                break
        status = await self._retrying(self._at_rest)
        latest = status.turn or status.last_turn
        if turn.status == "completed" and latest and latest.id != turn.id:
            later = await self._retrying(self._after_slow_calls)
            turn = self._turns[-1] = later or turn
        await self._retrying(self._unpause_finished_row)
        result = self._result(
            status="waiting" if status.background and turn.status == "completed" else turn.status,
            output=turn.output,
            stop_reason=turn.stop_reason,
            error=turn.error,
            pending=turn.pending,
            model=turn.model,
            unknown_effects=status.unknown_effects,
            usage=status.usage,
            seed=status.row.seed if status.row else None,  # An earlier run may have sent another.
        )
        return result, status

    async def _prepare(self) -> None:
        """Before its first input, the session gets the row's messages and files."""
        row = self._row
        if not (row.messages or row.files):
            return
        status = await self._session.status()
        if status.turn or status.queue or status.last_turn:
            return
        if row.messages:
            await self._session.import_messages(row.messages, metadata=row.metadata)
        put = partial(commands.PutFiles, metadata=row.metadata, only_at_the_start=True)
        if isinstance(row.files, Path):
            async for part in transfers.read(row.files, "", ()):
                await self._submit(put(part))
        else:
            for part in transfers.to_put(row.files.items(), ""):
                await self._submit(put(part))

    async def _take_turn(self, index: int) -> TurnState:
        for attempt in range(1, self._plan.attempts + 1):
            self._attempts = attempt
            self._latest = self._input(index)
            turn = await self._retrying(self._send_and_wait)
            if turn.error is None or turn.error.code == "unknown_outcome":
                break
        return turn

    def _input(self, index: int) -> commands.Send:
        row, seed = self._row, self._seed
        text, images, documents = inputs.content(row.turns[index])
        sampling = row.sampling if seed is None else row.sampling | {"seed": seed}
        command = commands.Send(
            f"turn-{index + 1}-attempt-{self._attempts}",
            text,
            images,
            # A row was written beforehand, so no turn of it may repeat an unknown write.
            source="batch",
            metadata=row.metadata,
            context=row.context,
            documents=documents,
            sample=commands.Sample(
                row.id,
                self._sample,
                sampling,
                row.instructions,
                len(row.turns) - index - 1,
                row.has_own_id,
            ),
        )
        # OpenAI's batch format has every line name a model, and that is mostly the agent's.
        if row.model is None or row.model == Model(self._plan.model_name):
            return command
        return self._plan.backend().with_model(self._plan.agent, command, row.model)

    @property
    def _seed(self) -> int | None:
        """It follows from the row, and differs for each sample and each attempt."""
        plan, own = self._plan, self._row.sampling.get("seed")
        if own is None and plan.seed is None and plan.samples == 1:
            return None
        first: int = int(digest(plan.seed or 0, self._row.key), 16) % _SEEDS if own is None else own
        return first + self._sample + (self._attempts - 1) * plan.samples

    async def _send_and_wait(self) -> TurnState:
        turn = await self._send_latest()
        assert turn
        return await wait_or_turn_ahead(self._session, turn, _RESEND_AFTER)

    async def _send_latest(self) -> Turn | None:
        """The same request id starts no turn, and only delivers the batch's current settings."""
        async with self._sending:
            if (latest := self._latest) is None:
                return None
            turn = await self._send(latest, self._plan.settings)
            if self._plan.is_cancelled:
                await self._cancel()
        return turn

    async def _unpause_finished_row(self) -> None:
        """Nothing would unpause it later, and an approval or a timer may still start a turn."""
        async with self._sending:
            if self._latest and self._was_paused:
                await self._send(self._latest, replace(self._plan.settings, paused=False))
            self._latest = None

    async def _send(self, command: commands.Send, settings: commands.BatchSettings) -> Turn:
        self._was_paused |= settings.paused
        command = replace(command, batch_settings=settings, keys=command.keys | self._plan.keys)
        return self._session.turn(await self._submit(command))

    async def _cancel(self) -> None:
        status = await self._session.status()
        for call in status.background:
            with suppress(NotFound, Conflict):  # It has just ended.
                await self._session.cancel_call(call.call_id)
        for turn in filter(None, [*status.queue, status.turn]):
            await self._submit(commands.Cancel(turn.id))

    async def _at_rest(self) -> SessionStatus:
        """A call in the background outlasts its turn, and leads to another."""
        while (status := await self._session.status()).status == "running":
            await self._send_latest()
            await asyncio.sleep(_LOOK_AGAIN_AFTER)
        return status

    async def _after_slow_calls(self) -> TurnState | None:
        """The turn that took the last result from the background, if nothing was sent after it."""
        session = self._session
        queued = [e async for e in session.events(follow=False) if e.type == "turn.queued"]
        if not queued or queued[-1].source != "tool":
            return None
        return await wait_or_turn_ahead(session, session.turn(queued[-1].turn_id), _RESEND_AFTER)

    async def _scored(self, result: RowResult, status: SessionStatus) -> RowResult:
        scorer, row = self._plan.scorer, status.row
        if scorer is None or result.status != "completed" or status.last_turn is None:
            return result
        if row is None or row.scorer != scorer.name or row.score is None:
            texts = [inputs.content(each).text for each in self._row.turns]
            verdict = await scorer.verdict(result, texts)
            value, error = (None, verdict) if isinstance(verdict, TurnError) else (verdict, None)
            score = commands.Score(scorer.name, status.last_turn.id, value, error)
            await self._retrying(partial(self._submit, score))
            # Another run of this batch may have stored its own first.
            row = (await self._retrying(lambda: self._session.status())).row
            if row is None or row.scorer != scorer.name:
                return result.model_copy(
                    update={"score": value, "scorer": scorer.name, "score_error": error}
                )
        return result.model_copy(
            update={"score": row.score, "scorer": row.scorer, "score_error": row.score_error}
        )

    def _result(self, **ending: Any) -> RowResult:
        ends = [each.finished_at for each in self._turns if each.finished_at]
        return RowResult(
            batch=self._plan.name,
            id=self._row.id,
            outputs=[each.output for each in self._turns],
            attempts=self._attempts,
            metadata=self._row.metadata,
            agent=self._address.agent,
            session=self._address.session,
            sample=self._sample,
            seconds=(ends[-1] - self._turns[0].created_at).total_seconds() if ends else 0,
            **ending,
        )

    async def _submit(self, command: commands.Command) -> str:
        return await self._plan.backend().submit(self._address, command)

    async def _retrying(self, request: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await request()
            except TimeoutError:
                pass
            except Unavailable as refusal:
                self._plan.on_refusal(refusal)
                await asyncio.sleep(refusal.retry_after * random.uniform(1, 1.5))
