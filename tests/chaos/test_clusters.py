"""Whole nodes, stores and clusters fail. In this order the tests start three clusters."""

import asyncio
import shutil
import signal
import subprocess
import time

import pytest

from rayagent import ConfigError, Scaling
from tests.chaos import processes
from tests.chaos.faults import TITLES
from tests.chaos.interrupted import InterruptedWork
from tests.chaos.judge import of_type, stored
from tests.chaos.processes import kill_family
from tests.shell.support import PROJECT, needs_bubblewrap
from tests.support.bank import script, speak, use
from tests.support.waiting import until

pytestmark = [pytest.mark.own_ray, pytest.mark.timeout(420)]


async def test_two_clusters_on_one_bucket(testbed):
    clusters = await asyncio.gather(testbed.cluster(), testbed.another_cluster(workers=1))
    clients = [testbed.client(cluster) for cluster in clusters]
    try:
        await keep_one_history_without_flapping(testbed, clusters, clients)
        await pay_once_for_fifty_sessions_through_kills(testbed, clusters, clients)
    finally:
        await clusters[1].kill()


async def pay_once_for_fifty_sessions_through_kills(testbed, clusters, clients):
    ledger, payment = testbed.ledger, script(use("pay_once", key="shared", note="", gate="shared"))
    senders = {f"fifty-{number}": clients[number % 2] for number in range(50)}
    turns = await asyncio.gather(
        *(client.send(session, payment, ledger.metadata) for session, client in senders.items())
    )
    await until(lambda: ledger.lines("pay", "shared"))
    for cluster in clusters:
        processes.send(signal.SIGKILL, cluster.titled(TITLES["session actor"]))
    ledger.open("shared")
    endings = await asyncio.gather(
        *(
            senders[session].wait(session, turn)
            for session, turn in zip(senders, turns, strict=True)
        )
    )
    assert len(ledger.lines("pay", "shared")) == 1
    outputs = [each["output"] for each in endings]
    repeats = sum(each.startswith("receipt for shared\n[A repeat") for each in outputs)
    refusals = sum(each.startswith("Refused") for each in outputs)
    # Should the other cluster take the payer over, it cannot learn how the write ended.
    assert (repeats, refusals) == ((49, 0) if "receipt for shared" in outputs else (0, 49))


async def keep_one_history_without_flapping(testbed, clusters, clients):
    sessions, rounds = [f"both-{number}" for number in range(3)], range(3)

    async def converse(side, session):
        client, other = clients[side], clients[1 - side]
        for key in (f"{session}-{side}-{number}" for number in rounds):
            text = script(use("pay", key=key, seconds=0.1))
            turn = await client.send(session, text, testbed.ledger.metadata, request_id=key)
            assert (await client.wait(session, turn))["output"] == f"receipt for {key}"
            assert await other.send(session, text, testbed.ledger.metadata, request_id=key) == turn
            assert len(testbed.ledger.lines("pay", key)) == 1

    await asyncio.gather(*(converse(side, each) for side in (0, 1) for each in sessions))
    histories = [[await client.history(each) for each in sessions] for client in clients]
    for ours, theirs in zip(*histories, strict=True):
        assert stored(ours) == stored(theirs)
        bounds = [
            each["type"] for each in ours if each["type"] in ("turn.started", "turn.finished")
        ]
        assert bounds == ["turn.started", "turn.finished"] * 2 * len(rounds)
        assert of_type("session.recovered", ours) == []
    payers = {
        line["pid"] for line in testbed.ledger.lines("pay") if line["key"].startswith("both-")
    }
    assert payers & {each.pid for each in clusters[0].processes()} not in (set(), payers)


async def test_a_store_outage_refuses_new_work_and_running_turns_go_on_after_it(testbed):
    client, ledger = testbed.client(await testbed.cluster()), testbed.ledger
    writes = script(use("pay", key="before-outage", gate="outage"), use("pay", key="after-outage"))
    speech, late = script(speak("Said in the dark", hold="outage")), script(use("pay", key="late"))
    writing = await client.send("outage-writes", writes, ledger.metadata)
    speaking = await client.send("outage-speech", speech, ledger.metadata)
    await until(lambda: ledger.lines("pay", "before-outage") and testbed.model.requests_for(speech))

    testbed.minio.stop()
    try:
        ledger.open("outage")
        testbed.model.holds["outage"].set()
        hearing = asyncio.create_task(client.wait("outage-speech", speaking))
        refusals = await asyncio.gather(
            client.send_once("outage-new", script(speak("Welcome")), ledger.metadata, "new"),
            client.send_once("outage-writes", late, ledger.metadata, "late"),
        )
        assert [each.status_code for each in refusals] == [503, 503]
        assert all(int(each.headers["retry-after"]) > 0 for each in refusals)
        assert not hearing.done()
        assert ledger.lines("pay", "after-outage") == []
    finally:
        await asyncio.to_thread(testbed.minio.start)

    await until(lambda: ledger.lines("pay", "after-outage"))
    written = await client.wait("outage-writes", writing)
    assert written["output"] == "receipt for before-outage|receipt for after-outage"
    assert (await hearing)["output"] == "Said in the dark"
    assert (await client.http.get("outage-new")).status_code == 404
    again = await client.send("outage-writes", late, ledger.metadata, request_id="late")
    assert (await client.wait("outage-writes", again))["output"] == "receipt for late"
    for key in ("before-outage", "after-outage", "late"):
        assert len(ledger.lines("pay", key)) == 1


async def test_the_sessions_of_a_killed_node_finish_elsewhere_unasked(testbed):
    cluster, ledger = await testbed.cluster(), testbed.ledger
    client, sessions = testbed.client(cluster), [f"node-{number}" for number in range(3)]
    turns = {}
    for each in sessions:
        text = script(
            use("pay", key=each), use("look", key=each, gate="node"), use("upsert", key=each)
        )
        turns[each] = await client.send(each, text, ledger.metadata)
    await until(lambda: all(ledger.lines("look", each) for each in sessions))
    homes = {each: (await client.status(each))["actor"]["node"] for each in sessions}
    doomed = homes[sessions[0]]

    kill_family((await cluster.nodes.workers())[doomed].pid)
    ledger.open("node")
    await until(lambda: all(ledger.lines("upsert", each) for each in sessions))

    for each, turn in turns.items():
        ending = await client.wait(each, turn)
        assert ending["output"] == f"receipt for {each}|saw {each}|stored {each}"
        assert len(ledger.lines("pay", each)) == 1
        recoveries = of_type("session.recovered", await client.history(each))
        assert len(recoveries) == (homes[each] == doomed)


@needs_bubblewrap
async def test_a_command_whose_node_is_killed_leaves_the_same_files_elsewhere(testbed):
    cluster = await testbed.cluster()
    await cluster.replace_lost_nodes()
    library = cluster.library
    await library.give_a_shell()
    await library.open(f"s3://{testbed.bucket.name}/coding", Scaling(spare_actors=0))
    write = "".join(f"cat > {path} <<'END'\n{text}END\n" for path, text in PROJECT.items())
    dates = "export GIT_{AUTHOR,COMMITTER}_DATE=2026-01-01T00:00Z"
    # Git's index holds inodes and times, so it is built again without them.
    commit = "git add -A; git commit -qm done; rm .git/index; git read-tree HEAD"
    coding = script(
        use("shell", command=f"{dates}; git init -q -b main; {write}{commit}"),
        use(
            "shell", command=f"sed -i 's/.1:.//' prices.py; date +once >> log; sleep 777; {commit}"
        ),
        use("shell", command="python3 -m pytest -q | grep -o '1 passed'; git log --format=%s"),
    )

    def paused():
        return [each for each in cluster.processes() if processes.title(each) == "sleep 777"]

    async def finish(session, turn):
        processes.send(signal.SIGTERM, await until(paused))
        assert (await library.wait(session, turn))["output"].endswith("1 passed\ndone\ndone\n")
        return await library.files(session)

    undisturbed = await finish("calm", await library.send("calm", coding, testbed.ledger.metadata))
    turn = await library.send("killed", coding, testbed.ledger.metadata)
    [first] = await until(paused)
    raylets = {each.pid for each in (await cluster.nodes.workers()).values()}
    [doomed] = raylets & {each.pid for each in first.parents()}
    kill_family(doomed)
    await until(lambda: not processes.is_alive(first))
    assert await finish("killed", turn) == undisturbed
    assert undisturbed["log"] == ("file", b"once\n") and ".git/refs/heads/main" in undisturbed
    await library.close()


async def test_a_new_cluster_resumes_all_that_a_killed_one_was_doing(testbed, tmp_path, capsys):
    """Over HTTP on the bucket, and through the Python API on a folder at the default density."""
    on_bucket, on_folder = InterruptedWork(testbed, "bucket"), InterruptedWork(testbed, "folder")
    folder = tmp_path / "store", Scaling(spare_actors=0)
    old = await testbed.cluster()
    await old.library.open(*folder)
    await asyncio.gather(on_bucket.begin(testbed.client(old)), on_folder.begin(old.library))

    await old.kill()
    new = await testbed.cluster()
    bucket_seconds = await timed(on_bucket.resumes_unasked())
    await new.library.open(*folder)
    folder_seconds = await timed(on_folder.resumes_unasked())

    await asyncio.gather(on_bucket.ends_well(testbed.client(new)), on_folder.ends_well(new.library))
    await new.library.close()
    with capsys.disabled():
        print(
            f"\nReady to resumed: {bucket_seconds:.1f} s on S3, {folder_seconds:.1f} s on a folder"
        )


async def timed(work):
    began = time.monotonic()
    await work
    return time.monotonic() - began


async def test_a_folder_that_one_node_cannot_see_is_refused_at_start_up(testbed, tmp_path):
    # The node gets an empty folder of its own at that path, as another machine would.
    hiding = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    hiding += ['mount -t tmpfs none "$0" && exec "$@"', str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run([*hiding, "true"]).returncode:
        pytest.skip("unshare cannot make a mount namespace here")
    cluster = await testbed.cluster()
    blind_node = await cluster.nodes.add_worker_behind(hiding)

    with pytest.raises(ConfigError, match=f"cannot see the folder {tmp_path}.*s3://"):
        await cluster.library.open(tmp_path, Scaling())
    kill_family(blind_node)
