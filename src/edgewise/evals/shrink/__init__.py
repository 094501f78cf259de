"""`edgewise shrink`: how much of an agent is a flowchart, and the code that can replace that part.

`candidates` finds where the arguments of reads came from, `choose` keeps the lookups that pay, `codegen` writes them
as Python, and `replay` executes that Python on held-out runs. `paths` and `orderings` look at the order of steps.
"""

from collections.abc import Collection

from edgewise.evals.lines import FilePath
from edgewise.evals.shrink.journal import Recording, read_journal
from edgewise.evals.shrink.report import Report, analyse
from edgewise.evals.shrink.runs import run_of, split
from edgewise.evals.shrink.selection import select
from edgewise.evals.traces import read_traces
from edgewise.journal import open_store
from edgewise.types.errors import UsageError

__all__ = ["Report", "shrink"]

FEW_CASES = 10


async def shrink(
    traces: FilePath | None = None,
    test: FilePath | None = None,
    *,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    reads_per_turn: float = 2.0,
    any_order: bool = False,
    flow: str | None = None,
    agent: str | None = None,
    eval_trials: bool = False,
    limit: int = 10_000,
    code: str | None = None,
) -> Report:
    """Learn from a trace file, or without one from the journal, and count the saving on runs that were held out.

    Args:
        test: A trace file to count on. Without it, half of the cases are held out.
        reads: Tools that are reads, whatever their names suggest.
        writes: Tools that code must not call.
        reads_per_turn: How many extra reads one saved model call is worth.
        any_order: Propose lookups even if the order of the tool calls looks random.
        flow: Which of the journal's flows to read, by name or as FILE.py:NAME. That may also be an agent.
        agent: Which of its agents, by name.
        eval_trials: Read the runs that evals made, in place of all the others.
        limit: How many of the journal's latest runs to read.
        code: The source of a prefetch module to execute and count, in place of learning one.
    """
    if not 0 < reads_per_turn < float("inf"):
        raise UsageError(f"The extra reads that a turn is worth must be a number above 0, not {reads_per_turn}.")
    if traces is not None and (flow or agent or eval_trials):
        raise UsageError(
            "--flow, --agent and --eval-trials choose among the journal's runs, so they do not go with a trace file."
        )
    if traces is None:
        store = open_store()
        recording = await read_journal(store, await select(store, flow, agent, eval_trials), limit)
    else:
        recording = _read(traces)
    notes = [f"{recording.shrunk} runs in which code already read ahead were left out."] * bool(recording.shrunk)
    train, held_out = split(recording.runs) if test is None else (recording.runs, _read(test).runs)
    if not (train and held_out):
        problem = "At least two different cases are needed: one to learn from, and one to count on."
        raise UsageError(" ".join([problem, *notes, "Record more runs, or name a second file with --test."]))
    cases = {run.case for run in train}
    if shared := cases & {run.case for run in held_out}:
        alike = f"{len(shared)} held-out cases are named as cases that were learned from."
        notes.append(f"{alike} If they are the same ones, the saving is overstated.")
    if len(cases) < FEW_CASES:
        notes.append(f"Only {len(cases)} cases were learned from, so record more before you trust the verdict.")
    report = analyse(train, held_out, recording.effects, reads, writes, reads_per_turn, code, any_order)
    report.notes += notes
    return report


def _read(path: FilePath) -> Recording:
    runs = [run for run in map(run_of, read_traces(path)) if run.turns]
    if not runs:
        raise UsageError(f'{path} has no run with a model call. Each line is {{"case", "passed", "messages"}}.')
    return Recording(runs)
