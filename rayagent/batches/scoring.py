"""Scoring a row: on a worker, from what the store has of its session."""

import asyncio
import inspect
import logging
import math
import re
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from rayagent.batches.results import Rollout, RowResult
from rayagent.core.api.inputs import identifier
from rayagent.core.api.schemas import TurnError
from rayagent.core.commands import Address
from rayagent.core.digests import digest
from rayagent.core.milestones import Position
from rayagent.core.text import inert
from rayagent.errors import ConfigError
from rayagent.execution.work import WorkerLost
from rayagent.session.service.history import read_messages
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.retrying import persist
from rayagent.storage.store import Store
from rayagent.tools.files import Files
from rayagent.tools.options import takes
from rayagent.tools.text import describe
from rayagent.tools.user_code import call_user, is_our_cancellation

logger = logging.getLogger(__name__)

ScoreFunction = Callable[[Rollout], float | Awaitable[float]]
Verdict = float | TurnError
Runner = Callable[[Callable[[], Awaitable[Verdict]]], Awaitable[Verdict]]
"""Calls an async function somewhere. It raises `WorkerLost` if that process dies."""

_MAX_LOST_WORKERS = 3
_DEEPEST = 8
_SIMPLE = (str, bytes, int, float, bool, type(None))


class Scorer(NamedTuple):
    name: str
    function: ScoreFunction
    timeout: float
    store: Store
    run: Runner

    async def verdict(self, result: RowResult, inputs: list[str]) -> Verdict:
        work = partial(_score, self.function, self.timeout, self.store, result, inputs)
        for _ in range(_MAX_LOST_WORKERS):
            try:
                return await self.run(work)
            except WorkerLost:
                logger.warning("The worker that scored the session %s died.", result.session)
        message = f"The scorer's process died {_MAX_LOST_WORKERS} times. It may run out of memory."
        return TurnError(code="score_lost", message=message)


async def in_this_process(work: Callable[[], Awaitable[Verdict]]) -> Verdict:
    return await work()


def checked_name(function: object, given: str | None) -> str:
    if not takes(1, function):
        raise ConfigError("score is a function of one parameter, the row's result.")
    return name_of(function) if given is None else identifier(given, "score_name")


def name_of(function: object) -> str:
    """Changes with its code and with the plain data that it uses, but not with its helpers.

    Data that the function itself changes also changes the name. That scores rows again needlessly,
    which is safer than keeping stale scores.
    """
    bound: list[Any] = []
    while isinstance(function, partial):
        bound += [function.args, function.keywords]
        function = function.func
    owner = getattr(function, "__self__", function)
    plain: Any = inspect.unwrap(function)  # type: ignore[arg-type]
    if not hasattr(plain, "__code__"):
        plain = type(plain).__call__
    bound += [owner.__getstate__(), plain.__defaults__, plain.__kwdefaults__]
    for cell in plain.__closure__ or ():
        with suppress(ValueError):  # A variable that is assigned later, such as the batch itself.
            bound.append(cell.cell_contents)
    bound += [plain.__globals__.get(each) for each in _names(plain.__code__)]
    label = plain.__qualname__.rpartition("<locals>.")[2].removesuffix(".__call__")
    return f"{label}-{digest(_instructions(plain.__code__), _data(bound, _DEEPEST))[:8]}"


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _data(value: object, depth: int) -> object:
    """Other objects are left out, since their text differs from one process to the next."""
    if isinstance(value, re.Pattern):
        return repr(value.pattern), value.flags
    if isinstance(value, dict | list | tuple | set | frozenset) and depth:
        items = [_data(e, depth - 1) for e in (value.items() if isinstance(value, dict) else value)]
        return items if isinstance(value, list | tuple) else sorted(map(repr, items))
    return repr(value) if isinstance(value, _SIMPLE) else None


def _instructions(code: object) -> object:
    """Without its line numbers and its file."""
    if isinstance(code, CodeType):
        return code.co_code.hex(), code.co_names, list(map(_instructions, code.co_consts))
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)


async def _score(
    function: ScoreFunction, timeout: float, store: Store, result: RowResult, inputs: list[str]
) -> Verdict:
    journal = Journal(store, session_prefix(Address(result.agent, result.session)))
    state = (await persist(journal.load)).state
    messages, _ = await persist(partial(read_messages, journal, Position(), None))
    files = Files(state.files, lambda name: persist(partial(journal.blob, name)), read_only=True)
    rollout = Rollout(**dict(result), inputs=inputs, messages=messages, files=files)
    try:
        async with asyncio.timeout(timeout) as deadline:
            value = await call_user(function, rollout)
    except BaseException as error:
        if is_our_cancellation(error):
            raise
        if deadline.expired():
            return TurnError(code="score_timeout", message=f"The scorer took over {timeout:g} s.")
        logger.warning("The scorer raised.\n%s", inert("".join(traceback.format_exception(error))))
        return TurnError(code="score_failed", message=f"The scorer raised {describe(error)}")
    # NumPy's and PyTorch's numbers have this too. Text does not, though float() would take it.
    if hasattr(value, "__float__") and math.isfinite(number := _as_float(value)):
        return number
    message = f"The scorer returned {value!r:.80}, and a score is a finite number."
    return TurnError(code="score_failed", message=message)


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except Exception:
        return math.nan
