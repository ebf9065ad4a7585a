import json
import subprocess
import threading

import pytest

from rayagent.testing import http_error, say, silence
from tests.batches.support import COMMAND, RESULTS, asked, column, results, write_rows
from tests.chaos import rollouts
from tests.cli.shell import EXECUTABLE, HOSTILE, assert_inert
from tests.support.waiting import until


def test_a_bad_row_is_named_before_any_work(shell, model):
    write_rows(shell, "good", {"input": "x", HOSTILE: 1})
    message = shell.refusal("batch", "desk.py", "rows.jsonl", RAYAGENT_LOCAL="0")
    assert "rows.jsonl, line 2: " in message
    assert_inert(message)
    assert not model.requests and not shell.store.exists()
    assert not (shell.folder / RESULTS).exists()


def test_failed_and_waiting_rows_are_taken_up_again(shell, model):
    model.add(http_error(404, HOSTILE))
    write_rows(shell, {"id": HOSTILE, "input": "a"}, {"turns": ["pay", "thanks"]}, "c")
    stderr = shell.run(*COMMAND, "--concurrency", "1", status=3).stderr
    assert_inert(stderr)
    assert "1 completed, 1 failed, 1 waiting" in stderr and "--attempts 2" in stderr

    shell.run(*COMMAND, "--attempts", "2", status=4)
    assert column(shell, "status") == {HOSTILE: "completed", "2": "waiting", "3": "completed"}

    waiting = results(shell)["2"]
    shell.run("sessions", "approve", waiting["session"], waiting["pending"][0]["call_id"])
    shell.run(*COMMAND)
    assert results(shell)["2"]["outputs"] == ["Done.", "Re: thanks"]
    assert shell.ledger() == ["Ann"] and asked(model).count("c") == 1


def test_a_torn_line_is_made_good_from_the_store(shell, model):
    write_rows(shell, "é", "é")
    shell.run(*COMMAND)
    whole = (shell.folder / RESULTS).read_bytes()
    inside_a_character = whole.rindex("é".encode()) + 1
    for torn in (whole[:inside_a_character], whole[:3] + b"\0\0", whole[:-1]):
        (shell.folder / RESULTS).write_bytes(torn)
        shell.run(*COMMAND)
        assert sorted((shell.folder / RESULTS).read_bytes().split(b"\n")) == sorted(
            whole.split(b"\n")
        )
    assert len(model.requests) == 2


def test_an_edited_input_costs_only_what_changed(shell, model):
    write_rows(shell, "a", "b")
    shell.run(*COMMAND)
    before = results(shell)

    write_rows(shell, "a", "B", "c")
    message = shell.refusal(*COMMAND)
    assert "row '2', which has since been changed" in message
    assert f"--name {before['1']['batch']}" in message and results(shell) == before

    shell.run(*COMMAND, "-o", "second.jsonl", "--name", before["1"]["batch"])
    assert column(shell, "output", "second.jsonl") == {"1": "Re: a", "2": "Re: B", "3": "Re: c"}
    assert sorted(asked(model)) == ["B", "a", "b", "c"]


def test_added_rows_run_and_a_deleted_output_starts_afresh(shell, model):
    command = ("batch", "desk.py", "-", "-o", RESULTS)
    shell.run(*command, input='"a"')
    shell.run(*command, input='"a"\n"b"')
    assert asked(model) == ["a", "b"] and len(results(shell)) == 2

    (shell.folder / RESULTS).unlink()
    shell.run(*command, input='"a"')
    assert asked(model) == ["a", "b", "a"]


def test_another_file_is_never_taken_for_the_output(shell):
    (rows := shell.folder / "rows.jsonl").write_text('{"input": "a"}')
    assert "line 1 is not the result of a batch" in shell.refusal(*COMMAND, "-o", "rows.jsonl")
    assert rows.read_text() == '{"input": "a"}'


def test_ctrl_c_stops_a_batch_that_then_resumes(shell, model):
    model.add("One.", silence())
    write_rows(shell, "a", "b", "c")
    terminal = shell.terminal(*COMMAND, "--concurrency", "1")
    terminal.expect("1/3")
    assert "Another batch is writing" in shell.refusal(*COMMAND)
    terminal.interrupt()
    terminal.expect("Stopped with 2 rows to do")
    assert terminal.exit_status() == 130

    shell.run(*COMMAND)
    assert column(shell, "output") == {"1": "One.", "2": "Re: b", "3": "Re: c"}


def start(shell):
    return subprocess.Popen([EXECUTABLE, *COMMAND], cwd=shell.folder, env=shell.environment)


async def kill_when(process, condition):
    try:
        await until(condition, timeout=280)
    finally:
        process.kill()
        process.wait()


async def test_a_kill_before_the_first_result_keeps_the_turns_that_ended(shell, model):
    model.add("One.", say(hold=threading.Event()))
    write_rows(shell, {"turns": ["a", "b"]})
    await kill_when(start(shell), lambda: len(model.requests) == 2)

    shell.run(*COMMAND)
    assert column(shell, "outputs") == {"1": ["One.", "Re: b"]}
    assert asked(model) == ["a", "b", "b"]


@pytest.mark.own_ray
async def test_rollouts_whose_cluster_is_killed_finish_once_each_with_their_tokens(tmp_path):
    # Only a reply that was on its way at the kill is asked for twice.
    assert await rollouts.run(tmp_path, rows=25, kills=1) <= 3 * 32


def test_a_table_is_sampled_scored_summed_up_and_exported(shell, model):
    (shell.folder / "rows.csv").write_text("question,answer\na,Re: a\nb,other\nfail,\n")
    grader = shell.folder / "grader.py"
    grader.write_text("def grade(result):\n    return result.output == result.metadata['answer']")
    command = ("batch", "desk.py", "rows.csv", "--input-column", "question", "--name", "n")
    command += ("--samples", "2", "--score", "grader.py:grade")
    said = shell.run(*command, status=3).stderr
    assert "4 completed, 2 failed" in said and "pass@1: 0.500, pass@2: 0.500" in said
    assert "Mean score: 0.500 (standard error 0.500), of 4 scores" in said
    assert all(each in said for each in ("Failures: ", "Tokens: ", "Slowest rows: "))

    grader.write_text("def grade(result):\n    return 0.25  # A change of mind.")
    assert "Mean score: 0.250" in shell.run(*command, status=3).stderr
    assert len(model.requests) == 6
    assert len((shell.folder / "rows.csv.results.jsonl").read_text().splitlines()) == 6
    exported = shell.run("sessions", "export", "--batch", "n", "--format", "chat")
    assert [json.loads(each)["score"] for each in exported.stdout.splitlines()] == [0.25] * 4
    assert "Left out: 2 failed" in exported.stderr


def test_a_bad_score_name_is_refused_before_any_file_is_made(shell):
    (shell.folder / "rows.jsonl").write_text('"a"\n')
    (shell.folder / "grader.py").write_text("def grade(result):\n    return 1")
    scoring = "--score", "grader.py:grade", "--score-name", "x" * 1000
    assert "score_name" in shell.run("batch", "desk.py", "rows.jsonl", *scoring, status=1).stderr
    assert not (shell.folder / "rows.results.jsonl").exists()
