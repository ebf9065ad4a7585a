from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel, Field, RootModel, field_validator

from rayagent import Agent, ConfigError, Conflict, Limits, tool
from rayagent.testing import cut, http_error, stall
from rayagent.tools import structured_output


class Verdict(BaseModel):
    score: int

    @field_validator("score")
    @classmethod
    def is_known(cls, score):
        return {1: 1, 2: 2}[score]


async def test_an_invalid_answer_is_sent_back_with_the_reason(start):
    rig = await start("Good!", '{"score": 7}', '```json\n{"score": 2}\n```', output_type=Verdict)
    state = await rig.ask()
    assert (state.output, state.output_as(Verdict).score) == ('{"score": 2}', 2)
    assert '"score"' in rig.sent(0)[0][1]
    assert "Invalid JSON" in rig.last_words(1) and "KeyError" in rig.last_words(2)


@pytest.mark.parametrize(
    "reply",
    [
        '<think>Is it {"score": 1}?</think>\n{"score": 2}',
        'Is it {"score": 1}?\n</think>\n\n```json\n{"score": 2}\n```',
        'On a scale of {1, 2}:\n```\n{"score": 2}\n```\nAnything else?',
        'My verdict [1] is {"score": 2}.',
    ],
)
async def test_reasoning_and_prose_around_the_json_are_left_out(start, reply):
    rig = await start(reply, output_type=Verdict)
    assert (await rig.ask()).output == '{"score": 2}'


@pytest.mark.parametrize(
    "reply",
    [
        '<think>Perhaps {"score": 1}',
        '<think>Perhaps {"score": 1}</think> I cannot say.',
        'Either {"score": 1} or {"score": 2}.',
        '{"score": 2, "before": {"score": 1}',
    ],
)
def test_a_draft_or_a_fragment_is_not_taken_for_the_answer(reply):
    output, flaw = structured_output.check(Verdict, reply)
    assert output is None and "Invalid JSON" in flaw


def test_tags_and_fences_within_the_json_are_its_own():
    text = '["</think>", "```[]```"]'
    assert structured_output.check(RootModel[list[str]], text) == (text, "")
    assert structured_output.check(RootModel[list[str]], f"<think></think>Here: {text}")[0] == text


async def test_an_answer_that_broke_off_is_judged_whole(start):
    rig = await start(cut('{"sco'), 're": 1}', output_type=Verdict)
    assert (await rig.ask()).output == '{"score": 1}'


async def test_rejected_answers_do_not_replace_the_one_that_is_regenerated(start):
    rig = await start('{"score": 1}', "No.", "No.", "No.", output_type=Verdict)
    await rig.ask()
    assert (await rig.rest(await rig.session.regenerate())).status == "failed"
    assert await rig.history() == [("user", "Go."), ("assistant", '{"score": 1}')]


async def test_a_crash_does_not_refill_the_budget(start):
    limits = Limits(output_attempts=2)
    rig = await start("No.", stall("Hm"), "No.", output_type=Verdict, limits=limits)
    turn = await rig.session.send("Go.")
    await rig.until_shown("Hm")
    await rig.crash()
    state = await rig.rest(turn)
    assert (state.status, state.error.code) == ("failed", "invalid_output")
    with pytest.raises(Conflict, match="output_attempts"):
        state.output_as(Verdict)


async def test_a_retry_does_not_end_its_prompt_with_the_rejected_answer(start):
    limits = Limits(output_attempts=1)
    rig = await start("No.", '{"score": 1}', output_type=Verdict, limits=limits)
    assert (await rig.ask()).status == "failed"
    assert (await rig.rest(await rig.session.retry())).output == '{"score": 1}'
    assert rig.sent(1)[-2] == ("assistant", "No.")
    assert "Invalid JSON" in rig.last_words(1)


@pytest.mark.parametrize(
    "definition",
    [
        {"output_type": [Verdict, int]},
        {"output_type": type("Opaque", (), {})},
        {"output_type": Verdict, "tools": [tool(lambda: "", name="end", final=True)]},
    ],
)
def test_an_unusable_output_type_is_refused(definition):
    with pytest.raises(ConfigError, match="output_type"):
        Agent("judge", model="ollama:any", **definition)


@dataclass
class Question:
    text: str


@pytest.mark.parametrize(
    ("output_type", "reply", "value"),
    [
        (list[str], 'Here: ["a", "b"]', ["a", "b"]),
        (int, "7", 7),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (list[int] | Question, 'So {"text": "[1]?"}', Question("[1]?")),
        (Literal["yes", "no"], '"no"', "no"),
        (str, "Plain.", "Plain."),
    ],
)
async def test_any_type_that_pydantic_validates(start, output_type, reply, value):
    rig = await start(*["null"] * (output_type is not str), reply, output_type=output_type)
    assert (await rig.ask()).output_as(output_type) == value
    assert "response_format" not in rig.requests[0].json


@pytest.mark.parametrize(
    ("protocol", "path"),
    [
        ("chat", ("response_format", "json_schema")),
        ("responses", ("text", "format")),
        ("messages", ("output_config", "format")),
    ],
)
async def test_the_provider_is_asked_to_enforce_an_object(start, protocol, path):
    class Rated(BaseModel):
        stars: int = Field(3, le=5)

    rig = await start(
        '{"stars": 6}', '{"stars": 5}', output_type=Rated, model={"protocol": protocol}
    )
    assert (await rig.ask()).output_as(Rated).stars == 5
    assert rig.requests[0].json[path[0]][path[1]]["schema"] == {
        "type": "object",
        "properties": {"stars": {"type": "integer"}},
        "required": ["stars"],
        "additionalProperties": False,
    }


async def test_a_server_that_refuses_a_schema_is_not_sent_it_again(start):
    def respond(request):
        return http_error(400) if "response_format" in request.json else '{"score": 1}'

    rig = await start(respond=respond, output_type=Verdict)
    for _ in range(2):
        assert (await rig.ask()).status == "completed"
        await rig.restart()
    assert ["response_format" in each.json for each in rig.requests] == [True, True, False, False]


async def test_an_unknown_server_keeps_its_tools_and_gets_no_schema(start):
    rig = await start('{"score": 1}', output_type=Verdict, tools=[tool(lambda: "", name="look")])
    await rig.ask()
    assert "response_format" not in rig.requests[0].json
