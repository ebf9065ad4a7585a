"""What `@tool(...)` accepts."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict, get_args

from rayagent.core.results import Effect
from rayagent.tools.context import ToolContext

Approval = bool | Callable[[ToolContext, dict[str, Any]], bool | Awaitable[bool]]
Failures = Literal["guessed", "raised"]


class ToolOptions(TypedDict, total=False):
    effect: Effect
    """What a second run would do. `write` unless given, or `read` for a client-side tool."""
    approval: Approval
    """Whether a person must approve a call: always, or when `(ctx, arguments)` says so."""
    timeout: float | None
    """Seconds from the start of the function."""
    background_after: float | None
    """Seconds after which the model carries on, and gets the result later as input."""
    verify: Callable[..., Any] | None
    """Looks for the effect of a call whose outcome is unknown, and returns its result or None."""
    once_per: Sequence[str] | None
    """Parameters for whose values the tool runs at most once, in all of a tenant's sessions."""
    once_for: float | timedelta | None
    """How long after such a call has succeeded it may run again. Never, unless this is given."""
    failures: Failures
    """`guessed` (the default): a returned value that plainly reports a failure counts as one.
    `raised`: only an exception does."""
    parallel: bool | None
    """Whether calls may overlap with others. Only reads do, unless this is given."""
    final: bool
    """The result is the turn's answer."""
    num_cpus: float | None
    num_gpus: float | None
    resources: dict[str, float] | None
    runtime_env: dict[str, Any] | None
    setup: Callable[[], Any] | None
    """Runs once in each worker. Its value is `ctx.state`."""
    thread_safe: bool | None
    """Whether sync calls may use that value at once. Unless given, its type decides."""
    replicas: int | None
    """How many workers are kept warm for this tool."""
    client: bool
    """The application supplies the result, and the function never runs."""
    trim: bool
    """The model sees oversized output trimmed as JSON, not just its start. All of it is stored."""
    name: str | None
    description: str | None


def option_mistakes(options: Mapping[str, Any]) -> Iterator[str]:
    for option, value in options.items():
        if option not in _RULES:
            yield f"There is no option {option}=. The options are {', '.join(_RULES)}."
            continue
        accepts, expectation = _RULES[option]
        if not accepts(value):
            yield f"{option}= must be {expectation}, not {value!r}."
    if options.get("final") and options.get("background_after") is not None:
        yield "background_after= has no use with final=True, where the turn needs the result."
    if options.get("once_per") and options.get("effect") == "read":
        yield "once_per= has no use with effect='read', where a second run does no harm."
    if options.get("once_for") and not options.get("once_per"):
        yield "once_for= needs once_per=, which names the parameters."
    if options.get("thread_safe") is not None and not options.get("setup"):
        yield "thread_safe= needs setup=, whose value it speaks of."
    if options.get("client"):
        for option in _FOR_RUNNING:
            if options.get(option):
                yield f"{option}= has no use with client=True, where the function never runs."


def seconds(value: float | timedelta | None) -> float | None:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and {type(each) for each in value} == {str}


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _are_resources(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(name, str) and name not in ("CPU", "GPU") and _is_amount(amount)
        for name, amount in value.items()
    )


def takes(count: int, function: Any) -> bool:
    """A decorator may pass on what it is given, or supply some of the arguments itself."""
    for follow_wrapped in (True, False):
        try:
            inspect.signature(function, follow_wrapped=follow_wrapped).bind(*[None] * count)
        except TypeError:
            continue
        except ValueError:  # A builtin such as `dict` does not tell.
            pass
        return True
    return False


_Rule = tuple[Callable[[Any], bool], str]


def _optional(accepts: Callable[[Any], bool], expectation: str) -> _Rule:
    return (lambda value: value is None or accepts(value)), expectation


_FLAG: _Rule = (lambda value: isinstance(value, bool), "True or False")
_AMOUNT = _optional(_is_amount, "a number, zero or more")
_TEXT = _optional(lambda value: isinstance(value, str), "a string")
_RULES: dict[str, _Rule] = {
    "effect": (lambda value: value in get_args(Effect), "'read', 'idempotent' or 'write'"),
    "approval": (
        lambda value: isinstance(value, bool) or takes(2, value),
        "True, False or a function of (ctx, arguments)",
    ),
    "timeout": _optional(lambda value: _is_amount(value) and value > 0, "seconds above zero"),
    "background_after": _AMOUNT,
    "verify": _optional(callable, "a function"),
    "once_per": _optional(_are_names, "a list of one or more of its parameters' names"),
    "once_for": _optional(
        lambda value: _is_amount(seconds(value)) and bool(value),
        "seconds or a timedelta above zero",
    ),
    "failures": (lambda value: value in get_args(Failures), "'guessed' or 'raised'"),
    "parallel": _optional(*_FLAG),
    "final": _FLAG,
    "num_cpus": _AMOUNT,
    "num_gpus": _AMOUNT,
    "resources": _optional(_are_resources, "a dict of custom resources and their amounts"),
    "runtime_env": _optional(lambda value: isinstance(value, dict), "a dict"),
    "setup": _optional(lambda value: takes(0, value), "a function without parameters"),
    "thread_safe": _optional(*_FLAG),
    "replicas": _optional(lambda value: type(value) is int and value > 0, "a count above zero"),
    "client": _FLAG,
    "trim": _FLAG,
    "name": _TEXT,
    "description": _TEXT,
}
_FOR_RUNNING = (
    *("timeout", "background_after", "verify", "once_per", "trim", "setup", "replicas"),
    *("num_cpus", "num_gpus", "resources", "runtime_env"),
)
