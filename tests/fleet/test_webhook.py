import asyncio
import base64
import logging
import shutil

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from rayagent import ConfigError, Runtime
from rayagent.fleet import upkeep, webhook
from tests.fleet.support import ask, everything_in, shop
from tests.support.waiting import free_port, until

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, about").decode()


class Receiver:
    """Checks each request with the specification's own library."""

    def __init__(self):
        self.port, self.status = free_port(), 204
        self.url = f"http://127.0.0.1:{self.port}/hooks/a-private-path"
        self.taken, self.refused = {}, []

    async def handle(self, request):
        payload = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        if self.status == 204:
            self.taken[request.headers["webhook-id"]] = payload
        else:
            self.refused.append(request.headers["webhook-id"])
        return web.Response(status=self.status, headers={"location": self.url})

    def told(self):
        return sorted((each["data"]["session"], each["type"]) for each in self.taken.values())


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("RAYAGENT_WEBHOOK_SECRET", SECRET)
    monkeypatch.setattr(upkeep, "STORE_EVERY", 0.05)
    monkeypatch.setattr(webhook, "_LOOK_EVERY", 0.05)
    monkeypatch.setattr(webhook, "_FIRST_PAUSE", 0.05)
    receiver = Receiver()
    runner = web.ServerRunner(web.Server(receiver.handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", receiver.port).start()
    yield receiver
    await runner.cleanup()


async def test_it_hears_of_ends_questions_and_unknown_effects(start, receiver, store):
    runtime = await start(webhook=receiver.url)
    failed = await ask(runtime, "a", "fail in private", tenant="acme")
    await ask(runtime, "b", "refund")
    await ask(runtime, "c", "ship")
    await until(lambda: len(receiver.taken) == 4)
    assert receiver.told() == [
        ("a", "turn.ended"),
        ("b", "input.needed"),
        ("c", "effect.unknown"),
        ("c", "turn.ended"),
    ]
    (data,) = [each["data"] for each in receiver.taken.values() if each["data"]["tenant"]]
    ids = {"agent": "shop", "session": "a", "tenant": "acme", "turn_id": failed.id}
    assert data == ids | {"status": "failed", "error": "bad_key"}
    await until(lambda: not list((store / "webhooks").iterdir()))


@pytest.mark.parametrize("damaged", [b"{", b"[]", b'{"notifications": [[1]], "failures": 0}'])
async def test_a_damaged_object_is_set_aside(start, receiver, store, damaged):
    (store / "webhooks").mkdir(parents=True)
    (store / "webhooks" / f"{0:015d}-0").write_bytes(damaged)
    await ask(await start(webhook=receiver.url), "a")
    await until(lambda: receiver.told() == [("a", "turn.ended")])
    assert (store / "webhooks" / f"damaged-{0:015d}-0").read_bytes() == damaged


@pytest.mark.parametrize("status", [500, 307])
async def test_what_it_refuses_is_sent_again_after_a_restart(
    start, receiver, store, caplog, status
):
    caplog.set_level(logging.DEBUG)
    receiver.status = status
    runtime = await start(webhook=receiver.url)
    await ask(runtime, "a")
    await until(lambda: len(receiver.refused) >= 2)
    await runtime.close()
    for secret in ("a-private-path", SECRET[6:]):
        assert secret not in caplog.text + everything_in(store).decode()
    receiver.status = 204
    await start(webhook=receiver.url)
    await until(lambda: receiver.taken)
    assert set(receiver.refused) == set(receiver.taken)


async def test_a_crash_just_after_the_commit_loses_nothing(
    start, script, receiver, store, monkeypatch
):
    monkeypatch.setattr(upkeep, "STORE_EVERY", 3600)
    runtime = await start(webhook=receiver.url)
    await ask(runtime, "a", "refund")
    image = store.with_name("image")
    await asyncio.to_thread(
        shutil.copytree, store, image, ignore=shutil.ignore_patterns("leases", ".*")
    )
    assert not (image / "webhooks").exists()
    async with Runtime(shop(script), store=image, local=True, webhook=receiver.url):
        await until(lambda: receiver.told() == [("a", "input.needed")])


@pytest.mark.parametrize(
    ("url", "secret", "remedy"),
    [
        ("example.com/hook", SECRET, "http or https"),
        ("https://example.com", "short", "openssl rand"),
    ],
)
def test_bad_settings_are_refused_at_start_up(script, store, monkeypatch, url, secret, remedy):
    monkeypatch.setenv("RAYAGENT_WEBHOOK_SECRET", secret)
    with pytest.raises(ConfigError, match=remedy):
        Runtime(shop(script), store=store, webhook=url)
