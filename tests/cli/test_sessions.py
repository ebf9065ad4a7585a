import json

from rayagent import Image
from rayagent.testing import call, http_error, say
from tests.cli.shell import HOSTILE, assert_inert, suggested


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def text(words):
    return [{"type": "text", "text": words}]


def test_odd_ids_are_listed_latest_first_and_stay_inside_the_store(shell):
    ids = ["user@example.com", "会话", "a/b", "..", "Case", "case", HOSTILE]
    for each in ids:
        shell.start_turn(each, "Hello", f"Hello {each}")
    assert [each["id"] for each in json_lines(shell.run("sessions", "list", "--json"))] == ids[::-1]
    table = shell.run("sessions", "list").stdout
    assert_inert(table)
    assert len(table.splitlines()) == 1 + len(ids)
    exported = json_lines(shell.run("sessions", "export", *ids))
    assert [each["messages"][1]["content"] for each in exported] == [
        text(f"Hello {id}") for id in ids
    ]
    assert {path.name for path in shell.folder.iterdir()} == {".rayagent", "desk.py"}


def test_show_keeps_everyones_text_inert(shell):
    shell.start_turn("s", HOSTILE, say(HOSTILE, call("echo", text=HOSTILE)), "Done.")
    shown = shell.run("sessions", "show", "s").stdout
    assert_inert(shown)
    assert shown.startswith("s of desk: idle") and shown.count("[bold red]markup[/]") == 4


def test_export_writes_chat_messages(shell):
    picture = Image(b"\x89PNG\r\n\x1a\n")
    shell.start_turn("s", ["Look", picture], call("echo", text="cat"), "A cat.")
    [transcript] = json_lines(shell.run("sessions", "export"))
    call_id = transcript["messages"][2]["tool_call_id"]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    function = {"name": "echo", "arguments": '{"text": "cat"}'}
    assert transcript == {
        "agent": "desk",
        "session": "s",
        "messages": [
            {"role": "user", "content": [*text("Look"), image]},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": call_id, "type": "function", "function": function}],
            },
            {"role": "tool", "content": text("cat"), "tool_call_id": call_id},
            {"role": "assistant", "content": text("A cat.")},
        ],
    }


def test_the_agent_is_named_only_when_two_share_an_id(shell):
    shell.start_turn("s", "Hello", "From the desk.")
    shell.start_turn("s", "Hello", "From the other.", agent="Other Desk")
    assert "--agent" in shell.refusal("sessions", "delete", "s")
    shell.run("sessions", "delete", "s", "--agent", "desk")
    [shown] = json_lines(shell.run("sessions", "show", "s", "--json"))
    assert (shown["agent"], shown["messages"][1]["content"]) == ("Other Desk", "From the other.")


def test_delete_asks_on_a_terminal(shell):
    shell.start_turn("s", "Hello", "Hi.")
    terminal = shell.terminal("sessions", "delete", "s")
    terminal.expect("Erase the")
    terminal.type("\n")
    assert terminal.exit_status() == 1
    assert len(shell.events("s", "turn.finished")) == 1


def test_an_answer_is_recorded_with_only_the_store_and_carried_on_later(shell, model):
    shell.start_turn("s", "Pay", call("pay", to="shop"), "Paid it.")
    approve = suggested(shell.run("sessions", "show", "s").stderr, "approve")
    assert "--run TARGET" in shell.run(*approve, "--by", "auditor", OPENAI_API_KEY="").stderr
    assert shell.ledger() == []
    assert "The first answer stands" in shell.refusal("sessions", "deny", *approve[2:])
    assert shell.run(*approve, "--run", "desk.py").stdout.endswith("Paid it.\n")
    assert shell.ledger() == ["shop"]
    assert [each.by for each in shell.events("s", "input.received")] == ["auditor"]


def test_deny_respond_and_settle_each_carry_the_turn_to_the_next_question(shell, model):
    steps = call("pay", to="shop"), call("ask_user", question="How?"), call("wire"), "Wired."
    [payment] = shell.start_turn("s", "Pay", *steps).pending
    denied = shell.run(
        "sessions", "deny", "s", payment.call_id, "--reason", "Too dear", "--run", "desk.py"
    )
    respond = ["-" if word == "RESULT" else word for word in suggested(denied.stderr, "respond")]
    responded = shell.run(*respond, input="By wire")
    assert shell.run(*suggested(responded.stderr, "settle --applied")).stdout.endswith("Wired.\n")
    assert b"Too dear" in model.requests[-1].body and b"By wire" in model.requests[-1].body
    assert [each.answer for each in shell.events("s", "input.received")] == [False, None, True]
    assert shell.ledger() == []


def test_sessions_are_found_summed_up_and_erased(shell):
    shell.start_turn("a", "Where is my parcel?", "Here.")
    shell.start_turn("b", HOSTILE, http_error(401))
    shell.start_turn("c", "Hello", "Hello.")
    assert "all 3 session(s)" in shell.run("sessions", "index").stderr
    failed = shell.run("sessions", "list", "--outcome", "failed", "--since", "2h").stdout
    assert r"\x1b]0;title" in failed and "\x1b]" not in failed
    assert "failed (bad_key)" in failed and len(failed.splitlines()) == 2
    assert shell.run("sessions", "list", "--search", "PARCEL", "--count").stdout == "1\n"
    assert [e["id"] for e in json_lines(shell.run("sessions", "list", "--limit=1", "--json"))] == [
        "c"
    ]
    assert "1 bad_key" in shell.run("sessions", "totals").stdout
    assert "2h or 7d" in shell.refusal("sessions", "list", "--since", "yesterday")

    shell.start_turn("d", "Hello", "Hello.", metadata={"user": "u7"})
    assert "--tenant or --metadata" in shell.refusal("sessions", "erase")
    assert "--tenant or" in shell.refusal("sessions", "erase", "--yes", RAYAGENT_TENANT="acme")
    erase = "sessions", "erase", "--metadata", "user=u7", "--yes"
    assert "--store" in shell.run(*erase, status=2, RAYAGENT_URL="http://127.0.0.1:1").stderr
    assert "erase 1 session(s). Add --yes" in shell.refusal(
        "sessions", "erase", "--metadata", "user=u7"
    )
    assert "Erased 1 " in shell.run("sessions", "erase", "--metadata", "user=u7", "--yes").stderr
    assert shell.run("sessions", "list", "--count").stdout == "3\n"


def test_doctor_says_what_a_renamed_agent_would_strand(shell):
    shell.start_turn("a", "Refund", call("pay", to="Ada"), agent="old desk")
    shell.model.add("OK")
    findings = json_lines(shell.run("doctor", "desk.py", "--json"))
    (stranded,) = [each for each in findings if each["subject"] == "sessions"]
    assert stranded["verdict"] == "warning"
    assert stranded["message"].startswith("1 session(s) of 'old desk'")


def test_a_folder_goes_in_and_its_diff_and_files_come_out(shell, model):
    (shell.folder / "editor.py").write_text(
        "from rayagent import Agent, shell_tool\n"
        "agent = Agent('editor', model='openai:m', tools=[shell_tool()])\n"
    )
    (shell.folder / "docs").mkdir()
    (shell.folder / "docs/a.txt").write_text("old\n")
    (shell.folder / "docs/a.log").touch()
    model.add(call("shell", command="echo new > a.txt"), "Done.")
    shell.run("run", "editor.py", "Go.", "--session", "s", "--upload", "docs", "--exclude", "*.log")
    assert shell.run("sessions", "diff", "s").stdout.endswith("a.txt\n@@ -1 +1 @@\n-old\n+new\n")
    shell.run("sessions", "upload", "s", "docs", "--folder", "again")
    shell.run("sessions", "download", "s", "out")
    found = {e.name + e.read_text() for e in (shell.folder / "out").rglob("*") if e.is_file()}
    assert found == {"a.txtnew\n", "a.txtold\n", "a.log"}
    model.add("OK")
    assert "Bashkit runs a command" in shell.run("doctor", "editor.py").stdout
