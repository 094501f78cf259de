"""`evaluate` runs a suite, `score_traces` scores runs recorded elsewhere, and both give a `Report`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from edgewise.evals.figures import baseline as baselines
from edgewise.evals.figures.baseline import Verdict
from edgewise.evals.figures.summary import Summary, summarise
from edgewise.evals.lines import BadLine, FilePath
from edgewise.evals.results import Results, Trial, results_at
from edgewise.evals.runner import Runner
from edgewise.evals.suites.cases import Suite
from edgewise.evals.suites.spelling import require_real_tools
from edgewise.evals.trace_trials import score_file
from edgewise.types.errors import UsageError

_SHOWN = 10


@dataclass
class Report:
    """It is `ok` if every trial ran, nothing regressed against a baseline, and pass^1 reaches `min_pass`.

    Of a trace file: `missing` are the suite's cases that have no run in it. `never_called` are tools that the suite
    checks and that no run calls, so that nothing shows them to be spelt right.
    """

    name: str
    trials: list[Trial]
    min_pass: float | None = None
    baseline: Verdict | None = None
    path: Path | None = None
    unfinished: int = 0
    stopped: str = ""
    bad_lines: list[BadLine] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    never_called: list[str] = field(default_factory=list)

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
        if self.missing:
            found.append(
                f"The file has no run of {len(self.missing)} of the suite's cases: {', '.join(self.missing[:_SHOWN])}."
            )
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
        head |= {"missing": self.missing, "never_called": self.never_called}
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
    await require_real_tools(suite)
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
    """Score a trace file by its own verdicts and, with a `suite`, by what that expects of each case too.

    If the suite expects anything, every run has to pass, as in `evaluate`.
    """
    suite = suite or Suite()
    before, results, bad = _baseline(baseline, "traces"), results_at(out, None), list[BadLine]()
    scored = await score_file(path, "traces", suite, bad if skip_bad_lines else None, max_usd)
    results.add(*scored.trials)
    min_pass = 1.0 if suite.min_pass is None and suite.expects_anything and not before else suite.min_pass
    verdict = baselines.against(before, scored.trials) if before else None
    report = Report(Path(path).name, scored.trials, min_pass, verdict, results.path)
    report.bad_lines, report.missing, report.never_called = bad, scored.missing, scored.never_called
    return report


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
