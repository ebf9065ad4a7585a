import json
import re
import subprocess
import threading

from rayagent import TurnState
from rayagent.testing import call, cut, http_error, say, server_tool_timeout, stall
from tests.cli.shell import EXECUTABLE, HOSTILE, assert_inert, suggested

IMPORTED = "desk.py is being imported\n"
PNG = b"\x89PNG\r\n\x1a\n"


def test_a_turn_is_shown_and_its_session_can_be_continued(shell, model):
    model.add(call("echo", text="ping"), "It said ping.", "Again.")
    first = shell.run("run", "desk.py", "Try it")
    assert first.stdout.endswith("It said ping.\n")
    assert '→ echo {"text": "ping"}\n… echo: halfway\n✓ echo: ping\n' in first.stderr

    session = re.search(r"--session (\w+)", first.stderr)[1]
    second = shell.run(
        "run", "desk:agent", "-", input="Piped", RAYAGENT_SESSION=session, RAYAGENT_MODEL="openai:b"
    )
    assert second.stdout == IMPORTED + "Again.\n"
    request = model.requests[-1]
    assert [m["content"] for m in request.messages if m["role"] == "user"] == ["Try it", "Piped"]
    assert request.json["model"] == "b"


def test_json_is_all_that_standard_output_gets(shell, model):
    model.add(call("echo", text="ping"), HOSTILE)
    done = shell.run("run", "desk.py", "Go", "--json")
    turn = TurnState.model_validate_json(done.stdout)
    assert (turn.status, turn.output) == ("completed", HOSTILE)
    assert_inert(done.stdout)
    assert "printed by a tool" in done.stderr and "written to the descriptor" in done.stderr


def test_a_failed_turn_exits_non_zero(shell, model):
    model.add(http_error(401, "No such key."))
    done = shell.run("run", "desk.py", "Go", "--json", status=1)
    turn = json.loads(done.stdout)
    assert turn["status"] == "failed"
    assert f"Error: {turn['error']['message']}" in done.stderr


def test_retries_say_whether_the_text_stands(shell, model):
    model.add(cut("One two "), server_tool_timeout("wrong"), "three.")
    done = shell.run("run", "desk.py", "Count")
    assert done.stdout == IMPORTED + "One two wrong\nthree.\n"
    kept, discarded = [line for line in done.stderr.splitlines() if line.startswith("Attempt")]
    assert "transient" in kept and "discarded" not in kept
    assert "server_tool_timeout" in discarded and "discarded" in discarded


def test_images_go_in_and_a_final_tools_result_comes_out(shell, model):
    (shell.folder / "a.png").write_bytes(PNG)
    model.add(call("conclude", verdict="A cat."))
    assert shell.run("run", "desk.py", "What?", "--image", "a.png").stdout == IMPORTED + "A cat.\n"
    assert b"data:image/png;base64,iVBORw0KGgo=" in model.requests[0].body


def test_a_waiting_turn_says_how_to_answer_and_blocks_no_later_run(shell, model):
    model.add(call("pay", to="shop"), "Paid it.", "You are welcome.")
    waiting = shell.run("run", "desk.py", "Pay", "--session", "-a b")
    assert 'pay needs approval\n  to: "shop"\n' in waiting.stderr

    blocked = shell.run("run", "desk.py", "Thanks", "--session", "-a b", status=1)
    assert "Answer that first" in blocked.stderr
    assert shell.ledger() == []

    carried_on = shell.run(*suggested(waiting.stderr, "approve"))
    assert carried_on.stdout == IMPORTED + "Paid it.\nYou are welcome.\n"
    assert shell.ledger() == ["shop"]


def test_text_streams_and_ctrl_c_cancels(shell, model):
    model.add(stall("Once upon "))
    terminal = shell.terminal("run", "desk.py", "A story", "--session", "s")
    terminal.expect("Once upon ")
    terminal.interrupt()
    assert terminal.exit_status() == 130
    [ending] = shell.events("s", "turn.finished")
    assert (ending.status, ending.output) == ("cancelled", "Once upon ")


def test_run_resumes_no_other_session(shell, model):
    model.add(say("Held ", hold=threading.Event()), "Done.")
    abandoned = shell.terminal("run", "desk.py", "First", "--session", "abandoned")
    abandoned.expect("Held ")
    abandoned.process.kill()
    abandoned.process.wait()
    assert shell.run("run", "desk.py", "Second").stdout.endswith("Done.\n")
    assert shell.events("abandoned", "session.recovered") == []


def test_a_file_in_a_package_with_an_env_file_and_a_document(shell, model):
    (package := shell.folder / "shop").mkdir()
    (package / "__init__.py").touch()
    (package / "tools.py").write_text("def fail():\n    raise ValueError('\\x1b[2J')\n")
    (package / "agent.py").write_text(
        "import os\nfrom rayagent import Agent\nfrom .tools import fail\n"
        "other = Agent('other', model='openai:scripted')\n"
        "agent = Agent('shop', model='openai:scripted', instructions=os.environ['TONE'], "
        "tools=[fail], handoffs=[other])\n"
    )
    variables = (
        '\ufeffexport TONE="Be brief."\r\nRAYAGENT_STORE=kept # a comment\r\nRAYAGENT_LOCAL=0'
    )
    (shell.folder / ".env").write_text(variables)
    (shell.folder / "a.csv").write_text("a,b")
    model.add(call("fail"), "Done.")
    command = [EXECUTABLE, "run", "shop/agent.py", "Go.", "--env-file", ".env", "--file", "a.csv"]
    done = subprocess.run(command, cwd=shell.folder, env=shell.environment, capture_output=True)

    instructions, asked = (each["content"] for each in model.requests[0].messages)
    assert (done.stdout, instructions) == (b"Done.\n", "Be brief.")
    assert "\na,b\n" in asked and (shell.folder / "kept/sessions/shop").is_dir()
    assert done.stderr.count(b'  File "') == 1
    assert b'tools.py", line 2' in done.stderr and b"\x1b[2J" not in done.stderr


def test_a_bad_env_file_is_named_without_its_contents(shell):
    (shell.folder / ".env").write_text("A=1\n\nKEY sk-1234\n")
    message = shell.refusal("sessions", "list", "--env-file", ".env")
    assert "Line 3 of .env" in message and "sk-1234" not in message
    assert "cannot be read" in shell.refusal("run", "desk.py", "Hi", "--env-file", "none")
