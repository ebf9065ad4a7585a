"""Errors that a provider reports, before its stream or inside it."""

import json
import time
from email.utils import formatdate

import pytest

from rayagent.core.messages import Usage
from rayagent.testing import http_error, raw, server_tool_timeout
from tests.models.streams import message, response, text_block
from tests.models.support import chunk, outcome, reply_to, sse

TRANSIENT = ("transient", "transient")
RATE_LIMITED = ("transient", "rate_limited")
OVERFLOW = ("context_overflow", "context_overflow")
RESET = ("server_tool_timeout", "server_tool_timeout")
OPENROUTER_TOOL = {"server_tools": [{"type": "openrouter:web_search"}]}


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def answer(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return raw(body if isinstance(body, str) else json.dumps(body), status=status, headers=headers)


def google_quota(period):
    details = [{"violations": [{"quotaId": f"Requests{period}"}]}, {"retryDelay": "37s"}]
    return [error("You exceeded your current quota", code=429, details=details)]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        *((answer(status, error()), TRANSIENT) for status in (408, 409, 500, 504, 529)),
        (answer(502, "<html><title>Bad Gateway</title></html>"), TRANSIENT),
        (answer(429, error("Rate limit: the prompt is too long for your tier")), RATE_LIMITED),
        (answer(429, google_quota("PerMinute")), RATE_LIMITED),
        (answer(429, google_quota("PerDay")), ("fatal", "quota_exceeded")),
        *(
            (answer(status, body), ("fatal", "quota_exceeded"))
            for status, body in [
                (429, error(code="insufficient_quota")),
                (429, error(code="credit_balance_exhausted")),
                (429, error(code="project_spend_limit_exceeded")),
                (429, error(code="organization_usage_limit_exceeded")),
                (429, error("Request too large for m on tokens per min (TPM): Limit 30000")),
                (429, error(details={"error_code": "enforced_spend_limit_reached"})),
                (400, error("You have reached your specified API usage limits.")),
            ]
        ),
        (answer(402, error()), ("fatal", "quota_exceeded")),
        (answer(401, {"error": "Who?"}), ("fatal", "bad_key")),
        (answer(403, ""), ("fatal", "forbidden")),
        (answer(404, error("The model `m` does not exist")), ("fatal", "model_not_found")),
        (answer(404, {"detail": "Not Found"}), ("fatal", "bad_endpoint")),
        (answer(301, "", location="/elsewhere"), ("fatal", "bad_endpoint")),
        (
            answer(400, error("Function call is missing a thought_signature")),
            ("fatal", "bad_signature"),
        ),
        (answer(400, error(code="invalid_encrypted_content")), ("fatal", "bad_signature")),
        (answer(422, {"detail": [{"msg": "extra field"}]}), ("fatal", "bad_request")),
        (answer(400, error(), x_should_retry="true"), TRANSIENT),
        (answer(500, error(), x_should_retry="false"), ("fatal", "bad_request")),
        (answer(404, error(availability={"retryable": True})), TRANSIENT),
        (answer(413, error(type="request_too_large")), OVERFLOW),
        (answer(400, error(code="context_length_exceeded")), OVERFLOW),
        (answer(400, error("Provider error", metadata={"raw": "prompt is too long"})), OVERFLOW),
    ],
)
async def test_an_error_status_is_classified(step, expected):
    assert outcome(await reply_to(step)) == expected


@pytest.mark.parametrize(
    "wording",
    [
        "This model's maximum context length is 8192 tokens.",
        "Your input exceeds the context window of this model.",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
        "However, the model's context length is only 4096 tokens",
        "The prompt is longer than the maximum model length of 4096.",
        "Input length 9000 exceeds the maximum allowed input length of 8000 tokens.",
        "the request exceeds the available context size, try increasing it",
        "the input length exceeds the context length",
        "The input token count (1196265) exceeds the maximum number of tokens allowed",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum",
        "Please reduce the length of the messages or completion.",
    ],
)
async def test_overflow_in_each_providers_words(wording):
    assert outcome(await reply_to(http_error(400, wording))) == OVERFLOW


@pytest.mark.parametrize(
    ("protocol", "stream", "expected"),
    [
        ("chat", sse(error(code=502) | chunk("error")), TRANSIENT),
        ("chat", sse(chunk("error")), TRANSIENT),
        ("chat", sse({"error": "overloaded"}), TRANSIENT),
        ("chat", sse({"x_groq": {"error": "over capacity"}}), TRANSIENT),
        ("chat", sse(error(code="429")), RATE_LIMITED),
        ("chat", sse({"object": "error", "message": "No.", "code": 400}), ("fatal", "bad_request")),
        ("chat", json.dumps({"choices": [error(code=402)]}), ("fatal", "quota_exceeded")),
        ("chat", 'event: error\ndata: {"code": 401}\n\n', ("fatal", "bad_key")),
        ("chat", 'error: {"type": "exceed_context_size_error"}\n\n', OVERFLOW),
        ("messages", sse({"type": "error"} | error(type="overloaded_error")), TRANSIENT),
        ("messages", sse(error(type="invalid_request_error")), ("fatal", "bad_request")),
        ("responses", sse({"type": "error", "code": "rate_limit_exceeded"}), RATE_LIMITED),
        ("responses", sse({"type": "error"} | error(code="context_length_exceeded")), OVERFLOW),
        ("responses", response(status="failed", **error(code="server_error")), TRANSIENT),
    ],
)
async def test_an_error_inside_a_200_is_classified_by_its_own_code(protocol, stream, expected):
    assert outcome(await reply_to(stream, model={"protocol": protocol})) == expected


@pytest.mark.parametrize(
    "code", ["bio_policy", "data_residency_mismatch", "image_too_large", "image_file_not_found"]
)
async def test_a_response_that_failed_for_its_input_is_not_retried(code):
    stream = response(status="failed", **error(code=code))
    reply = await reply_to(stream, model={"protocol": "responses"})
    assert outcome(reply) == ("fatal", "bad_request")


async def test_a_model_that_needs_responses_names_the_setting():
    wording = "Function tools are not supported for m in /v1/chat/completions. Use /v1/responses."
    assert 'protocol="responses"' in (await reply_to(http_error(400, wording))).failure.message


async def test_a_failed_attempt_keeps_its_text_and_usage():
    stream = message(*text_block(0, "So far"), {"type": "error"} | error(type="overloaded_error"))
    reply = await reply_to(stream, model={"protocol": "messages"})
    assert (reply.text, reply.usage, reply.failure.void) == ("So far", Usage(30, 1, 20), False)


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (answer(429, error(), retry_after="1.5"), 1.5),
        (answer(429, error(), retry_after="9", retry_after_ms="250"), 0.25),
        (answer(503, error(), retry_after=formatdate(0, usegmt=True)), 0),
        (answer(429, google_quota("PerMinute")), 37),
        (answer(429, error(metadata={"retry_after_seconds": 4})), 4),
        *(
            (sse(error(f"Please try again in {words}.", code="rate_limit_exceeded")), seconds)
            for words, seconds in [("6.5s", 6.5), ("250ms", 0.25), ("1m2s", 62)]
        ),
        *((answer(429, error(), retry_after=junk), None) for junk in ("soon", "nan", "inf", "-1")),
    ],
)
async def test_retry_after(step, seconds):
    assert (await reply_to(step)).failure.retry_after == seconds


async def test_retry_after_as_a_date():
    reply = await reply_to(answer(503, "", retry_after=formatdate(time.time() + 3600, usegmt=True)))
    assert 3000 < reply.failure.retry_after <= 3600


async def test_a_server_tool_timeout_voids_its_text():
    reply = await reply_to(server_tool_timeout("Searching"))
    assert (outcome(reply), reply.text, reply.failure.void) == (RESET, "Searching", True)


@pytest.mark.parametrize(
    ("step", "model", "expected"),
    [
        (answer(504, error("Server tool request failed")), {}, RESET),
        (answer(500, error("The server tool timed out")), {}, RESET),
        (answer(504, error("Internal error")), OPENROUTER_TOOL, RESET),
        (answer(504, error("Internal error")), {}, TRANSIENT),
        (
            answer(400, error("Server tool request failed")),
            OPENROUTER_TOOL,
            ("fatal", "bad_request"),
        ),
        (sse(error("Network connection lost.", code=502)), OPENROUTER_TOOL, TRANSIENT),
        (sse(error(type="timeout_error")), OPENROUTER_TOOL | {"protocol": "messages"}, RESET),
        (
            response(status="failed", error_type="timeout", **error(code="server_error")),
            OPENROUTER_TOOL | {"protocol": "responses"},
            RESET,
        ),
        (answer(424, error(code="SEARCH_SLOW")), {}, ("fatal", "bad_request")),
        (
            answer(424, error(code="SEARCH_SLOW")),
            {"server_tool_timeouts": ['^424 .*"code":"search_slow"']},
            RESET,
        ),
    ],
)
async def test_a_server_tool_timeout_takes_both_signs_or_a_users_pattern(step, model, expected):
    assert outcome(await reply_to(step, model=model)) == expected


KEY = "sk-0123456789abcdef"


@pytest.mark.parametrize(
    "step",
    [
        http_error(401, f"Incorrect API key provided: {KEY}."),
        http_error(500, "x" * 490 + KEY),
        answer(400, f"<html><title>Bearer {KEY}</title></html>"),
        answer(400, {"echo": {"authorization": f"Bearer {KEY}"}}),
        sse(error(KEY + "\ud83d")),
        f'data: {{"key": {KEY}\n\n',
        f"Bearer {KEY}",
    ],
)
async def test_no_message_shows_the_key(step):
    text = (await reply_to(step, model={"api_key": KEY})).failure.message
    assert b"[key]" in text.encode()
    assert KEY[:6] not in text


async def test_a_message_says_what_happened_to_which_model_and_what_helps():
    failure = (await reply_to(http_error(401, "Key expired."), model={"api_key": "e"})).failure
    assert failure.message.startswith("The model 'scripted' at http://127.0.0.1:")
    assert failure.message.endswith(
        "answered 401: Key expired. Check the model's api_key, or its provider's key variable."
    )
