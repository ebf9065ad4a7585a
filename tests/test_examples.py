"""Examples from the pages, run as they are written but without Ray."""

import ast
import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from fastapi.testclient import TestClient

import rayagent
from rayagent import Agent
from rayagent.testing import ScriptedModel, call, say
from tests.batches.token_server import TokenServer
from tests.models.support import ask
from tests.support.docs import examples

PAGES = {
    "agents/approvals": (
        [call("refund", order_id="7", cents=9000), "Refunded."],
        "refund {'order_id': '7', 'cents': 9000}\nRefunded.",
    ),
    "agents/unknown-outcomes": (
        [call("refund", order_id="7"), "I cannot tell."],
        "refund {'order_id': '7'}",
    ),
    "migrating/conversations": (["Ada."], "Ada."),
    "agents/workspace": (
        [call("workspace_edit", path="letter.txt", old="recieved", new="received"), "Fixed."],
        "Dear Sir, I received your note.",
    ),
    "agents/sub-agents": (
        [call("hotels", task="Lyon"), call("book", city="Lyon"), "Booked.", "All set."],
        "All set.",
    ),
    "agents/shell": (
        [call("shell", command="sort -o sales.csv sales.csv"), "Done."],
        "sales.csv modified",
    ),
    "agents/timers": (["Hello."], "Hello."),
    "agents/slow-tools": (
        [call("train", model="s"), "Started.", "It got 93%."],
        "Started.\nIt got 93%.",
    ),
    "agents/code-mode": (
        [call("run_code", code='sum(each["cents"] for each in orders("Ada"))'), "16.50"],
        "1650",
    ),
    "agents/instructions": (
        [call("order_page", order_id=7), "Card 4242424242421234."],
        "Please do not send passwords here.\nCard …1234.",
    ),
    "agents/handoffs": ([call("transfer_to_billing"), "Once only."], "billing: Once only."),
    "agents/forks": (["Rise.", "Knead."], "Knead.\nRise."),
    "tenants/finding": (["On its way."], "Where is my parcel? completed\n0"),
    "tenants/quotas": (["Hello."], "over_quota turns_per_minute"),
    "tenants/erasing": (["Hello."], "1"),
    "agents/typed-output": (
        ['{"team": "web", "urgency": 9}', '{"team": "web", "urgency": 5}'],
        "5",
    ),
}


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    with ScriptedModel() as scripted:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        monkeypatch.setattr(rayagent, "Runtime", partial(rayagent.Runtime, local=True))
        yield scripted
    assert scripted.rejected == []


async def run(page, number=0, **names):
    source = examples(page)[number]
    if running := eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        await running
    return names


@pytest.mark.parametrize("page", PAGES)
async def test_the_example(page, scripted, capsys):
    steps, printed = PAGES[page]
    scripted.add(*steps)
    await run(page)
    assert (capsys.readouterr().out, len(scripted.requests)) == (f"{printed}\n", len(steps))


async def test_the_tools(scripted):
    scripted.add(call("order", order_id="7"), "Shipped.")
    names = await run("agents/tools", shop=Mock(order=lambda id: {"id": id}), payments=AsyncMock())
    state = await asyncio.to_thread(rayagent.run, names["agent"], "Order 7?", local=True)
    assert (state.output, results(scripted)) == ("Shipped.", ['{"id":"7"}'])


async def test_the_models(monkeypatch):
    made = Mock(wraps=Agent)
    monkeypatch.setattr(rayagent, "Agent", made)
    await run("agents/models", 1, **await run("agents/models"))
    assert made.call_count == 4


async def test_the_credentials():
    names = await run("agents/credentials", identity_provider=Mock(token=lambda scope: "fresh"))
    with ScriptedModel("Hello.") as scripted:
        await ask(replace(names["model"], base_url=scripted.url))
    assert scripted.requests[0].headers["authorization"] == "Bearer fresh"


async def test_the_test(tmp_path):
    (await run("agents/testing"))["test_the_sum_reaches_the_model"](tmp_path)


def results(scripted):
    return [each["content"] for each in scripted.requests[-1].messages if each["role"] == "tool"]


async def test_the_triage_of_the_agents_sdk(scripted, capsys):
    scripted.add(call("transfer_to_seats"), call("update_seat", seat="12A"))
    scripted.add(call("transfer_to_triage"), call("transfer_to_faq"))
    scripted.add(call("baggage_rules", question="How much?"), "Done, and 23 kg.")
    await run("migrating/frameworks")
    assert capsys.readouterr().out == "Done, and 23 kg.\n"
    assert results(scripted)[1::3] == [
        "Booking LX7 now has seat 12A.",
        "One bag of 23 kg in economy.",
    ]


async def test_the_bank_of_pydantic_ai(scripted):
    scripted.add(call("balance", with_pending=True), "42.01.")
    await run("migrating/frameworks", 1)
    assert results(scripted) == ["4201"]


async def test_the_tool_that_works_locally_and_on_ray(scripted):
    scripted.add(call("count_visit"), "Welcome.", call("count_visit"), "Welcome back.")
    for _ in range(2):
        await run("agents/local-and-ray")
    assert results(scripted) == ["1", "2"]


async def test_fastapi(scripted):
    scripted.add("Hello.")
    with TestClient((await run("serving/applications"))["app"]) as client:
        assert client.post("/chats/c42", params={"text": "Hi"}).json() == "Hello."


async def test_flask(scripted):
    scripted.add(say("Hello there, you.", delay=0.05))
    names = await run("serving/applications", 1, __name__="shop")
    with names["runtime"], names["app"].test_client() as client:
        assert client.post("/chats/c42", data={"text": "Hi"}).text == "Hello there, you."
        assert client.get("/chats/c42").json == ["Hi", "Hello there, you."]


async def test_the_notebook(scripted, capsys):
    scripted.add("Hello.")
    await run("serving/applications", 2)
    assert capsys.readouterr().out == "Hello.\n"


async def test_the_rollouts(scripted, capsys):
    Path("questions.csv").write_text(examples("rollouts/training-data", "csv")[0])
    names = await run("rollouts/training-data")
    with TokenServer(
        lambda request: {"content": "42" if b"17" in request.body[:200] else "41"}
    ).running() as server:
        names["agent"].model = replace(names["model"], base_url=server.model().base_url)
        await run("rollouts/training-data", 1, **names)
    assert sorted(capsys.readouterr().out.splitlines()) == ["1 8.0", "16", "2 0.0"]
