"""Whole folders in and out, diffs, and files for sub-agents."""

import gzip
import io
import subprocess
import tarfile

import pytest

from rayagent import Agent, Client, InvalidInput, NotFound, Session, shell_tool
from rayagent.storage.folder import FolderStore
from rayagent.testing import call
from tests.serve.support import S, serving
from tests.shell.support import workspace

EXPECTED = {
    "bin/go": ("executable", b"#!/bin/sh\n"),
    "empty/too": ("folder", b""),
    "go": ("link", b"./bin//go"),
    "nothing": ("file", b""),
    f"é/{'n' * 200}.bin": ("file", bytes(range(256))),
}


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    for path, (kind, data) in EXPECTED.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if kind == "folder":
            (root / path).mkdir()
        elif kind == "link":
            (root / path).symlink_to(data.decode())
        else:
            (root / path).write_bytes(data)
            (root / path).chmod(0o755 if kind == "executable" else 0o600)
    return root


@pytest.fixture
async def api(tmp_path, monkeypatch):
    monkeypatch.delenv("RAYAGENT_API_KEY", raising=False)
    async with serving(tmp_path, more_tools=[shell_tool()]) as served:
        yield served


@pytest.fixture(params=["runtime", "client"])
async def session(request, api):
    async with Client(api.url) as client:
        own = Session(api.service, "shop", "s")
        yield client.session("shop", "s") if request.param == "client" else own


def tar_of(*members):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, kind, more in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if isinstance(more, str):
                member.linkname = more
            else:
                member.size = len(more)
            tar.addfile(member, None if isinstance(more, str) else io.BytesIO(more))
    return archive.getvalue()


async def test_a_folder_comes_back_as_it_went(session, project, tmp_path, api):
    (project / "debug.log").touch()
    (project / ".rayagent").touch()
    await session.upload_folder(project, "in/here", exclude=["*.log"])
    stored = sorted(tmp_path.rglob("journal/*/*"))
    await session.upload_folder(project, "in/here/", exclude=["*.log"])
    assert stored and sorted(tmp_path.rglob("journal/*/*")) == stored
    assert await workspace(session) == {f"in/here/{path}": each for path, each in EXPECTED.items()}
    for _ in range(2):
        await session.download_folder(tmp_path / "back", "in/here")
    (project / "debug.log").unlink()
    (project / ".rayagent").unlink()
    subprocess.run(["diff", "-r", "--no-dereference", project, tmp_path / "back"], check=True)
    assert (tmp_path / "back/bin/go").stat().st_mode & 0o100
    with pytest.raises(NotFound, match="no folder 'in/her/'"):
        await session.download_folder(tmp_path / "back", "in/her")


async def test_more_than_one_request_holds(session, tmp_path):
    (root := tmp_path / "many").mkdir()
    for number in range(600):
        (root / str(number)).write_text(str(number % 5))
    (root / "largest").write_bytes(bytes(32 << 20))
    await session.upload_folder(root)
    await session.download_folder(tmp_path / "back")
    subprocess.run(["diff", "-r", root, tmp_path / "back"], check=True)


async def test_a_folder_that_does_not_fit_is_refused_before_any_of_it_is_stored(session, project):
    with (project / "zz").open("wb") as large:
        large.truncate(33 << 20)
    with pytest.raises(InvalidInput, match=r"'zz' has 34,603,008 bytes.*leave it out"):
        await session.upload_folder(project)
    with pytest.raises(InvalidInput, match="cannot be read: No such file"):
        await session.upload_folder(project / "missing")
    assert await session.files() == []


async def test_a_download_neither_makes_nor_follows_a_link_that_leads_out(session, tmp_path):
    source, target, outside = (tmp_path / name for name in ("source", "target", "outside"))
    for folder in (source, target, outside):
        folder.mkdir()
    for name, leads_to in {"a": "here/..", "here": ".", "out": outside}.items():
        (source / name).symlink_to(leads_to)
    await session.upload_folder(source)
    await session.download_folder(target)
    assert [each.name for each in target.iterdir()] == ["here"]
    await session.delete_file("out")
    await session.put_file("out/new", "x")
    (target / "out").symlink_to(outside)
    with pytest.raises(InvalidInput, match="cannot be written"):
        await session.download_folder(target)
    assert list(outside.iterdir()) == []


async def test_stock_tar_is_understood_both_ways(api, project, tmp_path):
    (project / "second name").hardlink_to(project / "bin/go")
    packed = subprocess.check_output(["tar", "czf", "-", "-C", project, "."])
    listed = (await api.http.put(f"{S}/archive", content=packed)).json()["files"]
    assert {each["path"] for each in listed} == {*EXPECTED, "second name"}
    (back := tmp_path / "back").mkdir()
    archive = (await api.http.get(f"{S}/archive")).content
    subprocess.run(["tar", "xf", "-", "-C", back], input=archive, check=True)
    subprocess.run(["diff", "-r", "--no-dereference", project, back], check=True)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (lambda: b"PK\x03\x04 a zip", 400, "tar czf"),
        (lambda: tar_of(("a", tarfile.REGTYPE, b"x" * 2000))[:1000], 400, "not a whole tar"),
        (lambda: tar_of(("a", b"0", b""), ("../b", b"0", b"")), 400, "not a path inside"),
        (lambda: tar_of(("a", tarfile.LNKTYPE, "/etc/passwd")), 400, "not a whole tar"),
        (lambda: tar_of(("a", tarfile.SYMTYPE, "")), 400, "has no target"),
        (lambda: gzip.compress(bytes(1 << 20)) * 200, 413, "at most 128 MiB unpacked"),
    ],
)
async def test_a_bad_archive_stores_nothing(api, body, status, said):
    response = await api.http.put(f"{S}/archive", content=body())
    assert response.status_code == status and said in response.json()["error"]["message"]
    assert (await api.http.get(f"{S}/archive")).status_code == 404


async def test_the_diff_of_a_turn_is_a_patch(session, api, tmp_path):
    for path, text in {
        "a.txt": "one\r\ntwo\x0c\r\n",
        "old": "bye\n",
        "same": "x",
        "go": "",
    }.items():
        await session.put_file(path, text)
    await session.download_folder(before := tmp_path / "before")
    edit = "sed -i s/two/2/ a.txt; rm old; printf new > new; printf '\\377' > bin; chmod +x go"
    edit += "; touch 'my notes'; mkdir .git; echo x > .git/config"
    api.script.add(call("shell", command=edit), "Done.", call("shell", command="rm new"), "Done.")
    first = await session.send("Edit.")
    await first.wait()
    await session.download_folder(after := tmp_path / "after")
    second = await session.send("Again.")
    await second.wait()
    changes = await first.diff()
    assert [(each.path, each.change, each.patch and "text") for each in changes] == [
        (".git/config", "added", None),
        ("a.txt", "modified", "text"),
        ("bin", "added", None),
        ("go", "modified", "text"),
        ("my notes", "added", "text"),
        ("new", "added", "text"),
        ("old", "deleted", "text"),
    ]
    patch = "".join(each.patch or "" for each in changes).encode()
    subprocess.run(["patch", "-p1", "--binary"], cwd=before, input=patch, check=True)
    subprocess.run(["diff", "-r", "-x", "bin", "-x", ".git", before, after], check=True)
    assert (before / "go").stat().st_mode & 0o100
    assert [(each.path, each.change) for each in await second.diff()] == [("new", "deleted")]
    with pytest.raises(NotFound):
        await session.turn("t99-1").diff()


async def test_a_fork_reads_no_file(start, project, monkeypatch):
    rig = await start("Hello.")
    await rig.session.upload_folder(project)
    await rig.ask()
    read, get = [], FolderStore.get
    monkeypatch.setattr(FolderStore, "get", lambda self, key: read.append(key) or get(self, key))
    fork = await rig.session.fork()
    assert read and not [key for key in read if "/blobs/" in key]
    await rig.session.delete()
    assert await workspace(fork) == EXPECTED


@pytest.mark.parametrize("files", [True, False])
async def test_a_sub_agent_can_be_given_a_copy_of_the_files(start, project, files):
    rig = await start(call("reviewer", task="Look."), call("shell", command="ls; rm -r *"))
    rig.scripted.add("Seen.", "Done.")
    reviewer = Agent("reviewer", model=rig.scripted.model(), tools=[shell_tool()])
    await rig.restart(tools=[reviewer.as_tool(files=files)])
    await rig.session.upload_folder(project)
    await rig.ask()
    assert rig.last_words(2).startswith("Exit status 0.\nbin\nempty\ngo\nnothing\né") == files
    assert await workspace(rig.session) == EXPECTED
