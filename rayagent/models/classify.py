"""What a provider's error means: try again, compact, reset the session, or give up."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from rayagent.core.replies import Prompt, Suspicion
from rayagent.core.text import compact_json
from rayagent.models.faults import CHECK_ENDPOINT, Fault, ProviderError, malformed
from rayagent.models.lenient_json import Json, as_object, as_text
from rayagent.models.model import Model
from rayagent.models.server_tools import is_server_tool_timeout
from rayagent.models.suspects import suspicion_in


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"context[_ ](length|window|size)[_ ](has been )?exceeded",
    r"exceeds? (the )?(model's )?(available |maximum )?context[_ ](window|limit|length|size)",
    r"exceed_context_size_error",
    r"maximum context length",
    r"context length is only",
    r"maximum (model|prompt|allowed input) length",
    r"exceeds? the configured limit",
    r"(prompt|input) (is )?too long",
    r"input token count.{0,40}exceeds the maximum",
    r"too large for model with",
    r"reduce the length of the messages",
    r"request_too_large",
)
_RATE_LIMIT = _any_of(r"rate[ _-]?limit", r"too many requests", r"tokens per min", r"throttl")
_QUOTA = _any_of(
    r"insufficient[_ ](quota|credits|balance)",
    r"credit[_ ]balance[_ ](is too low|exhausted)",
    r"(spend|organization_usage)_limit_(exceeded|reached)",
    r"specified (workspace )?API usage limits",
    # One request that is over a whole minute's allowance, so no wait helps.
    r"request too large for .{0,200}tokens per min",
    r"billing_(error|hard_limit)",
    r'"quotaId":"[^"]*PerDay',
)
_BAD_SIGNATURE = _any_of(
    r"thought[_ ]signature",
    r"invalid `?(signature|data)`? in `?(redacted_)?thinking",
    r"thinking`? blocks? .{0,60}(cannot be modified|bound to a different)",
    r"thinking\.signature",
    r"invalid_encrypted_content",
    r"was provided without its required",
    r"messages.{0,60}\breasoning\b.{0,40}(unsupported|not permitted|not allowed)",
)
# Groq and others check what the model wrote, and answer with a 400 though the request was fine.
_BAD_OUTPUT = _any_of(
    r"tool_use_failed|json_validate_failed|output_parse_failed|failed_generation",
    r"tool call validation failed",
    r"failed to call a function",
    r"model (produced|generated) (an? )?(invalid|malformed)",
)
_OVERLOAD = _any_of(r"overload", r"(at|over|no|insufficient) capacity", r"high (demand|load)")
_NO_NATIVE_CALLS = _any_of(
    r"does not support tools", r"enable-auto-tool-choice", r"support tool use", r"requires --jinja"
)
# An error inside a stream may have no status, only a type or a code in words.
_STATUS_OF_KIND = (
    (429, _any_of("rate_?limit", "resource_exhausted")),
    (401, _any_of("authentication", "invalid_api_key", "unauthenticated")),
    (403, _any_of("permission")),
    (404, _any_of("(?<!image_file_)not_?found")),
    (400, _any_of("invalid", "bad_?request", "content_filter", "policy", "image", "residency")),
)
_RETRY_IN_BODY = re.compile(r'"(?:retryDelay|retry_after|retry_after_seconds)":"?(\d+(?:\.\d+)?)')
# An error inside a stream has no headers, and OpenAI gives the delay only in words.
_RETRY_IN_WORDS = re.compile(r"try again in (?:(\d{1,4})m)?(\d{1,6}(?:\.\d+)?)(m?s)\b")


def classify(error: ProviderError, model: Model, prompt: Prompt) -> Fault:
    envelope = _envelope(error.body)
    details = as_object(envelope.get("error")) or envelope
    metadata = as_object(details.get("metadata"))
    kinds = " ".join(
        as_text(source.get(key))
        for source in (metadata, details, envelope)
        for key in ("error_type", "type", "code", "status")
    )
    status = error.status or _status_within(details, kinds)
    body = error.body if isinstance(error.body, str) else compact_json(error.body)
    quote = _wording(envelope, details, metadata) or body
    answered = f"answered {status}" if error.status else "reported an error in its reply"

    if is_server_tool_timeout(model, status, kinds, body):
        what = "ran a provider-side tool that timed out"
        return Fault("server_tool_timeout", "server_tool_timeout", what, quote, void=True)
    rate_limited = status == 429 or _RATE_LIMIT.search(f"{kinds} {quote}")
    if not rate_limited and (status == 413 or _OVERFLOW.search(f"{kinds} {quote}")):
        what = "found the prompt too long"
        # A limit on bytes is met by images long before it is by text.
        bulk = Suspicion("image") if status == 413 or "request_too_large" in kinds else None
        return Fault("context_overflow", "context_overflow", what, quote, void=True, suspicion=bulk)
    if status in (400, 422, 424) and _BAD_OUTPUT.search(body):
        return malformed(quote)
    out_of_quota = status == 402 or bool(_QUOTA.search(body))
    retry = _retry_verdict(error.headers, details)
    if retry is None:
        retry = not out_of_quota and (status in (408, 409, 429) or status >= 500)
    if retry:
        code = "rate_limited" if status == 429 else "transient"
        fault = Fault("transient", code, answered, quote, retry_after=_delay(error.headers, body))
        fault.overloaded = status in (429, 529) or bool(_OVERLOAD.search(f"{kinds} {quote}"))
    else:
        code, advice = _remedy(402 if out_of_quota else status, body)
        fault = Fault("fatal", code, answered, quote, advice)
    if not (fault.overloaded or code in ("quota_exceeded", "bad_key", "bad_signature")):
        wording = f"{kinds} {as_text(details.get('param'))} {quote}"
        fault.suspicion = suspicion_in(wording, status, prompt)
    return fault


def _remedy(status: int, body: str) -> tuple[str, str]:
    if status == 402:
        return "quota_exceeded", "Add credit or raise the quota with the provider."
    if status == 401:
        return "bad_key", "Check the model's api_key, or its provider's key variable."
    if status == 403:
        return "forbidden", "Check that the key may use this model."
    if status in (400, 404) and "v1/responses" in body and "v1/chat/completions" in body:
        return "bad_request", 'Pass Model(..., protocol="responses").'
    if _NO_NATIVE_CALLS.search(body):
        return "bad_request", 'Turn tool calls on in the server, or pass tool_calls="text".'
    if status == 404 and "model" in body.lower():
        return "model_not_found", "Check the model's name and its base_url."
    if status in (404, 405) or status < 400:
        return "bad_endpoint", CHECK_ENDPOINT
    if _BAD_SIGNATURE.search(body):
        return "bad_signature", "It refuses reasoning that it sent earlier."
    return "bad_request", "Check the model's settings and the input against this message."


def _envelope(body: Any) -> Json:
    # Google wraps its errors in a list.
    return as_object(body[0] if isinstance(body, list) and body else body)


def _status_within(details: Json, kinds: str) -> int:
    for key in ("code", "status", "status_code"):
        if re.fullmatch(r"[45]\d\d", str(details.get(key))):
            return int(details[key])
    return next((status for status, kind in _STATUS_OF_KIND if kind.search(kinds)), 500)


def _wording(envelope: Json, details: Json, metadata: Json) -> str:
    message = details.get("message") or envelope.get("error") or envelope.get("detail")
    # OpenRouter keeps the upstream provider's own words apart.
    upstream = metadata.get("raw")
    parts = [part if isinstance(part, str) else compact_json(part) for part in (message, upstream)]
    return " ".join(part for part in parts if part not in ("", "null"))


def _retry_verdict(headers: Mapping[str, str], details: Json) -> bool | None:
    """The server's own word on whether another attempt can succeed."""
    if (header := headers.get("x-should-retry")) in ("true", "false"):
        return header == "true"
    retryable = as_object(details.get("availability")).get("retryable")
    return retryable if isinstance(retryable, bool) else None


def _delay(headers: Mapping[str, str], body: str) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    header = headers.get("retry-after", "")
    if (seconds := _number(header)) is not None:
        return seconds
    if (date := parsedate_tz(header)) and date[0] < 10_000:
        return max(0.0, mktime_tz(date) - time.time())
    if match := _RETRY_IN_BODY.search(body):
        return _number(match[1])
    if match := _RETRY_IN_WORDS.search(body):
        minutes, amount, unit = match.groups()
        return 60 * int(minutes or 0) + float(amount) / (1000 if unit == "ms" else 1)
    return None


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None
