"""Large results and images."""

import base64
import json
import re

import pytest

from rayagent import Image, tool
from rayagent.testing import call
from tests.turns.support import PICTURE

TOOLS = ["dump", "workspace_read"]


@pytest.fixture
def run(start):
    async def run(value, *, respond=lambda _: "Done.", **options):
        dump = tool(lambda: value, name="dump", **options)
        rig = await start(call("dump"), respond=respond, tools=[dump])
        assert (await rig.ask()).output == "Done."
        return rig, (await rig.results())[0]

    return run


def offered(request):
    return [each["function"]["name"] for each in request.json["tools"]]


async def test_32_kib_is_shown_whole(run):
    rig, _ = await run("x" * 32_768)
    assert (rig.last_words(), offered(rig.requests[1])) == ("x" * 32_768, TOOLS)


async def test_more_is_spilled_and_can_be_paged_through(run):
    text = "".join(f"{n} 語\n" for n in range(9000))

    def page_on(request):
        path = re.search(r"stored whole at (\S+)\.", request.messages[2]["content"])[1]
        last = request.messages[-1]["content"]
        onward = re.search(r"offset=(\d+)", last)
        offset = int(onward[1]) if onward else 0
        return "Done." if "the end" in last else call("workspace_read", path=path, offset=offset)

    rig, spilled = await run(text, respond=page_on)
    assert f"{len(text.encode()):,} bytes" in spilled.content
    assert spilled.content.endswith(text[:2048])
    assert offered(rig.requests[0]) == offered(rig.requests[1]) == TOOLS
    pages = [result.content.partition("\n")[2] for result in (await rig.results())[1:]]
    assert "".join(pages) == text


async def test_the_pager_reads_only_the_sessions_files(run):
    steps = iter([call("workspace_read", path="../journal/0000000000/01.json"), "Done."])
    rig, _ = await run("x" * 40_000, respond=lambda _: next(steps))
    assert "is not a path inside the workspace" in rig.last_words()


async def test_trimming_keeps_the_newest_items_and_the_original(run):
    value = {"log": "x" * 50_000, "rows": [{"id": n} for n in range(10_000)], "shot": PICTURE}
    rig, result = await run(value, trim=True)
    trimmed = json.loads(result.content.partition("\n")[2])
    note, *rows = trimmed["rows"]
    assert trimmed["log"].endswith("more characters]")
    assert (note, rows) == (
        f"[{10_000 - len(rows)} earlier items left out]",
        value["rows"][-len(rows) :],
    )
    assert len(result.images) == 1
    original = json.loads(await rig.session.file(f"outputs/{result.call_id}.txt"))
    assert original == value | {"shot": "[image 1]"}


async def test_an_image_is_no_text_and_reaches_the_model(run):
    rig, result = await run({"screen": PICTURE})
    assert result.content == '{"screen":"[image 1]"}'
    assert base64.b64encode(PICTURE.data) in rig.requests[1].body
    assert rig.stored().count(PICTURE.data) == 1


async def test_an_image_survives_a_spill_with_its_caption(run):
    rig, result = await run(["x" * 50_000, PICTURE])
    assert len(result.content.partition("\n")[2]) == 4096
    assert base64.b64encode(PICTURE.data) in rig.requests[1].body


async def test_the_largest_result_takes_under_1_mib_of_the_journal(run):
    links = [Image(url=f"https://pictures.example/{n}/{'x' * 7950}") for n in range(64)]
    rig, result = await run([*links, "\x00" * 4000])
    assert (result.outcome, len(result.images)) == ("ok", 64)
    assert len(json.dumps(rig.milestones("CallEnded"))) < 1 << 20


@pytest.mark.parametrize(
    ("make", "limit"), [(lambda: "x" * (33 << 20), "32 MiB"), (lambda: [PICTURE] * 65, "64 images")]
)
async def test_past_the_hard_limit_the_model_hears_that_the_tool_did_run(run, make, limit):
    rig, result = await run(make())
    assert (result.outcome, (await rig.session.status()).unknown_effects) == ("ok", [])
    assert f"The tool did run, but its output is over the limit of {limit}" in result.content
