"""Sending a worker only the messages that it lacks.

A conversation grows at its end, so its earlier messages travel in chunks, which a worker keeps for
a while. After the first time only a chunk's name is sent. A worker that lacks one says so and gets
them all, which is why any worker can still make any call.
"""

import pickle
import secrets
import weakref
from dataclasses import replace
from itertools import chain
from operator import is_not
from typing import Any

from rayagent.core.messages import ModelMessage
from rayagent.execution.work import Chunk, Emit, ModelWork, Runner, Work

_MESSAGES_EACH = 32
_BYTES_KEPT = 32 << 20


class ChunkSender:
    """A `Runner` in front of another."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._sent: dict[int, tuple[str, list[ModelMessage]]] = {}
        """By the `id` of a chunk's first message: its name, and its other messages."""

    async def __call__(self, work: Work, emit: Emit) -> Any:
        assert isinstance(work, ModelWork)
        reply = await self._runner(self._in_chunks(work, whole=False), emit)
        return reply or await self._runner(self._in_chunks(work, whole=True), emit)

    def _in_chunks(self, work: ModelWork, whole: bool) -> ModelWork:
        messages = work.prompt.messages
        starts = range(0, len(messages) - _MESSAGES_EACH + 1, _MESSAGES_EACH)
        if not starts:
            return work
        chunks = [self._chunk(messages[at : at + _MESSAGES_EACH], whole) for at in starts]
        rest = messages[starts[-1] + _MESSAGES_EACH :]
        return replace(work, prompt=replace(work.prompt, messages=rest), chunks=tuple(chunks))

    def _chunk(self, messages: list[ModelMessage], whole: bool) -> Chunk:
        first, others = messages[0], messages[1:]
        name, sent = self._sent.get(id(first), ("", None))
        if sent is None:  # So that nothing here outlasts the session, and no `id` means two things.
            weakref.finalize(first, self._sent.pop, id(first), None)
        # Not by equality, for which 1 is the same as True.
        if sent is None or any(map(is_not, sent, others)):
            name, whole = secrets.token_hex(16), True
            self._sent[id(first)] = name, others
        return Chunk(name, pickle.dumps(messages) if whole else b"")


class ChunkCache:
    """A worker's, with the least recently used first."""

    def __init__(self) -> None:
        self._chunks: dict[str, tuple[list[ModelMessage], int]] = {}
        self._size = 0

    def restore(self, work: ModelWork) -> ModelWork | None:
        """None if a chunk is not here."""
        for name, pickled in work.chunks:
            if name in self._chunks:
                self._chunks[name] = self._chunks.pop(name)
            elif pickled:
                self._chunks[name] = pickle.loads(pickled), len(pickled)
                self._size += len(pickled)
        found = [self._chunks[each.name][0] for each in work.chunks if each.name in self._chunks]
        while self._size > _BYTES_KEPT:
            self._size -= self._chunks.pop(next(iter(self._chunks)))[1]
        if len(found) < len(work.chunks):
            return None
        messages = [*chain.from_iterable(found), *work.prompt.messages]
        return replace(work, prompt=replace(work.prompt, messages=messages), chunks=())
