"""Orderings that passing runs keep and failing runs break, as `ew.rules` lines."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from edgewise.evals.shrink.codegen import literal
from edgewise.evals.shrink.runs import Run

KEPT = 0.95  # the share of passing runs that must keep a rule
CHANCE = 0.05  # of proposing any rule, where order has nothing to do with passing
LEAST_CASES = 2
Pair = tuple[str | None, str]  # a tool, or None for the answer, and the tool that must come before it


class Support(Struct):
    """Of the runs that a rule applies to."""

    passing: int = 0
    passing_kept: int = 0
    failing: int = 0
    failing_broke: int = 0


class Ordering(Struct):
    rule: str
    support: Support
    held_out: Support
    p: float  # Fisher's exact test, one-sided, before any correction


class _Counts:
    def __init__(self, runs: Iterable[Run]) -> None:
        self.applies: Counter[tuple[str | None, bool]] = Counter()
        self.kept: Counter[tuple[Pair, bool]] = Counter()
        self._failing: defaultdict[str | None, list[tuple[str, frozenset[str]]]] = defaultdict(list)
        for run in runs:
            if run.passed is None:
                continue
            done: frozenset[str] = frozenset()
            firsts: dict[str | None, frozenset[str]] = {}
            for call in run.calls:
                firsts.setdefault(call.name, done)
                if call.name not in done and call.ok:
                    done |= {call.name}
            firsts[None] = done
            for tool, earlier in firsts.items():
                self.applies[tool, run.passed] += 1
                self.kept.update(((tool, first), run.passed) for first in earlier)
                if not run.passed:
                    self._failing[tool].append((run.case, earlier))

    def support(self, pair: Pair) -> Support:
        failing = self.applies[pair[0], False]
        return Support(self.applies[pair[0], True], self.kept[pair, True], failing, failing - self.kept[pair, False])

    def broken_cases(self, pair: Pair) -> int:
        return len({case for case, earlier in self._failing[pair[0]] if pair[1] not in earlier})


def orderings(train: Sequence[Run], test: Sequence[Run]) -> list[Ordering]:
    counts, held_out = _Counts(train), _Counts(test)
    tried = {pair: counts.support(pair) for pair, passed in counts.kept if passed}
    # A pair that too few runs break could never reach significance, so it does not count against the others.
    tried = {pair: s for pair, s in tried.items() if _least_p(s) <= CHANCE}
    found = [
        Ordering(_line(pair), support, held_out.support(pair), p)
        for pair, support in tried.items()
        if support.passing_kept >= KEPT * support.passing
        and (p := _fisher(support)) * len(tried) <= CHANCE
        and counts.broken_cases(pair) >= LEAST_CASES
    ]
    return sorted(found, key=lambda ordering: (ordering.p, ordering.rule))


def _line(pair: Pair) -> str:
    tool, first = pair
    return (
        f"ew.rules.must_call({literal(first)})"
        if tool is None
        else f"ew.rules.after({literal(tool)}, {literal(first)})"
    )


def _broke(s: Support) -> int:
    return s.failing_broke + s.passing - s.passing_kept


def _least_p(s: Support) -> float:
    return _chance(s, min(_broke(s), s.failing))


def _fisher(s: Support) -> float:
    return sum(_chance(s, count) for count in range(s.failing_broke, min(_broke(s), s.failing) + 1))


def _chance(s: Support, count: int) -> float:
    """That exactly `count` of the runs that broke the rule are failing ones, if breaking it made no difference."""
    return math.exp(
        _ways(s.failing, count) + _ways(s.passing, _broke(s) - count) - _ways(s.passing + s.failing, _broke(s))
    )


def _ways(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
