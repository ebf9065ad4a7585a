"""The ways an attempt goes wrong, as raised inside this package. `call_model` reports them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rayagent.core.replies import RetryReason, Suspicion


@dataclass
class Fault(Exception):
    """A fault that has been named."""

    reason: RetryReason | Literal["fatal"]
    code: str
    what: str
    """Continues a sentence whose subject is the model."""
    quote: str = ""
    """Words from outside, which may be long or hold a secret."""
    advice: str = ""
    retry_after: float | None = None
    void: bool = False
    overloaded: bool = False
    suspicion: Suspicion | None = None


@dataclass
class ProviderError(Exception):
    """An error in the provider's own words, yet to be classified."""

    body: Any
    status: int | None = None
    """None for an error inside a successful response."""
    headers: Mapping[str, str] = field(default_factory=dict)


CHECK_ENDPOINT = "Check the model's base_url, which usually ends in /v1, and its protocol."


def malformed(quote: str) -> Fault:
    return Fault("transient", "malformed_reply", "sent a malformed reply", quote, void=True)


def ended_oddly(reason: str) -> Fault:
    return Fault(
        "transient", "malformed_reply", "ended its reply for the reason", reason, void=True
    )


def not_a_reply(quote: str) -> Fault:
    return Fault("fatal", "bad_endpoint", "answered, but not as a model", quote, CHECK_ENDPOINT)


def too_large(what: str) -> Fault:
    advice = "The server is ignoring the output limit, or base_url points to something else."
    return Fault("fatal", "reply_too_large", f"sent {what}", advice=advice, void=True)
