"""From a URL to a store that is fit to hold journals."""

import os
import re
import secrets

from rayagent.errors import ConfigError, Unavailable
from rayagent.storage.folder import FolderStore
from rayagent.storage.s3 import Connection, S3Store
from rayagent.storage.store import Store

_REMEDY = "Give a folder, or s3://bucket/prefix."


def open_store(url: str | os.PathLike[str]) -> Store:
    """The store at a folder's path or at `s3://bucket/prefix`. Nothing is sent to it yet."""
    text = os.fspath(url)
    if not text:
        raise ConfigError(f"The store's location is empty. {_REMEDY}")
    # One slash is enough, because `Path("s3://bucket")` drops the other.
    remote = re.fullmatch(r"([A-Za-z][\w+.-]+):/+(.*)", text, re.DOTALL)
    if remote is None:
        return FolderStore(text)

    # Only the scheme is quoted back: the rest of a mistaken URL may hold a password.
    scheme, location = remote.groups()
    if scheme.lower() != "s3":
        raise ConfigError(
            f"A store cannot be a {scheme}:// URL. {_REMEDY} "
            "The address of an S3-compatible server goes in AWS_ENDPOINT_URL."
        )
    bucket, _, path = location.partition("/")
    segments = [segment for segment in path.split("/") if segment]
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or {".", ".."} & set(segments):
        raise ConfigError(
            "The store's URL is not of the form s3://bucket/prefix. The server's address goes in "
            "AWS_ENDPOINT_URL, and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if bucket.endswith(("--x-s3", "--xa-s3")):
        raise ConfigError(
            "A directory bucket (S3 Express) cannot be a store, because it does not list keys in "
            "order. Give s3://bucket/prefix with a general purpose bucket."
        )
    prefix = "".join(f"{segment}/" for segment in segments)
    return S3Store(bucket, prefix, Connection.from_environment())


async def probe(store: Store) -> None:
    """Raise `ConfigError` unless the store can be used and refuses to create a key twice."""
    key = f"probe-{secrets.token_hex(8)}"
    try:
        # Without the right to list, S3 reports a missing key as forbidden. Find that out now.
        await store.get(key)
        await store.create(key, b"first")
        try:
            overwritten = await store.create(key, b"second")
        finally:
            await store.delete(key)
    except Unavailable as error:
        raise ConfigError(error.message) from None
    if overwritten:
        raise ConfigError(
            f"The store {store.url} ignores If-None-Match, so two writers could overwrite each "
            "other's history. Use one with conditional writes, such as AWS S3, Cloudflare R2, "
            "or MinIO from May 2024 on."
        )
