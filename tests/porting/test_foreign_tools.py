"""Tools from a schema, from Pydantic AI and from the Agents SDK."""

import pickle
import subprocess
import sys
from datetime import date

import agents
import httpx
import pydantic_ai
import pytest
from ray import cloudpickle

from rayagent import Agent, ConfigError, Tool, ToolContext, tool
from rayagent.testing import call
from tests.turns.conftest import ledger, start

__all__ = ["ledger", "start"]

URL = "https://example.com/chart.png"
SCHEMA = {
    "type": "object",
    "properties": {"user-id": {"type": "integer", "minimum": 1}},
    "required": ["user-id"],
}


async def test_a_tool_from_a_schema_is_checked_repaired_and_given_its_context(start):
    def find(ctx: ToolContext, **arguments):
        return [ctx.session_id, arguments]

    made = Tool.from_schema(
        find, name="find", description="Find.", parameters=SCHEMA, effect="read"
    )
    steps = [call("find", **{"user-id": value}) for value in (0, "7")]
    rig = await start(*steps, "Done.", tools=[made])
    await rig.ask()
    refused, found = await rig.results()
    assert "minimum" in refused.content and found.content.startswith('["one",{"user-id":7}]')
    assert rig.requests[0].json["tools"][0]["function"]["parameters"] == SCHEMA


@pytest.mark.parametrize(
    ("function", "schema", "remedy"),
    [
        (lambda other: None, SCHEMA, "does not fit its schema"),
        (lambda **_: None, {"type": "string"}, "schema of an object"),
        (lambda **_: None, {"properties": {"a": {"type": "int"}}}, "properties.a.type"),
    ],
)
def test_a_bad_schema_names_its_remedy(function, schema, remedy):
    with pytest.raises(ConfigError, match=remedy):
        Tool.from_schema(function, name="find", parameters=schema)


def book(day: date, lost: bool = False) -> str:
    """Book a day."""
    if lost:
        raise httpx.ReadTimeout("No reply.")
    if day.year < 2000:
        raise pydantic_ai.ModelRetry("Too early.")
    return f"Booked {day:%d %B}."


@pytest.mark.parametrize("wrap", [agents.function_tool, pydantic_ai.Tool])
async def test_their_tool_gets_its_types_and_a_lost_reply_is_unknown(start, wrap):
    days = [{"day": "2027-01-02"}, {"day": "1999-01-02"}, {"day": "2027-01-03", "lost": True}]
    travelled = pickle.loads(cloudpickle.dumps(tool(wrap(book))))
    rig = await start(*(call("book", **each) for each in days), "Done.", tools=[travelled])
    await rig.ask()
    booked, early, _ = await rig.results()
    assert await rig.outcomes() == ["ok", "error", "unknown"]
    assert booked.content == "Booked 02 January." and "Too early." in early.content
    assert (travelled.description, travelled.is_async) == ("Book a day.", False)


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (
            agents.function_tool,
            [agents.ToolOutputText(text="A chart."), agents.ToolOutputImage(image_url=URL)],
        ),
        (
            pydantic_ai.Tool,
            pydantic_ai.ToolReturn("Below.", content=["A chart.", pydantic_ai.ImageUrl(URL)]),
        ),
        (
            pydantic_ai.Tool,
            ["A chart.", pydantic_ai.BinaryContent(b"\x89PNG", media_type="image/png")],
        ),
    ],
)
async def test_their_text_and_images_reach_the_model(start, wrap, output):
    def chart():
        return output

    rig = await start(call("chart"), "Done.", tools=[wrap(chart)])
    await rig.ask()
    [result] = await rig.results()
    assert "A chart." in result.content and len(result.images) == 1


def test_a_toolsets_timeout_carries_over():
    toolset = pydantic_ai.FunctionToolset([book], timeout=1.5)
    assert Agent("desk", model="ollama:any", tools=[toolset]).tools[0].timeout == 1.5


async def asks(context, arguments, call_id):
    return context.context == "strict"


@pytest.mark.parametrize(
    "theirs",
    [
        agents.function_tool(book, needs_approval=True),
        agents.function_tool(book, needs_approval=asks),
        pydantic_ai.Tool(book, requires_approval=True),
        pydantic_ai.FunctionToolset([book], requires_approval=True),
    ],
)
async def test_their_approvals_carry_over(start, theirs):
    rig = await start(call("book", day="2027-01-02"), tools=[theirs], deps=lambda _: "strict")
    assert (await rig.ask()).status == "waiting"


@pytest.mark.parametrize(
    "theirs",
    [
        agents.function_tool(book, is_enabled=False),
        agents.Agent("theirs").as_tool("ask", "Ask."),
        agents.WebSearchTool(),
        pydantic_ai.Tool(book, prepare=lambda *_: None),
        pydantic_ai.FunctionToolset([book]).prefixed("shop"),
    ],
)
def test_what_would_not_be_run_is_refused(theirs):
    with pytest.raises(ConfigError, match=r"give the agent|docs/migrating"):
        Agent("desk", model="ollama:any", tools=[theirs])


def test_a_bare_function_with_their_context_is_told_its_wrapper():
    def ours(ctx: pydantic_ai.RunContext[int]): ...

    def theirs(ctx: agents.RunContextWrapper[int]): ...

    for function, remedy in ((ours, r"pydantic_ai\.Tool"), (theirs, r"agents\.function_tool")):
        with pytest.raises(ConfigError, match=remedy):
            tool(function)


@agents.function_tool
def at_module_level() -> str:
    return "It stays in its module."


def test_a_decorated_tool_travels_by_name():
    assert b"It stays" not in cloudpickle.dumps(tool(at_module_level))


def test_neither_package_is_imported_for_other_tools():
    program = (
        "import sys; from rayagent import Agent, Runtime\n"
        "Runtime(Agent('desk', model='ollama:any', tools=[__import__('os').getcwd]))\n"
        "print({'agents', 'pydantic_ai', 'genai_prices'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
