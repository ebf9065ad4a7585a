"""The `tool` decorator, and the `Tool` that it makes."""

import hashlib
import inspect
import json
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, SupportsIndex, TypeVar, Unpack, overload

from pydantic import BaseModel

from rayagent.core.digests import digest
from rayagent.core.replies import ToolSchema
from rayagent.core.results import Effect, ToolLocation, ToolSpec
from rayagent.errors import ConfigError
from rayagent.tools import signatures
from rayagent.tools.docstrings import read_prose
from rayagent.tools.options import Approval, Failures, ToolOptions, option_mistakes, seconds
from rayagent.tools.threads import is_async

P = ParamSpec("P")
R = TypeVar("R")

VALID_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Tool(Generic[P, R]):
    """A function that a model may call. `ToolOptions` explains the attributes."""

    __qualname__: str
    runs_on: ToolLocation = "worker"

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function) or isinstance(function, Tool):
            raise ConfigError(
                f"A tool is made from a plain function, not from {function!r}. "
                "Options go by name, as in @tool(effect='read')."
            )
        source = signatures.source_of(function)
        update_wrapper(self, source, ("__module__", "__name__", "__qualname__", "__doc__"), ())
        self.function = self.__wrapped__ = function
        self.is_async = is_async(function)
        self.name: str = options.get("name") or getattr(function, "__name__", source.__name__)
        self.client = options.get("client", False)
        if self.client:
            self.runs_on = "client"
        self.effect: Effect = options.get("effect", "read" if self.client else "write")
        parallel = options.get("parallel")
        self.parallel = self.effect == "read" if parallel is None else parallel
        self.approval: Approval = options.get("approval", False)
        self.timeout = options.get("timeout")
        self.background_after = options.get("background_after")
        self.verify = options.get("verify")
        self.once_per = options.get("once_per") or ()
        self.once_for = seconds(options.get("once_for"))
        self.failures: Failures = options.get("failures", "guessed")
        self.final = options.get("final", False)
        self.trim = options.get("trim", False)
        self.num_cpus = options.get("num_cpus")
        self.num_gpus = options.get("num_gpus")
        self.resources = options.get("resources")
        self.runtime_env = options.get("runtime_env")
        self.replicas = options.get("replicas")
        self.setup = options.get("setup")
        self.thread_safe = options.get("thread_safe")
        # Every unpickled copy shares this, and no other tool does, however alike their code is.
        self.setup_id = secrets.token_hex(8) if self.setup else ""

        mistakes = list(option_mistakes(options))
        self.parameters = self._read_parameters(mistakes)
        mistakes += self._mistakes()
        if mistakes:
            listed = "".join(f"\n  - {mistake}" for mistake in mistakes)
            raise ConfigError(f"The tool {self.name!r} cannot be used:{listed}")

        summary, notes = read_prose(function, self.parameters)
        self.description = options.get("description") or summary
        self.spec = self._describe(notes)

    @staticmethod
    def of(candidate: Callable[..., Any]) -> "Tool[..., Any]":
        """A tool as it is, or a plain function as a write."""
        made = candidate if isinstance(candidate, Tool) else tool(candidate)
        if signatures.needs_instance(made.function):
            raise ConfigError(f"The tool {made.name!r} is a method. Take it from an instance.")
        return made

    @staticmethod
    def from_schema(
        function: Callable[..., Any], *, parameters: dict[str, Any], **options: Unpack[ToolOptions]
    ) -> "Tool[..., Any]":
        """A tool whose arguments are checked against a JSON schema, and passed by name as JSON.

        A parameter of the type `ToolContext` gets the context, as usual.
        """
        from rayagent.tools.from_schema import from_schema

        return from_schema(function, parameters, **options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        if instance is None or not signatures.needs_instance(self.function):
            return self
        bound: Tool[..., R] = object.__new__(type(self))
        vars(bound).update(vars(self))
        bound.function = bound.__wrapped__ = MethodType(self.function, instance)
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name!r}, effect={self.effect!r})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # The decorator took the function's place in its module, so a pickler would not find the
        # function there, and would copy it with every global that it uses.
        by_name = is_importable(self, self.__module__, self.__qualname__)
        return self.__qualname__ if by_name else super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        cached = ("arguments_model", "_argument_types")
        return {name: value for name, value in vars(self).items() if name not in cached}

    @cached_property
    def arguments_model(self) -> type[BaseModel]:
        return signatures.arguments_model(self.parameters)

    @cached_property
    def _argument_types(self) -> dict[str, Any]:
        return signatures.argument_types(self.arguments_model)

    def _read_parameters(self, mistakes: list[str]) -> tuple[signatures.Parameter, ...]:
        return signatures.read_parameters(self.function, mistakes)

    def _schemas(self, notes: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's, and one without the docstring, so that editing that voids no approval."""
        plain = signatures.json_schema(self.arguments_model)
        parameters = deepcopy(plain)
        for name, schema in parameters["properties"].items():
            if texts := [each for each in (schema.get("description"), notes.get(name)) if each]:
                schema["description"] = "\n".join(dict.fromkeys(texts))
        return parameters, plain

    def _describe(self, notes: dict[str, str]) -> ToolSpec:
        parameters, plain = self._schemas(notes)
        approved = json.dumps([plain, self.effect, self.runs_on], sort_keys=True)
        return ToolSpec(
            schema=ToolSchema(self.name, self.description, parameters),
            effect=self.effect,
            parallel=self.parallel,
            final=self.final,
            runs_on=self.runs_on,
            background_after=self.background_after,
            signature=hashlib.sha256(approved.encode()).hexdigest()[:16],
            claims=bool(self.once_per),
        )

    def _mistakes(self) -> Iterator[str]:
        if not VALID_NAME.fullmatch(str(self.name)) or self.name == "__call__":
            yield (
                "Give it a name= of at most 64 ASCII letters, digits, '_' and '-' "
                "that starts with a letter."
            )
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            yield "It is a generator. Return the result, and report progress with ctx.progress()."
        arguments = [each.name for each in self.parameters if not each.is_context]
        for name in self.once_per if isinstance(self.once_per, list | tuple) else ():
            if name not in arguments:
                yield f"once_per= names {name!r}. Its parameters are: {', '.join(arguments)}."
        if callable(self.verify):
            known = {parameter.name for parameter in self.parameters}
            for wanted in inspect.signature(self.verify).parameters.values():
                optional = wanted.default is not wanted.empty or wanted.kind is wanted.VAR_KEYWORD
                if not (optional or wanted.name in known or signatures.asks_for_context(wanted)):
                    yield (
                        f"verify= takes {wanted.name!r}. It may take only ctx and the tool's own "
                        "parameters, by name."
                    )


def is_importable(value: object, module: str, qualname: str) -> bool:
    """Whether a worker would find the value under that name."""
    # A module that was registered to travel by value is one that workers cannot import.
    pickler = sys.modules.get("ray.cloudpickle")
    by_value = {"__main__", *(pickler.list_registry_pickle_by_value() if pickler else ())}
    if any(f"{module}.".startswith(f"{each}.") for each in by_value):
        return False
    found: object = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found is value


@overload
def tool(  # type: ignore[overload-overlap]
    function: Callable[P, R], /, **options: Unpack[ToolOptions]
) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
@overload
def tool(function: object, /, **options: Unpack[ToolOptions]) -> Tool[..., Any]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Offer a sync or async function to a model. Its signature and docstring describe it.

    Use it bare, which declares a write, or with any of `ToolOptions`. It also takes a tool of
    Pydantic AI or of OpenAI's Agents SDK, as in `tool(their_tool, effect="read")`.
    """
    from rayagent.tools.other_frameworks import adapted

    if function is None:
        return partial(tool, **options)
    return adapted(function, options) or Tool(function, **options)


def as_end_of_a_name(text: str) -> str:
    """In the characters that providers allow in a tool's name, leaving room for a prefix."""
    spelled = re.sub(r"[^A-Za-z0-9_-]", "_", text)
    if text.isascii() and len(spelled) <= 52:
        return spelled
    return f"{spelled[:40].strip('_')}_{digest(text)[:6]}".lstrip("_")  # Too little of it is left.
