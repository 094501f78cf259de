"""`evaluate` runs a suite, `score_traces` scores runs recorded elsewhere, and both give a `Report`."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from edgewise.evals.figures import baseline as baselines
from edgewise.evals.figures.baseline import Verdict
from edgewise.evals.figures.summary import Summary, summarise
from edgewise.evals.lines import BadLine
from edgewise.evals.results import Results, Trial
from edgewise.evals.runner import FilePath, Runner, results_at
from edgewise.evals.scoring import trajectory
from edgewise.evals.scoring.checks import Problem
from edgewise.evals.suites.cases import Expect, Suite
from edgewise.evals.traces import Trace, read_traces
from edgewise.evals.trial import CAP, Unfinished, score
from edgewise.runtime.limits import Limits, Meter
from edgewise.types.errors import EdgewiseError, UsageError

_SHOWN = 10
_RECORDED = Problem("recorded", "the trace says that it failed")


@dataclass
class Report:
    """It is `ok` if every trial ran, nothing regressed against a baseline, and pass^1 reaches `min_pass`."""

    name: str
    trials: list[Trial]
    min_pass: float | None = None
    baseline: Verdict | None = None
    path: Path | None = None
    unfinished: int = 0
    stopped: str = ""
    bad_lines: list[BadLine] = field(default_factory=list)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.trials)

    @property
    def pass_k(self) -> dict[int, float]:
        return {k: estimate.value for k, estimate in self.summary.pass_k.items()}

    @property
    def failures(self) -> list[str]:
        """Why it is not ok."""
        found = [f"{self.unfinished} trials did not finish. {self.stopped}"] if self.unfinished else []
        if self.min_pass and round(rate := self.pass_k.get(1, 0.0), 12) < self.min_pass and not self.unfinished:
            found.append(f"pass^1 is {rate:.3f}, and must be at least {self.min_pass:g}.")
        for change in self.baseline.regressions if self.baseline else ():
            move = f"from {change.before:.4g} to {change.after:.4g}"
            found.append(f"Regression: {change.measure} went {move} (p = {change.p:.2g}).")
        return found

    @property
    def ok(self) -> bool:
        return not self.failures

    def assert_ok(self) -> None:
        """For pytest: raise an `AssertionError` that names the failing cases."""
        __tracebackhide__ = True
        if failures := self.failures:
            failed = [case for case in self.summary.cases if case.passed < case.trials][:_SHOWN]
            lines = [f"  {c.case}: passed {c.passed} of {c.trials}; {'; '.join(c.problems[:3])}" for c in failed]
            raise AssertionError("\n".join([f"{self.name}: {' '.join(failures)}", *lines]))

    def to_json(self) -> dict[str, Any]:
        head = {"name": self.name, "ok": self.ok, "failures": self.failures, "unfinished": self.unfinished}
        tail = {"baseline": self.baseline, "bad_lines": self.bad_lines, "results": self.path and str(self.path)}
        document: dict[str, Any] = head | self.summary.to_json() | to_builtins(tail)
        return document


async def evaluate(
    suite: Suite,
    *,
    baseline: FilePath | None = None,
    out: FilePath | None = None,
    resume: FilePath | None = None,
    concurrency: int | None = None,
    max_usd: float | None = None,
    on_trial: Callable[[Trial], None] | None = None,
) -> Report:
    """Run each case `suite.trials` times. With no `baseline` and no `suite.min_pass`, every trial has to pass.

    Args:
        baseline: An earlier results file to test against.
        out: A new results file, to which each trial is added as it ends.
        resume: A results file whose missing trials are to be run.
        max_usd: The most that all the trials and the judge may cost, those before a resume included.
    """
    builds = suite.all_builds()
    if len(builds) != 1:
        hint = (
            f"Choose one of {', '.join(builds)} with --build, or compare them." if builds else "Name one with --flow."
        )
        raise UsageError(f"An eval runs one flow, and {suite.name} has {len(builds)}. {hint}")
    [name] = builds
    before = _baseline(baseline, name, {case.id for case in suite.cases})
    runner = Runner(suite, results_at(out, resume), concurrency, max_usd, on_trial)
    trials = (await runner.run(builds))[name]
    min_pass = 1.0 if suite.min_pass is None and not before else suite.min_pass
    verdict = baselines.against(before, trials) if before and not runner.unfinished else None
    return Report(suite.name, trials, min_pass, verdict, runner.results.path, runner.unfinished, runner.stopped)


async def score_traces(
    path: FilePath,
    suite: Suite | None = None,
    *,
    baseline: FilePath | None = None,
    out: FilePath | None = None,
    skip_bad_lines: bool = False,
    max_usd: float | None = None,
) -> Report:
    """Score a trace file by its own verdicts and, with a `suite`, by what that expects of each case too."""
    suite = suite or Suite()
    before, results, bad = _baseline(baseline, "traces"), results_at(out, None), list[BadLine]()
    trials = await trials_of(path, "traces", suite, bad if skip_bad_lines else None, max_usd)
    results.add(*trials)
    verdict = baselines.against(before, trials) if before else None
    return Report(Path(path).name, trials, suite.min_pass, verdict, results.path, bad_lines=bad)


async def trials_of(
    path: FilePath, build: str, suite: Suite, bad: list[BadLine] | None = None, max_usd: float | None = None
) -> list[Trial]:
    cases, counts, trials = {case.id: case for case in suite.cases}, Counter[str](), []
    cap = None if Limits(usd=max_usd).usd is None else Meter("usd", max_usd or 0, "the cap on the judge", CAP)
    judged = any(each.judge for each in (suite.expect, *suite.cases))
    if judged and bad is None:  # so that a bad line is found before anything is paid for
        sum(1 for _ in read_traces(path))
    for trace in read_traces(path, bad):
        counts[trace.case] += 1
        case = cases.get(trace.case)
        trial = Trial(build=build, case=trace.case, trial=counts[trace.case], passed=None)
        expectations = [suite.expect] * bool(suite.expect.model_fields_set) + ([case] if case else [])
        trial.unforeseen = case.unforeseen if case else None
        await _score(trial, trace, expectations, suite, cap)
        trials.append(trial)
    if not trials:
        raise UsageError(f"{path} has no runs to score.")
    if cases and cases.keys().isdisjoint(counts):
        raise UsageError(f"No run in {path} is of a case of {suite.name}. Its first is of the case {trials[0].case!r}.")
    return trials


async def _score(trial: Trial, trace: Trace, expectations: list[Expect], suite: Suite, cap: Meter | None) -> None:
    judge = suite.judge_model or suite.model
    # A verdict is found again by what it was about, so scoring the same runs again pays for none twice.
    about = (
        repr((trace.turns, [each.judge for each in expectations], judge)) if any(e.judge for e in expectations) else ""
    )
    id = f"eval-{hashlib.sha256(about.encode()).hexdigest()[:20]}" if about and judge else None
    try:
        await score(trial, trajectory.of_trace(trace), expectations, judge, id, cap)
    except Unfinished as stop:
        raise EdgewiseError(f"The judge stopped at line {trace.line}: {stop}") from None
    if trace.passed is False:
        trial.passed, trial.problems = False, (*trial.problems, _RECORDED)
    elif not any(each.expects_anything for each in expectations):
        trial.passed = trace.passed
    system = "\n".join(turn.text for turn in trace.turns if turn.role == "system")
    trial.prompt = system and hashlib.sha256(system.encode()).hexdigest()[:12]
    trial.models, trial.run = (trace.model,) if trace.model else (), f"line {trace.line}"


def _baseline(path: FilePath | None, build: str, cases: set[str] | None = None) -> list[Trial]:
    if path is None:
        return []
    trials = list(Results.read(path).trials.values())
    builds = dict.fromkeys(trial.build for trial in trials)
    if len(builds) > 1 and build not in builds:
        raise UsageError(f"{path} has the builds {', '.join(builds)}, and none called {build}.")
    trials = [trial for trial in trials if len(builds) == 1 or trial.build == build]
    if not any(cases is None or trial.case in cases for trial in trials):
        raise UsageError(f"The baseline {path} has none of these cases. Check that it is from the same suite.")
    return trials
