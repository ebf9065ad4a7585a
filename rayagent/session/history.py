"""A session's full conversation, read from its journal. Compaction takes nothing from it."""

from itertools import islice

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Call, Message
from rayagent.core.api.views import calls_of, moment
from rayagent.storage import codec
from rayagent.storage.journal import Journal

_MESSAGES_A_PAGE = 500


async def read_messages(
    journal: Journal, after: m.Position, limit: int | None
) -> tuple[list[Message], m.Position | None]:
    """About `limit` messages, and where the next page starts. A step is never split."""
    history = History(journal)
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


def as_pages(messages: list[Message]) -> list[bytes]:
    """The blobs in which a fork keeps what it inherited."""
    rest = iter(messages)
    return list(map(codec.encode_page, iter(lambda: list(islice(rest, _MESSAGES_A_PAGE)), [])))


class History:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.messages: list[Message] = []
        self._inputs: dict[str, m.Record] = {}
        self._call_order: dict[str | None, int] = {}
        self._regenerating = False
        """The last answer goes as soon as something comes in its place."""

    async def may_break_at(self, record: m.Record) -> bool:
        match fact := record.milestone:
            case m.TurnStarted():
                return _purpose(await self._input(fact.turn)) != "regenerate"
            case m.Steered() | m.ModelReplied():
                return not self._regenerating
        return False

    async def add(self, record: m.Record) -> None:
        match fact := record.milestone:
            case m.Forked():
                for name in fact.fork_snapshot.history:
                    self.messages += codec.decode_page(await self._journal.blob(name), name)
            case m.InputAccepted():
                self._inputs[record.position.turn_id] = record
            case m.TurnStarted():
                source = await self._input(fact.turn)
                self._regenerating = _purpose(source) == "regenerate"
                self.messages += _user_message(source, fact.turn)
            case m.Steered():
                self.messages += _user_message(await self._input(fact.input), fact.turn)
            case m.AttemptFailed() if fact.kept:
                self._add_reply(fact.turn, record.at, fact.kept, [])
            case m.ModelReplied() if not fact.flaw:
                self._add_reply(fact.turn, record.at, fact.text, calls_of(fact))
            case m.CallEnded() if not fact.script:
                self._add_result(_tool_message(fact, record.at))
            case m.SessionDeleted():
                self.messages.clear()

    async def _input(self, turn_id: str) -> m.Record | None:
        return self._inputs.get(turn_id) or await find_input(self._journal, turn_id)

    def _add_reply(self, turn_id: str, at: float, text: str, calls: list[Call]) -> None:
        while self._regenerating and self.messages and self.messages[-1].role == "assistant":
            self.messages.pop()
        self._regenerating = False
        self._call_order = {call.call_id: index for index, call in enumerate(calls)}
        self.messages.append(
            Message(role="assistant", content=text, turn_id=turn_id, at=moment(at), calls=calls)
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
        role="user",
        content=accepted.text,
        images=list(accepted.images),
        source=accepted.source,
        turn_id=turn_id,
        at=moment(source.at),
    )
    return [message] if accepted.purpose == "answer" else []


def _tool_message(ended: m.CallEnded, at: float) -> Message:
    return Message(
        role="tool",
        content=ended.text,
        images=list(ended.images),
        turn_id=ended.turn,
        at=moment(at),
        call_id=ended.call,
        tool=ended.tool,
        outcome=ended.outcome,
        repeat_of=ended.repeat_of or None,
    )
