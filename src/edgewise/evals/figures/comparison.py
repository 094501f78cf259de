"""Sets builds side by side, on the cases that all of them have finished. The first is the one to beat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import Struct, structs, to_builtins

from edgewise.evals.figures import stats
from edgewise.evals.figures.crossover import Crossover, Pair, Score, crossover
from edgewise.evals.figures.stats import Estimate
from edgewise.evals.figures.summary import Summary, by_case, known, summarise
from edgewise.evals.results import Trial
from edgewise.models.prices import Price
from edgewise.types.errors import UsageError
from edgewise.types.messages import Tokens

Cases = dict[str, list[Trial]]


class Standing(Struct):
    """Of the cases that it never got right, it gave `no_answer` at all to some, and only `wrong` ones to the rest."""

    summary: Summary
    cost: float  # of a trial, in the comparison's unit
    per_right: float | None
    no_answer: list[str]
    wrong: list[str]


class Contrast(Struct):
    """`build` less `against`, case by case. `p` is two-sided, and is not adjusted for the number of contrasts."""

    build: str
    against: str
    difference: Estimate
    p: float
    wins: int
    losses: int
    extra_cost: float
    break_even: float | None  # what a wrong answer has to cost for `build` to be worth its extra cost


class Handover(Struct):
    """Code first, and the agent for the rest, put together from the trials of each.

    It hands over when the code gives no answer, or with `by_label` whenever the case is unforeseen, which takes a
    router that never errs. `share` is the part of the trials that reach the agent.
    """

    code: str
    agent: str
    by_label: bool
    share: float
    standing: Standing


class RuleWorth(Struct):
    """`contrast` is the build with the rule less the build without it, which is not run if the rule never refused."""

    build: str
    rule: str
    refusals: int
    trials: int
    contrast: Contrast | None
    verdict: str


def without(build: str, rule: str) -> str:
    return f"{build} without {rule}"


@dataclass
class Comparison:
    """`price` puts a price on recorded tokens. `miss_usd` is what a wrong or missing answer costs you."""

    name: str
    trials: Mapping[str, Sequence[Trial]]
    dropped: Mapping[str, Sequence[Trial]] = field(default_factory=dict)  # by the names that `without` gives
    price: Price | None = None
    miss_usd: float = 0
    path: Path | None = None
    unfinished: int = 0
    stopped: str = ""

    def __post_init__(self) -> None:
        groups = {name: self._scored(trials) for name, trials in self.trials.items()}
        self.first, *self.others = groups
        self.cases = [case for case in groups[self.first] if all(case in group for group in groups.values())]
        if not self.cases:
            raise UsageError(f"No case has a verdict in every build. {self.stopped}".strip())
        self.left_out = len({trial.case for trials in self.trials.values() for trial in trials}) - len(self.cases)
        self._groups = {name: {case: group[case] for case in self.cases} for name, group in groups.items()}
        every = [trial for group in self._groups.values() for trials in group.values() for trial in trials]
        dollars = [trial.usd for trial in every]
        priced = None not in dollars and (any(dollars) or self.miss_usd > 0)
        if self.miss_usd and not priced:
            raise UsageError("The cost of a miss is in dollars, and these runs have no price. Give one with --price.")
        self.unit = "usd" if priced else "tokens" if all(trial.tokens is not None for trial in every) else "calls"
        self.labelled = any(trial.unforeseen is not None for trial in every)

    def _scored(self, trials: Sequence[Trial]) -> Cases:
        def priced(trial: Trial) -> Trial:
            if self.price is None or trial.input_tokens is None or trial.output_tokens is None:
                return trial
            return structs.replace(trial, usd=self.price.cost(Tokens(trial.input_tokens, trial.output_tokens)))

        return by_case(priced(trial) for trial in trials if trial.passed is not None)

    @cached_property
    def unforeseen(self) -> set[str]:
        """As the cases are marked. If none is, those that the first build never gets right stand in."""
        if self.labelled:
            return {c for c in self.cases if any(t.unforeseen for group in self._groups.values() for t in group[c])}
        return {case for case, trials in self._groups[self.first].items() if not any(known(trials, "passed"))}

    @cached_property
    def standings(self) -> dict[str, Standing]:
        return {name: self._standing(group) for name, group in self._groups.items()}

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return [self.contrast(other, self.first) for other in self.others]

    @cached_property
    def crossovers(self) -> list[Crossover]:
        return [found for other in self.others if (found := self.crossover(self.first, other))]

    @cached_property
    def handovers(self) -> list[Handover]:
        ways = (False, True) if self.labelled else (False,)
        return [self.handover(self.first, other, by_label) for other in self.others for by_label in ways]

    @cached_property
    def rules(self) -> list[RuleWorth]:
        found = []
        for build, trials in self.trials.items():
            for rule in dict.fromkeys(rule for trial in trials for rule in trial.rules):
                refusals = sum(trial.rules.get(rule, 0) for trial in trials)
                rest = self._scored(self.dropped.get(without(build, rule), ()))
                contrast = self._contrast(build, without(build, rule), self._groups[build], rest)
                found.append(RuleWorth(build, rule, refusals, len(trials), contrast, _verdict(refusals, contrast)))
        return found

    def contrast(self, build: str, against: str) -> Contrast:
        found = self._contrast(build, against, self._groups[build], self._groups[against])
        assert found
        return found

    def crossover(self, code: str, agent: str) -> Crossover | None:
        """None unless there are cases of both kinds."""
        kinds: tuple[list[Pair], list[Pair]] = [], []
        for case in self.cases:
            pair = self._score(self._groups[code][case]), self._score(self._groups[agent][case])
            kinds[case in self.unforeseen].append(pair)
        return crossover(code, agent, *kinds) if all(kinds) else None

    def handover(self, code: str, agent: str, by_label: bool = False) -> Handover:
        joined: Cases = {}
        shares = []
        for case in self.cases:
            pairs = list(zip(self._groups[code][case], cycle(self._groups[agent][case])))
            if by_label:
                joined[case] = self._groups[agent if case in self.unforeseen else code][case]
            else:
                joined[case] = [first if first.answered else _then(first, second) for first, second in pairs]
            shares.append(case in self.unforeseen if by_label else fmean(not first.answered for first, _ in pairs))
        return Handover(code, agent, by_label, fmean(shares), self._standing(joined))

    def _score(self, trials: Sequence[Trial], misses: bool = True) -> Score:
        right = fmean(known(trials, "passed"))
        return fmean(known(trials, self.unit) or [0]) + misses * self.miss_usd * (1 - right), right

    def _standing(self, cases: Cases) -> Standing:
        cost, right = map(fmean, zip(*map(self._score, cases.values()), strict=True))
        never = {case: trials for case, trials in cases.items() if not any(known(trials, "passed"))}
        wrong = [case for case, trials in never.items() if any(trial.answered for trial in trials)]
        silent = [case for case, trials in never.items() if not any(trial.answered for trial in trials)]
        summary = summarise([trial for trials in cases.values() for trial in trials])
        return Standing(summary, cost, cost / right if right else None, silent, wrong)

    def _contrast(self, build: str, against: str, ours: Cases, theirs: Cases) -> Contrast | None:
        pairs = [(self._score(ours[c], False), self._score(theirs[c], False)) for c in ours if c in theirs]
        if not pairs:
            return None
        changes = [mine[1] - other[1] for mine, other in pairs]
        gain, extra = stats.difference(changes), fmean(mine[0] - other[0] for mine, other in pairs)
        wins, losses = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
        break_even = max(0.0, extra / gain.value) if gain.value > 1e-12 else None
        return Contrast(build, against, gain, stats.paired_p(changes), wins, losses, extra, break_even)

    def to_json(self) -> dict[str, Any]:
        def plain(standing: Standing) -> dict[str, Any]:
            cannot = {"no_answer": standing.no_answer, "wrong": standing.wrong}
            return standing.summary.to_json() | {"per_right_answer": standing.per_right, "cannot_handle": cannot}

        document: dict[str, Any] = to_builtins(
            {
                "name": self.name,
                "cases": len(self.cases),
                "left_out": self.left_out,
                "unfinished": self.unfinished,
                "unit": self.unit,
                "miss_usd": self.miss_usd,
                "builds": {name: plain(standing) for name, standing in self.standings.items()},
                "paired": self.contrasts,
                "unforeseen": {"labelled": self.labelled, "cases": [c for c in self.cases if c in self.unforeseen]},
                "crossovers": self.crossovers,
                "code_first": [structs.asdict(each) | {"standing": plain(each.standing)} for each in self.handovers],
                "rules": self.rules,
                "results": self.path and str(self.path),
            }
        )
        return document


def _then(first: Trial, second: Trial) -> Trial:
    """The second's verdict, at the cost of both."""
    sums = {}
    for name in ("calls", "input_tokens", "output_tokens", "usd", "seconds", "tools"):
        one, other = getattr(first, name), getattr(second, name)
        sums[name] = None if one is None or other is None else one + other
    return structs.replace(second, **sums)


def _verdict(refusals: int, contrast: Contrast | None) -> str:
    if not refusals:
        return "never refused"
    if contrast is None:
        return "not dropped"
    if contrast.p > stats.ALPHA:
        return "no clear effect"
    return "earns its place" if contrast.difference.value > 0 else "does harm"
