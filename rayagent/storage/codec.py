"""Journal entries and snapshots as bytes: JSON, checked again when it is read back."""

import gzip
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import orjson
from pydantic import ConfigDict, TypeAdapter

from rayagent.core.api.schemas import Message
from rayagent.core.milestones import Milestone, Position, Record
from rayagent.core.state import State
from rayagent.errors import JournalError
from rayagent.storage.formats import FIRST_FORMAT, FORMAT, MILESTONES, STORED_FIELD_NAMES, format_of

_TAGS = {kind: tag for tag, (kind, _) in MILESTONES.items()}
_SNAPSHOT_SHAPE = 12
"""Raise this with any change to `State`. Older snapshots are then ignored, and rebuilt."""


@dataclass(frozen=True, slots=True)
class Entry:
    token: str
    records: Sequence[Record] = ()
    erased_by: int = 0
    """The entry of the tombstone on whose account this one was emptied."""
    attached: int = 0
    """The bytes of the blobs that were stored with it, other than the workspace's files."""
    size: int = field(default=0, compare=False)
    """Once it has been read: its own bytes and those."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    entry: int
    state: State
    size: int = 0
    """That of the entries before its own."""


def encode_entry(entry: Entry) -> bytes:
    milestones = [_fields(milestone, at) for _, at, milestone in entry.records]
    formats = (format_of(_TAGS[type(each.milestone)], each.milestone) for each in entry.records)
    needed = max(formats, default=FIRST_FORMAT)
    body: dict[str, Any] = {"format": needed, "token": entry.token}
    if entry.erased_by:
        body["erased_by"] = entry.erased_by
    if entry.attached:
        body["attached"] = entry.attached
    body["milestones"] = milestones
    unclosed = _adapter(dict).dump_json(body).removesuffix(b"}")
    return unclosed + _seal(unclosed)


def decode_entry(data: bytes, number: int, where: str) -> Entry:
    try:
        body = _adapter(dict).validate_json(data)
        if body["format"] > FORMAT:
            raise JournalError(
                f"{where} has format {body['format']}, and this rayagent reads up to {FORMAT}. "
                "Upgrade rayagent. Nothing was changed.",
                code="journal_too_new",
            )
        unclosed = data[: -len(_seal(b""))]
        if data != unclosed + _seal(unclosed):
            raise damaged(where, "does not match its checksum")
        records = [
            Record(Position(number, offset), float(fields["at"]), _milestone(fields))
            for offset, fields in enumerate(body["milestones"], 1)
        ]
        erased_by, attached = (int(body.get(each, 0)) for each in ("erased_by", "attached"))
        return Entry(str(body["token"]), records, erased_by, attached, len(data) + attached)
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(where, "cannot be read") from error


def damaged(where: str, what: str) -> JournalError:
    return JournalError(
        f"{where} {what}. Restore it from a backup or from the bucket's versions, or delete the "
        "session. Nothing was changed, and other sessions are not affected."
    )


def encode_snapshot(snapshot: Snapshot) -> bytes:
    body = _adapter(Snapshot).dump_json(snapshot)
    header = orjson.dumps({"format": FIRST_FORMAT, "shape": _SNAPSHOT_SHAPE})
    # gzip for its checksum as much as for the size.
    return gzip.compress(header + b"\n" + body, compresslevel=1, mtime=0)


def decode_snapshot(data: bytes) -> Snapshot | None:
    """None for one that is damaged or of another shape: the journal has all it held."""
    try:
        header, _, body = gzip.decompress(data).partition(b"\n")
        if orjson.loads(header) != {"format": FIRST_FORMAT, "shape": _SNAPSHOT_SHAPE}:
            return None
        snapshot: Snapshot = _adapter(Snapshot).validate_json(body)
    except (OSError, EOFError, ValueError, zlib.error):
        return None
    return snapshot


def encode_page(messages: list[Message]) -> bytes:
    return gzip.compress(_adapter(list[Message]).dump_json(messages), mtime=0)


def decode_page(data: bytes | None, name: str) -> list[Message]:
    try:
        page: list[Message] = _adapter(list[Message]).validate_json(gzip.decompress(data or b""))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise damaged(f"The blob {name} of a fork's history", "cannot be read") from error
    return page


def _seal(unclosed: bytes) -> bytes:
    """An entry's last field: the checksum of every byte before it."""
    return b',"crc32":"%08x"}' % zlib.crc32(unclosed)


def _fields(milestone: Milestone, at: float) -> dict[str, Any]:
    kind: type = type(milestone)
    fields = _milestone_adapter(kind).dump_python(
        milestone, mode="json", exclude_defaults=True, by_alias=True
    )
    return {"type": _TAGS[kind], "at": at, **fields}


def _milestone(fields: dict[str, Any]) -> Any:
    kind, _ = MILESTONES[fields["type"]]
    return _milestone_adapter(kind).validate_python(fields)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _milestone_adapter(kind: type) -> TypeAdapter[Any]:
    config = ConfigDict(alias_generator=lambda name: STORED_FIELD_NAMES.get(name, name))
    # pydantic takes no config for a bare dataclass, but passes one down from a type around it.
    optional: Any = kind | None
    return TypeAdapter(optional, config=config)


def warm_up() -> None:
    """Build the validators now, so that a spare actor's first session does not wait for them."""
    _adapter(dict)
    _adapter(Snapshot)
    for kind in _TAGS:
        _milestone_adapter(kind)
