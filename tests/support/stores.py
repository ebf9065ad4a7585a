"""Stores for tests: folders, buckets on a real MinIO or else on moto, and Azurite's containers."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import boto3
import httpx
import pytest

from tests.support.waiting import free_port

ACCESS_KEY = "rayagent-test-key"
SECRET_KEY = "rayagent-test-secret"
KMS_KEY = "rayagent-test-kms-key"
_THIRTY_TWO_BYTES = b64encode(b"rayagent-test-key-of-32-bytes...").decode()
_AZURITE = Path(__file__).parents[1] / "storage" / "node_modules" / ".bin" / "azurite-blob"


class Server:
    """An object store on loopback, which keeps its port and its folder across a restart."""

    ready_path: str

    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def pid(self):
        return self._process.pid

    def command(self):
        raise NotImplementedError

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "server.log"
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "AZURITE_ACCOUNTS": f"rayagent:{_THIRTY_TWO_BYTES}",
            "MINIO_UPDATE": "off",
            "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{_THIRTY_TWO_BYTES}",
        }
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self.command(), env=os.environ | settings, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"The S3 server did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(self.endpoint + self.ready_path, trust_env=False).is_success
        return False


class Minio(Server):
    ready_path = "/minio/health/cluster"

    def __init__(self, folder):
        if not shutil.which("minio"):
            pytest.skip("minio is not on PATH; conda-forge's minio-server has it")
        super().__init__(folder)

    def command(self):
        return [
            *("minio", "server", self.folder / "data"),
            *("--address", f"127.0.0.1:{self.port}"),
            *("--certs-dir", self.folder / "certs"),
        ]


class Moto(Server):
    """Checks a condition and then writes, without a lock, so it cannot prove races."""

    ready_path = "/moto-api/"

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]


class Azurite(Server):
    def __init__(self, folder):
        if not _AZURITE.exists():
            pytest.skip("Azurite is not installed: npm install --prefix tests/storage")
        super().__init__(folder)
        self.environment = {
            "AZURE_STORAGE_ACCOUNT_NAME": "rayagent",
            "AZURE_STORAGE_ACCOUNT_KEY": _THIRTY_TWO_BYTES,
            "AZURE_STORAGE_ENDPOINT": f"{self.endpoint}/rayagent",
        }

    def command(self):
        quiet = "--silent", "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"
        return [_AZURITE, "--blobHost", "127.0.0.1", "--blobPort", str(self.port), *quiet]

    def new_url(self):
        from azure.storage.blob import BlobServiceClient

        credential = {"account_name": "rayagent", "account_key": _THIRTY_TWO_BYTES}
        name = f"test-{uuid.uuid4().hex[:12]}"
        BlobServiceClient(f"{self.endpoint}/rayagent", credential).create_container(name)
        return f"az://{name}/prefix"

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return bool(httpx.get(self.endpoint, trust_env=False))
        return False


class Bucket:
    """A new bucket on a running server."""

    def __init__(self, server, **options):
        self.server = server
        self.endpoint = server.endpoint
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.environment = aws_environment(server.endpoint)
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=server.endpoint
        )
        self.client.create_bucket(Bucket=self.name, **options)

    def new_url(self):
        return f"s3://{self.name}/{uuid.uuid4().hex[:12]}"


def aws_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@pytest.fixture(scope="session", autouse=True)
def no_real_aws():
    """Whoever runs the tests may have an account, and no test should be able to reach it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(request):
    """A bucket that the AWS_* variables point to for the rest of the session."""
    bucket = Bucket(request.getfixturevalue("minio" if shutil.which("minio") else "moto"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in bucket.environment.items():
            patch.setenv(name, value)
        yield bucket


@pytest.fixture(params=["folder", "s3"])
def store_url(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "store")
    return request.getfixturevalue("s3").new_url()
