"""The arithmetic of a bill: what one stretch of code can spend, and how such amounts combine."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from edgewise.check.source.files import Site
from edgewise.check.steps import UNKNOWN

MAX_TERMS = 24


def times(count: float, each: float) -> float:
    """A product in which nothing, any number of times, is nothing."""
    return count * each if count and each else 0


def _greater(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
    return a if a == b else tuple(map(max, a, b))


class Spend(Struct, frozen=True):
    """The most calls, tokens and dollars, and the most of each in any one call."""

    calls: float = 0
    input: float = 0
    output: float = 0
    usd: float = 0
    dearest: tuple[float, ...] = (0, 0, 0)

    def plus(self, other: "Spend") -> "Spend":
        if not (self.calls and other.calls):
            return self if self.calls else other
        a, b = self, other
        dearest = _greater(a.dearest, b.dearest)
        return Spend(a.calls + b.calls, a.input + b.input, a.output + b.output, a.usd + b.usd, dearest)

    def either(self, other: "Spend") -> "Spend":
        if not (self.calls and other.calls):
            return self if self.calls else other
        a, b = self, other
        dearest = _greater(a.dearest, b.dearest)
        return Spend(max(a.calls, b.calls), max(a.input, b.input), max(a.output, b.output), max(a.usd, b.usd), dearest)

    def repeated(self, n: float) -> "Spend":
        if not self.calls:
            return self
        return Spend(n * self.calls, times(n, self.input), times(n, self.output), times(n, self.usd), self.dearest)

    def within(self, calls: float) -> "Spend":
        if self.calls <= calls:
            return self
        reading, writing, usd = (times(calls, most) for most in self.dearest)
        return Spend(calls, min(self.input, reading), min(self.output, writing), min(self.usd, usd), self.dearest)


class Term(Struct, frozen=True):
    """One line of a bill: `count` calls with `input` and `output` tokens each, at rates in USD per million."""

    site: Site
    name: str
    kind: Literal["call", "turn", "retry", "fallback"]
    count_: float
    input: float
    output: float
    model: str
    input_rate: float
    output_rate: float

    @property
    def input_usd(self) -> float:
        return times(self.count_, times(self.input, self.input_rate)) / 1e6

    @property
    def output_usd(self) -> float:
        return times(self.count_, times(self.output, self.output_rate)) / 1e6


NO_SPEND = Spend()


class Cost(Struct, frozen=True):
    """Spend, split by what can still limit it, since a stated `calls` takes the place of the default."""

    loose: Spend = NO_SPEND  # through edgewise, under no `calls` limit so far
    limited: Spend = NO_SPEND  # through edgewise, under one
    foreign: Spend = NO_SPEND  # through another SDK, where edgewise's limits do not reach
    native_usd: float = 0  # of `loose` and `limited` together, after dollar limits
    input_usd: float = 0  # the part of the dollars that is for input, before any limit
    least: float = 0  # calls
    least_usd: float = 0
    terms: tuple[Term, ...] = ()  # along the dearest path
    held: tuple[str, ...] = ()  # the limits that lowered it

    @property
    def total(self) -> Spend:
        whole = self.loose.plus(self.limited).plus(self.foreign)
        return replace(whole, usd=self.native_usd + self.foreign.usd)

    def plus(self, other: "Cost") -> "Cost":
        if self is FREE or other is FREE:
            return other if self is FREE else self
        return Cost(
            self.loose.plus(other.loose),
            self.limited.plus(other.limited),
            self.foreign.plus(other.foreign),
            self.native_usd + other.native_usd,
            self.input_usd + other.input_usd,
            self.least + other.least,
            self.least_usd + other.least_usd,
            _merged(self.terms, other.terms),
            tuple(dict.fromkeys(self.held + other.held)),
        )

    def either(self, other: "Cost") -> "Cost":
        if self is other:
            return self
        if self is FREE or other is FREE:
            return replace(other if self is FREE else self, least=0, least_usd=0)
        mine, theirs = self.total, other.total
        dearer = self if (mine.usd, mine.calls) >= (theirs.usd, theirs.calls) else other
        return Cost(
            self.loose.either(other.loose),
            self.limited.either(other.limited),
            self.foreign.either(other.foreign),
            max(self.native_usd, other.native_usd),
            max(self.input_usd, other.input_usd),
            min(self.least, other.least),
            min(self.least_usd, other.least_usd),
            dearer.terms,
            dearer.held,
        )

    def repeated(self, least: float, most: float) -> "Cost":
        if self is FREE or most <= 0:
            return FREE
        return Cost(
            self.loose.repeated(most),
            self.limited.repeated(most),
            self.foreign.repeated(most),
            times(most, self.native_usd),
            times(most, self.input_usd),
            least * self.least,
            least * self.least_usd,
            tuple(replace(term, count_=term.count_ * most) for term in self.terms),
            self.held,
        )

    def within_calls(self, calls: float, stated: bool) -> "Cost":
        """A stated limit covers every call inside it. The default covers only those that no stated limit does."""
        covered, rest = (self.loose.plus(self.limited), NO_SPEND) if stated else (self.loose, self.limited)
        limited = covered.within(calls).plus(rest)
        note = f"calls={calls:g}" + ("" if stated else " (the default)")
        return replace(
            self,
            loose=NO_SPEND,
            limited=limited,
            native_usd=min(self.native_usd, limited.usd),
            held=(*self.held, note) if covered.calls > calls else self.held,
        )

    def within_usd(self, usd: float) -> "Cost":
        return replace(self, native_usd=usd, held=(*self.held, f"usd={usd:g}")) if self.native_usd > usd else self


FREE = Cost()
UNBOUNDED = Cost(foreign=Spend(UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, (UNKNOWN,) * 3))


def _merged(first: tuple[Term, ...], second: tuple[Term, ...]) -> tuple[Term, ...]:
    if not (first and second):
        return first or second
    found = {replace(term, count_=0): term.count_ for term in first}
    for term in second:
        key = replace(term, count_=0)
        found[key] = found.get(key, 0) + term.count_
    return tuple(replace(key, count_=count) for key, count in list(found.items())[:MAX_TERMS])
