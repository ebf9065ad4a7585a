"""Which sessions a caller asks about."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict, get_args

from rayagent.core.api import inputs
from rayagent.core.api.schemas import FinalStatus, Status
from rayagent.errors import InvalidInput

Order = Literal["id", "recent"]
IndexOrder = Order | Literal["waiting"]
"""The last is the inbox's, with the longest wait first."""
Moment = datetime | timedelta

MAX_LABEL_CHARACTERS = 1024
_MAX_LABELS = 16


class Conditions(TypedDict, total=False):
    """What a session must meet, all of it. None is no condition."""

    status: Status | None
    outcome: FinalStatus | None
    """Of its last turn."""
    needs_input: bool | None
    """Whether it has a pending call or an unknown effect."""
    metadata: Mapping[str, Any] | None
    """Top-level values of its metadata, compared as text."""
    batch: str | None
    since: Moment | None
    """Of its last change. A timedelta counts back from now."""
    until: Moment | None
    search: str | None
    """Part of its title or id, in any case."""


@dataclass(frozen=True)
class Filter:
    agent: str | None = None
    tenant: str | None = None
    """Empty for the sessions that have none, and None for all."""
    status: str | None = None
    outcome: str | None = None
    needs_input: bool | None = None
    labels: tuple[str, ...] = ()
    batch: str | None = None
    since: float | None = None
    until: float | None = None
    search: str | None = None
    is_sub_agent: bool | None = None
    branch_of: str | None = None
    may_expire: bool | None = None
    is_completion: bool | None = None
    row: str | None = None
    """Its id in its batch."""
    within: tuple[tuple[str, str | None], ...] | None = None
    """The agents that a caller may see, each with the tenant, as `tenant` has it."""
    failure: str | None = None
    active_since: float | None = None
    active_until: float | None = None
    """It worked in some hour of this range or, with `failure`, had a turn fail so in one."""


def checked(agent: str | None, tenant: str | None, given: Conditions, now: float) -> Filter:
    if unknown := given.keys() - Conditions.__annotations__.keys():
        raise TypeError(
            f"Sessions cannot be chosen by {min(unknown)!r}, but by tenant, "
            f"{', '.join(Conditions.__annotations__)}."
        )
    metadata = inputs.metadata(given.get("metadata"))
    if len(labels := labels_of(metadata)) < len(metadata) or len(labels) > _MAX_LABELS:
        raise InvalidInput(
            f"Look for at most {_MAX_LABELS} values of metadata, each a string, a number, a bool "
            f"or None, and with its key of at most {MAX_LABEL_CHARACTERS:,} characters."
        )
    batch, search = given.get("batch"), given.get("search")
    return Filter(
        agent,
        tenant,
        status=one_of(Status, "status", given.get("status")),
        outcome=one_of(FinalStatus, "outcome", given.get("outcome")),
        needs_input=one_of(Literal[True, False], "needs_input", given.get("needs_input")),
        labels=labels,
        batch=None if batch is None else inputs.identifier(batch, "batch's name"),
        since=timestamp(given.get("since"), now),
        until=timestamp(given.get("until"), now),
        search=inputs.identifier(search, "search").casefold() if search else None,
    )


def labels_of(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """Its plain values, each with its key. They are text, since a URL cannot tell 7 from "7"."""
    plain = ((key, as_text(v)) for key, v in metadata.items() if not isinstance(v, list | dict))
    short = (pair for pair in plain if sum(map(len, pair)) <= MAX_LABEL_CHARACTERS)
    return tuple(f"{len(key)}:{key}={text}" for key, text in short)


def label_of_effect(idempotency_key: str) -> str:
    """For finding a write's forks. It begins with no digit, so no metadata has the same."""
    return f"effect={idempotency_key}"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def one_of(choices: Any, name: str, value: Any) -> Any:
    if value is not None and value not in get_args(choices):
        raise InvalidInput(f"{name} is one of {', '.join(map(repr, get_args(choices)))}.")
    return value


def timestamp(moment: Moment | None, now: float) -> float | None:
    if isinstance(moment, timedelta):
        return now - moment.total_seconds()
    if moment is not None and not (isinstance(moment, datetime) and moment.tzinfo):
        example = datetime.fromtimestamp(now, UTC).isoformat(timespec="seconds")
        raise InvalidInput(f"A time needs its offset, as in {example}. A timedelta will also do.")
    return None if moment is None else moment.timestamp()
