"""Markers say which sessions need an owner, so that nobody has to look at the others."""

from dataclasses import dataclass

import orjson

from rayagent.core.commands import Address
from rayagent.storage.formats import FIRST_FORMAT
from rayagent.storage.layout import MARKERS, folder_name
from rayagent.storage.store import Store

_PAGE = 1000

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
    return Marker(int(due * 1000), agent, session, entry, runtime, nonce, tenant)


def folders_of(address: Address) -> Folders:
    tenant = address.tenant and folder_name(address.tenant)
    return folder_name(address.agent), folder_name(address.session), tenant


async def address_of(store: Store, marker: Marker) -> Address | None:
    data = await store.get(marker.key)
    if data is None:
        return None
    body = orjson.loads(data)
    return Address(body["agent"], body["session"], body.get("tenant", ""))


async def due_markers(store: Store, now: float) -> list[Marker]:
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
        after = keys[-1]


def _parse(key: str) -> Marker | None:
    match key.removeprefix(MARKERS).split("."):
        case [due, agent, session, entry, runtime, nonce, *tenant] if len(tenant) < 2:
            if due.isdigit() and entry.isdigit():
                return Marker(int(due), agent, session, int(entry), runtime, nonce, *tenant)
    return None
