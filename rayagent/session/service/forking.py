"""Preparing a fork from the store alone. It gets copies, so it can outlive its source."""

from dataclasses import replace
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Message
from rayagent.core.commands import Address, Fork, ForkSnapshot, Rewind
from rayagent.core.output import blob_name
from rayagent.core.rules import forks
from rayagent.core.workspace import for_another_session
from rayagent.session.service.history import (
    INHERITED,
    History,
    as_model_messages,
    as_pages,
    since_opening,
)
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
    records = await since_opening(old)
    if before is None:
        count = forks.branch_point(records, source, turn_id)
    elif before.startswith(INHERITED):
        count = forks.end_of_inheritance(records, source)
    else:
        count = forks.point_before(records, source, before)
    copies: dict[str, str] = {}

    def rename(blob: str) -> str:
        return blob and copies.setdefault(blob, for_another_session(blob, state.origin))

    fork_snapshot = forks.fork_snapshot(records, count, rename, before)
    if state.forked_from == fork_snapshot.point:
        return None
    if state.session:
        raise forks.taken(target)

    messages = _with_endings(await _messages(old, records[:count]), records)
    inherited = [_inherited(each, rename) for each in messages]
    if before and before.startswith(INHERITED):
        if (index := _index_of(before, inherited)) is None:
            raise forks.no_such_message(source)
        inherited = inherited[:index]
        fork_snapshot = _made_from(inherited, fork_snapshot)
    pages = {blob_name(state, page): page for page in as_pages(inherited)}
    for name, page in pages.items():
        await new.put_blob(name, page)
    await new.copy_blobs(old, copies)
    # A deletion empties the entries before the blobs, so this shows that no blob went unseen.
    opened = await old.record_at(records[0].position)
    if opened is None or not isinstance(opened.milestone, m.SessionOpened):
        raise forks.no_such_turn(source)
    fork_snapshot = replace(fork_snapshot, history=tuple(pages))
    return Fork(fork_snapshot, state.origin, opened.milestone.metadata | metadata)


async def prepare_rewind(store: Store, address: Address, message_id: str) -> Rewind | None:
    """The command that drops a message and all after it. None if the session has no such message.

    It is known by its request id, or by its id in `messages()`.
    """
    journal = Journal(store, session_prefix(address))
    records = await since_opening(journal)
    if command := forks.rewind_to_input(records, message_id):
        return command
    messages = await _messages(journal, records) if message_id.startswith(INHERITED) else []
    if (index := _index_of(message_id, messages)) is None:
        return None
    command = forks.rewind_to(records, forks.end_of_inheritance(records, address))
    then = _made_from(messages[:index], command.fork_snapshot)
    return replace(command, fork_snapshot=then, inherited=index)


async def _messages(journal: Journal, records: list[m.Record]) -> list[Message]:
    history = History(journal, forks.dropped_in(records))
    for record in records:
        await history.add(record)
    return history.messages


def _with_endings(messages: list[Message], records: list[m.Record]) -> list[Message]:
    """A fork has none of its source's turns, so only a message can say that one was cut short."""
    last = {each.turn_id: index for index, each in enumerate(messages)}
    for _, _, fact in records:
        if isinstance(fact, m.TurnEnded) and fact.status != "completed" and fact.turn in last:
            index = last[fact.turn]
            messages[index] = messages[index].model_copy(update={"turn_status": fact.status})
    return messages


def _index_of(message_id: str, messages: list[Message]) -> int | None:
    """Not of a tool's result, before which its call would be left unanswered."""
    found = (n for n, each in enumerate(messages) if each.id == message_id and each.role != "tool")
    return next(found, None)


def _made_from(messages: list[Message], then: ForkSnapshot) -> ForkSnapshot:
    """What the model was sent at that point may have been summarized since, or be in a session that
    is gone."""
    return replace(then, messages=tuple(as_model_messages(messages)), context={}, active_agent="")


def _inherited(message: Message, rename: forks.Rename) -> Message:
    images, documents = (
        forks.renamed(each, rename) for each in (message.images, message.documents)
    )
    return message.model_copy(
        update={"turn_id": "", "images": [*images], "documents": [*documents]}
    )
