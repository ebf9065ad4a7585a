"""A store in an S3 bucket. boto3 is slow to import, so only its users pay for it."""

import asyncio
import json
import os
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache
from hashlib import md5
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rayagent.errors import ConfigError, RayAgentError, Unavailable

if TYPE_CHECKING:
    from botocore.exceptions import BotoCoreError, ClientError
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

T = TypeVar("T")

KMS_KEY_VARIABLE = "RAYAGENT_S3_KMS_KEY"
_FILES = ("credentials_file", "config_file")
_CONCURRENT_REQUESTS = 64
_PAGE_SIZE = 1000
_CUT_UPLOAD = ("RequestTimeout", "IncompleteBody")
"""Both come with the status 400."""
_SET_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile or a role"

_threads = ThreadPoolExecutor(_CONCURRENT_REQUESTS, thread_name_prefix="rayagent-s3")
_client_lock = threading.Lock()


@dataclass(frozen=True)
class Connection:
    """How to reach S3. Without keys, each process finds credentials of its own."""

    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    profile: tuple[str, str, str] | None = None
    """Where a token that expires came from: the profile's name, and its two files."""
    kms_key: str | None = None

    def renewed(self) -> "Connection":
        """With what the profile has now, on a machine that has its files."""
        if self.profile is None:
            return self
        files = map(Path, self.profile[1:])
        changed_at = tuple(each.is_file() and each.stat().st_mtime_ns for each in files)
        return _from_profile(self, changed_at) if any(changed_at) else self

    @classmethod
    def from_json(cls, values: list[Any]) -> "Connection":
        fields: list[Any] = [tuple(each) if type(each) is list else each for each in values]
        return cls(*fields)

    @classmethod
    def from_environment(cls) -> "Connection":
        """Read boto3's usual variables and files."""
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.credentials import RefreshableCredentials
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        session = Session()
        try:
            endpoint = ConfiguredEndpointProvider(
                session.full_config, session.get_scoped_config(), "s3"
            ).provide()
            region = session.get_config_variable("region")
            # These two ask the network, for credentials that would not be kept anyway.
            for provider in ("container-role", "iam-role"):
                session.get_component("credential_provider").remove(provider)
            found = session.get_credentials()
        except BotoCoreError as error:
            raise ConfigError(
                f"The AWS settings cannot be used: {error}. {_SET_CREDENTIALS}."
            ) from None
        if endpoint and (not endpoint.startswith(("http://", "https://")) or "@" in endpoint):
            raise ConfigError(
                "The S3 endpoint must be an http or https URL without credentials. "
                "Set AWS_ENDPOINT_URL to one such as http://localhost:9000."
            )
        kms_key = os.environ.get(KMS_KEY_VARIABLE) or None
        if found is None or isinstance(found, RefreshableCredentials):
            return cls(endpoint, region, kms_key=kms_key)
        profile = None
        if found.token and found.method in ("shared-credentials-file", "config-file"):
            first, second = (str(Path(session.get_config_variable(e)).expanduser()) for e in _FILES)
            profile = session.profile or "default", first, second
        keys = found.access_key, found.secret_key, found.token
        return cls(endpoint, region, *keys, profile, kms_key)


@lru_cache(maxsize=8)
def _from_profile(connection: Connection, _changed_at: object) -> Connection:
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    assert connection.profile
    session = Session(profile=connection.profile[0])
    for name, path in zip(_FILES, connection.profile[1:], strict=True):
        session.set_config_variable(name, path)
    with suppress(BotoCoreError):  # The file may be half written. It will then change again.
        resolver = session.get_component("credential_provider")
        for method in ("shared-credentials-file", "config-file"):
            if found := resolver.get_provider(method).load():
                keys = {"access_key": found.access_key, "secret_key": found.secret_key}
                return replace(connection, **keys, token=found.token)
    return connection


@dataclass(frozen=True)
class S3Store:
    """One object for each key, under `prefix`, which is empty or ends in a slash."""

    bucket: str
    prefix: str
    connection: Connection

    def __reduce__(self) -> tuple[Callable[[str], "S3Store"], tuple[str]]:
        # One string, because pickle writes two equal strings differently when they are one object.
        return _restore, (json.dumps(astuple(self)),)

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".removesuffix("/")

    async def get(self, key: str) -> bytes | None:
        def read(client: "S3Client") -> bytes | None:
            try:
                return client.get_object(**self._locate(key))["Body"].read()
            except client.exceptions.NoSuchKey:
                return None

        return await self._request(read)

    async def put(self, key: str, data: bytes) -> None:
        await self._request(lambda client: client.put_object(**self._upload(key, data)))

    async def create(self, key: str, data: bytes) -> bool:
        def write(client: "S3Client") -> bool:
            try:
                client.put_object(**self._upload(key, data), IfNoneMatch="*")
            except client.exceptions.ClientError as error:
                if _status(error) == 412:
                    return False
                raise
            return True

        return await self._request(write)

    async def copy(self, source: str, target: str) -> None:
        def copy(client: "S3Client") -> None:
            original: Any = self._locate(source)
            with suppress(client.exceptions.NoSuchKey):
                client.copy_object(CopySource=original, **self._locate(target), **self._encryption)

        await self._request(copy)

    async def delete(self, key: str) -> None:
        await self._request(lambda client: client.delete_object(**self._locate(key)))

    async def keys(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        def listed(client: "S3Client") -> Iterator[str]:
            for page in self._pages(client, prefix, after, limit):
                for entry in page.get("Contents", ()):
                    yield entry["Key"].removeprefix(self.prefix)

        return await self._request(lambda client: list(islice(listed(client), limit)))

    async def folders(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        # "0" is the character after "/", so this starts just past everything inside `after`.
        start = f"{prefix}{after}0" if after else ""

        def listed(client: "S3Client") -> Iterator[str]:
            for page in self._pages(client, prefix, start, limit, Delimiter="/"):
                for entry in page.get("CommonPrefixes", ()):
                    yield entry["Prefix"].removeprefix(self.prefix + prefix).removesuffix("/")

        return await self._request(lambda client: list(islice(listed(client), limit)))

    async def lifecycle(self) -> tuple[bool, Sequence[Mapping[str, Any]]]:
        """Whether the bucket keeps old versions, or ever did, and its lifecycle rules."""

        def read(client: "S3Client") -> tuple[bool, Sequence[Mapping[str, Any]]]:
            is_versioned = "Status" in client.get_bucket_versioning(Bucket=self.bucket)
            try:
                rules = client.get_bucket_lifecycle_configuration(Bucket=self.bucket)["Rules"]
            except client.exceptions.ClientError as error:
                if _status(error) != 404:
                    raise
                rules = []
            return is_versioned, rules

        return await self._request(read)

    def _upload(self, key: str, data: bytes) -> dict[str, Any]:
        # Object Lock refuses a PUT with no checksum, and this is the kind that every store knows.
        checksum = b64encode(md5(data, usedforsecurity=False).digest()).decode()
        return self._locate(key) | self._encryption | {"Body": data, "ContentMD5": checksum}

    @property
    def _encryption(self) -> dict[str, Any]:
        kms_key = self.connection.kms_key
        return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}

    def _locate(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    def _pages(
        self, client: "S3Client", prefix: str, after: str, limit: int | None, **query: Any
    ) -> Iterator["ListObjectsV2OutputTypeDef"]:
        # MinIO refuses a start that lies outside the prefix.
        if after.startswith(prefix) and after:
            query["StartAfter"] = self.prefix + after
        elif after > prefix:
            return
        yield from client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket,
            Prefix=self.prefix + prefix,
            PaginationConfig={"PageSize": min(limit or _PAGE_SIZE, _PAGE_SIZE)},
            **query,
        )

    async def _request(self, send: Callable[["S3Client"], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(_threads, self._send, send)

    def _send(self, send: Callable[["S3Client"], T]) -> T:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.parsers import ResponseParserError
        from urllib3.exceptions import HTTPError

        # Causes are dropped because a server's error text can quote the access key.
        try:
            with _client_lock:
                client = _client(self.connection.renewed())
            return send(client)
        except ClientError as error:
            raise self._refusal(error) from None
        except BotoCoreError as error:
            raise self._failure(error) from None
        except (HTTPError, ResponseParserError) as error:
            # botocore lets these through: a TLS failure within a body, and a garbled listing.
            raise self._unreachable(error) from None

    @property
    def _where(self) -> str:
        return f"{self.url} at {self.connection.endpoint or 'AWS'}"

    def _refusal(self, error: "ClientError") -> RayAgentError:
        status, code = _status(error), error.response.get("Error", {}).get("Code", "")
        problem = f"The store {self._where} answered {status} ({code})."
        if code == "NoSuchBucket":
            return ConfigError(
                f"The bucket of {self._where} does not exist. Create it, or correct the store URL."
            )
        if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
            return ConfigError(
                f"{problem} Check that the credentials are current and allow s3:GetObject, "
                "s3:PutObject, s3:DeleteObject and s3:ListBucket."
            )
        if status == 501:
            return ConfigError(f"{problem} Use a store that supports conditional writes.")
        if status >= 500 or status in (408, 409, 429) or code in _CUT_UPLOAD:
            return Unavailable(f"{problem} Try again shortly.")
        return ConfigError(f"{problem} Check the bucket, AWS_ENDPOINT_URL and AWS_DEFAULT_REGION.")

    def _failure(self, error: "BotoCoreError") -> RayAgentError:
        from botocore import exceptions

        passing = (
            exceptions.ConnectionError,
            exceptions.CredentialRetrievalError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        )
        if isinstance(error, passing):
            return self._unreachable(error)
        if isinstance(error, exceptions.NoCredentialsError):
            return ConfigError(f"Found no credentials for {self._where}. {_SET_CREDENTIALS}.")
        return ConfigError(f"Cannot use {self._where}; check the AWS settings. {error}")

    def _unreachable(self, error: Exception) -> Unavailable:
        return Unavailable(
            f"Cannot reach the store {self._where} ({type(error).__name__}). "
            "Check that it is up, and that AWS_ENDPOINT_URL is right."
        )


def _restore(fields: str) -> S3Store:
    bucket, prefix, connection = json.loads(fields)
    return S3Store(bucket, prefix, Connection.from_json(connection))


def _status(error: "ClientError") -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


@lru_cache(maxsize=8)
def _client(connection: Connection) -> "S3Client":
    import boto3
    from botocore.config import Config
    from botocore.exceptions import NoCredentialsError
    from botocore.handlers import add_expect_header

    session = boto3.Session(
        connection.access_key, connection.secret_key, connection.token, connection.region
    )
    if session.get_credentials() is None:
        # A client made now would be cached, and never look for credentials again.
        raise NoCredentialsError
    client = session.client(
        "s3",
        endpoint_url=connection.endpoint,
        config=Config(  # type: ignore[call-arg]  # The stubs lack the first option.
            ignore_configured_endpoint_urls=True,
            parameter_validation=False,  # It costs CPU on each request, and all of them are ours.
            max_pool_connections=_CONCURRENT_REQUESTS,
            connect_timeout=3,
            read_timeout=4,
            retries={"mode": "standard", "total_max_attempts": 2},
            # The checksums that boto3 sends by default break several compatible stores.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        ),
    )
    # Waiting for 100 Continue before a small body would add a round trip to every commit.
    client.meta.events.unregister("before-call.s3", add_expect_header)
    return client
