"""What a model's tokens cost."""

import math
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from rayagent.core.messages import Usage
from rayagent.errors import ConfigError

_PROVIDER_IDS = {"bedrock": "aws", "gemini": "google", "vertex": "google", "xai": "x-ai"}
"""Where genai-prices has another name than ours."""


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Dollars a million tokens. A price for the cache that is left out is that of `input`."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for price in (self.input, self.output, *filter(None, astuple(self))):
            if type(price) not in (int, float) or not 0 <= price < math.inf:
                raise ConfigError(f"A price is a number of dollars, zero or more, not {price!r}.")


PriceList = tuple[tuple[int, Prices], ...]
"""Each applies to a whole call with more input tokens than its number. Empty if none is known."""


def cost_of(usage: Usage, price_list: PriceList) -> float | None:
    if not price_list:
        return None
    reached = (each for start, each in reversed(price_list) if usage.input_tokens > start)
    prices = next(reached, price_list[0][1])
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    cached = prices.input if prices.cached_input is None else prices.cached_input
    written = prices.input if prices.cache_write is None else prices.cache_write
    total = (
        fresh * prices.input
        + usage.output_tokens * prices.output
        + usage.cached_tokens * cached
        + usage.cache_write_tokens * written
    )
    return round(total / 1e6, 12)


@lru_cache(maxsize=1000)
def listed(name: str, provider: str, base_url: str) -> PriceList:
    """From the data that comes with genai-prices. Nothing is fetched."""
    if provider == "ollama" or not (provider or base_url.startswith("https:")):
        return ()  # Such a server is the user's own, and the import below takes a while.
    from genai_prices.data_snapshot import get_snapshot

    provider_id = _PROVIDER_IDS.get(provider, provider) or None
    if provider == "vertex":
        name = name.removeprefix("google/")
    try:
        _, model = get_snapshot().find_provider_model(name, None, provider_id, base_url)
    except LookupError:
        return ()
    # At noon, so that a night's discount does not depend on when the runtime started.
    today = model.get_prices(datetime.now(UTC).replace(hour=12, minute=0))
    if today.input_mtok is None or today.output_mtok is None:
        return ()
    kinds = {
        "input": today.input_mtok,
        "output": today.output_mtok,
        "cached_input": today.cache_read_mtok,
        "cache_write": today.cache_write_mtok,
    }
    starts = {tier.start for each in kinds.values() for tier in getattr(each, "tiers", ())}
    return tuple(
        (start, Prices(**{kind: _at(start, p) for kind, p in kinds.items() if p is not None}))
        for start in sorted({0, *starts})
    )


def _at(start: int, price: Any) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(price, "base", price))
