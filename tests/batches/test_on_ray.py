import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from rayagent import Agent, Image, Runtime, Scaling
from rayagent.testing import call, say, silence
from tests.batches.support import COMMAND, RESULTS, asked, column, write_rows
from tests.release.stored import ROLLOUTS_STORE
from tests.support.docs import examples
from tests.support.waiting import until

DATA_PACKAGES = os.environ.get("RAYAGENT_TEST_DATA_PACKAGES")
"""A folder with pyarrow and pandas. Installed, they would slow the start of every worker."""


def run_script(shell, script, **variables):
    (shell.folder / "script.py").write_text(script)
    environment = shell.environment | variables
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=shell.folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


async def test_a_full_actor_is_waited_for_and_its_death_loses_no_row(
    shared_ray, model, tmp_path, caplog
):
    model.add(*[say("Lost", hold=threading.Event())] * 2)
    agent = Agent("desk", model=model.model())
    scaling = Scaling(
        sessions_per_actor=2, calls_per_worker=8, max_actors=1, spare_actors=0, max_wait=0
    )
    async with Runtime(agent, store=tmp_path, scaling=scaling, sweep=False) as runtime:

        async def collect():
            return [result async for result in runtime.map(agent, list("abcd"))]

        async def stored_sessions():
            found = [status.id async for status in runtime.sessions()]
            return len(found) == 2 and found

        collecting = asyncio.create_task(collect())
        await until(lambda: len(model.requests) == 2 and "places" in caplog.text)
        busy = runtime.session(agent, (await until(stored_sessions))[0])
        os.kill((await busy.status()).actor.pid, signal.SIGKILL)
        results = await collecting

        assert sorted(result.output for result in results) == [f"Re: {each}" for each in "abcd"]
        assert len(asked(model)) == 4 + 2
        assert "session.recovered" in [event.type async for event in busy.events(follow=False)]


@pytest.mark.own_ray
def test_the_documented_program_runs(shell):
    assert sorted(run_script(shell, examples("rollouts/batches", "python")[0]).splitlines()) == [
        "cold completed Re: The soup was cold.",
        "superb completed Re: The soup was superb.",
    ]


@pytest.mark.own_ray
def test_the_documented_rows_run_through_a_ctrl_c(shell, model):
    model.add("One.", silence())
    (shell.folder / "rows.jsonl").write_text(examples("rollouts/batches", "jsonl")[0])
    shell.environment["RAYAGENT_LOCAL"] = "0"
    terminal = shell.terminal(*COMMAND, "--concurrency", "1")
    terminal.expect("1/3")
    terminal.interrupt()
    assert terminal.exit_status() == 130

    shell.run(*COMMAND, "--local")
    assert column(shell, "status") == dict.fromkeys(["a", "b", "3"], "completed")
    assert column(shell, "output")["a"] == "One."


@pytest.mark.own_ray
@pytest.mark.skipif(not DATA_PACKAGES, reason="RAYAGENT_TEST_DATA_PACKAGES names no folder.")
def test_ray_data_reads_transcripts_and_results(shell):
    # Arrow infers types a megabyte at a time, so the plain sessions fill a block of their own.
    for id in "ab":
        shell.start_turn(id, "plain " * 100_000, "Yes.")
    shell.start_turn("c", "Echo nothing", call("echo", text=""), "2024-01-01")
    shell.start_turn("d", ["Look", Image(b"\x89PNG\r\n\x1a\n")], "A\u2028cat 😀")
    shell.start_turn("e", Image(url="https://example.com/a.png"), say("Hm", call("pay", to="Al")))
    exported = shell.run("sessions", "export").stdout
    (shell.folder / "chats.jsonl").write_text(exported)
    write_rows(shell, "hi", "fail", "pay", {"id": "x", "input": "wire", "metadata": {"k": 1}})
    shell.run(*COMMAND, status=3)

    script = f"""
import json, pathlib, ray
ray.init("local", num_cpus=2, include_dashboard=False)
read = [ray.data.read_json(name).take_all() for name in ("chats.jsonl", "{RESULTS}")]
pathlib.Path("read.json").write_text(json.dumps(read, default=str))

import datetime, desk, pyarrow, pyarrow.parquet, rayagent
asked = [[{{"role": "user", "content": "Why?"}}]]
table = pyarrow.table({{"prompt": asked, "on": [datetime.date(2026, 1, 2)], "x": [float("nan")]}})
pyarrow.parquet.write_table(table, "rows.parquet")
with rayagent.Blocking(rayagent.Runtime(desk.agent, local=True)) as runtime:
    for rows in (pathlib.Path("rows.parquet"), ray.data.from_arrow(table)):
        [result] = runtime.map(desk.agent, rows, name="n", columns={{"input": "prompt"}})
        assert (result.output, result.metadata) == ("Re: Why?", {{"on": "2026-01-02", "x": None}})
    assert runtime.export("n").write("chats.parquet") == 1
    [record] = pyarrow.parquet.read_table("chats.parquet").to_pylist()
    assert record["messages"][-1]["content"] == "Re: Why?" and json.loads(record["tools"])
    assert runtime.export("n").dataset().take_all() == [record]
with rayagent.Blocking(rayagent.Runtime(store="{ROLLOUTS_STORE.name}")) as runtime:
    tokens = runtime.export("run", format="tokens")
    tokens.write("tokens.parquet")
    columns = pyarrow.parquet.read_table("tokens.parquet").column_names
    assert sorted(columns) == sorted(next(iter(tokens)))
"""
    shutil.copytree(ROLLOUTS_STORE, shell.folder / ROLLOUTS_STORE.name)
    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    run_script(shell, script, PYTHONPATH=DATA_PACKAGES, **private)

    def without_nulls(pairs):
        return {key: value for key, value in pairs if value is not None}

    parse = json.JSONDecoder(object_pairs_hook=without_nulls).decode
    chats, rows = parse((shell.folder / "read.json").read_text())
    assert len(chats) == 5 and chats == [parse(line) for line in exported.splitlines()]
    assert {row["id"]: row["status"] for row in rows} == column(shell, "status")


async def test_a_scorer_runs_on_a_worker_and_its_death_is_no_score(shared_ray, model, tmp_path):
    def grade(result):
        if result.id == "dies":
            os._exit(1)
        return os.getpid() * len(result.files.read("f"))

    agent = Agent("desk", model=model.model())
    rows = [{"id": id, "input": "a", "files": {"f": "x"}} for id in ("dies", "lives")]
    async with Runtime(agent, store=tmp_path, scaling=Scaling(spare_actors=0)) as runtime:
        results = {each.id: each async for each in runtime.map(agent, rows, score=grade)}
    assert (results["dies"].score, results["dies"].score_error.code) == (None, "score_lost")
    assert results["lives"].score not in (None, os.getpid())
