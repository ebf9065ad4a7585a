"""What passes between a client and a server, and how a call can fail.

During an upgrade, new session actors ask the write supervisors of the last release for results.
So these fields, the parameters of `Server.exchange`, and those methods' names cannot change.
"""

import pickle
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

POLL = 4.0
"""The longest that a server holds a message open. A living peer is heard from that often."""
SILENCE = 20.0
"""A peer that has not been heard from for this long is taken to be frozen or cut off."""


class Request(NamedTuple):
    call: int
    method: str | None
    """None cancels the call."""
    arguments: bytes = b""
    """Pickled apart, so that a call whose arguments cannot be read fails alone."""
    streams: bool = False


Response = tuple[int, Literal["signal", "result", "error"], Any]


class Disconnected(Exception):
    """The call may or may not have been carried out. The server may well be alive."""


class Died(Disconnected):
    """The server's process is gone, or has just been killed for its silence."""


class Refusal(Exception):
    """An answer that is raised. Like a `RayAgentError`, it reaches the caller as it is."""


def encode_requests(requests: list[Request]) -> bytes:
    # As a class of the standard library, which every release can unpickle.
    return pickle.dumps([SimpleNamespace(**each._asdict()) for each in requests])


def decode_requests(data: bytes) -> list[Request]:
    return [Request(**vars(each)) for each in pickle.loads(data)]
