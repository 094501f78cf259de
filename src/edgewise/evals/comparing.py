"""`compare` runs several builds or models on the same cases."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from edgewise.evals.figures.comparison import Comparison, without
from edgewise.evals.lines import FilePath
from edgewise.evals.results import Results, Trial, results_at
from edgewise.evals.runner import Runner
from edgewise.evals.suites.cases import Build, Suite
from edgewise.evals.suites.spelling import require_real_tools
from edgewise.evals.trace_trials import score_file
from edgewise.models.model import Model
from edgewise.models.prices import Price
from edgewise.types.errors import UsageError


async def compare(
    suite: Suite,
    *,
    models: Sequence[Model | str] = (),
    drop_rules: bool = False,
    price: Price | None = None,
    miss_usd: float = 0,
    out: FilePath | None = None,
    resume: FilePath | None = None,
    concurrency: int | None = None,
    max_usd: float | None = None,
    on_trial: Callable[[Trial], None] | None = None,
) -> Comparison:
    """Run each build, on each of `models` if there are any. The other arguments are as for `evaluate`.

    Args:
        drop_rules: Run a build again without each rule that refused something. Its tools then run unguarded by it.
        price: Report dollars at this price, whatever the models cost.
        miss_usd: What a wrong or missing answer costs you.
    """
    _require_amount(miss_usd)
    builds = _crossed(suite.all_builds(), models)
    if len(builds) < 2 - drop_rules:
        raise UsageError("There is nothing to compare. Give two builds or two models, or drop rules.")
    runner = Runner(suite, results_at(out, resume), concurrency, max_usd, on_trial)
    await require_real_tools(suite)
    trials = await runner.run(builds)
    lighter = {
        without(name, rule): builds[name].model_copy(update={"without": rule})
        for name, done in trials.items()
        for trial in done
        for rule, refusals in trial.rules.items()
        if refusals and drop_rules
    }
    dropped = await runner.run(lighter)
    left = runner.results.path, runner.unfinished, runner.stopped
    return Comparison(suite.name, trials, dropped, price, miss_usd, *left)


async def compare_recorded(
    *,
    results: Sequence[FilePath] = (),
    traces: Sequence[FilePath] = (),
    suite: Suite | None = None,
    price: Price | None = None,
    miss_usd: float = 0,
    max_usd: float | None = None,
) -> Comparison:
    """Compare the builds in results files, and trace files as one build each. No flow is run."""
    _require_amount(miss_usd)
    paths = [Path(path) for path in (*results, *traces)]
    short = len({path.stem for path in paths}) == len(paths)
    labels = [path.stem if short else str(path) for path in paths]
    found: dict[str, list[Trial]] = {}
    for label, path in zip(labels, results, strict=False):
        for trial in Results.read(path).trials.values():
            found.setdefault(f"{label}: {trial.build}" if len(paths) > 1 else trial.build, []).append(trial)
    spent = 0.0
    for label, path in zip(labels[len(results) :], traces, strict=True):
        scored = await score_file(path, label, suite or Suite(), None, max_usd and max(0, max_usd - spent))
        found[label] = scored.trials + [Trial(build=label, case=case, trial=1, passed=None) for case in scored.missing]
        spent += sum(trial.judge_usd for trial in found[label])
    lighter = {without(name, rule) for name, trials in found.items() for trial in trials for rule in trial.rules}
    if len(found) < 2:
        raise UsageError("There is nothing to compare: these files hold fewer than two builds.")
    builds = {name: trials for name, trials in found.items() if name not in lighter}
    return Comparison(", ".join(labels), builds, found, price, miss_usd)


def _crossed(builds: dict[str, Build], models: Sequence[Model | str]) -> dict[str, Build]:
    crossed = {}
    for name, build in builds.items():
        for model in models:
            label = model if isinstance(model, str) else model.name
            label = name if len(models) == 1 else label if len(builds) == 1 else f"{name} on {label}"
            if label in crossed:
                raise UsageError(f"Two models are called {label}. Make each a build with a name of its own.")
            crossed[label] = build.model_copy(update={"model": model})
    return crossed or builds


def _require_amount(miss_usd: float) -> None:
    if not 0 <= miss_usd < math.inf:
        raise UsageError(f"The cost of a miss must be a number of dollars, 0 or more, not {miss_usd}.")
