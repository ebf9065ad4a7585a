"""A store in Google Cloud Storage, Azure Blob Storage or S3, through obstore."""

import atexit
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field
from datetime import timedelta
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from rayagent.errors import ConfigError, Unavailable
from rayagent.storage.s3 import Connection

_PAGE = 1000
_VARIABLES = {"gs": ("GOOGLE_",), "az": ("AZURE_",), "s3": ()}
_REMEDIES = {
    "gs": "Check the bucket, and GOOGLE_APPLICATION_CREDENTIALS or the machine's service account.",
    "az": "Check the container, AZURE_STORAGE_ACCOUNT_NAME, and its key or the machine's identity.",
    "s3": "Check the bucket, AWS_ENDPOINT_URL, AWS_DEFAULT_REGION and the credentials.",
}
_Settings = tuple[tuple[str, str], ...]

# obstore's own thread hands over a result and then takes the GIL once more. If Python has begun to
# shut down by then, the process aborts. Those threads cannot be joined, so they are given a moment.
atexit.register(lambda: time.sleep(0.1 if "obstore" in sys.modules else 0))


@dataclass(frozen=True)
class ObstoreBucket:
    """One object for each key, under `prefix`, which is empty or ends in a slash."""

    scheme: str
    bucket: str
    prefix: str
    settings: _Settings = field(repr=False)
    """obstore's, as the environment had them where the store was opened."""
    connection: Connection | None = None

    @classmethod
    def from_environment(cls, scheme: str, bucket: str, prefix: str) -> "ObstoreBucket":
        if find_spec("obstore") is None:
            raise ConfigError(
                f"This {scheme}:// store needs obstore: pip install 'rayagent[obstore]'"
            )
        given = ((k.lower(), v) for k, v in os.environ.items() if k.startswith(_VARIABLES[scheme]))
        settings = tuple(sorted(each for each in given if _is_a_setting(scheme, *each)))
        connection = Connection.from_environment() if scheme == "s3" else None
        return cls(scheme, bucket, prefix, settings, connection)

    def __reduce__(self) -> tuple[Callable[[str], "ObstoreBucket"], tuple[str]]:
        return _restore, (json.dumps(astuple(self)),)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".removesuffix("/")

    async def get(self, key: str) -> bytes | None:
        with self._client() as client, suppress(FileNotFoundError):
            return bytes(await (await client.get_async(self.prefix + key)).bytes_async())
        return None

    async def put(self, key: str, data: bytes) -> None:
        with self._client() as client:
            await client.put_async(self.prefix + key, data, use_multipart=False)

    async def create(self, key: str, data: bytes) -> bool:
        # obstore repeats no conditional PUT, though MinIO closes its connection after a refusal.
        with suppress(Unavailable):
            return await self._create(key, data)
        return await self._create(key, data)

    async def _create(self, key: str, data: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError

        with self._client() as client, suppress(AlreadyExistsError):
            await client.put_async(self.prefix + key, data, mode="create", use_multipart=False)
            return True
        return False

    async def copy(self, source: str, target: str) -> None:
        with self._client() as client, suppress(FileNotFoundError):
            await client.copy_async(self.prefix + source, self.prefix + target)

    async def delete(self, key: str) -> None:
        with self._client() as client, suppress(FileNotFoundError):
            await client.delete_async(self.prefix + key)

    async def keys(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        keys: list[str] = []
        if after > prefix and not after.startswith(prefix):
            return keys
        # MinIO refuses a start that lies outside the prefix.
        offset = self.prefix + after if after > prefix else None
        with self._client() as client:
            chunk_size = min(limit or _PAGE, _PAGE)
            async for chunk in client.list(
                self.prefix + prefix, offset=offset, chunk_size=chunk_size
            ):
                listed = (each["path"].removeprefix(self.prefix) for each in chunk)
                keys += [key for key in listed if key > after]  # An offset loses its last slash.
                if limit and len(keys) >= limit:
                    break
        return keys[:limit]

    async def folders(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        """From the keys inside them, since obstore's own listing of folders has no start or end."""
        names: dict[str, None] = {}
        # "0" is the character after "/", so this starts just past everything inside a folder.
        start = f"{prefix}{after}0" if after else ""
        while limit is None or len(names) < limit:
            keys = await self.keys(prefix, after=start, limit=_PAGE)
            parts = [key.removeprefix(prefix).partition("/") for key in keys]
            names |= {name: None for name, slash, _ in parts if slash}
            if len(keys) < _PAGE:
                break
            start = f"{prefix}{parts[-1][0]}0" if parts[-1][1] else keys[-1]
        return list(names)[:limit]

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from obstore import exceptions

        lasting = (
            exceptions.PermissionDeniedError,
            exceptions.UnauthenticatedError,
            exceptions.NotSupportedError,
            FileNotFoundError,
        )
        connection = self.connection and self.connection.renewed()
        try:
            client = _client(self.scheme, self.bucket, self.settings, connection)
        except (exceptions.BaseError, ValueError):
            raise ConfigError(f"Cannot use {self.url}. {_REMEDIES[self.scheme]}") from None
        # Causes are dropped because they quote the request's URL, which may be signed.
        try:
            yield client
        except (exceptions.BaseError, OSError) as error:
            status = re.search(r"status code: ([0-9]{3})", str(error))
            answer = f"answered {status[1]}" if status else f"failed ({type(error).__name__})"
            message = f"The store {self.url} {answer}. {_REMEDIES[self.scheme]}"
            is_refused = status and status[1] in ("400", "401", "403", "404", "501")
            kind = ConfigError if isinstance(error, lasting) or is_refused else Unavailable
            raise kind(message) from None


def _restore(fields: str) -> ObstoreBucket:
    scheme, bucket, prefix, settings, connection = json.loads(fields)
    pairs = tuple((name, value) for name, value in settings)
    return ObstoreBucket(
        scheme, bucket, prefix, pairs, connection and Connection.from_json(connection)
    )


def _is_a_setting(scheme: str, name: str, value: str) -> bool:
    """Other programs have variables with the same beginning, such as AZURE_OPENAI_API_KEY."""
    from obstore.exceptions import BaseError, UnknownConfigurationKeyError

    try:
        _open(f"{scheme}://bucket", config={name: value})
    except UnknownConfigurationKeyError:
        return False
    except (BaseError, ValueError):
        pass
    return True


@lru_cache(maxsize=8)
def _client(scheme: str, bucket: str, settings: _Settings, connection: Connection | None) -> Any:
    config: dict[str, Any] = dict(settings)
    if connection:
        given = {
            "endpoint": connection.endpoint,
            "region": connection.region,
            "access_key_id": connection.access_key,
            "secret_access_key": connection.secret_key,
            "session_token": connection.token,
            "server_side_encryption": connection.kms_key and "aws:kms",
            "sse_kms_key_id": connection.kms_key,
            "checksum_algorithm": "SHA256",  # Object Lock refuses a PUT with none.
        }
        config = {f"aws_{name}": value for name, value in given.items() if value}
    options: Any = {
        "client_options": {"allow_http": True, "connect_timeout": "3s", "timeout": "60s"},
        "retry_config": {"max_retries": 1, "retry_timeout": timedelta(seconds=4)},
    }
    return _open(f"{scheme}://{bucket}", config=config, **options)


def _open(url: str, **options: Any) -> Any:
    from obstore.store import from_url

    return from_url(url, **options)
