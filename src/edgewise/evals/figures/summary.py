"""The figures of one build."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, to_builtins

from edgewise.evals.figures import stats
from edgewise.evals.figures.stats import Estimate, Spread
from edgewise.evals.results import Trial

MAX_K = 32
MEASURES = ("usd", "seconds", "tokens", "calls", "tool_calls")


class CaseResult(Struct):
    case: str
    passed: int
    trials: int
    problems: list[str]  # each distinct one once


class Summary(Struct):
    """`trials` counts those with a verdict, and `unscored` the rest. pass^k rests on the `cases_k` that have k."""

    trials: int
    passed: int
    unscored: int
    judged: int  # trials whose verdict rests on a model's opinion
    judge_usd: float
    pass_k: dict[int, Estimate]
    cases_k: dict[int, int]
    spreads: dict[str, Spread | None]
    cases: list[CaseResult]
    models: list[str]
    prompts: list[str]
    commits: list[str]

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = to_builtins(self, str_keys=True)
        spreads, by_case = document.pop("spreads"), document.pop("cases")
        return document | {
            "cases": len(by_case),
            "pass_k": {str(k): each.value for k, each in self.pass_k.items()},
            "intervals": {str(k): [each.low, each.high] for k, each in self.pass_k.items()},
            "cost": spreads.pop("usd"),
            "latency": spreads.pop("seconds"),
            **spreads,
            "by_case": by_case,
        }


def by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.case, []).append(trial)
    return groups


def known(trials: Iterable[Trial], measure: str) -> list[float]:
    return [value for trial in trials if (value := getattr(trial, measure)) is not None]


def summarise(trials: list[Trial]) -> Summary:
    groups = by_case(trials)
    cases = [_result(case, group) for case, group in groups.items()]
    most = min(MAX_K, max((case.trials for case in cases), default=0))
    shares = {
        k: [stats.pass_k(case.passed, case.trials, k) for case in cases if case.trials >= k] for k in range(1, most + 1)
    }
    return Summary(
        trials=sum(case.trials for case in cases),
        passed=sum(case.passed for case in cases),
        unscored=sum(trial.passed is None for trial in trials),
        judged=sum(trial.judged for trial in trials),
        judge_usd=sum(trial.judge_usd for trial in trials),
        pass_k={k: stats.rate(each) for k, each in shares.items()},
        cases_k={k: len(each) for k, each in shares.items()},
        spreads={measure: stats.spread(known(group, measure) for group in groups.values()) for measure in MEASURES},
        cases=cases,
        models=sorted({model for trial in trials for model in trial.models}),
        prompts=sorted({part for trial in trials for part in trial.prompt.split("+") if part}),
        commits=sorted({trial.commit for trial in trials if trial.commit}),
    )


def _result(case: str, trials: list[Trial]) -> CaseResult:
    marked = {"judge": "model judge"}
    problems = (f"{marked.get(each.kind, each.kind)}: {each.text}" for trial in trials for each in trial.problems)
    verdicts = known(trials, "passed")
    return CaseResult(case, int(sum(verdicts)), len(verdicts), list(dict.fromkeys(problems)))
