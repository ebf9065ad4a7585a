"""Scripts in Monty, an interpreter in a process of its own that reaches only what it is handed."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date, time, timedelta
from typing import Any

import pydantic_monty as monty
from pydantic_core import to_jsonable_python

from rayagent.core.api.views import moment
from rayagent.core.results import ToolResult
from rayagent.tools.builtin.code import CallFailed, Script
from rayagent.tools.output import to_result

_PLAIN = float | date | time | timedelta | None
_MAX_CALLS = 1000
_MAX_PRINTED_BYTES = 4 << 20
_MAX_HANDED_OUT_BYTES, _BYTES_A_VALUE = 8 << 20, 32


class _Allowance:
    """For all that a script hands out. `[a, a]` is small in the sandbox, and twice `a` as JSON."""

    def __init__(self) -> None:
        self._left = _MAX_HANDED_OUT_BYTES

    def spend(self, *values: Any) -> None:
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if isinstance(value, str | bytes):
                self._left -= len(value)
            elif isinstance(value, int):
                self._left -= value.bit_length() // 3
            elif isinstance(value, Collection):
                self._left -= _BYTES_A_VALUE * len(value)
                waiting += [*value, *value.values()] if isinstance(value, Mapping) else value
            elif not isinstance(value, _PLAIN):
                raise ValueError(f"a {type(value).__name__} is not JSON")
            if self._left < 0:
                raise ValueError(f"a script hands out at most {_MAX_HANDED_OUT_BYTES >> 20} MiB")


async def interpret(script: Script, seconds: float, memory: int) -> ToolResult:
    printed = monty.CollectString(_MAX_PRINTED_BYTES)
    try:
        result = await _run(script, seconds, memory, printed)
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        result = ToolResult(f"The script failed.\n{error.display()}", "error")
    except (monty.MontyError, OSError) as error:
        result = ToolResult(f"The script failed, with its sandbox: {error}", "error")
    parts = [printed.output.rstrip("\n"), result.text]
    # A failure comes first, since the model may be shown only the start.
    text = "\n".join(filter(None, parts if result.status == "ok" else parts[::-1]))
    return ToolResult(text or "The script ended, and printed nothing.", result.status)


async def _run(
    script: Script, seconds: float, memory: int, printed: monty.CollectString
) -> ToolResult:
    tools = {name.replace("-", "_"): name for name in script.functions}
    allowance = _Allowance()
    async with (
        monty.AsyncMonty(max_processes=1) as pool,
        pool.checkout(
            limits={
                "max_feed_duration_secs": seconds,
                "max_memory": memory,
                "max_suspensions": _MAX_CALLS,
            },
            os_policy={
                "datetime": moment(script.now),
                "random_start": {"seed": script.seed},
                "sleep": "zero",
            },
        ) as session,
    ):
        paused = await session.feed_start(
            script.source,
            external_lookup={name: _stand_in(name) for name in tools},
            print_callback=printed,
        )
        while not isinstance(paused, monty.MontyComplete):
            if isinstance(paused, monty.AsyncFunctionSnapshot) and paused.function_name in tools:
                paused = await paused.resume(
                    await _call(script, tools[paused.function_name], paused, allowance)
                )
            else:
                paused = await paused.resume_auto()  # A name, or a refusal.
        value = paused.output
    try:
        allowance.spend(value)
    except ValueError as error:
        return ToolResult(f"The script ran, but its last value is left out: {error}.", "error")
    # Whether a script failed is not a matter of what its value looks like.
    return ToolResult("") if value is None else replace(to_result(value), status="ok")


async def _call(
    script: Script, tool: str, asked: monty.AsyncFunctionSnapshot, allowance: _Allowance
) -> monty.ExternalResult:
    names = script.functions[tool][: len(asked.args)]
    try:
        if len(names) < len(asked.args) or asked.kwargs.keys() & names:
            raise ValueError(f"its parameters are ({', '.join(script.functions[tool])})")
        given = dict(zip(names, asked.args, strict=True)) | asked.kwargs
        allowance.spend(given)
        arguments = json.dumps(to_jsonable_python(given), ensure_ascii=False)
    except (ValueError, RecursionError) as error:
        return {"exception": TypeError(f"{tool} was not called: {error}")}
    try:
        return {"return_value": await script.call(tool, arguments)}
    except CallFailed as failure:
        return {"exception": RuntimeError(str(failure))}


def _stand_in(name: str) -> Any:
    """Lets a script pass a tool around as a value. Calls to it come back to `_run` by its name."""

    def function() -> None: ...

    function.__name__ = name
    return function
