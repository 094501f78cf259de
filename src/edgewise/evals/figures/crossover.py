"""Where an agent starts to earn its cost: the share of unforeseen inputs above which a right answer costs it less.

At a share p of unforeseen inputs, a build's cost and its pass rate are each a mix of what it did on the foreseen cases
and on the unforeseen ones. Its cost per right answer is their ratio, so two builds cross where a quadratic is zero.
"""

import math
import random
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from edgewise.evals.figures.stats import percentile

RESAMPLES = 1000
_DRAWS = 2_000_000  # cases drawn over all the resamples, which a large suite makes fewer of
Score = tuple[float, float]  # a mean cost, and a pass rate
Pair = tuple[Score, Score]  # the code's and the agent's, on one case


class Mix(Struct):
    foreseen: Score
    unforeseen: Score

    def at(self, share: float) -> Score:
        cost, right = (a + share * (b - a) for a, b in zip(self.foreseen, self.unforeseen, strict=True))
        return cost, right

    def per_right(self, share: float) -> float | None:
        cost, right = self.at(share)
        return cost / right if right > 0 else None


class Crossover(Struct):
    """The agent is cheaper per right answer from `share` up to `until`. Both are None if it never is.

    `interval` is a 95% bootstrap interval of `share`, in which None stands for "never". `found` is the part of the
    resamples that had a crossover.
    """

    code: str
    agent: str
    share: float | None
    until: float | None
    interval: tuple[float | None, float | None]
    found: float
    foreseen: int
    unforeseen: int
    mixes: tuple[Mix, Mix]


def crossover(code: str, agent: str, foreseen: Sequence[Pair], unforeseen: Sequence[Pair]) -> Crossover:
    mixes = _mixes(foreseen, unforeseen)
    share, until = cheaper_between(*mixes) or (None, None)
    rng, starts = random.Random(0), []
    for _ in range(max(200, min(RESAMPLES, _DRAWS // (len(foreseen) + len(unforeseen))))):
        drawn = (rng.choices(group, k=len(group)) for group in (foreseen, unforeseen))
        starts.append((cheaper_between(*_mixes(*drawn)) or (math.inf,))[0])
    starts.sort()
    low, high = (end if end < math.inf else None for end in (percentile(starts, 0.025), percentile(starts, 0.975)))
    found = fmean(start < math.inf for start in starts)
    return Crossover(code, agent, share, until, (low, high), found, len(foreseen), len(unforeseen), mixes)


def _mixes(foreseen: Sequence[Pair], unforeseen: Sequence[Pair]) -> tuple[Mix, Mix]:
    def mean(pairs: Sequence[Pair], side: int) -> Score:
        return fmean([pair[side][0] for pair in pairs]), fmean([pair[side][1] for pair in pairs])

    return Mix(mean(foreseen, 0), mean(unforeseen, 0)), Mix(mean(foreseen, 1), mean(unforeseen, 1))


def cheaper_between(code: Mix, agent: Mix) -> tuple[float, float] | None:
    """The last range of shares over which the agent is the cheaper."""

    def saving(share: float) -> float:
        """Has the sign of the code's cost per right answer less the agent's, and is finite where they are not."""
        (code_cost, code_right), (agent_cost, agent_right) = code.at(share), agent.at(share)
        ours, theirs = code_cost * agent_right, agent_cost * code_right
        return 0.0 if math.isclose(ours, theirs) else ours - theirs

    def cheaper(share: float) -> bool:
        return saving(share) > 0 or (code.at(share)[1] == 0 < agent.at(share)[1])

    c, middle, end = saving(0), saving(0.5), saving(1)
    a = 2 * (end - 2 * middle + c)
    cuts = sorted({0.0, 1.0, *(root for root in _roots(a, end - c - a, c) if 1e-9 < root < 1 - 1e-9)})
    return next((span for span in reversed(list(pairwise(cuts))) if cheaper(sum(span) / 2)), None)


def _roots(a: float, b: float, c: float) -> list[float]:
    if (square := b * b - 4 * a * c) <= 0:
        return []
    q = -(b + math.copysign(math.sqrt(square), b)) / 2  # this form keeps its precision when `a` is nearly zero
    return [c / q, *([q / a] if a else [])]
