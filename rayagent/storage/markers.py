"""Markers say which sessions need an owner, so that nobody has to look at the others."""

import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import orjson

from rayagent.core.commands import Address
from rayagent.storage.formats import FIRST_FORMAT
from rayagent.storage.layout import MARKERS, SESSIONS, TENANTS, folder_name
from rayagent.storage.store import Store

_PAGE = 1000
_LONG_AGO_MS = 10**9

Folders = tuple[str, str, str]


@dataclass(frozen=True, slots=True)
class Marker:
    """All of it is in its key, due time first, so one listing finds what is due and no more."""

    due_ms: int
    agent: str
    session: str
    """Like `agent`, a folder name."""
    entry: int
    """Whoever wins this journal entry, or a later one, may remove the marker."""
    runtime: str
    """The runtime in which the session is awake, if it is."""
    nonce: str
    tenant: str = ""
    """A folder name. Release 0.1.0 ignores a key that has this part, and so cannot take the
    marker for that of a session with the same id and no tenant."""

    @property
    def folders(self) -> Folders:
        return self.agent, self.session, self.tenant

    @property
    def session_prefix(self) -> str:
        root = self.tenant and f"{TENANTS}{self.tenant}/"
        return f"{root}{SESSIONS}{self.agent}/{self.session}/"

    @property
    def key(self) -> str:
        parts = (
            f"{self.due_ms:015d}",
            self.agent,
            self.session,
            self.entry,
            self.runtime,
            self.nonce,
            *filter(None, [self.tenant]),
        )
        return MARKERS + ".".join(map(str, parts))


async def put_marker(store: Store, marker: Marker, address: Address) -> None:
    body = {"format": FIRST_FORMAT, "agent": address.agent, "session": address.session}
    whose = {"tenant": address.tenant} if address.tenant else {}
    await store.put(marker.key, orjson.dumps(body | whose))


def new_marker(address: Address, due: float, entry: int, runtime: str, nonce: str) -> Marker:
    agent, session, tenant = folders_of(address)
    due_ms = _due_ms_in(runtime) if runtime else int(due * 1000)
    return Marker(due_ms, agent, session, entry, runtime, nonce, tenant)


def folders_of(address: Address) -> Folders:
    tenant = address.tenant and folder_name(address.tenant)
    return folder_name(address.agent), folder_name(address.session), tenant


async def address_of(store: Store, marker: Marker) -> Address | None:
    data = await store.get(marker.key)
    if data is None:
        return None
    body = orjson.loads(data)
    return Address(body["agent"], body["session"], body.get("tenant", ""))


async def due_markers(
    store: Store, now: float, is_alive: Callable[[str], Awaitable[bool]]
) -> list[Marker]:
    """It passes over a living runtime's awake sessions where they would take further pages.

    So its cost does not grow with how many sessions are awake, nor with how many sleep.
    """
    found: list[Marker] = []
    after = ""
    while True:
        keys = await store.keys(MARKERS, after=after, limit=_PAGE)
        for marker in filter(None, map(_parse, keys)):
            if marker.due_ms > now * 1000:
                return found
            found.append(marker)
        if len(keys) < _PAGE:
            return found
        after, last = keys[-1], _parse(keys[-1])
        if last and last.due_ms == _due_ms_in(last.runtime) and await is_alive(last.runtime):
            after = f"{MARKERS}{last.due_ms + 1:015d}"


async def markers_in(store: Store, runtime: str, after: str) -> tuple[list[Marker], str]:
    """A page of the sessions that are awake in the runtime, and the key to go on after, if any."""
    start = f"{MARKERS}{_due_ms_in(runtime):015d}"
    keys = await store.keys(MARKERS, after=after or start, limit=_PAGE)
    found = [each for each in filter(None, map(_parse, keys)) if each.runtime == runtime]
    return found, keys[-1] if len(keys) == _PAGE and keys[-1].startswith(start) else ""


def _due_ms_in(runtime: str) -> int:
    """An awake session is due at any time, in case its runtime dies. Each runtime has its own
    moment in 1970 for that, which keeps its markers together in a listing."""
    return 1 + zlib.crc32(runtime.encode()) % _LONG_AGO_MS


def _parse(key: str) -> Marker | None:
    match key.removeprefix(MARKERS).split("."):
        case [due, agent, session, entry, runtime, nonce, *tenant] if len(tenant) < 2:
            if due.isdigit() and entry.isdigit():
                return Marker(int(due), agent, session, int(entry), runtime, nonce, *tenant)
    return None
