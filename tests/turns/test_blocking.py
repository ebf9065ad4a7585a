"""Sessions from sync code."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rayagent import (
    Agent,
    Blocking,
    Client,
    ConfigError,
    NotFound,
    Runtime,
    Session,
    Turn,
    Unavailable,
    tool,
)
from rayagent.batches import Export
from rayagent.blocking import BlockingExport, BlockingSession, BlockingTurn
from rayagent.testing import ScriptedModel, call, stall


@pytest.fixture
def scripted():
    with ScriptedModel(respond=lambda _: "Hello.") as scripted:
        yield scripted


@pytest.fixture
def runtime(scripted, tmp_path):
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    agent = Agent("desk", model=scripted.model(), tools=[pay])
    made = Blocking(Runtime(agent, store=tmp_path, local=True))
    yield made
    made.close()


@pytest.mark.parametrize(
    ("handle", "blocking"),
    [
        (Session, BlockingSession),
        (Turn, BlockingTurn),
        (Runtime, Blocking),
        (Client, Blocking),
        (Export, BlockingExport),
    ],
)
def test_every_method_has_its_namesake(handle, blocking):
    methods = {name for name, each in vars(handle).items() if name[0] != "_" and callable(each)}
    assert methods <= vars(blocking).keys()


def test_a_method_that_only_a_client_has_is_refused(runtime):
    with pytest.raises(ConfigError, match="not a method of a Runtime"):
        runtime.agents()


def test_send_stream_approve_and_read(runtime, scripted):
    scripted.add(call("pay"))
    session = runtime.session("desk", "one", tenant="acme")
    turn = session.send("Pay.")
    assert list(turn.events())[-1].type == "turn.waiting"
    session.approve(turn.wait().pending[0].call_id)

    assert turn.wait().output == "Hello."
    assert [each.content for each in session.fork().messages()][-2:] == ["Paid.", "Hello."]
    assert [each.tenant for each in runtime.sessions()] == ["acme"] * 2
    assert [each.output for each in runtime.map("desk", ["Hi"])] == ["Hello."]
    with pytest.raises(NotFound):
        list(session.turn("t99-1").events())


def test_threads_that_come_at_once_share_one_runtime(runtime):
    def ask(number):
        return runtime.session("desk", str(number % 4)).send("Hi.").wait().output

    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(ask, range(32))) == {"Hello."}


def test_closing_ends_a_reader_and_later_calls_say_why(runtime, scripted):
    scripted.add(stall("Hm"))
    session = runtime.session("desk", "one")
    events = session.send("Hi.").events()
    next(events)
    runtime.close()
    with pytest.raises(Unavailable):
        list(events)
    with pytest.raises(ConfigError, match="closed"):
        session.status()


def test_use_after_a_fork_says_what_to_do(runtime, monkeypatch):
    runtime.start()
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="only in the workers"):
        patch.setattr(os, "getpid", lambda: -1)
        runtime.session("desk", "one")


def test_it_closes_when_the_process_exits(scripted, tmp_path):
    program = f"""
from rayagent import Agent, Blocking, Model, Runtime
def lifespan():
    yield
    print("closed")
model = Model("scripted", base_url="{scripted.url}")
agent = Agent("desk", model=model, lifespan=lifespan, before_turn=lambda *_: None)
runtime = Blocking(Runtime(agent, store="{tmp_path}", local=True))
print(runtime.session(agent, "one").send("Hi.").wait().output)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Hello.\nclosed\n", "")
    assert not list(tmp_path.glob("leases/*"))
