"""Intervals and tests. Trials of one case are alike, so the case, never the trial, is the unit of an interval."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean

from msgspec import Struct

ALPHA = 0.05  # the chance of a false alarm
_Z = NormalDist().inv_cdf(0.975)
_T = (12.706, 4.303, 3.182, 2.776)  # for 1 to 4 degrees of freedom, where the series in `_t` is poor
_EXACT_WORK = 2_000_000  # steps of an exact test, past which the normal approximation is close
Stratum = tuple[Sequence[int], Sequence[int]]


class Estimate(Struct, frozen=True):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class Spread(Struct, frozen=True):
    """`mean` weighs each case alike, and `interval` is its 95% interval. The percentiles are of the `n` trials."""

    n: int
    mean: float
    interval: tuple[float, float] | None
    median: float
    p95: float
    p99: float
    worst: float
    total: float


def pass_k(passed: int, trials: int, k: int) -> float:
    """The chance that k trials of a case all pass, estimated without bias."""
    return math.comb(passed, k) / math.comb(trials, k)


def rate(cases: Sequence[float]) -> Estimate:
    """The mean of one share for each case, with Wilson's interval at the effective number of cases.

    Shares between 0 and 1 vary less than passes and fails do, which makes each case worth more than one coin toss.
    """
    n, mean = len(cases), fmean(cases)
    most = mean * (1 - mean)
    # One imagined case of the widest kind keeps a few cases that happen to agree from giving a narrow interval.
    dispersion = (math.fsum((share - mean) ** 2 for share in cases) / most + 1) / (n + 1) if most > 1e-12 else 1
    z = _Z + (_t(n) - _Z) * (1 - dispersion)
    slack = z * z * dispersion / n
    centre, half = mean + slack / 2, math.sqrt(slack * (most + slack / 4))
    low, high = (centre - half) / (1 + slack), (centre + half) / (1 + slack)
    return Estimate(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)))


def difference(cases: Sequence[float]) -> Estimate:
    """The mean of one difference of shares for each case."""
    halved = rate([(change + 1) / 2 for change in cases])
    return Estimate(fmean(cases), 2 * halved.low - 1, 2 * halved.high - 1)


def spread(cases: Iterable[Sequence[float]]) -> Spread | None:
    groups = [group for group in cases if group]
    values = sorted(value for group in groups for value in group)
    if not values:
        return None
    means = [fmean(group) for group in groups]
    median = (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2
    tail = percentile(values, 0.95), percentile(values, 0.99), values[-1]
    return Spread(len(values), fmean(means), _mean_interval(means), median, *tail, math.fsum(values))


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a value that occurred. With under 100 values, p99 is the worst."""
    return ordered[max(0, math.ceil(round(share * len(ordered), 9)) - 1)]


def _mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval, with Willink's correction for the long tail that costs have."""
    n, mean = len(values), fmean(values)
    if n < 2:
        return None
    deviation = math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (n - 1))
    if deviation <= 1e-12 * mean:
        return mean, mean
    skew = n * math.fsum(((value - mean) / deviation) ** 3 for value in values) / max(1, (n - 1) * (n - 2))
    a = skew / (6 * math.sqrt(n))

    def end(t: float) -> float:
        corrected = (math.cbrt(1 + 6 * a * (t - a)) - 1) / (2 * a) if abs(a) > 1e-9 else t
        return max(0.0, mean - corrected * deviation / math.sqrt(n))

    return end(_t(n - 1)), end(-_t(n - 1))


def _t(freedom: int) -> float:
    """The 97.5th percentile of Student's t, by the Cornish-Fisher series."""
    if freedom <= len(_T):
        return _T[freedom - 1]
    z = _Z
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def paired_p(differences: Sequence[float]) -> float:
    """Two-sided p of the sign-flip test on one difference for each case. For passes and fails it is McNemar's."""
    pairs = [([0], [round(change * 840)]) for change in differences]  # 840 keeps shares of up to 8 trials whole
    return min(1.0, 2 * min(rise_p(pairs), rise_p([(after, before) for before, after in pairs])))


def ranked(before: Sequence[float], after: Sequence[float]) -> Stratum:
    """Both samples as ranks, doubled so that ties stay whole. Of two values, one is ranked 0 and the other 1."""
    counts = Counter([*before, *after])
    ranks: dict[float, int] = {}
    below = 0
    for value in sorted(counts):
        ranks[value] = 2 * below + counts[value] if len(counts) > 2 else len(ranks)
        below += counts[value]
    return [ranks[value] for value in before], [ranks[value] for value in after]


def rise_p(strata: Iterable[Stratum]) -> float:
    """How likely so high a total `after` is, if within each (before, after) pair the labels mean nothing."""
    varied = [(before, after) for before, after in strata if before and after and len({*before, *after}) > 1]
    observed = sum(sum(after) for _, after in varied)
    totals, work = {0: 1.0}, 0
    for before, after in varied:
        pool = [*before, *after]
        reach = len(after) * (max(pool) - min(pool)) + 1
        work += len(pool) * len(after) * min(reach, 2 ** len(pool))
        if work <= _EXACT_WORK:
            sums = _subset_sums(pool, len(after))
            work += len(totals) * len(sums)
        if work > _EXACT_WORK:
            return _normal_p(varied, observed)
        grown: defaultdict[int, float] = defaultdict(float)
        for total, chance in totals.items():
            for part, share in sums.items():
                grown[total + part] += chance * share
        totals = grown
    return min(1.0, math.fsum(chance for total, chance in totals.items() if total >= observed))


def _subset_sums(pool: Sequence[int], size: int) -> dict[int, float]:
    ways: list[Counter[int]] = [Counter({0: 1}), *(Counter() for _ in range(size))]
    for value in pool:
        for taken in range(size, 0, -1):
            for total, count in ways[taken - 1].items():
                ways[taken][total + value] += count
    return {total: count / math.comb(len(pool), size) for total, count in ways[size].items()}


def _normal_p(strata: Sequence[Stratum], observed: int) -> float:
    expected, variance, step = 0.0, 0.0, 0
    for before, after in strata:
        pool = [*before, *after]
        mean = fmean(pool)
        expected += len(after) * mean
        variance += len(before) * len(after) / (len(pool) - 1) * fmean((value - mean) ** 2 for value in pool)
        step = math.gcd(step, *(value - pool[0] for value in pool))
    return math.erfc((observed - step / 2 - expected) / math.sqrt(2 * variance)) / 2
