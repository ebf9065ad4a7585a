"""What a type checker makes of a user's program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import rayagent
from rayagent import Agnet  # error
from rayagent import Agent, Blocking, Event, ToolContext, TurnState, tool

def show(event: Event) -> str:
    event.text  # error
    return event.text if event.type == "text.delta" else event.cursor

@tool
def count(ctx: ToolContext[list[int]]) -> str:
    return ctx.deps  # error

def ask(runtime: Blocking, state: TurnState) -> str:
    names: list[str] = state.output_as(list[str])
    runtime.session("desk", "one").send(7)  # error
    return runtime.session("desk", "one").send(names).wait().output

Agent("desk", model="x", instructions=lambda ctx: ctx.metadata["plan"], tools=[count])
rayagent.serve.Grant(tenant="acme")
"""


@pytest.mark.heavy
def test_mistakes_are_errors_and_the_rest_passes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # With no option of its own, it can use the cache that `make lint` has left.
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"program.py:(\d+): error", done.stdout)}
    marked = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# error")}
    assert found == marked, done.stdout
