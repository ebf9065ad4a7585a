import asyncio

import pytest

from rayagent import InvalidInput, NotFound, workspace_tools
from rayagent.testing import call, say
from tests.support.waiting import until
from tests.turns.support import forever


async def results(start, *calls, files=(), **definition):
    rig = await start(say(*calls), "Done.", tools=workspace_tools(), **definition)
    for path, data in dict(files).items():
        await rig.session.put_file(path, data)
    await rig.ask()
    return rig, [each.content for each in await rig.results()]


async def test_the_tools_see_each_others_changes_in_order(start):
    rig, shown = await results(
        start,
        call("workspace_write", path="/notes/./a.md", content="Error: one\ntwo"),
        call("workspace_edit", path="notes\\a.md", old="two", new="Three"),
        call("workspace_read", path="notes/a.md"),
        call("workspace_search", text="three", path="notes"),
        call("workspace_delete", path="notes.txt"),
        call("workspace_list"),
        files={"notes.txt": "three"},
    )
    assert shown[2:] == [
        "Error: one\nThree",
        "notes/a.md:2: Three",
        "Deleted notes.txt.",
        "notes/a.md (16 bytes)",
    ]
    assert set(await rig.outcomes()) == {"ok"}
    await rig.restart()
    assert [(each.path, each.size) for each in await rig.session.files()] == [("notes/a.md", 16)]
    with pytest.raises(NotFound):
        await rig.session.file("notes.txt")


async def test_an_edit_keeps_a_windows_file_as_it_was_saved(start):
    edit = call("workspace_edit", path="a", old="one\ntwo", new="1\n2")
    rig, _ = await results(start, edit, files={"a": b"\xef\xbb\xbfone\r\ntwo\r\n\xe9"})
    assert await rig.session.file("a") == b"\xef\xbb\xbf1\r\n2\r\n\xe9"


async def test_an_edit_that_is_ambiguous_changes_nothing(start):
    edits = (call("workspace_edit", path="a", old=old, new="") for old in "xy")
    rig, shown = await results(start, *edits, files={"a": "xx"})
    assert "occurs 2 times" in shown[0] and "occurs 0 times" in shown[1]
    assert await rig.session.file("a") == b"xx"


@pytest.mark.parametrize("path", ["../x", "a/../../x", "C:\\x", "a\nb", "", "/", "x" * 513])
async def test_no_path_leaves_the_workspace(start, path):
    rig, shown = await results(start, call("workspace_write", path=path, content="x"))
    assert "not a path inside the workspace" in shown[0]
    with pytest.raises(InvalidInput):
        await rig.session.put_file(path, b"x")
    assert await rig.session.files() == []


async def test_a_file_past_the_limit_is_refused(start):
    rig = await start()
    with pytest.raises(InvalidInput, match="at most 32 MiB"):
        await rig.session.put_file("big", bytes((32 << 20) + 1))


async def test_an_upload_during_an_edit_is_not_lost(start):
    reached, go_on = asyncio.Event(), asyncio.Event()

    async def pause(*_):
        reached.set()
        await go_on.wait()

    edit = call("workspace_edit", path="a", old="old", new="new")
    rig = await start(edit, "Done.", tools=workspace_tools(), after_tool=pause)
    await rig.session.put_file("a", "old")
    turn = await rig.session.send("Go.")
    await reached.wait()
    await rig.session.put_file("a", "old, and uploaded")
    go_on.set()
    await rig.rest(turn)
    assert await rig.session.file("a") == b"new, and uploaded"


async def test_a_cancelled_write_changes_nothing(start, ledger):
    async def hang(*_):
        ledger.append("computed")
        await forever()

    write = call("workspace_write", path="a", content="x")
    rig = await start(write, tools=workspace_tools(), after_tool=hang)
    turn = await rig.session.send("Go.")
    await until(lambda: ledger)
    await turn.cancel()
    await rig.rest(turn)
    assert (await rig.outcomes(), await rig.session.files()) == (["cancelled"], [])
