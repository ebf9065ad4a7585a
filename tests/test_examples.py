"""The example of each page on long work, run as it is written but without Ray."""

import ast
import re
from functools import partial
from pathlib import Path

import pytest

import rayagent
from rayagent.testing import ScriptedModel, call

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
    "timers": (["Hello."], "Hello."),
    "slow-tools": ([call("train", model="s"), "Started.", "It got 93%."], "Started.\nIt got 93%."),
    "code-mode": (
        [call("run_code", code='sum(each["cents"] for each in orders("Ada"))'), "16.50"],
        "1650",
    ),
    "forks": (["Rise.", "Knead."], "Knead.\nRise."),
    "typed-output": (['{"team": "web", "urgency": 9}', '{"team": "web", "urgency": 5}'], "5"),
}


@pytest.mark.parametrize("page", PAGES)
async def test_the_example(page, tmp_path, monkeypatch, capsys):
    steps, printed = PAGES[page]
    [source] = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    with ScriptedModel(*steps) as scripted:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        monkeypatch.setattr(rayagent, "Runtime", partial(rayagent.Runtime, local=True))
        await eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert capsys.readouterr().out == f"{printed}\n"
    assert (len(scripted.requests), scripted.rejected) == (len(steps), [])
