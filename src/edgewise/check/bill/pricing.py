"""What the tokens of one call can cost, on the model that it may go to."""

import os
from functools import cache
from typing import NamedTuple

from edgewise.check.steps import UNKNOWN, ModelName
from edgewise.models.model import Model
from edgewise.models.presets import PRESETS
from edgewise.models.prices import Price, lookup
from edgewise.types.errors import UsageError

FRAMING = 160  # tokens around a request's instructions and its prompt
_ALIASES = {"google": "gemini", "google-gla": "gemini", "google_genai": "gemini", "claude": "anthropic"}


class Rates(NamedTuple):
    """USD per million tokens. `usual` is for input that is neither cached nor written to a cache."""

    name: str
    input: float
    output: float
    usual: float


def default_model() -> str | None:
    return os.environ.get("EDGEWISE_MODEL", "").strip() or None


class Pricing:
    """`model` replaces every model that the source names, and `default` stands in where it names none."""

    def __init__(
        self, model: Model | str | None = None, price: Price | None = None, default: str | None = None
    ) -> None:
        self.model, self.price, self.default = model, price, default
        self._listed: dict[str, Price | None] = {}
        # Cached here, and not on the class, so that the caches go when this does.
        self.rates, self.overhead = cache(self._all_rates), cache(self._overhead)
        if isinstance(model, str) and price is None:
            Model(model)  # refuses a name that is no model's

    def _all_rates(self, named: ModelName | None, input_tokens: float) -> list[Rates]:
        """Those of the model that is asked first, then those of its fallbacks."""
        if isinstance(self.model, Model):
            models = (self.model, *self.model.fallback)
            return [self._rates(m.name, (self.price or m.price) if m.capped else None, input_tokens) for m in models]
        found = []
        for each in self._names(named):
            price = self.price
            if price is None and each.price:
                found.append(Rates(each.name or "", *each.price, each.price[0]))
                continue
            if price is None and each.name:
                price = self._list_price(each.name)
            found.append(self._rates(each.name or "", price, input_tokens))
        return found

    def _overhead(self, named: ModelName | None, structured: bool) -> int:
        """The most input tokens that a provider's template adds to a request."""
        names = [each.name or "" for each in self._names(named)]
        presets = [PRESETS.get(name.partition(":")[0]) for name in names]
        possible = [preset for preset in presets if preset] if all(presets) else PRESETS.values()
        return FRAMING + max(each.template_tokens + 3 * each.preamble_tokens * structured for each in possible)

    def _names(self, named: ModelName | None) -> list[ModelName]:
        if isinstance(self.model, Model):
            return [ModelName(each.name) for each in (self.model, *self.model.fallback)]
        first = ModelName(self.model) if self.model else named or ModelName(self.default)
        return [first, *first.fallbacks]

    @staticmethod
    def _rates(name: str, price: Price | None, input_tokens: float) -> Rates:
        if price is None:
            return Rates(name, UNKNOWN, UNKNOWN, UNKNOWN)
        reading, writing = price.worst(int(min(input_tokens, 1e12)))
        return Rates(name, round(reading * 1e6, 9), round(writing * 1e6, 9), price.input)

    def _list_price(self, name: str) -> Price | None:
        if name not in self._listed:
            provider, _, model = name.partition(":")
            full = f"{_ALIASES.get(provider, provider)}:{model}"
            try:
                self._listed[name] = lookup(full) if Model(full).capped else None
            except UsageError:  # another SDK's name for a model
                self._listed[name] = None
        return self._listed[name]
