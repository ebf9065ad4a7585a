"""An entry states the lowest format that can read it, so most sessions survive a rollback."""

import gzip
import json
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

import pytest

from rayagent.core.commands import Address
from rayagent.core.milestones import InputAccepted, Milestone, Position, Record
from rayagent.core.state import State
from rayagent.errors import JournalError
from rayagent.storage import codec, formats, leases, markers
from rayagent.storage.codec import Entry, Snapshot
from rayagent.storage.layout import LEASES
from rayagent.storage.opening import open_store

NEXT = formats.FORMAT + 1


@dataclass(frozen=True)
class Starred:
    turn: str


@contextmanager
def next_release():
    """One that reads the next format, which adds a milestone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(formats.MILESTONES, "TurnStarred", (Starred, NEXT))
        patch.setitem(codec._TAGS, Starred, "TurnStarred")
        for module in (formats, codec, leases, markers):
            patch.setattr(module, "FORMAT", NEXT, raising=False)
        yield


def entry_of(*milestones):
    records = [Record(Position(1, n), 0.0, each) for n, each in enumerate(milestones, 1)]
    return Entry("token", records)


def test_every_milestone_has_exactly_one_tag():
    tagged = [kind for kind, _ in formats.MILESTONES.values()]
    assert set(tagged) == set(get_args(Milestone)), "See 'Adding a milestone' in CONTRIBUTING.md."
    assert len(tagged) == len(set(tagged))


def test_this_release_reads_all_that_it_writes():
    assert max(needed for _, needed in formats.MILESTONES.values()) <= formats.FORMAT


def test_an_entry_with_nothing_new_is_read_after_a_rollback():
    entry = entry_of(InputAccepted(text="Hi"))
    with next_release():
        data = codec.encode_entry(entry)
    assert json.loads(data)["format"] == 1
    assert codec.decode_entry(data, 1, "It") == entry


def test_an_entry_with_one_new_milestone_is_refused_after_a_rollback():
    entry = entry_of(InputAccepted(text="Hi"), Starred("t1-1"), InputAccepted(text="Bye"))
    with next_release():
        data = codec.encode_entry(entry)
        assert codec.decode_entry(data, 1, "It") == entry
    stored = json.loads(data)
    assert (stored["format"], stored["milestones"][1]["type"]) == (NEXT, "TurnStarred")
    with pytest.raises(JournalError) as refusal:
        codec.decode_entry(data, 1, "It")
    assert refusal.value.code == "journal_too_new"


async def test_all_other_objects_go_on_stating_format_1(tmp_path):
    store, address = open_store(str(tmp_path)), Address("shop", "ada")
    marker = markers.new_marker(address, 0, 1, "runtime", "nonce")
    with next_release():
        await markers.put_marker(store, marker, address)
        await leases.renew(store, "runtime", 0, None)
        snapshot = codec.encode_snapshot(Snapshot(1, State()))
        emptied = codec.encode_entry(Entry("token", erased_by=2))
    header = gzip.decompress(snapshot).partition(b"\n")[0]
    objects = [await store.get(marker.key), await store.get(LEASES + "runtime"), header, emptied]
    assert [json.loads(each)["format"] for each in objects] == [1, 1, 1, 1]
    assert codec.decode_snapshot(snapshot) == Snapshot(1, State())
