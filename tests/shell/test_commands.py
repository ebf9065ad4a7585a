"""What a command sees, and what it leaves behind."""

import shutil
import subprocess

import pytest

from rayagent import ConfigError, shell_tool, workspace_tools
from rayagent.shell import Bubblewrap, Exit, Sandbox
from rayagent.testing import call
from tests.shell.support import lose, needs_bubblewrap, printed, run, workspace
from tests.support.waiting import until

NOT_KEPT = "None of its changes to the workspace were kept."


async def test_changed_files_are_stored_in_the_entry_that_has_the_result(start, sandbox):
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    await rig.session.put_file("in.csv", "b\na\n")
    await rig.session.put_file("old", "x")
    result = await run(rig, "sort in.csv > out.csv; rm old; echo so > /dev/stderr; exit 3")
    assert (result.outcome, result.content) == ("ok", "Exit status 3.\nso\n")
    assert (await workspace(rig.session)).keys() == {"in.csv", "out.csv"}
    assert await rig.session.file("out.csv") == b"a\nb\n"
    [entry] = [each.read_text() for each in rig.files() if b"FileDeleted" in each.read_bytes()]
    assert '"path":"out.csv"' in entry and "Exit status 3" in entry
    assert '"path":"in.csv"' not in entry
    offered = rig.requests[0].json["tools"][0]["function"]
    assert (offered["name"], list(offered["parameters"]["properties"])) == ("shell", ["command"])


async def test_what_carries_over_is_the_same_on_another_node_and_in_a_fork(start, sandbox, cache):
    rig = await start(tools=[shell_tool(sandbox=sandbox), *workspace_tools()])
    await printed(
        rig,
        "mkdir -p \"it's here\" empty/inside; cd \"it's here\"; echo 'echo ran $A$B' > go; "
        "chmod +x go; ln -s go link; printf '\\377' > bytes; export A='a  é'; B=b",
    )
    rig.scripted.add(call("workspace_edit", path="it's here/go", old="ran", new="went"), "Done.")
    await rig.ask()
    look = "pwd; ./go; readlink link; ls ../empty; od -An -tx1 bytes"
    expected = "/workspace/it's here\nwent a é\ngo\ninside\n ff\n"
    assert await printed(rig, look) == expected
    lose(cache)
    await rig.crash()
    assert await printed(rig, look) == expected
    original, rig.session = rig.session, await rig.session.fork("copy")
    await original.delete()
    assert await printed(rig, f"{look}; unset A; rm -r ../it*") == expected
    assert await printed(rig, "pwd; echo [$A]; ls") == "/workspace\n[]\nempty\n"
    assert await workspace(rig.session) == {"empty/inside": ("folder", b"")}


async def test_only_new_content_is_uploaded_and_a_warm_node_fetches_nothing(start, sandbox):
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    await printed(rig, "mkdir a; for n in 1 2 3; do echo $n > a/$n; echo same > a/same$n; done")
    [blobs] = {each.parent for each in rig.files() if each.parent.name == "blobs"}
    assert len(list(blobs.iterdir())) == 4
    aside = blobs.rename(blobs.with_name("aside"))
    await printed(rig, "mv a b; cp b/1 one; chmod +x b/2; touch b/3")
    assert await printed(rig, "cat b/1 one") == "1\n1\n"
    assert not blobs.exists()
    aside.rename(blobs)
    assert await rig.session.file("b/same3") == b"same\n"


async def test_a_change_that_keeps_the_size_and_the_time_is_seen(start, sandbox):
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    await printed(rig, "echo 0 > n; touch -t 202001010000 n")
    for number in (1, 2, 3):
        await printed(rig, f"echo {number} > n; touch -t 202001010000 n")
        assert await rig.session.file("n") == f"{number}\n".encode()


async def test_a_blob_that_a_copy_still_needs_outlives_the_sleep(start):
    commands = ["echo kept > a; echo gone > b", "cp a c", "rm a b"]
    rig = await start(*(call("shell", command=c) for c in commands), "Done.", tools=[shell_tool()])
    await rig.ask()
    await rig.restart()
    assert await workspace(rig.session) == {"c": ("file", b"kept\n")}


async def test_a_crash_in_mid_command_runs_it_again_from_the_earlier_files(start, sandbox):
    command = "echo once >> log; echo begun; test -e go || sleep 100"
    rig = await start(call("shell", command=command), "Done.", tools=[shell_tool(sandbox=sandbox)])
    turn = await rig.session.send("Go.")
    await rig.until_event("tool.progress")
    await rig.session.put_file("go", "")
    await rig.crash()
    assert (await rig.rest(turn)).status == "completed"
    assert await rig.outcomes() == ["ok"]
    assert await rig.session.file("log") == b"once\n"


async def test_long_output_goes_to_a_file_and_the_model_sees_its_end(start, sandbox):
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    result = await run(rig, "seq 20000")
    assert result.content.endswith("19999\n20000\n") and len(result.content) < 9000
    assert await printed(rig, "wc -l < outputs/*.txt") == "20001\n"


async def test_excluded_paths_stay_on_the_node_and_out_of_the_store(start, sandbox, cache):
    rig = await start(tools=[shell_tool(sandbox=sandbox, exclude=["*.o", "build/cache/"])])
    await printed(rig, "mkdir -p build/cache cache; touch a.o a.c build/cache/x cache/y")
    assert (await workspace(rig.session)).keys() == {"a.c", "build", "cache/y"}
    assert await printed(rig, "ls a.o build/cache/x") == "a.o\nbuild/cache/x\n"
    lose(cache)
    assert await printed(rig, "ls") == "a.c\nbuild\ncache\n"


async def test_files_that_a_disk_cannot_hold_are_left_as_they_are(start, sandbox):
    rig = await start(tools=[shell_tool(sandbox=sandbox)])
    for path in ("a", "a/b", "x" * 300):
        await rig.session.put_file(path, path)
    assert await printed(rig, "ls; rm a/b") == "a\n"
    assert await workspace(rig.session) == {e: ("file", e.encode()) for e in ("a", "x" * 300)}


@needs_bubblewrap
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("truncate -s 33M big", "'big' has 34,603,008 bytes"),
        ("touch $'a\\nb'", "is not a path inside the workspace"),
        ("touch $'\\xff'", "is not a path inside the workspace"),
        ("touch 'a\\b'", "has a backslash"),
        ("touch $'e\\u0301' $'\\u00e9'", "two forms of Unicode"),
        ("mkdir -p $(printf 'd/%.0s' $(seq 1500))", "is not a path inside the workspace"),
        ("seq 10001 | xargs touch", "at most 10,000 files"),
    ],
)
async def test_changes_that_cannot_all_be_stored_are_all_dropped(start, command, reason):
    rig = await start(tools=[shell_tool(sandbox="bubblewrap")])
    await rig.session.put_file("before", "")
    result = await run(rig, f"rm before; {command}")
    assert result.content.startswith(f"Exit status 0. {NOT_KEPT}") and reason in result.content
    assert await printed(rig, "ls") == "before\n"


@needs_bubblewrap
async def test_what_is_not_stored_does_not_linger_on_the_node(start):
    rig = await start(tools=[shell_tool(sandbox="bubblewrap")])
    await printed(rig, "mkdir d; echo 1 > d/a; ln d/a b; mkfifo p; chmod 4700 b; chmod 0 d .")
    seen = await printed(rig, "echo 2 > b; cat d/a; stat -c '%n %a' * d/a")
    assert seen == "1\nb 755\nd 755\nd/a 755\n"


async def test_a_node_keeps_a_bounded_cache(start, cache):
    rig = await start(tools=[shell_tool(cache_size=32 << 20)])
    for name in "abcda":
        rig.session = rig.runtime.session("desk", name)
        await printed(rig, f"echo {name} >> mine")
    assert sorted(each.read_text() for each in cache.glob("*/*/files/mine")) == ["a\na\n", "d\n"]


async def test_no_other_session_finds_what_one_left_on_the_node(start):
    rig = await start(tools=[shell_tool(exclude=["*.tmp"])])
    await printed(rig, "touch a.tmp")
    first, rig.session = rig.session, rig.runtime.session("desk", "one", tenant="other")
    assert await printed(rig, "ls") == ""
    await first.delete()
    rig.session = first
    assert await printed(rig, "ls") == ""


@needs_bubblewrap
async def test_with_a_network_it_is_a_write(start):
    tool = shell_tool(sandbox="bubblewrap", network=True, timeout=0.2)
    rig = await start(
        call("shell", command="sleep 100"), "Unsure.", tools=[tool], approve_writes=True
    )
    turn = await rig.ask()
    await rig.session.approve(turn.pending[0].call_id)
    await until(rig.results)
    assert await rig.outcomes() == ["unknown"]
    assert len((await rig.session.status()).unknown_effects) == 1
    await rig.rest(turn)
    await rig.restart(tools=[shell_tool(sandbox="bubblewrap")])
    assert await printed(rig, "echo unasked") == "unasked\n"


@needs_bubblewrap
async def test_a_root_and_further_folders_can_be_given(start, cache):
    root, tools = cache / "root", cache / "tools"
    listed = subprocess.check_output(["ldd", "/bin/bash", "/usr/bin/env"], text=True).split()
    for path in {each.rstrip(":") for each in listed if each.startswith("/")}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    tools.mkdir()
    (tools / "version").write_text("7")
    own = Bubblewrap(root=root, readable=[tools], variables={"TOOLS": str(tools)})
    rig = await start(tools=[shell_tool(sandbox=own)])
    result = await run(rig, "echo /usr/bin/* $(< $TOOLS/version); : > /bin/x; : > $TOOLS/x")
    assert result.content.startswith("Exit status 1.\n/usr/bin/env 7\n")
    assert result.content.count("Read-only file system") == 2


async def test_a_command_that_kept_failing_may_run_again_once_a_file_has_changed(start):
    failing, mend = call("shell", command="bash go"), call("shell", command="echo 'echo ok' > go")
    rig = await start(*[failing] * 4, mend, failing, "Done.", tools=[shell_tool()])
    await rig.session.put_file("go", "f() { f; }; f")
    await rig.ask()
    results = [each.content for each in await rig.results()]
    assert results[3].startswith("Blocked") and results[5] == "Exit status 0.\nok\n"


async def test_a_regenerated_answer_runs_no_command(start):
    rig = await start("Hello.", call("shell", command="rm f"), "Hi.", tools=[shell_tool()])
    await rig.session.put_file("f", "")
    await rig.ask()
    await rig.rest(await rig.session.regenerate())
    assert "may only read" in rig.last_words() and await rig.session.files()


async def test_the_other_tools_know_a_file_by_the_shells_name_for_it(start):
    name = "/workspace/Screenshot 9\u202fAM.txt"
    rig = await start(
        call("workspace_write", path=name, content="x"),
        call("workspace_list", folder="/workspace"),
        "Done.",
    )
    await rig.restart(tools=[shell_tool(), *workspace_tools()])
    await rig.ask()
    assert rig.last_words() == "Screenshot 9\u202fAM.txt (1 bytes)"
    assert await printed(rig, f"cat '{name}'") == "x"


@needs_bubblewrap
async def test_another_node_agrees_on_which_file_is_newer(start, cache):
    rig = await start(tools=[shell_tool(sandbox="bubblewrap")])
    await printed(rig, "for n in {1..40}; do echo $n > $n; touch -d @$((99 - n)) $n; done")
    await rig.session.put_file("20", "edited")
    lose(cache)
    newest_first = [20, *(n for n in range(1, 41) if n != 20)]
    assert list(map(int, (await printed(rig, "ls -t")).split())) == newest_first


@needs_bubblewrap
async def test_a_commands_own_trap_and_options_lose_nothing(start):
    rig = await start(tools=[shell_tool(sandbox="bubblewrap")])
    result = await run(rig, "trap 'echo bye' EXIT; set -u; mkdir a; cd a; export A=1; (exit 4)")
    assert result.content == "Exit status 4.\nbye\n"
    assert (await run(rig, "set -ex; export A=2; false; A=3")).content.startswith("Exit status 1.")
    assert await printed(rig, "echo $PWD $A") == "/workspace/a 2\n"


class Shouting(Sandbox):
    description = "It shouts."

    async def run(self, command, output):
        output(command.text.upper().encode())
        (command.workspace / "said").write_text(command.text)
        return Exit(0)


async def test_a_sandbox_of_ones_own(start):
    rig = await start(tools=[shell_tool(sandbox=Shouting())])
    assert await printed(rig, "hello") == "HELLO"
    assert await rig.session.file("said") == b"hello"
    assert "It shouts." in rig.requests[0].json["tools"][0]["function"]["description"]


@pytest.mark.parametrize(
    "options", [{"sandbox": "docker"}, {"timeout": 0}, {"exclude": "*.o"}, {"disk": 5}]
)
def test_a_senseless_option_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        shell_tool(**options)
