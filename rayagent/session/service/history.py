"""A session's full conversation, read from its journal. Compaction takes nothing from it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Call, Message
from rayagent.core.api.views import calls_of, moment
from rayagent.core.documents import split, user_message
from rayagent.core.messages import (
    UNKNOWN_AUTHOR,
    AssistantMessage,
    ModelMessage,
    ToolCall,
    ToolMessage,
)
from rayagent.core.state import Dropped
from rayagent.models.lenient_json import is_json_object
from rayagent.storage import codec
from rayagent.storage.journal import Journal

_MESSAGES_A_PAGE = 500
INHERITED = "i"
"""Begins the id of a message that was imported, or that a fork inherited."""


async def read_messages(
    journal: Journal, after: m.Position, limit: int | None
) -> tuple[list[Message], m.Position | None]:
    """About `limit` messages, and where the next page starts. A step is never split."""
    history = History(journal, (await journal.load()).state.dropped)
    async for page in journal.pages(after):
        for record in page:
            if limit and len(history.messages) >= limit and await history.may_break_at(record):
                return history.messages, record.position.previous()
            await history.add(record)
    return history.messages, None


async def find_input(journal: Journal, turn_id: str) -> m.Record | None:
    position = m.Position.of_turn(turn_id)
    record = await journal.record_at(position) if position else None
    return record if record and isinstance(record.milestone, m.InputAccepted) else None


def as_model_messages(messages: Iterable[Message]) -> Iterator[ModelMessage]:
    """Without the runtime's notes, or anything that only one provider reads."""
    for each in messages:
        images = tuple(each.images)
        if each.role == "user":
            yield user_message(each.content, images, tuple(each.documents))
        elif each.role == "tool":
            failed = each.outcome not in ("ok", "background")
            yield ToolMessage(each.call_id or "", each.content, images, failed)
        else:
            calls = (
                ToolCall(one.tool, json.dumps(one.arguments), one.call_id) for one in each.calls
            )
            yield AssistantMessage(each.content, tuple(calls), author=UNKNOWN_AUTHOR)


def as_pages(messages: list[Message]) -> list[bytes]:
    """The blobs in which a fork keeps what it inherited."""
    rest = iter(messages)
    return list(map(codec.encode_page, iter(lambda: list(islice(rest, _MESSAGES_A_PAGE)), [])))


class History:
    def __init__(self, journal: Journal, dropped: Sequence[Dropped]) -> None:
        self._journal, self._dropped = journal, dropped
        self.messages: list[Message] = []
        self._inputs: dict[str, m.Record] = {}
        self._call_order: dict[str | None, int] = {}
        self._regenerating = False
        """The last answer goes as soon as something comes in its place."""

    async def may_break_at(self, record: m.Record) -> bool:
        if self._is_dropped(record):
            return False
        match fact := record.milestone:
            case m.TurnStarted():
                return _purpose(await self._input(fact.turn)) != "regenerate"
            case m.Steered() | m.ModelReplied():
                return not self._regenerating
        return False

    async def add(self, record: m.Record) -> None:
        if self._is_dropped(record):
            return
        match fact := record.milestone:
            case m.Forked():
                for name in fact.fork_snapshot.history:
                    self._inherit(codec.decode_page(await self._journal.blob(name), name))
            case m.Imported():
                self._inherit(_imported(fact, record.at))
            case m.InputAccepted():
                self._inputs[record.position.turn_id] = record
            case m.TurnStarted():
                source = await self._input(fact.turn)
                self._regenerating = _purpose(source) == "regenerate"
                self.messages += [] if fact.unchecked else _user_message(source, fact.turn)
            case m.InputPassed():
                self.messages += _user_message(await self._input(fact.turn), fact.turn)
            case m.Steered():
                self.messages += _user_message(await self._input(fact.input), fact.turn)
            case m.AttemptFailed() if fact.kept:
                self._add_reply(fact.turn, record, fact.kept, [])
            case m.ModelReplied() if not fact.flaw:
                self._add_reply(fact.turn, record, fact.text, calls_of(fact))
            case m.CallEnded() if not fact.script:
                self._add_result(_tool_message(fact, record))
            case m.SessionDeleted():
                self.messages.clear()

    def _is_dropped(self, record: m.Record) -> bool:
        return any(each.covers(record.position) for each in self._dropped)

    def _inherit(self, messages: Iterable[Message]) -> None:
        kept = {each.inherited for each in self._dropped}
        for each in messages:
            if len(self.messages) in kept:
                return
            self.messages.append(each.model_copy(update={"id": f"{INHERITED}{len(self.messages)}"}))

    async def _input(self, turn_id: str) -> m.Record | None:
        return self._inputs.get(turn_id) or await find_input(self._journal, turn_id)

    def _add_reply(self, turn_id: str, record: m.Record, text: str, calls: list[Call]) -> None:
        while self._regenerating and self.messages and self.messages[-1].role == "assistant":
            self.messages.pop()
        self._regenerating = False
        self._call_order = {call.call_id: index for index, call in enumerate(calls)}
        self.messages.append(
            Message(
                id=record.position.message_id,
                role="assistant",
                content=text,
                turn_id=turn_id,
                at=moment(record.at),
                calls=calls,
            )
        )

    def _add_result(self, result: Message) -> None:
        """Results are stored as they come, and shown in the order of their calls."""
        messages, order, index = self.messages, self._call_order, len(self.messages)
        while index and order.get(messages[index - 1].call_id, -1) > order.get(result.call_id, 0):
            index -= 1
        messages.insert(index, result)


def _purpose(source: m.Record | None) -> str:
    accepted = source and source.milestone
    return accepted.purpose if isinstance(accepted, m.InputAccepted) else ""


def _user_message(source: m.Record | None, turn_id: str) -> list[Message]:
    if source is None or not isinstance(accepted := source.milestone, m.InputAccepted):
        return []
    message = Message(
        id=source.position.turn_id,
        role="user",
        documents=list(accepted.documents),
        content=accepted.text,
        images=list(accepted.images),
        source=accepted.source,
        turn_id=turn_id,
        at=moment(source.at),
    )
    return [message] if accepted.purpose == "answer" else []


def _tool_message(ended: m.CallEnded, record: m.Record) -> Message:
    return Message(
        id=record.position.message_id,
        role="tool",
        content=ended.text,
        images=list(ended.images),
        turn_id=ended.turn,
        at=moment(record.at),
        call_id=ended.call,
        tool=ended.tool,
        outcome=ended.outcome,
        repeat_of=ended.repeat_of or None,
    )


def _imported(imported: m.Imported, at: float) -> Iterator[Message]:
    tools: dict[str, str] = {}
    for each in imported.messages:
        own: dict[str, Any]
        if isinstance(each, AssistantMessage):
            tools |= {call.id: call.name for call in each.calls}
            own = {"calls": list(map(_imported_call, each.calls))}
        elif isinstance(each, ToolMessage):
            answered = {"call_id": each.call_id, "tool": tools[each.call_id], "outcome": "ok"}
            own = {"images": list(each.images), **answered}
        else:
            images, documents = split(each.images)
            own = {"images": images, "documents": documents, "source": "user"}
        yield Message(role=each.role, content=each.text, turn_id="", at=moment(at), **own)


def _imported_call(call: ToolCall) -> Call:
    arguments = json.loads(call.arguments) if is_json_object(call.arguments) else {}
    return Call(call_id=call.id, tool=call.name, arguments=arguments)


async def since_opening(journal: Journal) -> list[m.Record]:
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
