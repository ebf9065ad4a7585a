"""What a command cannot reach, and how one ends that goes too far."""

import secrets
import socket
import subprocess

import psutil
import pytest

from rayagent import Agent, ConfigError, InvalidInput, Runtime, shell_tool
from rayagent.cluster.diagnosis import check_sandboxes
from rayagent.shell import Bubblewrap
from rayagent.testing import call
from tests.shell.support import needs_bubblewrap, needs_root, printed, run, workspace
from tests.shell.test_commands import NOT_KEPT
from tests.support.waiting import until


async def test_planted_files_and_variables_are_out_of_reach(start, sandbox, cache, monkeypatch):
    planted = cache / "planted"
    planted.write_text("TOP SECRET")
    planted.chmod(0o666)
    monkeypatch.setenv("PLANTED", "TOP SECRET")
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    rig.session = rig.runtime.session("desk", "other")
    await printed(rig, "echo TOP SECRET > theirs")
    rig.session = rig.runtime.session("desk", "one")
    result = await run(
        rig,
        f"cat {planted} ../../../planted ../../*/files/theirs /proc/*/environ; env; "
        f"ls {rig.store} ~root; echo overwritten > {planted}",
    )
    assert "SECRET" not in result.content and "sessions" not in result.content
    assert "HOME=/tmp" in result.content
    assert planted.read_text() == "TOP SECRET"


async def test_no_link_leads_out(start, sandbox, cache, tmp_path):
    outside, upload = cache / "outside", tmp_path / "upload"
    outside.mkdir(0o777)
    (outside / "planted").write_text("TOP SECRET")
    upload.mkdir()
    links = {"file": outside / "planted", "folder": outside, "up": "../../../outside"}
    for name, target in links.items():
        (upload / name).symlink_to(target)
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    await rig.session.upload_folder(upload)
    result = await run(
        rig, "cat file folder/planted up/planted; cp -rL up copy; echo x > file; echo x > up/new"
    )
    assert "SECRET" not in result.content
    with pytest.raises(InvalidInput, match="'folder' is a symbolic link"):
        await rig.session.put_file("folder/new", "by the application")
    await rig.session.delete_file("folder")
    await rig.session.put_file("folder/new", "by the application")
    assert await printed(rig, "cat folder/new") == "by the application"
    assert (await workspace(rig.session))["up"] == ("link", b"../../../outside")
    assert b"SECRET" not in rig.stored()
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"planted": "TOP SECRET"}


@needs_bubblewrap
async def test_the_store_stays_hidden_inside_a_readable_folder(start, cache):
    rig = await start()
    rig.store = cache / "app" / "store"
    rig.store.mkdir(parents=True)
    await rig.restart(tools=[shell_tool(sandbox=Bubblewrap(readable=[cache]))])
    found = await printed(rig, f"cd {cache}; find . -mindepth 2")
    assert found == "./app/store\n"
    await rig.restart(tools=[shell_tool(sandbox=Bubblewrap(readable=[rig.store]))])
    assert "store may not be readable" in (await run(rig, "true")).content


@needs_bubblewrap
async def test_memory_that_processes_share_counts_once(start):
    rig = await start(tools=[shell_tool(sandbox=Bubblewrap(memory=64 << 20))])
    await printed(
        rig,
        "x=$(head -c 8M /dev/zero | tr '\\0' x); for n in {1..16}; do (sleep 0.4; :) & done; wait",
    )


@pytest.mark.parametrize("network", [False, True])
async def test_a_listener_on_loopback_is_reached_only_by_bubblewrap_with_a_network(
    start, sandbox, network
):
    rig = await start(tools=[shell_tool(sandbox=sandbox, network=network)])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        by_curl = f"curl -m 1 http://127.0.0.1:{port}/"
        await run(rig, by_curl if sandbox == "bashkit" else f": > /dev/tcp/127.0.0.1/{port}")
        listener.setblocking(False)
        if network and sandbox == "bubblewrap":
            listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()


FILL = "seq 90000 > f; for n in $(seq 100000); do cat f f > f$n; done"
ENDLESS = "seq 50000 > f; while true; do cat f; done"
EXCESSES = [
    ("bashkit", {"timeout": 0.5}, "sleep 100", "it ran for over 0.5 s"),
    ("bashkit", {}, ENDLESS, "it printed"),
    ("bashkit", {"disk": 4 << 20}, FILL, "over 4 MiB of disk"),
    ("bashkit", {"timeout": 2}, "while true; do sleep 100 & done", "max 64 background jobs"),
    ("bashkit", {}, "f() { f; }; f", "maximum function depth"),
    ("bashkit", {}, "x=x; while true; do x=$x$x; done", "it passed a limit"),
]
OF_REAL_PROGRAMS = [
    ("bubblewrap", {"timeout": 0.5}, "sleep 100", "it ran for over 0.5 s"),
    ("bubblewrap", {}, "yes", "it printed over 4 MiB"),
    ("bubblewrap", {"disk": 4 << 20}, FILL, "over 4 MiB of disk"),
    (Bubblewrap(processes=30), {}, "while true; do sleep 100 & done", "over 30 processes"),
    (Bubblewrap(memory=64 << 20), {}, "head -c 200M /dev/zero | tail | sleep 100", "of memory"),
    (
        Bubblewrap(memory=64 << 20),
        {},
        "exec 7> f; rm f; head -c 70M /dev/zero >&7; sleep 100",
        "of memory",
    ),
]
EXCESSES += [pytest.param(*each, marks=needs_bubblewrap) for each in OF_REAL_PROGRAMS]


@pytest.mark.parametrize(("box", "options", "command", "reason"), EXCESSES)
async def test_an_excess_ends_clearly_and_the_session_goes_on(start, box, options, command, reason):
    rig = await start(tools=[shell_tool(sandbox=box, **options)])
    await rig.session.put_file("notes", "before")
    result = await run(rig, f"echo after > notes; {command}")
    assert result.outcome == "error" and "The command was stopped, because" in result.content
    assert reason in result.content and result.content.endswith(f"[{NOT_KEPT}]")
    await rig.restart(tools=[shell_tool(sandbox=box)])
    assert await printed(rig, "cat notes; ls -d f* 2> /dev/null; true") == "before"


@needs_bubblewrap
async def test_a_full_tmp_is_an_ordinary_failure(start):
    rig = await start(tools=[shell_tool(sandbox=Bubblewrap(memory=64 << 20))])
    result = await run(rig, "for f in /tmp/a /dev/shm/a /dev/a /a; do cat /dev/zero > $f; done")
    assert result.content.count("No space left") == result.content.count("Read-only") == 2


@needs_root
async def test_a_node_whose_disk_is_full_says_so(start, sandbox, cache):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m,mode=755", "none", cache], check=True)
    try:
        rig = await start(tools=[shell_tool(sandbox=sandbox)])
        await rig.session.put_file("big", bytes(3 << 20))
        result = await run(rig, "ls")
        assert result.outcome == "error" and "No space left on device" in result.content
        await rig.session.delete_file("big")
        result = await run(rig, "seq 90000 > f; for n in 1 2 3 4 5; do cp f f$n; done")
        assert "No space left on device" in result.content
        await printed(rig, "rm f*")
    finally:
        subprocess.run(["umount", cache], check=True)


def running(mark):
    everything = psutil.process_iter(["cmdline"])
    return [each for each in everything if (each.info["cmdline"] or [])[-1:] == [mark]]


@needs_bubblewrap
@pytest.mark.parametrize("ending", ["exit", "cancel"])
async def test_nothing_that_a_command_started_outlives_it(start, ending):
    mark = str(10**6 + secrets.randbelow(10**6))
    daemon = f"setsid sh -c 'trap \"\" TERM HUP; exec sleep {mark}' > /dev/null 2>&1 &"
    started = "until grep -qs ^sleep /proc/*/comm; do :; done"
    command = f"touch made; {daemon} {started}; echo up; {'wait' if ending == 'cancel' else ''}"
    rig = await start(call("shell", command=command), tools=[shell_tool(sandbox="bubblewrap")])
    if ending == "exit":
        rig.scripted.add("Done.")
        await rig.ask()
        assert (running(mark), await rig.outcomes()) == ([], ["ok"])
        return
    turn = await rig.session.send("Go.")
    await rig.until_event("tool.progress")
    assert len(running(mark)) == 1
    await turn.cancel()
    await rig.rest(turn)
    await until(lambda: not running(mark), timeout=30)
    assert (await rig.results())[0].content.endswith(f"ran.\n[{NOT_KEPT}]")
    assert await printed(rig, "ls") == ""


async def test_a_sandbox_that_cannot_start_is_refused_and_nothing_runs(
    tmp_path, cache, monkeypatch
):
    monkeypatch.setenv("PATH", str(cache))
    tool = shell_tool(sandbox="bubblewrap")
    helper = Agent("helper", model="openai:m", tools=[tool])
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    runtime = Runtime(Agent("a", model="openai:m", tools=[helper]), store=tmp_path, local=True)
    with pytest.raises(ConfigError, match=r"no program bwrap.*apt-get install bubblewrap"):
        await runtime.start()
    (cache / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions'; exit 1")
    (cache / "bwrap").chmod(0o755)
    failed, fine = await check_sandboxes([tool, shell_tool()])
    assert (failed.verdict, fine.verdict) == ("failed", "ok")
    assert "Bubblewrap cannot start: bwrap: No permissions" in failed.message


async def test_a_node_where_it_cannot_start_runs_nothing(start, monkeypatch, tmp_path):
    tool = shell_tool(sandbox="bubblewrap", network=True, resources={"sandboxes": 1})
    rig = await start(tools=[tool])
    monkeypatch.setenv("PATH", str(tmp_path))
    result = await run(rig, f"/usr/bin/touch {tmp_path}/ran")
    assert result.outcome == "error" and "did not run: The sandbox" in result.content
    assert not (tmp_path / "ran").exists()
