import pickle

import pytest
from genai_prices import Usage as TheirUsage
from genai_prices import calc_price

from rayagent import Agent, ConfigError, Limits, Model, Prices, Runtime, Usage, tool
from rayagent.execution.registry import AgentRegistry
from rayagent.models import prices
from rayagent.testing import call, say

PRICED = {"prices": Prices(input=3, output=15, cached_input=0.3)}
DEAR, A_DOLLAR = {"prices": Prices(input=0, output=10_000)}, Usage(0, 100)
look = tool(lambda: "Seen.", name="look", effect="read")


async def test_cost_counts_cached_tokens_and_failed_attempts_and_is_stored(start):
    cut_short = say(finish="length", usage=Usage(1000, 0))
    rig = await start(cut_short, say("Hi.", usage=Usage(3000, 100, 2000)), model=PRICED)
    state = await rig.ask()
    await rig.restart(model=rig.scripted.model())
    assert state.usage.cost == pytest.approx((2000 * 3 + 2000 * 0.3 + 100 * 15) / 1e6)
    assert (await rig.session.status()).usage.cost == state.usage.cost


async def test_a_sub_agent_counts_under_its_model_and_an_unknown_price_is_none(start):
    steps = [say(each, usage=Usage(1000, 0)) for each in (call("clerk", task="Do."), "Did.", "Ok.")]
    rig = await start(*steps, model=PRICED)
    await rig.restart(tools=[Agent("clerk", model=rig.scripted.model("other"))])
    usage = (await rig.ask()).usage
    assert usage.cost is None
    assert {name: each.cost for name, each in usage.by_model.items()} == {
        "scripted": 0.006,
        "other": None,
    }


async def test_max_cost_wraps_the_turn_up(start):
    steps = *[say(call("look"), usage=A_DOLLAR)] * 2, "Out of money."
    rig = await start(*steps, model=DEAR, tools=[look], limits=Limits(max_cost=2))
    state = await rig.ask()
    assert (state.stop_reason, state.output) == ("max_cost", "Out of money.")


async def test_a_sub_agent_gets_only_what_is_left(start):
    steps = say(call("clerk", task="Do."), usage=A_DOLLAR), say(call("look"), usage=A_DOLLAR)
    rig = await start(*steps, "Stopped.", "So did I.", model=DEAR, limits=Limits(max_cost=1.5))
    await rig.restart(tools=[Agent("clerk", model=rig.scripted.model(**DEAR), tools=[look])])
    assert (await rig.ask()).stop_reason == "max_cost"
    assert "used its budget" in rig.last_words(2)


@pytest.mark.parametrize(
    "where", ["model", "summary_model", "fallback_models", "tools", "handoffs"]
)
def test_max_cost_without_a_price_is_an_error_at_start_up(tmp_path, where):
    free = Model("ollama:unpriced")
    values = {"fallback_models": [free], "model": free, "summary_model": free}
    definition = {"model": Model("ollama:x", **PRICED), "limits": Limits(max_cost=1)}
    definition[where] = values.get(where, [Agent("other", model=free)])
    with pytest.raises(ConfigError, match=r"'unpriced'.*Prices"):
        Runtime(Agent("desk", **definition), store=tmp_path)


async def test_a_turns_own_settings_need_a_price_too(start):
    rig = await start(say("Hi.", usage=Usage(1000, 0)))
    with pytest.raises(ConfigError, match="no price"):
        await rig.session.send("Go.", limits=Limits(max_cost=1))
    state = await rig.ask(limits=Limits(max_cost=1), model=rig.scripted.model("b", **PRICED))
    assert state.usage.cost == 0.003


@pytest.mark.parametrize("name", ["openai:gpt-6.2-sol", "anthropic:claude-sonnet-4-5"])
@pytest.mark.parametrize("tokens", [10_000, 200_000, 500_000])
def test_listed_prices_agree_with_genai_prices_and_travel_along(name, tokens, monkeypatch):
    made = AgentRegistry([Agent("desk", model=Model(name, api_key="key"))], {})
    monkeypatch.setattr(prices, "listed", None)
    registry = pickle.loads(pickle.dumps(made))

    ours = registry.cost_of(registry.models[0], Usage(tokens, 700, 4000, cache_write_tokens=900))
    counts = {"output_tokens": 700, "cache_read_tokens": 4000, "cache_write_tokens": 900}
    provider, _, model = name.partition(":")
    theirs = calc_price(TheirUsage(input_tokens=tokens, **counts), model, provider_id=provider)
    assert ours == pytest.approx(float(theirs.total_price))


def test_a_known_name_on_an_unknown_server_has_no_price():
    assert prices.listed("gpt-6.2-sol", "", "https://llm.example/v1") == ()


@pytest.mark.parametrize("price", [-1, "3", None, float("nan"), True])
def test_a_senseless_price_is_refused(price):
    with pytest.raises(ConfigError, match="number of dollars"):
        Prices(input=price, output=1)
