"""Examples from the pages, run as they are written but without Ray."""

import ast
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from fastapi.testclient import TestClient

import rayagent
from rayagent import Agent, Model
from rayagent.testing import ScriptedModel, call, say
from tests.batches.token_server import TokenServer
from tests.models.support import ask

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "workspace": (
        [call("workspace_edit", path="letter.txt", old="recieved", new="received"), "Fixed."],
        "Dear Sir, I received your note.",
    ),
    "sub-agents": (
        [call("hotels", task="Lyon"), call("book", city="Lyon"), "Booked.", "All set."],
        "All set.",
    ),
    "shell": (
        [call("shell", command="sort -o sales.csv sales.csv"), "Done."],
        "sales.csv modified",
    ),
    "timers": (["Hello."], "Hello."),
    "slow-tools": ([call("train", model="s"), "Started.", "It got 93%."], "Started.\nIt got 93%."),
    "code-mode": (
        [call("run_code", code='sum(each["cents"] for each in orders("Ada"))'), "16.50"],
        "1650",
    ),
    "agents": (
        [call("order_page", order_id=7), "Card 4242424242421234."],
        "Please do not send passwords here.\nCard …1234.",
    ),
    "handoffs": ([call("transfer_to_billing"), "Once only."], "billing: Once only."),
    "forks": (["Rise.", "Knead."], "Knead.\nRise."),
    "finding": (["On its way."], "Where is my parcel? completed\n0"),
    "sharing": (["Hello."], "over_quota turns_per_minute"),
    "erasing": (["Hello."], "1"),
    "typed-output": (['{"team": "web", "urgency": 9}', '{"team": "web", "urgency": 5}'], "5"),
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
    source = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)[
        number
    ]
    if running := eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        await running
    return names


@pytest.mark.parametrize("page", PAGES)
async def test_the_example(page, scripted, capsys):
    steps, printed = PAGES[page]
    scripted.add(*steps)
    await run(page)
    assert (capsys.readouterr().out, len(scripted.requests)) == (f"{printed}\n", len(steps))


async def test_the_tools_in_the_turn(scripted, capsys):
    scripted.add(call("order", order_id="7"), "Shipped.")
    tools = await run("tools", shop=Mock(order=lambda id: {"id": id}), payments=AsyncMock())
    agent = Agent("support", model="openai:gpt-6.2-sol", tools=[tools["order"], tools["refund"]])
    names = await run("turns", Runtime=rayagent.Runtime, agent=agent)
    assert capsys.readouterr().out == names["state"].output == "Shipped."
    assert scripted.requests[1].messages[-1]["content"] == '{"id":"7"}'


async def test_the_models():
    made = Mock(wraps=Agent)
    await run("models", Agent=made, Model=Model)
    assert made.call_count == 3


async def test_the_credentials():
    names = await run("credentials", identity_provider=Mock(token=lambda scope: "fresh"))
    with ScriptedModel("Hello.") as scripted:
        await ask(replace(names["model"], base_url=scripted.url))
    assert scripted.requests[0].headers["authorization"] == "Bearer fresh"


async def test_the_test(tmp_path):
    (await run("testing"))["test_the_sum_reaches_the_model"](tmp_path)


def results(scripted):
    return [each["content"] for each in scripted.requests[-1].messages if each["role"] == "tool"]


async def test_the_triage_of_the_agents_sdk(scripted, capsys):
    scripted.add(call("transfer_to_seats"), call("update_seat", seat="12A"))
    scripted.add(call("transfer_to_triage"), call("transfer_to_faq"))
    scripted.add(call("baggage_rules", question="How much?"), "Done, and 23 kg.")
    await run("porting")
    assert capsys.readouterr().out == "Done, and 23 kg.\n"
    assert results(scripted)[1::3] == [
        "Booking LX7 now has seat 12A.",
        "One bag of 23 kg in economy.",
    ]


async def test_the_bank_of_pydantic_ai(scripted):
    scripted.add(call("balance", with_pending=True), "42.01.")
    await run("porting", 1)
    assert results(scripted) == ["4201"]


async def test_the_tool_that_works_locally_and_on_ray(scripted):
    scripted.add(call("count_visit"), "Welcome.", call("count_visit"), "Welcome back.")
    for _ in range(2):
        await run("local-and-ray")
    assert results(scripted) == ["1", "2"]


async def test_fastapi(scripted):
    scripted.add("Hello.")
    with TestClient((await run("applications"))["app"]) as client:
        assert client.post("/chats/c42", params={"text": "Hi"}).json() == "Hello."


async def test_flask(scripted):
    scripted.add(say("Hello there, you.", delay=0.05))
    names = await run("applications", 1, __name__="shop")
    with names["runtime"], names["app"].test_client() as client:
        assert client.post("/chats/c42", data={"text": "Hi"}).text == "Hello there, you."
        assert client.get("/chats/c42").json == ["Hi", "Hello there, you."]


async def test_the_notebook(scripted, capsys):
    scripted.add("Hello.")
    await run("applications", 2)
    assert capsys.readouterr().out == "Hello.\n"


async def test_the_rollouts(scripted, capsys):
    page = (DOCS / "rollouts.md").read_text()
    Path("questions.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    names = await run("rollouts")
    with TokenServer(
        lambda request: {"content": "42" if b"17" in request.body[:200] else "41"}
    ).running() as server:
        names["agent"].model = replace(names["model"], base_url=server.model().base_url)
        await run("rollouts", 1, **names)
    assert sorted(capsys.readouterr().out.splitlines()) == ["1 8.0", "16", "2 0.0"]
