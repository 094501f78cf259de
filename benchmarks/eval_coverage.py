"""How often eval's 95% intervals hold the truth, and how often a baseline cries wolf or misses, in simulation.

python benchmarks/eval_coverage.py [REPEATS]
"""

import math
import random
import sys
from collections.abc import Callable
from statistics import fmean

from edgewise.evals import Trial
from edgewise.evals.figures import stats
from edgewise.evals.figures.baseline import against

# Each case has its own chance of passing, drawn from a beta distribution. The first is like tau-bench's airline runs.
WORLDS = {"all or nothing": (0.5, 0.7), "mostly passes": (4.0, 0.6), "cases alike": (12.0, 8.0)}
SIZES = [(10, 4), (20, 1), (20, 4), (50, 4), (200, 8)]


def passes(rng: random.Random, chance: float, trials: int) -> int:
    return sum(rng.random() < chance for _ in range(trials))


def coverage(rng: random.Random, a: float, b: float, cases: int, trials: int, repeats: int) -> dict[str, float]:
    truth = {k: math.prod((a + i) / (a + b + i) for i in range(k)) for k in (1, trials)}
    held: dict[str, list[bool]] = {}

    def note(name: str, low: float, true: float, high: float) -> None:
        held.setdefault(name, []).append(low <= true <= high)

    for _ in range(repeats):
        chances = [rng.betavariate(a, b) for _ in range(cases)]
        counts = [passes(rng, chance, trials) for chance in chances]
        for name, k in (("pass^1", 1), ("pass^k", trials)):
            found = stats.rate([stats.pass_k(count, trials, k) for count in counts])
            note(name, found.low, truth[k], found.high)
        weaker = [passes(rng, 0.8 * chance, trials) for chance in chances]
        found = stats.difference([(ours - theirs) / trials for ours, theirs in zip(counts, weaker, strict=True)])
        note("difference", found.low, 0.2 * truth[1], found.high)
        sizes = [rng.lognormvariate(0, 0.6) for _ in range(cases)]
        low, high = stats.spread([size * rng.lognormvariate(0, 0.3) for _ in range(trials)] for size in sizes).interval
        note("mean cost", low, math.exp((0.6**2 + 0.3**2) / 2), high)
        naive = stats.rate([float(trial < count) for count in counts for trial in range(trials)])
        note("ignoring cases", naive.low, truth[1], naive.high)
    return {name: fmean(each) for name, each in held.items()}


def alarms(rng: random.Random, repeats: int, weaken: Callable[[int, float], float], detours: float) -> float:
    """The share of 30-case, 5-trial evals that fail against their baseline."""

    def run(chances: list[float], detour: float) -> list[Trial]:
        trials = []
        for case, chance in enumerate(chances):
            for number in range(5):
                calls = 2 + case % 4 + passes(rng, 0.3, 3) + (rng.random() < detour)
                spent = {"calls": calls, "tools": ("t",) * (calls - 1), "usd": calls * rng.uniform(0.9, 1.1)}
                trials.append(Trial(build="b", case=str(case), trial=number, passed=rng.random() < chance, **spent))
        return trials

    def fails() -> bool:
        chances = [rng.betavariate(*WORLDS["mostly passes"]) for _ in range(30)]
        return bool(against(run(chances, 0), run([weaken(*each) for each in enumerate(chances)], detours)).regressions)

    return fmean(fails() for _ in range(repeats))


if __name__ == "__main__":
    repeats, rng = int(sys.argv[1]) if sys.argv[1:] else 2000, random.Random(1)
    for world, shape in WORLDS.items():
        for size in SIZES:
            found = coverage(rng, *shape, *size, repeats)
            print(f"{world:15} {size[0]:3} x {size[1]}  " + "  ".join(f"{n} {s:.1%}" for n, s in found.items()))
    changes = {
        "nothing changed": (lambda _, chance: chance, 0),
        "every case passes 20% less often": (lambda _, chance: 0.8 * chance, 0),
        "half the runs take one more call": (lambda _, chance: chance, 0.5),
    }
    for name, change in changes.items():
        print(f"{name}: {alarms(rng, repeats // 4, *change):.1%} fail against the baseline")
