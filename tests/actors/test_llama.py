"""The ready agents, as they come, on a real server. Its model is too small to do their work."""

import pytest

from rayagent import Limits, Model, Runtime

pytestmark = [pytest.mark.llama, pytest.mark.timeout(600)]


@pytest.mark.parametrize("file", ["assistant.py", "research.py", "support.py"])
async def test_the_server_takes_their_tools_and_answers(load, llama, tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    agent = load(file, RAYAGENT_MODEL="")
    monkeypatch.setenv("OPENAI_BASE_URL", llama)
    brief = Model(agent.model.name, max_output_tokens=24)
    async with Runtime(agent, store=tmp_path / "store", local=True) as runtime:
        session = runtime.session(agent, "one")
        turn = await session.send("Say hello.", model=brief, limits=Limits(first_token_timeout=0))
        *events, finished = [event async for event in turn.events()]
    assert (finished.status, bool(finished.output)) == ("completed", True)
    assert "model.retrying" not in [event.type for event in events]
    assert finished.usage.input_tokens > 100 * len(agent.tools)
