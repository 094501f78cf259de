import math
import random
from itertools import combinations
from statistics import fmean

import pytest

from benchmarks.eval_coverage import WORLDS, alarms, coverage
from edgewise.evals import Trial
from edgewise.evals.figures import stats
from edgewise.evals.figures.baseline import against
from edgewise.evals.figures.crossover import Mix, cheaper_between


def test_pass_k_is_the_share_of_subsets_that_all_pass():
    trials = [1, 1, 1, 0, 0]
    for k in range(1, 6):
        assert stats.pass_k(3, 5, k) == pytest.approx(fmean(map(all, combinations(trials, k))))


def test_one_trial_a_case_gives_wilsons_interval():
    found = stats.rate([1] * 8 + [0] * 2)
    assert (found.low, found.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert stats.rate([1] * 10).low == pytest.approx(0.7225, abs=1e-4)


def test_intervals_cover_the_truth_where_ignoring_the_cases_does_not():
    found = coverage(random.Random(7), *WORLDS["all or nothing"], cases=30, trials=4, repeats=600)
    assert found.pop("ignoring cases") < 0.85
    assert all(0.91 < share < 0.99 for share in found.values()), found


def test_percentiles():
    found = stats.spread([[value] for value in range(1, 201)])
    assert (found.mean, found.median, found.p95, found.p99, found.worst) == (100.5, 100.5, 190, 198, 200)
    assert found.interval == pytest.approx((92.43, 108.57), abs=0.01)


def test_the_paired_test_is_mcnemars_for_passes_and_fails():
    assert stats.paired_p([1] * 8 + [-1] + [0] * 30) == pytest.approx(2 * 10 / 512)
    assert stats.paired_p([0, 0]) == 1


def test_one_stratum_gives_fishers_test():
    assert stats.rise_p([([0, 0, 0, 1], [1, 1, 1, 0])]) == pytest.approx(17 / 70)


def test_the_approximation_for_large_suites_is_close_to_the_exact_test():
    exact = sum(math.comb(3000, k) for k in range(1550, 3001)) / 2**3000
    assert stats.rise_p([([0], [1])] * 1550 + [([1], [0])] * 1450) == pytest.approx(exact, rel=0.01)


def test_noise_seldom_fails_a_baseline_and_a_real_drop_mostly_does():
    assert alarms(random.Random(3), 40, lambda _, chance: chance, 0) <= 0.1
    assert alarms(random.Random(3), 10, lambda _, chance: 0.7 * chance, 0) >= 0.9


def trials(passes, of, usd=1.0):
    return [
        Trial(build="b", case=str(case), trial=n, passed=n < count, usd=usd)
        for case, count in enumerate(passes)
        for n in range(of)
    ]


def test_one_flip_is_chance_but_one_broken_case_is_not():
    verdict = against(trials([1] * 20, 1), trials([0] + [1] * 19, 1))
    assert not verdict.regressions and verdict.worse == ["0"]
    verdict = against(trials([10] + [5] * 40, 10), trials([0] + [5] * 40, 10))
    assert [change.measure for change in verdict.regressions] == ["pass rate of 0"]


def test_cost_may_drift_a_little():
    assert not against(trials([3] * 20, 3), trials([3] * 20, 3, usd=1.05)).regressions
    assert against(trials([3] * 20, 3), trials([3] * 20, 3, usd=1.2)).regressions


def test_the_crossover_agrees_with_a_search():
    rng = random.Random(5)
    for _ in range(300):
        code, agent = (Mix(*((rng.uniform(0.1, 3), rng.uniform(0.05, 1)) for _ in "fu")) for _ in "ca")
        cheaper = [step / 500 for step in range(501) if agent.per_right(step / 500) < code.per_right(step / 500)]
        span = cheaper_between(code, agent)
        if span and span[1] - span[0] > 0.002:
            assert cheaper[-1] == pytest.approx(span[1], abs=0.002)
            assert any(abs(at - span[0]) <= 0.002 for at in cheaper)
            assert span[0] == 0 or agent.per_right(span[0]) == pytest.approx(code.per_right(span[0]))
        elif not span:
            assert not cheaper
