"""The README's program and the first guide's, run as scripts, each on a Ray of its own."""

import json
import os
import re
import subprocess
import sys

import pytest

from rayagent.testing import call
from tests.models.hosted import KEY, Anthropic, Bedrock, OpenAI, Vertex, hosted
from tests.support.docs import CHECKOUT, examples

__all__ = ["hosted"]

pytestmark = pytest.mark.own_ray
[AGENT] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
APPLICATION = examples("agents/turns")[0].replace("customer-42", "c42")
STEPS = (call("order", order_id="7"), call("refund", order_id="7", cents=1200), "Done.")
# Ray says this once on a machine. It is let through, since it tells where a credential was put.
NEW_TOKEN = re.compile(r".*Generated new authentication token and saved to .*\n")


def run(folder, name, source):
    (folder / name).write_text(source)
    env = os.environ | {"RAY_ADDRESS": "local", "HOME": str(folder)}  # As on a new machine.
    ran = subprocess.run(
        [sys.executable, name], cwd=folder, env=env, capture_output=True, text=True
    )
    assert NEW_TOKEN.sub("", ran.stderr, count=1) == ""
    return ran.stdout


def stored(folder):
    return [path for path in (folder / ".rayagent").rglob("*") if path.is_file()]


def test_the_examples_share_one_conversation_across_a_restart_of_ray(hosted, tmp_path):
    provider = hosted(OpenAI, *STEPS, "It did.")
    assert run(tmp_path, "support.py", AGENT) == "Done.\n"
    assert run(tmp_path, "application.py", APPLICATION) == "It did.\ncompleted\n"

    assert provider.refused == []
    results = [each["content"] for each in provider.requests[-1].messages if each["role"] == "tool"]
    assert results[1].startswith("Refunded 1200 cents, reference ")
    assert not any(KEY.encode() in path.read_bytes() for path in stored(tmp_path))
    assert {path.parent.name for path in stored(tmp_path)}.isdisjoint({"markers", "leases"})


@pytest.mark.parametrize(("kind", "local"), [(Anthropic, True), (Bedrock, False), (Vertex, False)])
def test_the_agent_on_another_provider(hosted, kind, local, tmp_path):
    """A cloud's credentials have a way of their own to the workers. A key's is tested above."""
    provider = hosted(kind, *STEPS)
    source = AGENT.replace(OpenAI.prefix + OpenAI.name, kind.prefix + kind.name)
    source = source.replace('session="c42"', f'session="c42", local={local}')
    assert (run(tmp_path, "support.py", source), provider.refused) == ("Done.\n", [])
    assert not any(KEY.encode() in path.read_bytes() for path in stored(tmp_path))


@pytest.mark.llama
@pytest.mark.timeout(600)
def test_the_agent_on_a_real_server(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llama)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    # The tiny model calls a tool only when it is told to in so many words.
    plainly = '    print(rayagent.run(agent, "Use order to look up 7.").output)\n'
    assert "lost in the post" in run(tmp_path, "support.py", AGENT + plainly)
    entries = [json.loads(p.read_bytes()) for p in stored(tmp_path) if p.suffix == ".json"]
    facts = [fact for entry in entries for fact in entry["milestones"]]
    assert [fact["status"] for fact in facts if fact["type"] == "TurnEnded"] == ["completed"] * 2
