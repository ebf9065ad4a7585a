"""From a URL to a store that is fit to hold journals."""

import asyncio
import os
import random
import re
import secrets
import time
from collections.abc import Callable

from rayagent.concurrency import SharedCalls
from rayagent.errors import ConfigError, Unavailable
from rayagent.storage.folder import FolderStore
from rayagent.storage.obstore_bucket import ObstoreBucket
from rayagent.storage.s3 import Connection, S3Store
from rayagent.storage.store import Store

CLIENT_VARIABLE = "RAYAGENT_S3_CLIENT"
_REMEDY = "Give a folder, or s3://bucket/prefix, gs://bucket/prefix or az://container/prefix."
_PROBE_PAUSES = (0.1, 0.3, 1.0, 2.0)
_WRITE_CHECK_LASTS = 1.0


def open_store(url: str | os.PathLike[str] | None) -> Store:
    """The store at a folder's path or a bucket's URL, or the default. Nothing is sent to it yet."""
    text = (os.environ.get("RAYAGENT_STORE") or ".rayagent") if url is None else os.fspath(url)
    if not text:
        raise ConfigError(f"The store's location is empty. {_REMEDY}")
    # One slash is enough, because `Path("s3://bucket")` drops the other.
    remote = re.fullmatch(r"([A-Za-z][\w+.-]+):/+(.*)", text, re.DOTALL)
    if remote is None:
        return FolderStore(text)

    # Only the scheme is quoted back: the rest of a mistaken URL may hold a password.
    scheme, location = remote.groups()
    if scheme.lower() not in ("s3", "gs", "az"):
        raise ConfigError(
            f"A store cannot be a {scheme}:// URL. {_REMEDY} "
            "The address of an S3-compatible server goes in AWS_ENDPOINT_URL."
        )
    bucket, _, path = location.partition("/")
    segments = [segment for segment in path.split("/") if segment]
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or {".", ".."} & set(segments):
        raise ConfigError(
            f"The store's URL is not of the form {scheme}://bucket/prefix. The server's address "
            "and the credentials go in variables, for S3 in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID "
            "and AWS_SECRET_ACCESS_KEY."
        )
    if bucket.endswith(("--x-s3", "--xa-s3")):
        raise ConfigError(
            "A directory bucket (S3 Express) cannot be a store, because it does not list keys in "
            "order. Give s3://bucket/prefix with a general purpose bucket."
        )
    prefix = "".join(f"{segment}/" for segment in segments)
    if (client := os.environ.get(CLIENT_VARIABLE) or "boto3") not in ("boto3", "obstore"):
        raise ConfigError(f"{CLIENT_VARIABLE} is boto3 or obstore.")
    if (scheme.lower(), client) == ("s3", "boto3"):
        return S3Store(bucket, prefix, Connection.from_environment())
    return ObstoreBucket.from_environment(scheme.lower(), bucket, prefix)


async def probe(store: Store) -> None:
    """Raise `ConfigError` unless the store can be used and refuses to create a key twice."""
    # Many replicas start at once, and a new bucket throttles them.
    for pause in (*_PROBE_PAUSES, None):
        try:
            overwritten = await _creates_twice(store)
            break
        except Unavailable as error:
            if pause is None:
                raise ConfigError(error.message) from None
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
    if overwritten:
        raise ConfigError(
            f"The store {store.url} ignores If-None-Match, so two writers could overwrite each "
            "other's history. Use one with conditional writes, such as AWS S3, Cloudflare R2, "
            "or MinIO from May 2024 on."
        )


async def _creates_twice(store: Store) -> bool:
    key = _probe_key()
    # Without the right to list, S3 reports a missing key as forbidden. Find that out now.
    await store.get(key)
    await store.create(key, b"first")
    try:
        return await store.create(key, b"second")
    finally:
        await store.delete(key)


def _probe_key() -> str:
    return f"probe-{secrets.token_hex(8)}"


class WriteCheck:
    """Whether a store still takes writes. Anyone may ask, so that costs at most a PUT a second."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store, self._checks = store, SharedCalls[None]()
        self._good_until = 0.0

    async def run(self) -> None:
        """Raises if it does not."""
        await self._checks.call(None, self._check)

    async def _check(self) -> None:
        store, key = self._store(), _probe_key()
        if time.monotonic() < self._good_until:
            await store.get(key)
            return
        await store.put(key, b"ready")
        await store.delete(key)
        self._good_until = time.monotonic() + _WRITE_CHECK_LASTS
