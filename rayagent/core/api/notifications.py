"""What a webhook is told. It gets ids and codes, and nothing that anybody said."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rayagent.core import milestones as m
from rayagent.core.api.views import moment
from rayagent.core.commands import Address
from rayagent.core.digests import digest


class Notification(NamedTuple):
    id: str
    """The same whenever it is made again from the journal."""
    payload: dict[str, Any]


def notifications(address: Address, records: Iterable[m.Record]) -> Iterator[Notification]:
    whose = {"agent": address.agent, "session": address.session, "tenant": address.tenant or None}
    for position, at, fact in records:
        if told := _told_of(fact):
            payload = {
                "type": told[0],
                "timestamp": moment(at).isoformat(),
                "data": whose | told[1],
            }
            yield Notification(f"msg_{digest(whose, position, at)}", payload)


def _told_of(fact: m.Milestone) -> tuple[str, dict[str, Any]] | None:
    match fact:
        case m.TurnEnded():
            ending = {"status": fact.status, "error": fact.error.code if fact.error else None}
            return "turn.ended", {"turn_id": fact.turn, **ending}
        case m.CallHeld(turn, pending):
            call = _call(turn, pending.call_id, pending.tool)
            return "input.needed", call | {"kind": pending.kind}
        case m.CallEnded() | m.BackgroundEnded() if fact.outcome == "unknown":
            return "effect.unknown", _call(fact.turn, fact.call, fact.tool)
        case m.UnknownWriteShared(write, True) if write.is_unsettled:
            effect = write.effect
            return "effect.unknown", _call(effect.turn_id, effect.call_id, effect.tool)
    return None


def _call(turn_id: str, call_id: str, tool: str) -> dict[str, Any]:
    return {"turn_id": turn_id, "call_id": call_id, "tool": tool}
