import asyncio
import json

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

from rayagent import Limits
from rayagent.serve.middleware import MAX_BODY_BYTES, MAX_VALUES
from rayagent.testing import call, say
from tests.serve.support import SESSIONS, S, refusal, serving

JSON = {"content-type": "application/json"}


def nested(depth):
    return b"[" * depth + b"]" * depth


async def test_bad_bodies_are_refused_and_store_nothing(api):
    invalid, too_large = (400, "invalid_input"), (413, "too_large")
    for body, expected in [
        (b"", invalid),
        (b"{", invalid),
        (b"[]", invalid),
        (b'{"input": " "}', invalid),
        (b'{"input": 7}', invalid),
        (b'{"input": "\xff"}', invalid),
        (b'{"input": "\\ud800"}', invalid),
        (b'{"input": "a", "when_bussy": "reject"}', invalid),
        (b'{"input": "a", "metadata": {"n": NaN}}', invalid),
        (b'{"input": [{"data": "not base64"}]}', invalid),
        (b'{"input": [{"data": "aGk="}]}', invalid),
        (b'{"input": [{"url": "file:///a.png"}]}', invalid),
        (b'{"input": "a", "context": {"n": %b}}' % nested(100_000), invalid),
        (b'{"input": "a", "context": {"n": %b}}' % nested(63), too_large),
        (b'{"input": "a", "metadata": {"n": %b}}' % nested(40), too_large),
        (json.dumps({"input": "a", "context": {"n": [0] * MAX_VALUES}}), too_large),
        (json.dumps({"input": "a" * (5 << 20)}), too_large),
    ]:
        response = await api.http.post(f"{S}/turns", content=body, headers=JSON)
        assert refusal(response) == expected, body[:60]
    assert await api.service.store.keys("sessions/") == []
    await api.turn(context={"n": json.loads(nested(62))})


async def test_a_huge_body_is_refused_declared_or_not(api):
    async def chunks():
        for _ in range((MAX_BODY_BYTES >> 20) + 1):
            yield b" " * (1 << 20)

    for content in (b" " * (MAX_BODY_BYTES + 1), chunks()):
        response = await api.http.post(f"{S}/turns", content=content, headers=JSON)
        assert refusal(response) == (413, "too_large")


async def test_bad_names_and_parameters(api):
    for path in (
        f"{SESSIONS}/{'x' * 513}",
        f"{SESSIONS}/%ff",
        f"{SESSIONS}?limit=0",
        f"{SESSIONS}?after=0.2e2e2f",
        f"{S}/messages?after=x",
    ):
        assert refusal(await api.http.get(path)) == (400, "invalid_input"), path
    vague = await api.http.post(f"{S}/calls/c/decision", json={"approve": "yes"})
    assert refusal(vague) == (400, "invalid_input")


async def test_a_full_queue_says_when_to_retry(tmp_path, hold):
    async with serving(tmp_path, limits=Limits(max_queued=1)) as api:
        api.script.add(say("Wait", hold=hold))
        sent = [await api.http.post(f"{S}/turns", json={"input": "Hi"}) for _ in range(3)]
    assert [each.status_code for each in sent] == [202, 202, 429]
    assert (refusal(sent[2])[1], sent[2].headers["retry-after"]) == ("queue_full", "1")


async def test_limits_can_be_lowered_and_not_raised(tmp_path):
    async with serving(tmp_path, limits=Limits(max_turn_tokens=50_000)) as api:
        for limits in (
            {"max_steps": 101},
            {"max_turn_tokens": None},
            {"first_token_timeout": 0},
            {"approval_timeout": 1e300},
        ):
            sent = await api.http.post(f"{S}/turns", json={"input": "Hi", "limits": limits})
            assert refusal(sent) == (400, "limit_too_high"), limits
        api.script.add(call("whoami"))
        assert (await api.turn(limits={"max_steps": 1}))["stop_reason"] == "max_steps"


async def test_a_model_cannot_be_on_another_server(tmp_path):
    elsewhere = "http://127.0.0.1:9/v1"
    environ = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": elsewhere, "OLLAMA_HOST": elsewhere}
    async with serving(tmp_path, environ=environ) as api:
        for model, code in [
            ({"name": "m", "base_url": elsewhere}, "invalid_input"),
            ("ollama:m", "model_not_allowed"),
            ("openai:m", "model_not_allowed"),
            ("anthropic:m", "model_not_allowed"),
        ]:
            sent = await api.http.post(f"{S}/turns", json={"input": "Hi", "model": model})
            assert refusal(sent) == (400, code)
        await api.turn(model="small")
        assert api.script.requests[0].json["model"] == "small"


async def test_generated_requests_find_no_500_and_no_undocumented_answer(api):
    turn = await api.turn()
    document = (await api.http.get("/openapi.json")).json()
    schema = schemathesis.openapi.from_dict(document)
    checks = [
        schemathesis.checks.not_a_server_error,
        schemathesis.checks.status_code_conformance,
        schemathesis.checks.response_schema_conformance,
    ]
    statuses = set()

    def fuzz(operation):
        valid, invalid = (operation.as_strategy(mode) for mode in schemathesis.GenerationMode)

        @given(valid | invalid)
        @settings(
            max_examples=8,
            deadline=None,
            database=None,
            derandomize=True,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def send(case):
            # Random names would all end at the same 404.
            known = {"agent": "shop", "session": "s", "turn": turn["id"]}
            for name in known.keys() & case.path_parameters.keys():
                case.path_parameters[name] = known[name]
            if operation.path.endswith("{session}/events"):
                case.query = {**case.query, "follow": "false"}
            response = case.call(base_url=str(api.http.base_url))
            case.validate_response(response, checks=checks)
            statuses.add(response.status_code)

        send()

    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda each: each.method.lower() == "delete"):
        await asyncio.to_thread(fuzz, operation)
    assert statuses >= {200, 202, 204, 400, 404}
