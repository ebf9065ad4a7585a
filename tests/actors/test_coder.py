from rayagent import Runtime
from rayagent.testing import call
from tests.shell.conftest import cache
from tests.shell.support import PROJECT, needs_bubblewrap

__all__ = ["cache"]


@needs_bubblewrap
async def test_it_mends_a_failing_test(load, model, tmp_path):
    test = call("shell", command="python3 -m pytest -q")
    model.add(test, call("workspace_edit", path="prices.py", old="[1:]", new=""), test, "Mended.")
    agent = load("coder.py")
    async with Runtime(agent, store=tmp_path, local=True) as runtime:
        session = runtime.session(agent, "fix")
        for path, text in PROJECT.items():
            await session.put_file(path, text)
        turn = await session.send("Fix the failing test.")
        assert (await turn.wait()).output == "Mended."
        [change] = await turn.diff()
    assert "1 failed" in model.requests[1].messages[-1]["content"]
    assert "1 passed" in model.requests[3].messages[-1]["content"]
    assert change.patch.endswith("-    return sum(prices[1:])\n+    return sum(prices)\n")
