"""Decides whether new trials are worse than saved ones by more than chance.

The cases are the same on both sides, so the tests shuffle trials within each case. Latency is left out, because it
follows the provider's load.
"""

from collections.abc import Callable
from statistics import fmean

from msgspec import Struct

from edgewise.evals.figures import stats
from edgewise.evals.figures.summary import by_case, known
from edgewise.evals.results import Trial
from edgewise.types.errors import UsageError

TOLERANCE = 0.10  # of cost. One more word in a prompt costs more on every case, and is no regression.
Pairs = dict[str, tuple[list[float], list[float]]]


class Change(Struct):
    """A mean over the `cases` that both sides have. `p` is one-sided, and is adjusted for the number of tests."""

    measure: str
    cases: int
    before: float
    after: float
    p: float
    regressed: bool = False


class Verdict(Struct):
    changes: list[Change]
    worse: list[str]  # cases that pass less often, whether or not by chance
    added: list[str]
    missing: list[str]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.regressed]


def against(baseline: list[Trial], trials: list[Trial]) -> Verdict:
    old, new = by_case(baseline), by_case(trials)
    shared = [case for case in new if case in old]
    if not shared:
        raise UsageError("The baseline has none of these cases. Check that it is from the same suite.")

    def pairs(measure: str, keep: Callable[[Trial], bool]) -> Pairs:
        both = {c: (known(filter(keep, old[c]), measure), known(filter(keep, new[c]), measure)) for c in shared}
        return {case: pair for case, pair in both.items() if all(pair)}

    def same_answer(trial: Trial) -> bool:
        return trial.passed is not False

    passes = pairs("passed", lambda _: True)
    changes = _correctness(passes)
    dollars = pairs("usd", same_answer)
    paths = {"model calls": pairs("calls", same_answer), "tool calls": pairs("tool_calls", same_answer)}
    priced = any(any(before) for before, _ in dollars.values())
    paths |= {"dollars": dollars} if priced else {"tokens": pairs("tokens", same_answer)}
    for measure, found in paths.items():
        if found:
            change = _change(
                f"{measure} per right answer", found, stats.rise_p(stats.ranked(*p) for p in found.values())
            )
            change.regressed = change.after > change.before * (1 + TOLERANCE * (measure in ("dollars", "tokens")))
            changes.append(change)
    _holm(changes)
    worse = [case for case, (before, after) in passes.items() if fmean(after) < fmean(before)]
    return Verdict(changes, worse, [c for c in new if c not in old], [c for c in old if c not in new])


def _change(measure: str, pairs: Pairs, p: float) -> Change:
    before, after = (fmean(fmean(pair[side]) for pair in pairs.values()) for side in (0, 1))
    return Change(measure, len(pairs), before, after, p, regressed=after < before)


def _correctness(passes: Pairs) -> list[Change]:
    """All cases together, and then the worst alone, which the noise of the others could hide."""
    if not passes:
        return []
    fails = {case: ([int(not v) for v in old], [int(not v) for v in new]) for case, (old, new) in passes.items()}
    changes = [_change("pass rate", passes, stats.rise_p(fails.values()))]
    p, case = min((stats.rise_p([stratum]), case) for case, stratum in fails.items())
    if len(passes) > 1 and p * len(passes) < 1:
        return [*changes, _change(f"pass rate of {case}", {case: passes[case]}, p * len(passes))]
    return changes


def _holm(changes: list[Change]) -> None:
    """Adjusts each p, so that all the tests together have one chance of a false alarm."""
    # The worst case was tested even where it is not listed.
    tests = len(changes) + any(c.measure == "pass rate" and c.cases > 1 for c in changes)
    tests -= any(c.measure.startswith("pass rate of") for c in changes)
    floor = 0.0
    for place, change in enumerate(sorted(changes, key=lambda change: change.p)):
        change.p = floor = max(floor, min(1.0, change.p * (tests - place)))
        change.regressed = change.regressed and change.p <= stats.ALPHA
