"""The fence on MinIO, whose conditional writes are atomic."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from rayagent import Runtime
from rayagent.core.milestones import Acquired, Position, Record
from rayagent.storage.codec import Entry
from rayagent.storage.journal import Fenced, Journal
from rayagent.storage.opening import open_store

pytestmark = pytest.mark.usefixtures("minio")


def claim(number, owner):
    return Entry(f"{owner}-{number}", [Record(Position(number, 1), 0, Acquired(owner))])


async def owners(journal):
    return [record.milestone.owner async for page in journal.pages(Position()) for record in page]


@asynccontextmanager
async def proxy_that_loses_a_reply(port):
    """Passes all on to the server, but hangs up instead of relaying the first 200 to a PUT."""
    lost, writers = [], []

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        writers.extend([to_client, to_server])
        sent = bytearray()

        async def forward():
            while data := await from_client.read(65536):
                sent.extend(data)
                to_server.write(data)

        forwarding = asyncio.create_task(forward())
        while data := await from_server.read(65536):
            if not lost and b"PUT /" in sent and b"HTTP/1.1 200" in data:
                lost.append(data)
                break
            to_client.write(data)
        forwarding.cancel()
        to_client.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", lost
        for writer in writers:
            writer.close()


async def test_each_entry_has_one_winner(s3):
    journal = Journal(open_store(s3.new_url()), "session/")
    winners = []

    async def compete(number, owner):
        with suppress(Fenced):
            await journal.append(number, claim(number, owner))
            winners.append(owner)

    for number in range(1, 31):
        await asyncio.gather(*(compete(number, owner) for owner in "abcd"))
    assert len(winners) == 30
    assert await owners(journal) == winners


async def test_two_runtimes_racing_leave_one_history(s3):
    url, acknowledged = s3.new_url(), {}

    async def send_from_a_runtime(name):
        async with Runtime(store=url) as runtime:
            for text in (f"{name} {index}" for index in range(15)):
                acknowledged[text] = (await runtime.session("shop", "one").send(text)).id

    await asyncio.gather(send_from_a_runtime("left"), send_from_a_runtime("right"))
    queue = (await Journal(open_store(url), "sessions/shop/one/").load()).state.queue
    assert sorted((each.accepted.text, each.id) for each in queue) == sorted(acknowledged.items())


async def test_a_put_whose_reply_is_lost_is_recognised_as_our_own(s3, monkeypatch):
    async with proxy_that_loses_a_reply(s3.server.port) as (endpoint, lost):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        journal = Journal(open_store(s3.new_url()), "session/")
        await journal.append(1, claim(1, "ours"))
        assert lost
        with pytest.raises(Fenced):
            await journal.append(1, claim(1, "theirs"))
        assert await owners(journal) == ["ours"]
