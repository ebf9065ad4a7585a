"""Preparing a fork from the store alone. It gets copies, so it can outlive its source."""

from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.commands import Address, Fork
from rayagent.core.output import blob_name
from rayagent.core.rules import forks
from rayagent.session.history import History, as_pages
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.store import Store


async def prepare(
    store: Store, source: Address, turn_id: str | None, target: Address, metadata: dict[str, Any]
) -> Fork | None:
    """Store the fork's blobs, and give the command that begins it. None if that has been done."""
    old, new = Journal(store, session_prefix(source)), Journal(store, session_prefix(target))
    state = (await new.load()).state
    if forks.is_repeat(state, source, turn_id):
        return None
    records = await _since_opening(old)
    count = forks.branch_point(records, source, turn_id)
    copies: dict[str, str] = {}

    def rename(blob: str) -> str:
        return copies.setdefault(blob, f"{state.origin}-{blob.partition('-')[2]}")

    fork_snapshot = forks.fork_snapshot(records, count, rename)
    if state.forked_from == fork_snapshot.point:
        return None
    if state.session:
        raise forks.taken(target)

    history = History(old)
    for record in records[:count]:
        await history.add(record)
    inherited = [
        each.model_copy(update={"turn_id": "", "images": list(forks.renamed(each.images, rename))})
        for each in history.messages
    ]
    pages = {blob_name(state, page): page for page in as_pages(inherited)}
    for name, page in pages.items():
        await new.put_blob(name, page)
    for name, copy in copies.items():
        if (data := await old.blob(name)) is not None:
            await new.put_blob(copy, data)
    # A deletion empties the entries before the blobs, so this shows that no blob went unseen.
    opened = await old.record_at(records[0].position)
    if opened is None or not isinstance(opened.milestone, m.SessionOpened):
        raise forks.no_such_turn(source)
    fork_snapshot = replace(fork_snapshot, history=tuple(pages))
    return Fork(fork_snapshot, state.origin, opened.milestone.metadata | metadata)


async def _since_opening(journal: Journal) -> list[m.Record]:
    records: list[m.Record] = []
    async for page in journal.pages(m.Position()):
        for record in page:
            if isinstance(record.milestone, m.SessionOpened):
                records = [record]
            elif isinstance(record.milestone, m.SessionDeleted):
                records = []
            elif records:
                records.append(record)
    return records
