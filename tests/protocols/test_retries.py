"""A client's own retries must not start a second turn, and so make a second payment."""

import asyncio
import threading

import openai
import pytest

from rayagent import Agent
from rayagent.serve import Grant
from rayagent.serve.access import Access
from rayagent.serve.protocols.openai import retries
from rayagent.testing import ScriptedModel, call, http_error
from tests.protocols.support import openai_client
from tests.serve.support import S, serving, serving_agents
from tests.support.waiting import until

PAY = {"model": "shop", "input": "Pay."}


class Shop:
    def __init__(self):
        self.payments, self.attempts, self.gate = [], [], threading.Event()

    async def pay(self):
        self.payments.append(len(self.payments) + 1)
        receipt = f"receipt {len(self.payments)}"
        await until(self.gate.is_set)
        return receipt

    def authorize(self, request, agent, session, action):
        self.attempts.append(request.headers.get("x-stainless-retry-count"))
        if self.attempts[-1] == "2":
            self.gate.set()
        secrets = {"crm": request.headers.get("x-token", "")}
        return Grant(by=request.headers.get("x-name"), secrets=secrets)

    def reply(self, request):
        last = request.messages[-1]
        if last["content"] == "Hi":
            return "Hello."
        return last["content"] if last["role"] == "tool" else call("pay")


@pytest.fixture
async def shop(tmp_path):
    """Two servers on one store, as two replicas are."""
    shop = Shop()
    with ScriptedModel(respond=shop.reply) as script:
        agents, access = (
            [Agent("shop", model=script.model(), tools=[shop.pay])],
            Access(shop.authorize),
        )
        async with (
            serving_agents(tmp_path, script, agents, access=access) as shop.one,
            serving_agents(tmp_path, script, agents, access=access) as shop.other,
        ):
            yield shop


async def responses(client, **more):
    return (await client.responses.create(**PAY, **more)).output_text


async def chat(client):
    messages = [{"role": "user", "content": "Pay."}]
    return (
        (await client.chat.completions.create(model="shop", messages=messages))
        .choices[0]
        .message.content
    )


@pytest.mark.parametrize("way", ["responses", "conversation", "previous_response_id", "chat"])
async def test_a_call_that_times_out_pays_once_and_a_new_one_pays_again(shop, way):
    async with openai_client(shop.one, max_retries=4) as client:
        first = await client.responses.create(model="shop", input="Hi")
        more = {way: first.id} if way in ("conversation", "previous_response_id") else {}
        ask = chat if way == "chat" else lambda client: responses(client, **more)
        assert await ask(client.with_options(timeout=0.5)) == "receipt 1"
        assert ("2" in shop.attempts, shop.payments) == (True, [1])
        assert await ask(client) == "receipt 2"


async def post(api, attempt, **headers):
    headers = {"x-stainless-retry-count": str(attempt)} | headers
    response = await api.http.post("/v1/responses", json=PAY, headers=headers)
    return response.json()["output"][-1]["content"][0]["text"]


@pytest.mark.parametrize(
    ("first", "retry", "joins"),
    [
        ({}, {}, True),
        (
            {"authorization": "a", "traceparent": "1"},
            {"authorization": "a", "traceparent": "2"},
            True,
        ),
        ({"authorization": "a"}, {"authorization": "b"}, False),
        ({"authorization": "a", "x-name": "ada"}, {"authorization": "b", "x-name": "ada"}, True),
        ({"x-name": "ada"}, {"x-name": "bob"}, False),
        ({"cookie": "node=1"}, {"cookie": "node=2"}, True),
        ({"x-token": "ada's"}, {"x-token": "bob's"}, False),
    ],
)
async def test_a_retry_joins_its_own_callers_turn_on_any_replica(shop, first, retry, joins):
    shop.gate.set()
    assert await post(shop.one, 0, **first) == "receipt 1"
    assert await post(shop.other, 1, **retry) == ("receipt 1" if joins else "receipt 2")


async def test_retries_whose_first_attempt_never_came_are_one_turn(shop):
    shop.gate.set()
    assert await asyncio.gather(post(shop.one, 1), post(shop.one, 2)) == ["receipt 1"] * 2


async def test_a_retry_does_not_join_a_request_from_long_ago(shop, monkeypatch):
    shop.gate.set()
    await post(shop.one, 0)
    monkeypatch.setattr(retries, "_LONGEST_PAUSE", 0)
    assert await post(shop.one, 1, **{"x-stainless-read-timeout": "0"}) == "receipt 2"


async def test_a_first_attempt_that_its_retry_overtook_joins_that(shop, monkeypatch):
    done = asyncio.Event()

    async def held_up(self, authorized, share=retries.RequestKey.share_with_retries):
        is_first = shop.attempts[-1] == "0" and not self._is_final
        if is_first:
            await until(lambda: shop.payments)
        keys.append(await share(self, authorized) or self.value)
        if is_first:
            done.set()

    keys = []
    monkeypatch.setattr(retries.RequestKey, "share_with_retries", held_up)
    shop.gate.set()
    async with openai_client(shop.one, max_retries=4, timeout=0.5) as client:
        await responses(client)
    await done.wait()
    assert len(set(keys)) == 1


@pytest.mark.parametrize(("step", "status"), [(call("whoami"), 502), (call("ship"), 424)])
async def test_a_turn_that_fails_after_a_write_has_a_status_that_no_client_retries(
    api, step, status
):
    api.script.add(step, http_error(401))
    async with openai_client(api, max_retries=2) as client:
        with pytest.raises(openai.APIStatusError) as raised:
            await chat(client)
    response = raised.value.response
    assert (response.status_code, response.headers["x-should-retry"]) == (status, "false")
    assert len(api.script.requests) == 2


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (f"{S}/turns", {"input": "Hi"}),
        (f"{S}/timers", {"input": "Hi", "delay": 999}),
        ("/v1/responses", PAY),
        (
            "/v1/chat/completions",
            {"model": "shop", "messages": [{"role": "user", "content": "Hi"}]},
        ),
        ("/v1/completions", {"model": "shop", "prompt": "Hi"}),
    ],
)
async def test_a_server_can_require_keys(tmp_path, path, body):
    async with serving(tmp_path, access=Access(require_idempotency_key=True)) as api:
        refused = await api.http.post(path, json=body)
        assert (refused.status_code, refused.json()["error"]["code"]) == (
            400,
            "idempotency_key_required",
        )
        assert not list(tmp_path.glob("sessions/*"))
        assert (await api.http.post(path, json=body, headers={"idempotency-key": "k"})).is_success
