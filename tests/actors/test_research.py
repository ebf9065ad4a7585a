import json

from rayagent import Runtime
from rayagent.testing import call
from tests.support.waiting import until


def found(claim):
    return json.dumps({"findings": [{"claim": claim, "source": "tea.md", "quote": claim}]})


async def test_it_scouts_writes_a_report_and_follows_up(load, model, tmp_path):
    folder = tmp_path / "sources"
    folder.mkdir()
    (folder / "tea.md").write_text("Steep for 3 minutes.")
    (tmp_path / "private.md").write_text("A secret.")
    (folder / "link.md").symlink_to(tmp_path / "private.md")
    model.add(
        call("scout", task="How long does tea steep?"),
        *(call("read_source", name=name) for name in ("../private.md", "link.md", "tea.md")),
        found("3 minutes"),
        call("workspace_write", path="report.md", content="Tea: 3 minutes."),
        call("timer_set", message="Check again.", delay=0),
        "Three minutes.",
        call("scout", task="And now?"),
        found("4 minutes"),
        call("workspace_edit", path="report.md", old="3", new="4"),
        "It is four now.",
    )
    agent = load("research.py", RESEARCH_FOLDER=folder)
    async with Runtime(agent, store=tmp_path / "store", local=True) as runtime:
        session = runtime.session(agent, "tea")
        assert (await (await session.send("Watch this.")).wait()).output == "Three minutes."

        async def followed_up():
            return (await session.messages())[-1].content == "It is four now."

        await until(followed_up)
        assert await session.file("report.md") == b"Tea: 4 minutes."
    assert model.requests[4].messages[-1]["content"] == "Steep for 3 minutes."
    assert not any(b"A secret" in request.body for request in model.requests)
