"""A lease says that a runtime is alive, so that others leave its busy sessions alone.

It only keeps runtimes from wasting each other's work. Safety rests on the journal.
"""

import os
import socket

import orjson

from rayagent.storage.formats import FIRST_FORMAT
from rayagent.storage.layout import LEASES
from rayagent.storage.store import Store

LEASE_SECONDS = 10.0


async def renew(store: Store, runtime: str, now: float, pid: int | None) -> None:
    body = {
        "format": FIRST_FORMAT,
        "until": now + LEASE_SECONDS,
        "host": socket.gethostname(),
        "pid": pid,
        "indexes": True,
    }
    await store.put(LEASES + runtime, orjson.dumps(body))


async def give_up(store: Store, runtime: str) -> None:
    await store.delete(LEASES + runtime)


async def seconds_left(store: Store, runtime: str, now: float) -> float:
    return _seconds_left(await store.get(LEASES + runtime), now)


def _seconds_left(data: bytes | None, now: float) -> float:
    try:
        lease = orjson.loads(data or b"")
        # A developer who kills a script and runs it again need not wait for the lease.
        if lease["pid"] and lease["host"] == socket.gethostname() and not _is_running(lease["pid"]):
            return 0
        return max(0, float(lease["until"]) - now)
    except (ValueError, KeyError, TypeError):
        return 0


async def clear_lapsed(store: Store, now: float) -> bool:
    """Remove the leases of runtimes that died, or that could not reach the store to let go.

    Returns whether any, lapsed or not, was of release 0.1.0, which keeps no index.
    """
    found_old = False
    for key in await store.keys(LEASES):
        data = await store.get(key)
        found_old |= data is not None and b'"indexes"' not in data
        if not _seconds_left(data, now):
            await store.delete(key)
    return found_old


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
