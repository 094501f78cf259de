"""Recorded runs in the form that the rest of this package reads, and how they are split and sampled."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

from msgspec import Struct

from edgewise.evals.traces import Trace
from edgewise.prefetch import Call

BYTES_PER_TOKEN = 4


class Step(Struct):
    """A message of the user's, or one model call with the tool calls that it made. `tokens` is an estimate."""

    text: str | None  # None for a model call
    calls: tuple[Call, ...]
    tokens: int


class Run(Struct):
    """The first `past` steps are history that the run started from, so they are no model calls of its own."""

    case: str
    passed: bool | None
    steps: list[Step]
    setup_tokens: int = 0
    past: int = 0

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]

    @property
    def turns(self) -> list[Step]:
        return [step for step in self.steps[self.past :] if step.text is None]


def tokens_of(call: Call) -> int:
    return (len(call.name) + len(call.key[1]) + len(call.text)) // BYTES_PER_TOKEN


def run_of(trace: Trace) -> Run:
    run = Run(trace.case, trace.passed, [])
    for turn in trace.turns:
        tokens = len(turn.text) // BYTES_PER_TOKEN
        if turn.role == "system":
            run.setup_tokens += tokens
        elif turn.role == "user":
            run.steps.append(Step(turn.text, (), tokens))
        else:
            calls = tuple(call_of(call.name, call.args, call.result) for call in turn.calls)
            run.steps.append(Step(None, calls, tokens + sum(map(tokens_of, calls))))
    return run


def call_of(name: str, args: object, result: str | None, failed: bool = False) -> Call:
    if not isinstance(args, dict):
        return Call(name, {"": None}, result or "", failed=True)  # equal to no call that code makes
    return Call(name, args, result or "", failed or result is None)


def _by_case(runs: Iterable[Run]) -> list[list[Run]]:
    """In an order that depends on the cases' names alone, and not on how the file was sorted."""
    cases: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        cases[run.case].append(run)
    return [cases[case] for case in sorted(cases, key=lambda case: hashlib.sha256(case.encode()).digest())]


def split(runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Half of the cases to learn from and half to count on. Trials of one case are alike, so they stay together."""
    cases = _by_case(runs)
    return [run for case in cases[::2] for run in case], [run for case in cases[1::2] for run in case]


def sample(runs: Sequence[Run], most_runs: int, most_steps: int) -> list[Run]:
    """Runs from as many cases as possible, each cut to `most_steps`."""
    spread = [run for trials in zip_longest(*_by_case(runs)) for run in trials if run]
    return [Run(r.case, r.passed, r.steps[: r.past + most_steps], r.setup_tokens, r.past) for r in spread[:most_runs]]


def is_lookup(step: Step, reads: Collection[str]) -> bool:
    return bool(step.calls) and all(call.name in reads for call in step.calls)
