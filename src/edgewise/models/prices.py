"""What tokens cost, in USD per million."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from edgewise.models.presets import PRESETS
from edgewise.types.errors import UsageError
from edgewise.types.messages import Tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "reasoning": "output_reasoning_mtok",
}


@dataclass(frozen=True, slots=True)
class Price:
    """USD per million tokens. `cached` and `cache_write` default to `input`, and `reasoning` to `output`.

    `tiers` holds `(n, price)` pairs in rising order: a request of over `n` input tokens is billed wholly at `price`.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    reasoning: float | None = None
    tiers: tuple[tuple[int, "Price"], ...] = ()

    def __post_init__(self) -> None:
        for name in _FIELDS:
            rate = getattr(self, name)
            if rate is None and name not in ("input", "output"):
                continue
            if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise UsageError(f"Price({name}={rate!r}) must be a number of USD per million tokens, 0 or more.")

    def cost(self, tokens: Tokens) -> float:
        """The USD that one call cost."""
        price = self
        for start, tier in self.tiers:
            if tokens.input > start:
                price = tier
        total = tokens.input * price.input + tokens.output * price.output
        if price.cached is not None:
            total += tokens.cached * (price.cached - price.input)
        if price.cache_write is not None:
            total += tokens.cache_write * (price.cache_write - price.input)
        if price.reasoning is not None:
            total += tokens.reasoning * (price.reasoning - price.output)
        return total / 1e6

    def worst(self, input_tokens: int) -> tuple[float, float]:
        """The most USD that one input token and one output token can cost, in a request of at most this size."""
        per_input = max(self.input, self.cached or 0, self.cache_write or 0) / 1e6
        per_output = max(self.output, self.reasoning or 0) / 1e6
        for start, tier in self.tiers:
            if input_tokens > start:
                above = tier.worst(input_tokens)
                per_input, per_output = max(per_input, above[0]), max(per_output, above[1])
        return per_input, per_output


FREE = Price(0, 0)


def lookup(name: str, variant: Mapping[str, Any] | None = None) -> Price | None:
    """The list price of "provider:name", if known. `variant` holds request fields such as `service_tier`."""
    prefix, _, model = name.partition(":")
    if prefix == "local":
        return FREE
    if (preset := PRESETS.get(prefix)) is None or not preset.prices:
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, info = get_snapshot().find_provider_model(model, None, preset.prices, None)
    except LookupError:
        return None
    # Some prices follow the clock. A run can cross into the dear hours, so those are the ones that count.
    now = datetime.now(UTC)
    week = [info.get_prices(now + timedelta(hours=hour), dict(variant or {})) for hour in range(7 * 24)]
    listed = max(week, key=lambda prices: _rate(prices.output_mtok, 0) or 0)
    return _convert(listed)


def _convert(listed: "ModelPrice") -> Price | None:
    rates = {ours: getattr(listed, theirs) for ours, theirs in _FIELDS.items()}
    if rates["input"] is None or rates["output"] is None or listed.requests_kcount:
        return None  # not billed by the token alone

    def at(size: int) -> dict[str, Any]:
        return {name: _rate(rate, size) for name, rate in rates.items()}

    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
    return Price(**at(0), tiers=tuple((start, Price(**at(start + 1))) for start in starts))


def _rate(listed: Any, size: int) -> float | None:
    if hasattr(listed, "tiers"):
        return float(next((tier.price for tier in reversed(listed.tiers) if size > tier.start), listed.base))
    return None if listed is None else float(listed)
