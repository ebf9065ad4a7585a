"""What is worked out from an agent's definition."""

from functools import wraps

import pytest

from rayagent import Agent, Model, tool
from rayagent.agent import models_of, reachable_from, summary_model_of
from rayagent.core.json_schemas import SIMPLIFIED, reduced
from rayagent.core.replies import ToolSchema
from rayagent.serve.access import Access

MODEL = Model("big", base_url="http://model.invalid/v1")


@pytest.mark.parametrize(
    ("name", "begins"), [("help desk", "help_desk"), ("2fa", "ask_2fa"), ("Büro", "ask_B_ro_")]
)
def test_any_agent_can_be_a_tool(name, begins):
    assert Agent(name, model=MODEL).as_tool().name.startswith(begins)


def test_a_bare_model_is_on_the_agents_server_and_keeps_its_protocol():
    fallback = Model("small", protocol="responses")
    agent = Agent("desk", model=MODEL, fallback_models=[fallback], summary_model="tiny")
    placed = [models_of(agent)[1], summary_model_of(agent)]
    assert [(each.base_url, each.protocol) for each in placed] == [
        (MODEL.base_url, "responses"),
        (MODEL.base_url, None),
    ]


def test_sub_agents_and_handoffs_are_found_though_they_lead_in_a_circle(caplog):
    pay = tool(lambda: "Paid.", name="pay")
    billing = Agent("billing", model=MODEL, tools=[pay], approve_writes=True)
    child = Agent("child", model=MODEL, handoffs=[billing])
    parent = Agent("parent", model=MODEL, tools=[child])
    child.handoffs.append(parent)
    assert reachable_from([parent]) == [parent, child, billing]
    Access(lambda request, agent, session: True).warn_if_anyone_can_approve([parent])
    assert "pay" in caplog.text


def test_a_callable_from_a_module_named_agents_is_not_taken_for_the_sdks():
    class Search:
        __module__ = "agents"

        def __call__(self, query: str) -> str:
            return query

    assert tool(Search(), name="search")("tea") == "tea"


def test_a_reduced_schema_follows_a_reference_to_any_part():
    place = {"type": "object", "properties": {"city": {"type": "string"}}}
    schema = {"type": "object", "properties": {"from": place, "to": {"$ref": "#/properties/from"}}}
    simple = reduced(ToolSchema("travel", "", schema), SIMPLIFIED)
    assert simple.parameters["properties"] == {"from": place, "to": place}


def test_a_decorator_may_supply_a_hooks_argument():
    def check(ctx, call, database):
        return None

    hook = wraps(check)(lambda ctx, call: check(ctx, call, "the database"))
    assert Agent("desk", model=MODEL, before_tool=hook).before_tool is hook
