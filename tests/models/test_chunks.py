"""A worker gets the whole conversation, whatever it has kept of it."""

import pickle
from dataclasses import replace

from rayagent import Model
from rayagent.core.messages import UserMessage
from rayagent.core.replies import Prompt
from rayagent.execution import chunks
from rayagent.execution.work import ModelWork


class Worker:
    def __init__(self):
        self.cache, self.sizes = chunks.ChunkCache(), []
        self.sender = chunks.ChunkSender(self._perform)

    async def check(self, messages):
        work = ModelWork(Model("any"), Prompt("", messages, "", 10))
        assert await self.sender(work, print) == work

    async def _perform(self, work, emit):
        self.sizes.append(len(pickled := pickle.dumps(work)))
        return self.cache.restore(pickle.loads(pickled))


def conversation(length):
    return [UserMessage(f"{number:1000}") for number in range(length)]


async def test_earlier_messages_are_sent_once():
    worker, messages = Worker(), conversation(400)
    for length in range(401):
        await worker.check(messages[:length])
    assert len(worker.sizes) == 401 and max(worker.sizes) < 40_000


async def test_a_new_worker_is_sent_everything():
    worker, messages = Worker(), conversation(100)
    await worker.check(messages)
    worker.cache = chunks.ChunkCache()
    await worker.check(messages)
    assert len(worker.sizes) == 3


async def test_a_message_that_was_changed_or_removed_is_not_taken_from_the_cache():
    worker, messages = Worker(), conversation(100)
    await worker.check(messages)
    for index in (0, 5, 63):
        messages[index] = replace(messages[index], text="left out")
        await worker.check(messages)
    await worker.check(messages[1:])


async def test_a_conversation_larger_than_the_cache_still_arrives(monkeypatch):
    monkeypatch.setattr(chunks, "_BYTES_KEPT", 50_000)
    worker, messages = Worker(), conversation(200)
    for _ in range(2):
        await worker.check(messages)
    assert worker.cache._size <= 50_000


async def test_the_sender_keeps_nothing_of_a_session_that_has_gone():
    worker = Worker()
    await worker.check(conversation(100))
    assert not worker.sender._sent
