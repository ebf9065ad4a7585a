"""The servers of a measurement: all children of this process, and all on loopback."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import boto3
import psycopg

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Store:
    env: dict[str, str] = field(default_factory=dict)
    process: Process | None = None
    sizes: Callable[[], dict[str, float]] = dict
    """In megabytes."""


def free_port() -> int:
    """Above the ports of Ray's workers, and below those that the system gives to connections."""
    while True:
        port = secrets.choice(range(20_000, 32_768))
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError, psycopg.OperationalError):
            if ready():
                return
        time.sleep(0.02)
    raise TimeoutError("not ready after 60 s")


def listening(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port)):
        return True


def answers(url: str) -> bool:
    with urlopen(url):
        return True


@contextmanager
def child(*command: object, **options: Any) -> Iterator[Process]:
    process = subprocess.Popen([str(part) for part in command], stdout=sys.stderr, **options)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


@contextmanager
def no_store(scratch: Path) -> Iterator[Store]:
    yield Store()


@contextmanager
def folder(scratch: Path) -> Iterator[Store]:
    root = scratch / "store"

    def sizes() -> dict[str, float]:
        files = [path.stat() for path in root.rglob("*") if path.is_file()]
        return {
            "stored_mb": sum(each.st_size for each in files) / 1e6,
            "on_disk_mb": sum(each.st_blocks * 512 for each in files) / 1e6,
        }

    yield Store({"BENCH_STORE": str(root)}, sizes=sizes)


@contextmanager
def postgres(scratch: Path) -> Iterator[Store]:
    server = Path(shutil.which("postgres") or "postgres").resolve()
    data, port = scratch / "postgres", free_port()
    data.mkdir()
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    if user:
        scratch.chmod(0o755)
        shutil.chown(data, user)
    initdb = [str(server.with_name("initdb")), "-NA", "trust", "-U", "bench", "-E", "UTF8", "."]
    subprocess.run(initdb, cwd=data, user=user, check=True, stdout=subprocess.DEVNULL)
    url = f"postgresql://bench@127.0.0.1:{port}/postgres"

    def size() -> int:
        """Tables, TOAST and indexes; not the write-ahead log."""
        query = "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"
        with psycopg.connect(url) as connection:
            return int(connection.execute(query).fetchall()[0][0])

    def sizes() -> dict[str, float]:
        """`stored_mb` is the rows alone, which compares with the bytes of a folder's files."""
        with psycopg.connect(url) as connection:
            tables = connection.execute("SELECT relid::regclass::text FROM pg_stat_user_tables")
            queries = [f"SELECT sum(pg_column_size(t.*)) FROM {name} t" for (name,) in tables]
            rows = sum(connection.execute(each).fetchall()[0][0] or 0 for each in queries)
        return {"stored_mb": rows / 1e6, "on_disk_mb": size() / 1e6}

    flags = ["-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
    with child(server, *flags, cwd=data, user=user) as process:
        wait_until(lambda: size() >= 0)
        yield Store({"BENCH_POSTGRES_URL": url}, process, sizes)


@contextmanager
def minio(scratch: Path) -> Iterator[Store]:
    port, key = free_port(), "benchmark"
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": key, "MINIO_UPDATE": "off"}
    command = ("minio", "server", scratch / "minio", "--quiet", "--address", f"127.0.0.1:{port}")
    with child(*command, env=os.environ | settings) as process:
        endpoint = f"http://127.0.0.1:{port}"
        wait_until(lambda: answers(f"{endpoint}/minio/health/cluster"))
        session = boto3.Session(key, key, region_name="us-east-1")
        session.client("s3", endpoint_url=endpoint).create_bucket(Bucket="bench")
        env = {
            "BENCH_STORE": "s3://bench/store",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": key,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        yield Store(env, process)


@contextmanager
def model(first_delay: float = 0, chunk_delay: float = 0) -> Iterator[str]:
    port, delays = free_port(), ("--first-delay", first_delay, "--chunk-delay", chunk_delay)
    with child(sys.executable, "-m", "benchmarks.model_server", "--port", port, *delays):
        wait_until(lambda: listening(port))
        yield f"http://127.0.0.1:{port}/v1"
