"""One contract for every store, then what is particular to each."""

import asyncio
import json
import os
import pickle
import socket
import stat
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import urllib3

from rayagent import Agent, Runtime
from rayagent.errors import ConfigError, InvalidInput, Unavailable
from rayagent.storage.folder import FolderStore
from rayagent.storage.opening import open_store, probe
from rayagent.testing import ScriptedModel
from tests.support.stores import ACCESS_KEY, SECRET_KEY, Bucket, Minio, aws_environment
from tests.support.waiting import free_port


@pytest.fixture
def open_at(monkeypatch):
    def open_at(endpoint, url="s3://bucket/prefix", **variables):
        for name, value in (aws_environment(endpoint) | variables).items():
            monkeypatch.setenv(name, value)
        return open_store(url)

    return open_at


THROUGH_OBSTORE = [pytest.param(each, marks=pytest.mark.heavy) for each in ("obstore", "azurite")]


@pytest.fixture(params=["folder", "minio", "moto", *THROUGH_OBSTORE])
def store(request, tmp_path, open_at, monkeypatch):
    if request.param == "folder":
        return open_store(tmp_path / "store")
    if request.param == "azurite":
        server = request.getfixturevalue("azurite")
        for name, value in (server.environment | {"AZURE_OPENAI_API_KEY": "other"}).items():
            monkeypatch.setenv(name, value)
        return open_store(server.new_url())
    client = "obstore" if request.param == "obstore" else "boto3"
    bucket = Bucket(request.getfixturevalue("moto" if request.param == "moto" else "minio"))
    return open_at(bucket.endpoint, bucket.new_url(), RAYAGENT_S3_CLIENT=client)


@pytest.fixture
def careless_server():
    """Answers every PUT with `put_status`, whatever its condition."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.answer(*server.get_answer)

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(server.put_status, server.put_body)

        def do_DELETE(self):
            self.answer(204)

        def answer(self, status, body=b""):
            server.requests.append((self.command, self.path))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        server.put_status, server.put_body, server.requests = 200, b"", []
        server.get_answer = 404, b"<Error><Code>NoSuchKey</Code></Error>"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def fill(store, keys):
    await asyncio.gather(*(store.put(key, b"x") for key in keys))


def python(code, stdin=b"", **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, check=True, **options
    ).stdout


class TestContract:
    async def test_an_unused_store_is_empty(self, store):
        await store.delete("a/b")
        assert await store.get("a/b") is None
        assert await store.keys("a/") == await store.folders("a/") == []

    async def test_a_copy_outlives_its_source_and_can_be_made_again(self, store):
        await store.put("a/b=c", b"one")
        for _ in range(2):
            await store.copy("a/b=c", "d/e/f")
        await store.delete("a/b=c")
        await store.copy("a/b=c", "d/g")
        assert (await store.get("d/e/f"), await store.keys("d/")) == (b"one", ["d/e/f"])

    async def test_put_replaces_and_delete_removes(self, store):
        for data in (b"one", b"", bytes(range(256)) * 8192):
            await store.put("a/b", data)
            assert await store.get("a/b") == data
        assert await store.get("a") is None
        await store.delete("a/b")
        assert await store.get("a/b") is None
        assert await store.keys("a/") == await store.folders("") == []

    @pytest.mark.parametrize("size", [0, 10, 4 << 20])
    async def test_create_keeps_the_first_object(self, store, size):
        assert await store.create("a/b", b"1" * size) is True
        for _ in range(3):
            assert await store.create("a/b", b"2" * size) is False
        assert await store.get("a/b") == b"1" * size

    @pytest.mark.parametrize("store", ["folder", "minio", *THROUGH_OBSTORE], indirect=True)
    async def test_racing_creators_have_one_winner(self, store):
        for race in range(25):
            key = f"races/{race}/key"
            won = await asyncio.gather(*(store.create(key, b"%d" % n) for n in range(8)))
            assert won.count(True) == 1
            assert await store.get(key) == b"%d" % won.index(True)

    async def test_keys_come_in_byte_order_from_any_start(self, store):
        keys = ["p/%41 +", "p/B", "p/a-b/1", "p/a.c", "p/a/1", "p/a/2/x", "p/a0/1", "p/é"]
        await fill(store, [*keys, "o/1", "pp/1", "q/1"])
        assert await store.keys("p/") == keys
        assert await store.keys("p/", limit=0) == []
        for after in [*keys, "o/1", "p/", "p/a", "p/a/", "p/a/15", "q/0"]:
            following = [key for key in keys if key > after]
            assert await store.keys("p/", after=after) == following
            assert await store.keys("p/", after=after, limit=2) == following[:2]

    async def test_folders_come_in_key_order_from_any_start(self, store):
        names = ["a-b", "a", "a0", "b"]
        await fill(
            store, ["p/0", "p/1", *(f"p/{n}/{leaf}" for n in names for leaf in ("1", "z/z"))]
        )
        assert await store.folders("p/") == names
        assert await store.folders("p/", limit=1) == names[:1]
        for index, name in enumerate(names, start=1):
            assert await store.folders("p/", after=name) == names[index:]
            assert await store.folders("p/", after=name, limit=1) == names[index : index + 1]

    async def test_listings_go_past_one_page(self, store):
        names = [f"{number:04}" for number in range(1010)]
        keys = [f"p/{name}/key" for name in names]
        await fill(store, keys)
        assert await store.keys("p/") == keys
        assert await store.keys("p/", after=keys[2], limit=1003) == keys[3:1006]
        assert await store.folders("p/") == names

    async def test_the_probe_passes_and_leaves_nothing(self, store):
        await asyncio.gather(probe(store), probe(store))
        assert await store.keys("") == []

    async def test_a_session_runs_is_found_and_is_deleted(self, store):
        with ScriptedModel("Hello.") as script:
            agent = Agent("desk", model=script.model())
            async with Runtime(agent, store=store.url, local=True) as runtime:
                await (await runtime.session(agent, "A/1").send("Hi")).wait()
        async with Runtime(store=store.url) as runtime:
            assert [each.id async for each in runtime.sessions(outcome="completed")] == ["A/1"]
            await runtime.session("desk", "A/1").delete()
            assert await runtime.count() == 0

    async def test_a_pickle_works_in_a_process_without_the_settings(self, store):
        await store.put("a/b", b"travelled")
        elsewhere = aws_environment(f"http://127.0.0.1:{free_port()}")
        code = (
            "import asyncio, pickle, sys; store = pickle.load(sys.stdin.buffer);"
            "print(asyncio.run(store.get('a/b')).decode(), pickle.dumps(store).hex())"
        )
        environment = os.environ | elsewhere | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        output = python(code, pickle.dumps(store), env=environment)
        assert output.decode().split() == ["travelled", pickle.dumps(open_store(store.url)).hex()]


class TestFolder:
    async def test_reading_creates_nothing(self, tmp_path):
        store = FolderStore(tmp_path / "absent")
        assert (await store.get("a"), await store.keys(""), await store.folders("")) == (
            None,
            [],
            [],
        )
        assert list(tmp_path.iterdir()) == []

    async def test_files_are_private_and_no_draft_is_left(self, tmp_path):
        store = FolderStore(tmp_path / "store")
        await store.create("a/b", b"1")
        await store.create("a/b", b"2")
        await store.put("a/c", b"3")
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
        assert modes == {"store": 0o700, "a": 0o700, "b": 0o600, "c": 0o600}

    async def test_a_writer_that_dies_midway_leaves_nothing_listed(self, tmp_path):
        python(
            "import asyncio, os; from rayagent.storage.folder import FolderStore;"
            "os.link = lambda *_: os._exit(0);"
            f"asyncio.run(FolderStore({str(tmp_path)!r}).create('a/b', b'1'))"
        )
        store = FolderStore(tmp_path)
        assert len(list((tmp_path / "a").iterdir())) == 1
        assert await store.keys("a/") == await store.folders("") == []

    async def test_the_file_and_every_new_directory_entry_are_synced(self, tmp_path, monkeypatch):
        synced, fsync = set(), os.fsync
        monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
        await FolderStore(tmp_path / "store").create("a/b/c", b"1")
        assert synced == {path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("*")]}

    async def test_a_listing_reads_only_the_directories_it_needs(self, tmp_path, monkeypatch):
        store = FolderStore(tmp_path)
        await fill(store, [f"p/{folder}/{leaf}" for folder in "abcde" for leaf in "12"])
        read, scandir = [], os.scandir
        monkeypatch.setattr(os, "scandir", lambda path: (read.append(path.name), scandir(path))[1])
        assert await store.keys("p/", after="p/c/1", limit=2) == ["p/c/2", "p/d/1"]
        assert read == ["p", "c", "d"]

    async def test_a_key_cannot_leave_the_store(self, tmp_path):
        for key in ("../outside", "a/../../outside", str(tmp_path / "outside")):
            with pytest.raises(InvalidInput):
                await FolderStore(tmp_path / "store").put(key, b"1")
        assert list(tmp_path.iterdir()) == []

    async def test_the_probe_refuses_a_place_that_cannot_be_written(self, tmp_path):
        (tmp_path / "file").touch()
        with pytest.raises(ConfigError, match=r"file/store: Not a directory\. Choose a folder"):
            await probe(open_store(tmp_path / "file" / "store"))


class TestS3:
    @pytest.mark.parametrize(
        ("status", "error"),
        [(409, Unavailable), (429, Unavailable), (503, Unavailable), (501, ConfigError)],
    )
    async def test_a_status_that_decides_nothing(self, careless_server, open_at, status, error):
        careless_server.put_status = status
        with pytest.raises(error, match=f"answered {status}"):
            await open_at(careless_server.endpoint).create("a", b"1")

    async def test_a_cut_upload_is_unavailable(self, careless_server, open_at):
        careless_server.put_status = 400
        careless_server.put_body = b"<Error><Code>IncompleteBody</Code></Error>"
        with pytest.raises(Unavailable, match="IncompleteBody"):
            await open_at(careless_server.endpoint).create("a", b"1")

    async def test_a_garbled_listing_is_unavailable(self, careless_server, open_at, monkeypatch):
        monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
        careless_server.get_answer = 200, b"<ListBucketResult><Contents><Key>pre"
        with pytest.raises(Unavailable):
            await open_at(careless_server.endpoint).keys("a/")

    async def test_tls_failing_in_a_body_is_unavailable(
        self, careless_server, open_at, monkeypatch
    ):
        def read(*_):
            raise urllib3.exceptions.SSLError("bad record mac")

        monkeypatch.setattr(urllib3.HTTPResponse, "read", read)
        careless_server.get_answer = 200, b"1"
        with pytest.raises(Unavailable, match="SSLError"):
            await open_at(careless_server.endpoint).get("a")

    async def test_a_server_that_never_answers_is_unavailable(self, open_at):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            store = open_at(f"http://127.0.0.1:{silent.getsockname()[1]}")
            with pytest.raises(Unavailable, match="ReadTimeoutError"):
                await store.get("a")

    async def test_an_outage_passes_and_loses_nothing(self, tmp_path, open_at):
        with Minio(tmp_path) as server:
            store = open_at(server.endpoint, Bucket(server).new_url())
            await store.create("a", b"1")
            server.stop()
            with pytest.raises(Unavailable):
                await store.get("a")
            server.start()
            assert await store.get("a") == b"1"

    async def test_the_probe_refuses_an_ignored_condition(self, careless_server, open_at):
        with pytest.raises(ConfigError, match="ignores If-None-Match"):
            await probe(open_at(careless_server.endpoint))
        written, removed = careless_server.requests[-2:]
        assert removed == ("DELETE", written[1])

    async def test_the_probe_refuses_an_unreachable_endpoint(self, open_at, monkeypatch):
        monkeypatch.setattr("rayagent.storage.opening._PROBE_PAUSES", [0])
        endpoint = f"http://127.0.0.1:{free_port()}"
        with pytest.raises(ConfigError, match=f"Cannot reach .* at {endpoint} .*AWS_ENDPOINT_URL"):
            await probe(open_at(endpoint))

    async def test_the_probe_refuses_a_missing_bucket(self, s3):
        with pytest.raises(ConfigError, match=r"s3://absent/p at .* does not exist\. Create it"):
            await probe(open_store("s3://absent/p"))

    async def test_the_probe_refuses_missing_credentials(self, s3, open_at):
        store = open_at(s3.endpoint, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
        with pytest.raises(ConfigError, match=r"no credentials .* Set AWS_ACCESS_KEY_ID"):
            await probe(store)

    async def test_wrong_credentials_are_refused_and_never_shown(self, minio, open_at):
        store = open_at(minio.endpoint, Bucket(minio).new_url(), AWS_SECRET_ACCESS_KEY="hunter2")
        with pytest.raises(ConfigError, match=r"403 .* s3:ListBucket") as refusal:
            await probe(store)
        shown = f"{store!r} {store.url} {refusal.value}"
        assert "hunter2" not in shown
        assert ACCESS_KEY not in shown

    async def test_credentials_that_expire_are_found_again(self, s3, open_at, tmp_path):
        issued = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}
        issued |= {"Version": 1, "Expiration": "2999-01-01T00:00:00Z"}
        (tmp_path / "issued").write_text(json.dumps(issued))
        (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/issued")
        store = open_at(
            s3.endpoint,
            s3.new_url(),
            AWS_ACCESS_KEY_ID="",
            AWS_CONFIG_FILE=str(tmp_path / "config"),
            AWS_DEFAULT_REGION="us-east-2",
        )
        assert SECRET_KEY.encode() not in pickle.dumps(store)
        await probe(store)


class TestOpening:
    def test_a_folder_is_named_absolutely(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("HOME", str(tmp_path))
        urls = {open_store(url).url for url in ("store", "./a/../store/", "~/store", Path("store"))}
        assert urls == {str(tmp_path / "store")}

    def test_a_bucket_has_one_name_and_is_not_contacted(self, careless_server, open_at):
        spellings = ("s3://b/p/q", "s3://b/p/q/", "S3://b//p/q", Path("s3://b/p/q"))
        assert {open_at(careless_server.endpoint, url).url for url in spellings} == {"s3://b/p/q"}
        assert open_store("s3://b/").url == "s3://b"
        assert careless_server.requests == []

    @pytest.mark.parametrize(
        "url",
        ["", "ftp://b/p", "redis://u:hunter2@h", "s3://", "s3://u:hunter2@b/p", "s3://b/../c"],
    )
    def test_other_urls_are_refused(self, url):
        with pytest.raises(ConfigError, match="s3://bucket/prefix") as refusal:
            open_store(url)
        assert "hunter2" not in str(refusal.value)

    def test_a_directory_bucket_is_refused(self):
        with pytest.raises(ConfigError, match="does not list keys in order"):
            open_store("s3://b--usw2-az1--x-s3/p")

    def test_broken_settings_are_refused(self, open_at):
        with pytest.raises(ConfigError, match="Set AWS_ENDPOINT_URL"):
            open_at("localhost:9000")
        with pytest.raises(ConfigError, match=r"profile \(absent\) could not be found"):
            open_at("http://localhost:9000", AWS_PROFILE="absent")

    def test_a_folder_does_not_import_boto3(self):
        code = "import sys, rayagent.storage.opening as o; o.open_store('.'); print(*sys.modules)"
        assert b"boto" not in python(code)
