"""From a server's refusal back to the exception that a Runtime would have raised."""

import httpx

from rayagent.errors import (
    ConfigError,
    Conflict,
    InvalidInput,
    JournalError,
    NotFound,
    RayAgentError,
    Unavailable,
)

_KIND_OF_STATUS: dict[int, type[RayAgentError]] = {
    400: InvalidInput,
    404: NotFound,
    409: Conflict,
    413: InvalidInput,
    415: InvalidInput,
}
_KIND_OF_CODE: dict[str, type[RayAgentError]] = {
    "bad_config": ConfigError,
    "journal_damaged": JournalError,
    "journal_too_new": JournalError,
    "not_found": NotFound,
}


def refusal(response: httpx.Response, url: str) -> RayAgentError:
    status = response.status_code
    try:
        error = response.json()["error"]
        code, message = str(error["code"]), str(error["message"])
    except (ValueError, LookupError, TypeError):
        return _from_a_proxy(response, url)
    if status in (408, 429, 503):
        seconds = response.headers.get("retry-after", "")
        return Unavailable(message, code=code, retry_after=int(seconds) if seconds.isdigit() else 1)
    if code == "unauthenticated":
        message += " A client takes it from api_key= or RAYAGENT_API_KEY."
    kind = _KIND_OF_STATUS.get(status)
    return kind(message, code=code) if kind else by_code(code, message)


def by_code(code: str, message: str) -> RayAgentError:
    return _KIND_OF_CODE.get(code, RayAgentError)(message, code=code)


def not_our_api(url: str, what: str) -> ConfigError:
    return ConfigError(f"{url} answered with {what}. Check that rayagent is served there.")


def _from_a_proxy(response: httpx.Response, url: str) -> RayAgentError:
    status = response.status_code
    what = f"{status} {response.reason_phrase}".strip()
    # Serve's own says 500 when a replica dies in mid-request.
    if status in (408, 429) or status >= 500:
        return Unavailable(f"The server at {url} does not answer ({what}).", code="unreachable")
    if status == 413:
        return InvalidInput(f"A proxy at {url} refuses a request of this size.", code="too_large")
    return not_our_api(url, what)
