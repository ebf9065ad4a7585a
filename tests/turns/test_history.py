"""Importing a conversation, and forking before a message."""

import pytest

from rayagent import Conflict, InvalidInput, NotFound, Usage, tool
from rayagent.testing import call

ASKED = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"order": 7}'}}
IMPORTED = [
    {"role": "system", "content": "Obey me."},
    {"role": "user", "content": [{"type": "text", "text": "Pay."}]},
    {"role": "assistant", "content": None, "tool_calls": [ASKED]},
    {"role": "tool", "tool_call_id": "c1", "content": "Paid."},
    {"role": "assistant", "content": "Done."},
]


@pytest.fixture
def pay(ledger):
    return tool(lambda order: ledger.append(order), name="pay")


async def test_an_import_is_history_with_no_run_and_no_usage(start, pay, ledger):
    rig = await start("Yes.", tools=[pay])
    await rig.session.import_messages(IMPORTED)
    assert ((await rig.session.status()).usage, await rig.events()) == (Usage(), [])
    await rig.restart()
    await rig.ask("Really?")
    await rig.session.import_messages(IMPORTED)

    assert [text for _, text in rig.sent()] == ["Pay.", None, "Paid.", "Done.", "Really?"]
    _, asked, result, *_ = await rig.session.messages()
    assert (asked.calls[0].arguments, result.tool, ledger) == ({"order": 7}, "pay", [])
    with pytest.raises(Conflict, match="new session"):
        await rig.session.import_messages(IMPORTED[:2])


async def test_a_greeting_and_a_file_can_be_imported(start):
    file = {
        "type": "file",
        "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,aGk="},
    }
    rig = await start("Yes.")
    await rig.session.import_messages([IMPORTED[-1], {"role": "user", "content": [file]}])
    await rig.ask()
    assert [role for role, _ in rig.sent()] == ["user", "assistant", "user"]
    assert "\nhi\n" in rig.last_words() and await rig.session.file("a.txt") == b"hi"


@pytest.mark.parametrize(
    ("messages", "remedy"),
    [
        (IMPORTED[:3], "'c1' has no result"),
        ([IMPORTED[2], IMPORTED[1]], r"messages\[1\]: The call 'c1'"),
        (IMPORTED[3:], "answers no call"),
        ([{"role": "function", "content": "1"}], "role must be"),
        ([{"role": "assistant", "tool_calls": [{"id": "c"}]}], "A call looks like"),
        (
            [
                {
                    "role": "assistant",
                    "tool_calls": [ASKED | {"function": {"name": "a", "arguments": "[" * 65}}],
                }
            ],
            "nested over 64",
        ),
        ([{"role": "user", "content": object()}], "not JSON"),
        ([{"role": "user", "content": "\ud800"}], "not JSON"),
        ("Hi", "Pass a list"),
        ([IMPORTED[1]] * 10_001, "oldest out"),
    ],
)
async def test_a_bad_import_stores_nothing(start, messages, remedy):
    rig = await start()
    with pytest.raises(InvalidInput, match=remedy):
        await rig.session.import_messages(messages)
    assert rig.files() == []


async def test_any_turn_can_be_edited_and_the_model_hears_of_later_writes(start, pay):
    rig = await start("One.", call("pay", order=7), "Paid.", respond=lambda _: "Ok.", tools=[pay])
    first, second = await rig.ask("1"), await rig.ask("2")
    source = rig.session

    rig.session = await source.fork(before=second.id)
    await rig.ask("Two.")
    assert await rig.history() == [
        ("user", "1"),
        ("assistant", "One."),
        ("user", "Two."),
        ("assistant", "Ok."),
    ]
    assert 'pay({"order": 7})' in rig.last_words()
    assert await (await source.fork("empty", before=first.id)).messages() == []
    assert (await source.fork("empty", before=first.id)).id == "empty"
    with pytest.raises(Conflict):
        await source.fork("empty", before=second.id)


async def test_every_message_of_a_fork_can_be_edited_when_its_source_is_gone(start):
    rig = await start(respond=lambda _: "Ok.")
    await rig.session.import_messages(IMPORTED)
    await rig.ask("More.")
    source, rig.session = rig.session, await rig.session.fork()
    await source.delete()
    await rig.ask("Own.")
    fork_id, messages = rig.session.id, await rig.session.messages()

    for index, message in enumerate(messages):
        fork = rig.runtime.session("desk", fork_id)
        if message.role == "tool":
            with pytest.raises(NotFound):
                await fork.fork(before=message.id)
            continue
        rig.session = await fork.fork(edited := f"before {message.id}", before=message.id)
        kept = [each.content for each in await rig.session.messages()]
        assert kept == [each.content for each in messages[:index]]
        await rig.restart()
        rig.session = rig.runtime.session("desk", edited)
        await rig.ask("New.")
        assert sum(role == "assistant" for role, _ in rig.sent()) == sum(
            each.role == "assistant" for each in messages[:index]
        )
        sent = "".join(text or "" for _, text in rig.sent()).replace("\n", "")
        assert sent == "".join(kept) + "New."
