"""Tools of Pydantic AI and of OpenAI's Agents SDK. Each is imported only for one of its own."""

import copy
import inspect
import json
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rayagent.core.api.content_parts import parts_of
from rayagent.core.images import Image
from rayagent.errors import ConfigError, InvalidInput
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool, is_importable
from rayagent.tools.from_schema import SchemaTool
from rayagent.tools.options import ToolOptions
from rayagent.tools.threads import call, is_async


def members(candidate: Any) -> list[Any]:
    """The tools of a toolset, or else the candidate alone."""
    if not _is_a(candidate, "pydantic_ai", "FunctionToolset"):
        return [candidate]
    return [
        _from_pydantic_ai(each, {"timeout": each.timeout or candidate.timeout})
        for each in candidate.tools.values()
    ]


def adapted(theirs: Any, options: ToolOptions) -> Tool[..., Any] | None:
    """None unless it is of one of those packages."""
    if _is_a(theirs, "agents", "FunctionTool"):
        return _from_agents_sdk(theirs, options)
    if _is_a(theirs, "pydantic_ai", "Tool"):
        return _from_pydantic_ai(theirs, options)
    # A callable may come from an application's own module named `agents`.
    if type(theirs).__module__.partition(".")[0] in ("agents", "pydantic_ai") and not callable(
        theirs
    ):
        raise ConfigError(
            f"A {type(theirs).__name__} cannot be a tool. Function tools can, and tools= also "
            "takes a FunctionToolset. See docs/migrating/frameworks.md for the others."
        )
    return None


def _from_agents_sdk(theirs: Any, options: ToolOptions) -> Tool[..., Any]:
    _refuse(
        theirs,
        {
            "is_enabled=": (theirs.is_enabled is not True, "before_tool="),
            "tool_input_guardrails=": (theirs.tool_input_guardrails, "before_tool="),
            "tool_output_guardrails=": (theirs.tool_output_guardrails, "after_tool="),
            "an agent behind it": (getattr(theirs, "_is_agent_tool", False), "a sub-agent"),
        },
    )
    adapter, function = _AgentsSdkTool(theirs), getattr(theirs, "__wrapped__", None)
    schema = dict(theirs.params_json_schema)
    if function:  # The SDK lists even a parameter with a default as required.
        declared = inspect.signature(function).parameters
        optional = {name for name, each in declared.items() if each.default is not each.empty}
        schema["required"] = [name for name in schema.get("required", ()) if name not in optional]
    asks = theirs.needs_approval
    usual: ToolOptions = {
        "approval": adapter.needs_approval if callable(asks) else asks,
        "timeout": theirs.timeout_seconds,
    }
    return _made(theirs, adapter, function or adapter, schema, usual | options)


def _from_pydantic_ai(theirs: Any, options: ToolOptions) -> Tool[..., Any]:
    _refuse(
        theirs,
        {
            "prepare=": (theirs.prepare, "before_tool="),
            "args_validator=": (theirs.args_validator, "before_tool="),
        },
    )
    usual: ToolOptions = {
        "approval": theirs.requires_approval,
        "timeout": theirs.timeout,
        "parallel": False if theirs.sequential else None,
    }
    schema = theirs.function_schema.json_schema
    adapter = _PydanticAiTool(theirs, is_approved=(usual | options)["approval"] is True)
    return _made(theirs, adapter, theirs.function, schema, usual | options)


def _made(
    theirs: Any, adapter: Any, function: Any, schema: dict[str, Any], options: ToolOptions
) -> Tool[..., Any]:
    named: ToolOptions = {"name": theirs.name, "description": theirs.description}
    made = SchemaTool(adapter, schema, **named | options)
    # Both packages run a sync function in a thread, which only the end of its process can stop.
    made.is_async = is_async(function)
    return made


def _refuse(theirs: Any, settings: dict[str, tuple[object, str]]) -> None:
    """To ignore one of these would let a call through that its author meant to stop."""
    for setting, (is_set, ours) in settings.items():
        if is_set:
            raise ConfigError(
                f"The tool {theirs.name!r} has {setting}, which rayagent does not run. Remove "
                f"that, and give the agent {ours}."
            )


class _AgentsSdkTool:
    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # As with our own decorator, a pickler would copy the function with all of its globals.
        function = getattr(self._theirs, "__wrapped__", None)
        module, name = (getattr(function, each, "") for each in ("__module__", "__qualname__"))
        if is_importable(self._theirs, module, name):
            return _agents_sdk_tool_at, (f"{module}:{name}",)
        return _AgentsSdkTool, (self._theirs,)

    async def __call__(self, /, _context: ToolContext, **arguments: Any) -> Any:
        from agents.tool import set_function_tool_failure_error_function

        # The SDK would turn every exception into text, and so a lost reply into a known failure.
        raising = set_function_tool_failure_error_function(copy.copy(self._theirs), None)
        context = self._their_context(_context, arguments)
        return _ours(await raising.on_invoke_tool(context, context.tool_arguments))

    async def needs_approval(self, context: ToolContext, arguments: dict[str, Any]) -> bool:
        theirs = self._their_context(context, arguments)
        return bool(
            await call(lambda: self._theirs.needs_approval(theirs, arguments, context.call_id))
        )

    def _their_context(self, context: ToolContext, arguments: dict[str, Any]) -> Any:
        from agents import tool_context

        return tool_context.ToolContext(
            context.deps,
            tool_name=self._theirs.name,
            tool_call_id=context.call_id,
            tool_arguments=json.dumps(arguments),
        )


def _agents_sdk_tool_at(name: str) -> _AgentsSdkTool:
    return _AgentsSdkTool(pkgutil.resolve_name(name))


class _PydanticAiTool:
    def __init__(self, theirs: Any, is_approved: bool) -> None:
        self._theirs, self._is_approved = theirs, is_approved

    async def __call__(self, /, _context: ToolContext, **arguments: Any) -> Any:
        from pydantic_ai import ApprovalRequired, RunContext, RunUsage

        no_model: Any = None
        context = RunContext(
            deps=_context.deps,
            model=no_model,
            usage=RunUsage(),
            tool_name=self._theirs.name,
            tool_call_id=_context.call_id,
            tool_call_approved=self._is_approved,
            run_id=_context.turn_id,
            metadata=_context.metadata,
        )
        schema = self._theirs.function_schema
        try:
            return _ours(await schema.call(schema.validator.validate_python(arguments), context))
        except ApprovalRequired:
            raise ConfigError(
                "It asks for approval as it runs. Define it as tool(theirs, approval=True)."
            ) from None


def _ours(output: Any) -> Any:
    """With their classes for text and images replaced. Anything else is passed on as it is."""
    if type(output) is list:
        return list(map(_ours, output))
    if _is_a(output, "pydantic_ai", "ToolReturn"):
        value = _ours(output.return_value)
        return [value, _ours(output.content)] if output.content else value
    if _is_a(output, "agents", "ToolOutputText"):
        return output.text
    with suppress(InvalidInput):  # The tool has run, so an unusable image must not fail it.
        if _is_a(output, "pydantic_ai", "BinaryContent") and output.is_image:
            return Image(output.data, output.media_type)
        if _is_a(output, "pydantic_ai", "ImageUrl"):
            return Image(url=output.url)
        if _is_a(output, "agents", "ToolOutputImage"):
            return parts_of({"type": "image_url", "image_url": output.image_url})[0]
    return output


def _is_a(value: object, package: str, name: str) -> bool:
    return any(
        each.__name__ == name and each.__module__.partition(".")[0] == package
        for each in type(value).__mro__
    )
