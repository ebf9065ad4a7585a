"""Other frameworks' tools, sync code and structured output, with the session's actor killed."""

import os
import signal
import time
from pathlib import Path

import agents
import pydantic_ai
import pytest
from pydantic import BaseModel

from rayagent import Agent, Blocking, Runtime, Scaling
from rayagent.testing import ScriptedModel, call, stall
from tests.support.bank import Ledger


class Receipt(BaseModel):
    total: int


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def pay(folder: str, key: str) -> str:
    """Pay, and confirm it once the gate is open."""
    Ledger(folder).add("pay", key)
    wait_for(lambda: Ledger(folder).is_open(key))
    return f"Paid {key}."


def kill_actor(session):
    os.kill(session.status().actor.pid, signal.SIGKILL)


@pytest.mark.timeout(600)
def test_sync_code_sees_each_turn_through_its_kills(shared_ray, tmp_path):
    ledger, keys = Ledger(tmp_path), ("sdk", "pydantic")
    tools = [
        agents.function_tool(pay, name_override="pay_sdk"),
        pydantic_ai.Tool(pay, name="pay_pydantic"),
    ]
    steps = [call(f"pay_{key}", folder=str(tmp_path), key=key) for key in keys]
    with ScriptedModel(*steps, "Paid.", stall(), '{"total": 2}') as scripted:
        desk = Agent("desk", model=scripted.model(), tools=tools)
        clerk = Agent("clerk", model=scripted.model(), output_type=Receipt)
        runtime = Runtime(desk, clerk, store=Path(tmp_path, "s"), scaling=Scaling(spare_actors=0))
        with Blocking(runtime) as blocking:
            session = blocking.session("desk", "one")
            turn = session.send("Pay twice.")
            for key in keys:
                wait_for(lambda key=key: ledger.lines("pay", key))
                kill_actor(session)
                ledger.open(key)
            results = [each.outcome for each in turn.events() if each.type == "tool.finished"]
            assert (results, turn.wait().output) == (["ok", "ok"], "Paid.")

            session = blocking.session("clerk", "one")
            turn = session.send("Add them up.")
            wait_for(lambda: len(scripted.requests) == 4)
            kill_actor(session)
            assert turn.wait().output_as(Receipt) == Receipt(total=2)

    assert [each["key"] for each in ledger.lines("pay")] == list(keys)
    cut_off, again = scripted.requests[3:]
    assert cut_off.body == again.body and again.json["response_format"]["json_schema"]["strict"]
