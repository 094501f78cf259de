"""Runs one build on one case, and scores the run."""

import hashlib
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import json
from pydantic_core import to_jsonable_python

from edgewise.agent.rule import WAIVER, Rule
from edgewise.evals import stored
from edgewise.evals.results import Trial
from edgewise.evals.scoring import checks, trajectory
from edgewise.evals.scoring.checks import Problem
from edgewise.evals.scoring.judge import judge
from edgewise.evals.scoring.trajectory import Trajectory
from edgewise.evals.suites.cases import Build, Case, Expect, Suite
from edgewise.journal import records as r
from edgewise.models.model import Model
from edgewise.runtime import control
from edgewise.runtime.function import Function
from edgewise.runtime.limits import Meter
from edgewise.runtime.run import Run
from edgewise.runtime.runnable import Runnable
from edgewise.types import errors
from edgewise.types.messages import Usage

CAP = "eval"  # the scope that the shared dollar cap reports
ANSWER_CHARS = 400
# These say nothing about the build, so they are never scored.
_TRANSIENT = (errors.RateLimited, errors.Unavailable, errors.ReplyLost)
_FATAL = (errors.UsageError, errors.AccessDenied, errors.StoreError)
_THE_BUILDS_OWN = (errors.InvalidArguments, errors.NotStorable)


class Unfinished(Exception):
    """The dollar cap or a fault of the provider stopped a run. It is `spoilt` if the flow went on regardless."""

    def __init__(self, run: Run[Any], capped: bool) -> None:
        super().__init__(str(run.error or "The dollar cap is reached."))
        self.run, self.capped, self.spoilt = run, capped, not run.error or control.is_over(run)


async def run_trial(
    suite: Suite, name: str, build: Build, case: Case, number: int, id: str | None = None, cap: Meter | None = None
) -> Trial:
    """With an `id`, the same trial again resumes its run. Raises `Unfinished`."""
    trial = Trial(build=name, case=case.id, trial=number, passed=False, unforeseen=case.unforeseen)
    trial.commit, trial.setup = commit_of(build.flow), setup_of(suite, build, case)
    id = id or stored.trial_id()
    flow = build.flow.using(id=id, model=build.model, deps=case.deps, principal=case.principal).with_options(budget=cap)
    consulted: dict[str, int] = {}

    def waived(rule: Rule) -> bool:
        consulted[rule.description] = 0
        return rule.description == build.without

    prompt = case.input if isinstance(case.input, str) else json.encode(_data(case.input)).decode()
    token = WAIVER.set(waived)
    try:
        run = await _drive(flow, case)
    except errors.InvalidArguments as error:
        run = Run("", "failed", [], Usage(), error=error)
    finally:
        WAIVER.reset(token)
    require_finished(run)
    await score(trial, trajectory.of_run(run, prompt), (suite.expect, case), suite.judge_model or suite.model, id, cap)
    trial.answered = trial.passed or (run.status == "done" and not (build.declines and build.declines(run.output)))
    trial.rules = consulted | Counter(each.rule for each in run.records if isinstance(each, r.Refused) and each.rule)
    trial.models = tuple(sorted({each.model for each in run.records if isinstance(each, r.Sent)}))
    trial.prompt = "+".join(sorted({each.id for each in run.records if isinstance(each, r.Configured)}))
    trial.run = run.id
    return trial


async def score(
    trial: Trial,
    seen: Trajectory,
    expectations: Sequence[Expect],
    judge_model: Model | str | None,
    id: str | None = None,
    cap: Meter | None = None,
) -> None:
    """Fill in `trial` from what was seen. The judge is asked only about a run that passes all else."""
    found = await checks.problems(seen, expectations)
    criteria = [expect.judge for expect in expectations if expect.judge]
    if criteria and not found:
        verdict = await judge(seen, criteria, judge_model, id and f"{id}-judge", cap)
        require_finished(verdict)
        opinion = verdict.result()
        trial.judged, trial.judge_usd = True, verdict.usage.usd or 0
        found += [] if opinion.met else [Problem("judge", opinion.reason)]
    trial.passed, trial.problems = not found, tuple(found)
    trial.answer = "" if seen.data is None else checks.shown(seen.data, ANSWER_CHARS)
    trial.tools, trial.calls = tuple(call.name for call in seen.calls), seen.model_calls
    trial.input_tokens, trial.output_tokens = seen.input_tokens, seen.output_tokens
    trial.usd, trial.seconds = seen.usd, seen.seconds


def require_finished(run: Run[Any]) -> None:
    if isinstance(run.error, _FATAL) and not isinstance(run.error, _THE_BUILDS_OWN):
        raise run.error
    since = max((at for at, each in enumerate(run.records) if isinstance(each, r.Resumed)), default=0)
    failures = [each.error for each in run.records[since:] if isinstance(each, r.Failed | r.Ended) and each.error]
    capped = any(failure.details.get("scope") == CAP for failure in failures)
    if capped or isinstance(run.error, _TRANSIENT):
        raise Unfinished(run, capped)


async def _drive(flow: Runnable[..., Any], case: Case) -> Run[Any]:
    args, kwargs = _arguments(flow, case.input)
    run = await flow.run(*args, **kwargs)
    if waited := stored.before_closing(run):  # the eval stopped before it had stored this trial's score
        return waited
    while run.status == "waiting":
        question = run.questions[0]
        given = {each.id for each in run.records if isinstance(each, r.Answered)}
        asked = {each.id: each.kind for each in run.records if isinstance(each, r.Asked)}
        used = sum(asked[id] != "approval" or case.approve is None for id in given)
        if question.kind == "approval" and case.approve is not None:
            answer = case.approve
        elif used < len(case.answers):
            answer = case.answers[used]
        else:
            await stored.close(run)
            break
        try:
            run = await control.answer_with(flow, question.id, answer, "eval", "")
        except errors.InvalidAnswer:
            await stored.close(run)
            raise
    return run


def _arguments(flow: Runnable[..., Any], given: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    if not isinstance(flow, Function):
        if given is None:
            raise errors.InvalidArguments(f"The case has no input, and {flow.name} needs a prompt.", fields={})
        return [given], {}
    names = flow.parameters.names
    if isinstance(given, dict) and (len(names) != 1 or given.keys() == set(names)):
        return [], given
    if isinstance(given, list | tuple) and len(names) != 1:
        return given, {}
    return ([] if given is None else [given]), {}


def _data(value: Any) -> Any:
    return to_jsonable_python(value, fallback=lambda other: getattr(other, "description", type(other).__name__))


def model_name(build: Build) -> str:
    options = build.flow.options
    return _name(build.model or options.model or options.declared_model)


def _name(model: Model | str | None) -> str:
    return model.name if isinstance(model, Model) else model or os.environ.get("EDGEWISE_MODEL", "")


def setup_of(suite: Suite, build: Build, case: Case) -> str:
    """Changes when a stored trial no longer speaks for this case, on this model and before this judge."""
    parts = [each.model_dump(exclude_unset=True, exclude={"deps", "check", "rules"}) for each in (suite.expect, case)]
    rules = [rule.description for each in (suite.expect, case) for rule in each.rules]
    judges = [_name(suite.judge_model or suite.model)] if suite.expect.judge or case.judge else []
    data = _data([model_name(build), build.flow.name, parts, rules, *judges])
    return hashlib.sha256(json.encode(data, order="sorted")).hexdigest()[:8]


def commit_of(flow: Runnable[..., Any]) -> str:
    entry = flow.entry
    return _commit(os.path.dirname(os.path.join(entry.root, entry.file)) if entry else os.getcwd())


@lru_cache(maxsize=16)
def _commit(folder: str) -> str:
    command = ["git", "--no-optional-locks", "-C", folder, "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
