"""Whether a tenant may do more, given what it uses."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from rayagent.errors import Unavailable

DAY = 86_400
_MINUTE = 60
_RESERVED_FOR = 10.0
"""After that, an input that has not shown in its session's row is taken to have been refused."""
_RETRIES_A_SECOND, _LONGEST_QUEUE = 10, 60.0


class Allowance(NamedTuple):
    """One tenant's quotas."""

    concurrent_turns: int | None = None
    turns_per_minute: int | None = None
    cost_per_day: float | None = None
    stored_bytes: int | None = None


class Request(NamedTuple):
    key: str
    """Of its session."""
    starts_a_turn: bool
    size: int
    token: str
    """By this, one that is asked again after a lost answer is counted only once."""


@dataclass(slots=True)
class Use:
    """One tenant's, as last read from the index and with what has been admitted since."""

    running: set[str] = field(default_factory=set)
    cost: float = 0
    size: int = 0
    sized_at: float = 0
    admitted: dict[str, float] = field(default_factory=dict)
    """When each session was last given a turn, until its row shows that."""
    starts: deque[float] = field(default_factory=deque)
    """Of the turns of the last minute."""
    counted: dict[str, float] = field(default_factory=dict)
    """When each request of the last minute was admitted, by its token."""
    retries_until: float = 0
    """The latest time at which a refused caller has been told to come back."""

    def note_running(self, running: set[str], changed_at: Mapping[str, float]) -> None:
        self.running = running
        self.admitted = {
            key: at for key, at in self.admitted.items() if changed_at.get(key, 0) < round(at, 3)
        }

    def forget_the_past(self, now: float) -> None:
        self.admitted = {key: at for key, at in self.admitted.items() if at > now - _RESERVED_FOR}
        while self.starts and self.starts[0] <= now - _MINUTE:
            self.starts.popleft()
        for token, _ in list(takewhile(lambda e: e[1] <= now - _MINUTE, self.counted.items())):
            del self.counted[token]


def refusal(use: Use, allowed: Allowance, request: Request, now: float) -> Unavailable | None:
    if request.token in use.counted:
        return None
    if (most := allowed.stored_bytes) is not None and use.size + request.size > most:
        what = f"{most:,} stored bytes. Delete some sessions or files"
        return _over("stored_bytes", what, _MINUTE)
    if not request.starts_a_turn:
        return None
    if (dollars := allowed.cost_per_day) is not None and use.cost >= dollars:
        return _over("cost_per_day", f"${dollars:g} a day. Wait for midnight UTC", DAY - now % DAY)
    if (most := allowed.turns_per_minute) is not None and len(use.starts) >= most:
        wait = use.starts[-most] + _MINUTE - now if most else _MINUTE
        return _over("turns_per_minute", f"{most:,} turns a minute. Try again shortly", wait)
    if (most := allowed.concurrent_turns) is not None:
        working = use.running.union(use.admitted)
        # A session runs one turn at a time, however many it is sent.
        if len(working) >= most and request.key not in working:
            return _over("concurrent_turns", f"{most:,} turns at once. Wait for one to end", 1)
    return None


def time_to_retry(use: Use, earliest: float, now: float) -> float:
    """Refused callers are spread out, since answering all of them each second is a load itself."""
    spread = min(max(use.retries_until - now, 0) + 1 / _RETRIES_A_SECOND, _LONGEST_QUEUE)
    use.retries_until = now + spread
    return max(earliest, math.ceil(spread))


def admit(use: Use, request: Request, now: float) -> None:
    if request.token in use.counted:
        return
    use.counted[request.token] = now
    use.size += request.size
    if request.starts_a_turn:
        use.admitted.setdefault(request.key, now)
        use.starts.append(now)


def give_back(use: Use, request: Request) -> None:
    """Undo what `admit` did."""
    if (at := use.counted.pop(request.token, None)) is None:
        return
    if request.starts_a_turn and at in use.starts:
        use.starts.remove(at)
    if use.admitted.get(request.key) == at:
        del use.admitted[request.key]
    if at >= use.sized_at:
        use.size -= request.size


def _over(quota: str, what: str, seconds: float) -> Unavailable:
    return Unavailable(
        f"This tenant is at its quota of {what}, or ask for a higher {quota}.",
        code="over_quota",
        retry_after=math.ceil(seconds),
        quota=quota,
    )
