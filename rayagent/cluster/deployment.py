"""One version of an application, as it travels to the cluster.

Its actors live in a Ray namespace named after it, so after an edit none of them serves the new
code, and two applications can share a cluster. Versions meet only in the store.
"""

import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from ray import cloudpickle

from rayagent.errors import ConfigError
from rayagent.storage.store import Store

if TYPE_CHECKING:
    from rayagent.execution.registry import AgentRegistry
    from rayagent.fleet.settings import FleetSettings
    from rayagent.session.scaling import Scaling

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())

FOLDER_ID_KEY = "witness"
"""Holds a random value in a folder store, by which a node knows that it sees the same folder."""


@dataclass(frozen=True)
class Deployment:
    name: str
    """Of its Ray namespace, and of its runtime in the journal."""
    agents: tuple[str, ...]
    reads: bool
    writes: bool
    """Whether any tool of that kind runs on a worker."""
    store: Store
    scaling: "Scaling"
    fleet: "FleetSettings"
    folder_id: bytes | None
    paths: tuple[str, ...]
    pickled_registry: bytes = field(repr=False)

    @property
    def notifies(self) -> bool:
        return self.fleet.webhook is not None

    def load_registry(self) -> "AgentRegistry":
        # Ours first: Ray leads with the folder that started Serve, which may hold an old release.
        sys.path[:] = dict.fromkeys([*self.paths, *sys.path])
        try:
            with _without_prints():
                registry: AgentRegistry = pickle.loads(self.pickled_registry)
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"The agents' code cannot be loaded on a Ray node: {error!r}. Install it and what "
                "it imports on every node, or ship it with Ray's runtime_env."
            ) from None
        return registry

    async def check_store(self, node: str) -> None:
        # Also for a bucket, where it sets up the client that the first session would wait for.
        seen = await self.store.get(FOLDER_ID_KEY)
        if self.folder_id and seen != self.folder_id:
            raise ConfigError(
                f"The Ray node {node} cannot see the folder {self.store.url}. Mount it on every "
                "node, or use an s3:// store."
            )


def pack(definition: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(definition))
    except Exception as error:
        raise ConfigError(
            f"The code cannot be sent to Ray's workers: {error}. A tool, hook or scorer refers to "
            "a connection, lock or the like. Make that in the tool's setup=, or move the tool to a "
            "module that the script imports."
        ) from None


def name_for(*parts: object) -> str:
    return f"rayagent-{sha256(pickle.dumps([str(part) for part in parts])).hexdigest()[:12]}"


def own_folders() -> tuple[str, ...]:
    """Where this process finds code that is not installed."""
    return tuple(str(Path(each).absolute()) for each in sys.path if not each.startswith(_INSTALLED))


def source_digest() -> str:
    """Of the Python files that are not installed. A pickle refers to modules only by name.

    Those not yet imported count too, since a tool may import one when it runs.
    """
    imported = (
        getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())
    )
    files = {
        Path(each) for each in imported if isinstance(each, str) and not each.startswith(_INSTALLED)
    }
    for folder in own_folders():
        files.update(_importable(Path(folder)))
    digest = sha256()
    for file in sorted(files):
        with suppress(OSError):
            digest.update(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}".encode())
    return digest.hexdigest()[:16]


@cache
def own_digest() -> str:
    """Of rayagent's own code, whose actors understand only their own release's calls.

    It goes by contents, because paths and times differ between the nodes that must agree on it.
    """
    digest = sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


@contextmanager
def _without_prints() -> Iterator[None]:
    """What a module prints as it is imported has been seen once, and each process would repeat it.

    By the descriptor, since a module may keep `sys.stdout` for its log.
    """
    sys.stdout.flush()
    original = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _importable(folder: Path) -> Iterator[Path]:
    yield from folder.glob("*.py")
    for package in folder.glob("*/__init__.py"):
        yield from package.parent.rglob("*.py")
