"""Runs the trials of docs/crossover.md that results/ does not hold yet. It can be stopped at any time.

    python benchmarks/crossover/run.py [--model M] [--smaller M...] [--immer FOLDER]

FOLDER is a checkout of immerjs/immer at the commit in retrieval_questions.toml. Without it, code Q&A is left out.
"""

import argparse
import asyncio
import os
import re
import tempfile
import time
from pathlib import Path

import refunds
import tasks
from clock import Clock

import edgewise as ew
from edgewise.evals import Suite
from edgewise.evals.results import Results
from edgewise.evals.trial import Unfinished, run_trial

RESULTS = Path(__file__).with_name("results")
MODEL = "local:HuggingFaceTB/SmolLM3-3B"
SMALLER = ["local:HuggingFaceTB/SmolLM2-1.7B-Instruct"]
PATIENT = ew.Limits(seconds=24 * 3600)


def plan(model: str, smaller: list[str]) -> list[tuple[str, str, int]]:
    """Each step takes a task on a model up to a number of cases: a little of each first, then the most wanted."""

    def rules(cases: int, *models: str) -> list[tuple[str, str, int]]:
        return [("rules", each, cases) for each in models]

    def main(**cases: int) -> list[tuple[str, str, int]]:
        return [(task, model, count) for task, count in cases.items()]

    first = rules(2, *smaller, model) + main(billing=6, triage=4, code_qa=1)
    wanted = main(triage=20, billing=12) + rules(6, *smaller, model) + main(code_qa=4)
    return first + wanted + main(code_qa=8) + rules(24, *smaller, model) + main(triage=40, code_qa=20)


def results_of(folder: Path, task: str, model: str) -> Results:
    path = folder / f"{task}--{re.sub(r'[^A-Za-z0-9.]+', '-', model.rpartition('/')[2])}.jsonl"
    return Results.read(path) if path.exists() else Results(path)


async def advance(suite: Suite, cases: int, results: Results, model: str, clock: Clock | None) -> None:
    """Case by case, so that every build has seen the same cases whenever this stops."""
    for case in suite.cases[:cases]:
        for name, build in suite.all_builds().items():
            if (name, case.id, 1) in results.trials:
                continue
            chosen = {"model": clock.model if clock else model, "flow": build.flow.using(limits=PATIENT)}
            now = clock.now if clock else time.perf_counter
            started = now()
            try:
                trial = await run_trial(suite, name, build.model_copy(update=chosen), case, 1)
            except Unfinished as stop:
                raise SystemExit(f"{stop} Run this again to go on.") from None
            trial.seconds, trial.run = round(now() - started, 3), ""
            results.add(trial)
            verdict = "right" if trial.passed else trial.problems[0].text[:100]
            print(f"{suite.name} {case.id} {name}: {trial.calls} calls, {trial.seconds:.0f} s, {verdict}", flush=True)


async def study(options: argparse.Namespace) -> None:
    os.environ.setdefault("EDGEWISE_LOCAL_THREADS", "1")
    os.environ["EDGEWISE_STORE"] = str(options.work / "runs.db")
    os.environ["SHOP_DB"] = str(options.work / "shop.db")
    suites = {"rules": refunds.suite, "triage": tasks.triage, "billing": tasks.billing}
    for task, model, cases in plan(options.model, options.smaller):
        if task in (options.task or [task]) and (task in suites or options.immer):
            suite = suites[task]() if task in suites else await tasks.code_qa(options.immer)
            clock = Clock(model, options.work / "replies") if model.startswith("local:") else None
            results = results_of(options.results, task, model)
            await advance(suite, min(cases, options.cases or cases), results, model, clock)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL, help="runs every task")
    parser.add_argument("--smaller", nargs="*", default=SMALLER, help="more models for the rules curve")
    parser.add_argument("--immer", type=Path)
    parser.add_argument("--task", action="append", choices=["triage", "billing", "code_qa", "rules"])
    parser.add_argument("--cases", type=int, help="at most this many of each task")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "edgewise-crossover"))
    asyncio.run(study(parser.parse_args()))
