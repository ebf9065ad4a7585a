"""Files that come with an input, and `ctx.files`."""

from base64 import b64encode

import pytest

from rayagent import Conflict, Document, InvalidInput, ToolContext, tool
from rayagent.testing import call, http_error

PDF = Document(b"%PDF-1.7\n\xff\xfe", name="q3.pdf")
ENCODED = b64encode(PDF.data).decode()
URL = f"data:application/pdf;base64,{ENCODED}"


@pytest.mark.parametrize(
    ("protocol", "part"),
    [
        ("chat", {"type": "file", "file": {"filename": "q3.pdf", "file_data": URL}}),
        ("responses", {"type": "input_file", "filename": "q3.pdf", "file_data": URL}),
        (
            "messages",
            {
                "type": "document",
                "title": "q3.pdf",
                "source": {"type": "base64", "media_type": "application/pdf", "data": ENCODED},
            },
        ),
    ],
)
async def test_a_pdf_goes_natively_and_text_as_text_also_in_a_fork(start, protocol, part):
    rig = await start("One.", "Two.", model={"protocol": protocol})
    await rig.ask(["Sum up.", PDF, Document("\ufeffname\r\nZoë".encode(), name="a.csv")])
    source, rig.session = rig.session, await rig.session.fork()
    await source.delete()
    await rig.ask()

    for request in rig.requests:
        text, attached = (request.json.get("input") or request.json["messages"])[0]["content"]
        assert attached == part and '"a.csv">\nname\r\nZoë\n' in text["text"]
    assert await rig.session.file("q3.pdf") == PDF.data
    assert [each.name for each in (await rig.session.messages())[0].documents] == [
        "q3.pdf",
        "a.csv",
    ]


async def test_a_pdf_that_the_server_refuses_is_left_to_the_tools(start):
    def respond(request):
        return http_error(400, "invalid message format") if b"file_data" in request.body else "Ok."

    rig = await start(respond=respond)
    assert (await rig.ask(PDF)).output == "Ok."
    assert '"q3.pdf"' in rig.last_words() and "A document is left out" in rig.last_words()


@pytest.mark.parametrize("data", [b"PK\x03\x04\xff", b"row\n" * 40_000], ids=["binary", "long"])
async def test_what_the_model_cannot_be_shown_is_only_named(start, data):
    rig = await start("Ok.")
    await rig.ask(Document(data, name="book"))
    assert len(rig.last_words()) < 100 and await rig.session.file("book") == data


async def test_a_request_id_knows_its_documents(start):
    rig = await start("Ok.")
    first = await rig.ask(PDF, request_id="r")
    assert (await rig.session.send(PDF, request_id="r")).id == first.id
    with pytest.raises(Conflict):
        await rig.session.send(Document(b"%PDF-2", name="q3.pdf"), request_id="r")


@pytest.mark.parametrize(
    ("data", "name", "remedy"),
    [
        ("Zoë".encode("utf-16"), "a.csv", "Save it as UTF-8"),
        ("Zoë".encode("cp1252"), "a.csv", "Save it as UTF-8"),
        (b"<html>", "a.pdf", "not a PDF"),
        ("text", "a.txt", "needs bytes"),
        (b"text", "../a.txt", "inside the workspace"),
    ],
)
def test_a_bad_document_names_its_remedy(data, name, remedy):
    with pytest.raises(InvalidInput, match=remedy):
        Document(data, name=name)


@tool(effect="read")
def shout(ctx: ToolContext, fail: bool = False) -> list:
    ctx.files.write("loud.txt", ctx.files.read("a.txt").upper())
    ctx.files.delete("a.txt")
    if fail:
        raise ValueError("No.")
    return [ctx.files.list(), ctx.files.read("loud.txt").decode()]


@tool(name="shout")
async def shout_later(ctx: ToolContext, fail: bool = False) -> list:
    await ctx.files.awrite("loud.txt", (await ctx.files.aread("a.txt")).upper())
    await ctx.files.adelete("a.txt")
    if fail:
        raise ValueError("No.")
    return [await ctx.files.alist(), (await ctx.files.aread("loud.txt")).decode()]


@pytest.mark.parametrize("shout", [shout, shout_later])
async def test_a_tools_changes_are_stored_with_its_result_or_not_at_all(start, shout):
    steps = call("shout", fail=True), call("shout"), "Done."
    rig = await start(*steps, tools=[shout], after_tool=lambda _, call, text: f"{text}!")
    await rig.ask(Document(b"hi", name="a.txt"))
    await rig.restart()
    assert (await rig.results())[1].content == '[["loud.txt"],"HI"]!'
    assert [each.path for each in await rig.session.files()] == ["loud.txt"]
    [entry] = [path for path in rig.files() if b"FileWritten" in path.read_bytes()]
    assert b'"outcome":"ok"' in entry.read_bytes()


async def test_a_secret_is_kept_out_of_a_file_and_other_bytes_are_not_touched(start):
    @tool(once_per=["order"])
    def save(ctx: ToolContext, order: int) -> None:
        ctx.files.write("log", b"\xff\x00" + ctx.secrets["token"].encode())

    rig = await start(call("save", order=1), "Done.", tools=[save])
    await rig.ask(secrets={"token": "hush-hush"})
    assert await rig.session.file("log") == b"\xff\x00[secret]"


async def test_misuse_of_files_names_its_remedy(start):
    @tool
    async def blocks(ctx: ToolContext) -> bytes:
        return ctx.files.read("a.txt")

    def before_tool(ctx, call):
        if call.tool == "shout":
            ctx.files.write("b.txt", "")

    steps = call("blocks"), call("shout"), "Done."
    rig = await start(*steps, tools=[blocks, shout], before_tool=before_tool)
    await rig.ask(Document(b"hi", name="a.txt"))
    first, second = await rig.results()
    assert "aread" in first.content and "Only a tool" in second.content
