"""Scores each run of a trace file as a trial."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from edgewise.evals.lines import BadLine, FilePath
from edgewise.evals.results import Trial
from edgewise.evals.scoring import trajectory
from edgewise.evals.scoring.checks import Problem
from edgewise.evals.stored import trial_id
from edgewise.evals.suites.cases import Case, Suite
from edgewise.evals.suites.spelling import never_called
from edgewise.evals.traces import Trace, read_traces
from edgewise.evals.trial import CAP, Unfinished, score
from edgewise.runtime.limits import Limits, Meter
from edgewise.types.errors import EdgewiseError, UsageError

_RECORDED = Problem("recorded", "the trace says that it failed")


@dataclass
class Scored:
    """`missing` are the suite's cases that have no run, and `never_called` the tools that it checks to no effect."""

    trials: list[Trial]
    missing: list[str]
    never_called: list[str]


async def score_file(
    path: FilePath, build: str, suite: Suite, bad: list[BadLine] | None = None, max_usd: float | None = None
) -> Scored:
    cases, counts, trials = {case.id: case for case in suite.cases}, Counter[str](), []
    called: defaultdict[str, set[str]] = defaultdict(set)
    cap = None if Limits(usd=max_usd).usd is None else Meter("usd", max_usd or 0, "the cap on the judge", CAP)
    judged = any(each.judge for each in (suite.expect, *suite.cases))
    if judged and bad is None:  # so that a bad line is found before anything is paid for
        sum(1 for _ in read_traces(path))
    for trace in read_traces(path, bad):
        counts[trace.case] += 1
        trial = Trial(build=build, case=trace.case, trial=counts[trace.case], passed=None)
        await _score(trial, trace, cases.get(trace.case), suite, cap)
        trials.append(trial)
        for call in trace.calls:
            called[call.name].update(call.args or ())
    if not trials:
        raise UsageError(f"{path} has no runs to score.")
    if cases and cases.keys().isdisjoint(counts):
        raise UsageError(f"No run in {path} is of a case of {suite.name}. Its first is of the case {trials[0].case!r}.")
    return Scored(trials, [case for case in cases if case not in counts], never_called(suite, called))


async def _score(trial: Trial, trace: Trace, case: Case | None, suite: Suite, cap: Meter | None) -> None:
    expectations = [suite.expect] * suite.expect.expects_anything + ([case] if case else [])
    judge, criteria = suite.judge_model or suite.model, [each.judge for each in expectations]
    # A verdict is found again by what it was about, so scoring the same runs again pays for none twice.
    about = _digest(repr((trace.turns, criteria, judge))) if judge and any(criteria) else None
    id = trial_id(about[:8], about[8:]) if about else None
    try:
        await score(trial, trajectory.of_trace(trace), expectations, judge, id, cap)
    except Unfinished as stop:
        raise EdgewiseError(f"The judge stopped at line {trace.line}: {stop}") from None
    if trace.passed is False:
        trial.passed, trial.problems = False, (*trial.problems, _RECORDED)
    elif not any(each.expects_anything for each in expectations):
        trial.passed = trace.passed
    system = "\n".join(turn.text for turn in trace.turns if turn.role == "system")
    trial.prompt, trial.unforeseen = system and _digest(system)[:12], case.unforeseen if case else None
    trial.models, trial.run = (trace.model,) if trace.model else (), f"line {trace.line}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
