"""Preparing a fork from the store alone. It gets copies, so it can outlive its source."""

from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Message
from rayagent.core.commands import Address, Fork, Rewind
from rayagent.core.output import blob_name
from rayagent.core.rules import forks
from rayagent.session.history import INHERITED, History, as_model_messages, as_pages
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.store import Store


async def prepare(
    store: Store,
    source: Address,
    turn_id: str | None,
    target: Address,
    metadata: dict[str, Any],
    before: str | None,
) -> Fork | None:
    """Store the fork's blobs, and give the command that begins it. None if that has been done."""
    old, new = Journal(store, session_prefix(source)), Journal(store, session_prefix(target))
    state = (await new.load()).state
    if forks.is_repeat(state, source, turn_id, before):
        return None
    records = await _since_opening(old)
    if before is None:
        count = forks.branch_point(records, source, turn_id)
    elif before.startswith(INHERITED):
        count = forks.end_of_inheritance(records, source)
    else:
        count = forks.point_before(records, source, before)
    copies: dict[str, str] = {}

    def rename(blob: str) -> str:
        return copies.setdefault(blob, f"{state.origin}-{blob.partition('-')[2]}")

    fork_snapshot = forks.fork_snapshot(records, count, rename, before)
    if state.forked_from == fork_snapshot.point:
        return None
    if state.session:
        raise forks.taken(target)

    history = History(old, forks.dropped_in(records[:count]))
    for record in records[:count]:
        await history.add(record)
    inherited = [_inherited(each, rename) for each in history.messages]
    if before and before.startswith(INHERITED):
        # What the model was sent at that point may have been summarized since, or be in a session
        # that is gone. So it is made again from the messages.
        ids = [each.id if each.role != "tool" else "" for each in inherited]
        if before not in ids:
            raise forks.no_such_message(source)
        inherited = inherited[: ids.index(before)]
        messages = tuple(as_model_messages(inherited))
        fork_snapshot = replace(fork_snapshot, messages=messages, context={}, active_agent="")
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


async def prepare_rewind(store: Store, address: Address, request_id: str) -> Rewind | None:
    """The command that drops a message and all after it. None if no message has that request id."""
    records = await _since_opening(Journal(store, session_prefix(address)))
    return forks.rewind_to(records, request_id)


def _inherited(message: Message, rename: forks.Rename) -> Message:
    images, documents = (
        forks.renamed(each, rename) for each in (message.images, message.documents)
    )
    return message.model_copy(
        update={"turn_id": "", "images": [*images], "documents": [*documents]}
    )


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
