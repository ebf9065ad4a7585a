"""The commands as clients of a server."""

import asyncio
import json

import pytest

from rayagent import Agent, Image
from rayagent.handles import Session
from rayagent.testing import call, say
from tests.cli import desk
from tests.cli.shell import CTRL_D, suggested
from tests.serve.conftest import hold
from tests.serve.support import serving_agents
from tests.support.waiting import free_port

__all__ = ["hold"]


@pytest.fixture
async def api(shell, model, monkeypatch):
    monkeypatch.chdir(shell.folder)
    monkeypatch.setenv("RAYAGENT_API_KEY", "secret")
    shell.environment["RAYAGENT_API_KEY"] = "secret"
    agent = Agent("desk", model=model.model(), tools=desk.agent.tools)
    async with serving_agents(shell.folder / "served", model, [agent]) as served:
        yield served


async def test_run_and_the_command_that_it_suggests(shell, model, api):
    def at_the_keyboard():
        done = shell.run(
            "run", "desk", "Pay", "--session", "s", "--model", "other", "--url", api.url
        )
        assert done.stdout == "One moment.\n" and "echo: hi" in done.stderr
        shell.run(*suggested(done.stderr, "approve"))

    model.add(say("One moment.", call("echo", text="hi")), call("pay", to="Ann"), "Paid.")
    await asyncio.to_thread(at_the_keyboard)
    events = Session(api.service, "desk", "s").events()
    turn = await anext(event async for event in events if event.type == "turn.finished")
    assert (turn.output, turn.model, shell.ledger()) == ("Paid.", "other", ["Ann"])
    assert not shell.store.exists()


async def test_chat(shell, model, api, hold):
    def at_the_keyboard():
        terminal = shell.terminal("chat", "desk", "--url", api.url)
        terminal.expect(f"desk at {api.url}", "> ")
        terminal.type("Pay Ann\n")
        terminal.expect("Run it?")
        terminal.type("y\n")
        terminal.expect("It is paid.", "> ")
        terminal.type("More\n")
        terminal.expect("Working")
        terminal.interrupt()
        terminal.expect("was cancelled", "> ")
        terminal.type(CTRL_D)
        assert terminal.exit_status() == 0

    model.add(call("pay", to="Ann"), "It is paid.", say("Working", hold=hold))
    await asyncio.to_thread(at_the_keyboard)
    assert shell.ledger() == ["Ann"]


async def test_sessions(shell, model, api):
    def at_the_keyboard():
        assert json.loads(shell.run("sessions", "list", "--json").stdout)["id"] == "s"
        exported = shell.run("sessions", "export")
        asked, _ = json.loads(exported.stdout)["messages"]
        assert asked["content"][1]["image_url"] == {"url": "data:image/png;base64,iVBORw=="}
        # A typed option wins over the variable, so this does not reach the server.
        assert "no store" in shell.refusal("sessions", "delete", "s", "--store", "elsewhere")
        shell.run("sessions", "delete", "s")

    model.add("A cat.")
    session = Session(api.service, "desk", "s")
    await (await session.send(["This?", Image(b"\x89PNG")])).wait()
    shell.environment["RAYAGENT_URL"] = api.url
    await asyncio.to_thread(at_the_keyboard)
    assert (await session.status()).created_at is None


async def test_mistakes(shell, api):
    def at_the_keyboard():
        assert "It has desk." in shell.refusal("run", "desk.py", "Hi", "--url", api.url)
        nowhere = f"http://127.0.0.1:{free_port()}"
        assert "does not answer" in shell.refusal("sessions", "show", "s", "--url", nowhere)
        both = shell.run("chat", "desk", "--url", api.url, "--local", status=2)
        assert "Leave --local out" in both.stderr

    await asyncio.to_thread(at_the_keyboard)
