"""The token ids of a model's prompts and replies, kept so that storage grows with what is new."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace

_TYPE, _HEX_DIGITS = "I", 8


@dataclass(frozen=True)
class Tokens:
    prompt: tuple[int, ...]
    """Without its first `shared` ids."""
    reply: tuple[int, ...]
    logprobs: tuple[float, ...]
    shared: int = 0
    """How many ids begin both this prompt and the last one with its reply."""


def shortened(whole: Tokens, last: str) -> Tokens:
    """`last` is what `following` gave for the reply before this one."""
    before = array(_TYPE, bytes.fromhex(last))
    differing = (n for n, (a, b) in enumerate(zip(before, whole.prompt, strict=False)) if a != b)
    shared = next(differing, min(len(before), len(whole.prompt)))
    return replace(whole, prompt=whole.prompt[shared:], shared=shared)


def following(last: str, new: Tokens) -> str:
    """The whole prompt and its reply. As hex, since a list of ints takes four times the memory."""
    return last[: _HEX_DIGITS * new.shared] + _packed(new.prompt) + _packed(new.reply)


def _packed(ids: Sequence[int]) -> str:
    return array(_TYPE, ids).tobytes().hex()
