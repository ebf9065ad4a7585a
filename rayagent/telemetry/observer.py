"""Logs that carry session and turn ids, and spans. Both tell only of what has been stored."""

import logging
import os
from functools import cache
from pkgutil import resolve_name

from rayagent.core import milestones as m
from rayagent.core.commands import Address
from rayagent.session.dependencies import Observer
from rayagent.telemetry.spans import SessionSpans

logger = logging.getLogger(__name__)

LOG_LEVEL_VARIABLE = "RAYAGENT_LOG_LEVEL"
SETUP_VARIABLE = "RAYAGENT_TELEMETRY_SETUP"
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Telemetry(Observer):
    def __init__(self) -> None:
        _set_up_process()
        self._with_content = os.environ.get(CONTENT_VARIABLE, "").lower() == "true"
        self._spans: dict[Address, SessionSpans] = {}

    def woke(self, address: Address, seconds: float) -> None:
        self._end_spans(address)  # Those of an activation that was fenced off.

    def committed(self, address: Address, records: list[m.Record], seconds: float) -> None:
        # The commit has happened, and a fault in an exporter or a log handler must not hide that.
        try:
            if address not in self._spans:
                self._spans[address] = SessionSpans(address, self._with_content)
            for record in records:
                self.noticed(address, record)
        except Exception:
            logger.exception("Telemetry for the %s failed.", address)

    def slept(self, address: Address) -> None:
        self._end_spans(address)

    def noticed(self, address: Address, record: m.Record) -> None:
        _log(address, record.milestone)
        self._spans[address].follow(record)

    def _end_spans(self, address: Address) -> None:
        try:
            if spans := self._spans.pop(address, None):
                spans.leave()
        except Exception:
            logger.exception("Telemetry for the %s failed.", address)


@cache
def _set_up_process() -> None:
    """An actor runs no `main` of the user's, so the environment says how it logs and traces."""
    try:
        if level := os.environ.get(LOG_LEVEL_VARIABLE):
            logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
            logging.getLogger("rayagent").setLevel(level.upper())
        if function := os.environ.get(SETUP_VARIABLE):
            resolve_name(function)()
    except Exception:
        logger.exception("%s or %s cannot be used.", LOG_LEVEL_VARIABLE, SETUP_VARIABLE)


def _log(address: Address, fact: m.Milestone) -> None:
    """Names and codes only: what users, models and tools said stays out of logs."""

    def say(turn: str, text: str, *values: object, level: int = logging.INFO) -> None:
        if logger.isEnabledFor(level):
            ids = {"agent": address.agent, "session_id": address.session, "turn_id": turn}
            ids |= {"tenant": address.tenant} if address.tenant else {}
            text = f"agent=%r session=%r turn=%s {'tenant=%r ' * bool(address.tenant)}{text}"
            logger.log(level, text, *ids.values(), *values, extra=ids)

    match fact:
        case m.TurnStarted():
            say(fact.turn, "started on %s", fact.model)
        case m.AttemptFailed() if fact.next_attempt:
            say(fact.turn, "asks the model again: %s", fact.reason)
        case m.CallEnded() | m.BackgroundEnded() if fact.outcome == "unknown":
            text = "call %s of %r has an unknown effect"
            say(fact.turn, text, fact.call, fact.tool, level=logging.WARNING)
        case m.CallEnded() | m.BackgroundEnded():
            say(fact.turn, "call %s of %r ended: %s", fact.call, fact.tool, fact.outcome)
        case m.CallHeld():
            say(fact.turn, "call %s waits for its %s", fact.pending.call_id, fact.pending.kind)
        case m.CallAnswered():
            say(fact.turn, "call %s got its %s from %r", fact.call, fact.kind, fact.by)
        case m.Acquired() if fact.crashed:
            say(fact.crashed, "resumes after a crash")
        case m.TurnEnded():
            say(
                fact.turn,
                "%s: %s",
                fact.status,
                fact.error.code if fact.error else fact.stop_reason,
            )
