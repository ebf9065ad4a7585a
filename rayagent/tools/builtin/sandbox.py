"""Scripts in Monty, an interpreter in a process of its own that reaches only what it is handed."""

import json
from dataclasses import replace
from typing import Any

import pydantic_monty as monty
from pydantic_core import to_jsonable_python

from rayagent.core.results import ToolResult
from rayagent.core.views import moment
from rayagent.tools.builtin.code import CallFailed, Script
from rayagent.tools.output import to_result

_MAX_CALLS = 1000
_MAX_PRINTED_BYTES = 4 << 20


async def interpret(script: Script, seconds: float, memory: int) -> ToolResult:
    printed = monty.CollectString(_MAX_PRINTED_BYTES)
    try:
        result = await _run(script, seconds, memory, printed)
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        result = ToolResult(f"The script failed.\n{error.display()}", "error")
    except (monty.MontyError, OSError) as error:
        result = ToolResult(f"The script failed, with its sandbox: {error}", "error")
    text = "\n".join(filter(None, [printed.output.rstrip("\n"), result.text]))
    return ToolResult(text or "The script ended, and printed nothing.", result.status)


async def _run(
    script: Script, seconds: float, memory: int, printed: monty.CollectString
) -> ToolResult:
    tools = {name.replace("-", "_"): name for name in script.functions}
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
                    await _call(script, tools[paused.function_name], paused)
                )
            else:
                paused = await paused.resume_auto()  # A name, or a refusal.
        value = paused.output
    # Whether a script failed is not a matter of what its value looks like.
    return ToolResult("") if value is None else replace(to_result(value), status="ok")


async def _call(
    script: Script, tool: str, asked: monty.AsyncFunctionSnapshot
) -> monty.ExternalResult:
    names = script.functions[tool][: len(asked.args)]
    try:
        if len(names) < len(asked.args) or asked.kwargs.keys() & names:
            raise ValueError(f"its parameters are ({', '.join(script.functions[tool])})")
        given = dict(zip(names, asked.args, strict=True)) | asked.kwargs
        arguments = json.dumps(to_jsonable_python(given, fallback=_refuse), ensure_ascii=False)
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


def _refuse(value: object) -> None:
    raise ValueError(f"a {type(value).__name__} is not JSON")
