"""What a session keeps for listings and totals. No rule reads it."""

from collections import Counter
from datetime import UTC, datetime
from typing import TypeVar

from rayagent.core import durations
from rayagent.core import milestones as m
from rayagent.core.api.schemas import TurnSummary
from rayagent.core.api.views import answer
from rayagent.core.messages import UserMessage
from rayagent.core.state import State, Tally

T = TypeVar("T")

HOUR = 3600
_ANSWERS_KEPT = 100
_HOURS_KEPT = 31 * 24
_TITLE_CHARACTERS = 80


def hour_of(at: float) -> int:
    return int(at // HOUR) * HOUR


def apply(state: State, record: m.Record, worked: float) -> None:
    """`worked` is the working time so far of the turn that was active before the record."""
    match fact := record.milestone:
        case m.InputAccepted():
            state.title = state.title or _title(fact.text)
            if state.inputs == 1 and fact.metadata != state.metadata:
                state.first_metadata = fact.metadata
        case m.Imported():
            said = (each.text for each in fact.messages if isinstance(each, UserMessage))
            state.title = _title(next(said, ""))
        case m.Rewound() if not fact.messages:
            state.title = ""
        case m.TurnEnded() if fact.started_at is not None:
            state.last_turn = _summary(fact, record.at)
            tally = _tally(state, record.at)
            state.hours[hour_of(record.at)] = tally._replace(
                turns=tally.turns + 1,
                failures=_counted(tally.failures, [fact.error.code] if fact.error else []),
                durations=_counted(tally.durations, [durations.bucket(worked)]),
            )
        case m.CallAnswered():
            state.last_answers = [*state.last_answers[1 - _ANSWERS_KEPT :], answer(fact, record.at)]
        case m.ModelReplied() | m.AttemptFailed() | m.Compacted() | m.CompactionFailed():
            tally, usage = _tally(state, record.at), fact.usage
            state.hours[hour_of(record.at)] = tally._replace(
                input_tokens=tally.input_tokens + usage.input_tokens,
                output_tokens=tally.output_tokens + usage.output_tokens,
                cost=round(tally.cost + (usage.cost or 0), 12),
                unpriced=tally.unpriced or (usage.cost is None and usage.total_tokens > 0),
            )


def _counted(counts: tuple[tuple[T, int], ...], more: list[T]) -> tuple[tuple[T, int], ...]:
    return tuple((Counter(dict(counts)) + Counter(more)).items())


def _tally(state: State, at: float) -> Tally:
    if (hour := hour_of(at)) not in state.hours:
        oldest = hour - _HOURS_KEPT * HOUR
        state.hours = {each: tally for each, tally in state.hours.items() if each >= oldest}
    return state.hours.get(hour) or Tally()


def _title(text: str) -> str:
    words = text.lstrip()[: 4 * _TITLE_CHARACTERS].split()
    return " ".join(words)[:_TITLE_CHARACTERS].rstrip()


def _summary(ended: m.TurnEnded, at: float) -> TurnSummary:
    return TurnSummary(
        id=ended.turn,
        status=ended.status,
        stop_reason=ended.stop_reason,
        error=ended.error,
        usage=ended.usage,
        model=ended.model,
        finished_at=datetime.fromtimestamp(at, UTC),
    )
