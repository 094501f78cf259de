"""The expected and the worst bill of a job that has been planned."""

from itertools import chain, islice
from statistics import fmean
from typing import Any

from edgewise.agent.window import setup_size
from edgewise.batch.inputs import Inputs
from edgewise.batch.plan import Planner
from edgewise.batch.report import Estimate
from edgewise.batch.tally import Tally
from edgewise.batch.worklist import Worklist
from edgewise.check import Bill, check_flow
from edgewise.runtime.driving.rehearsal import rehearse
from edgewise.runtime.function import Function
from edgewise.types import defaults
from edgewise.types.errors import UsageError
from edgewise.types.messages import Tokens, size_of

SAMPLE = 500  # rows whose prompts are built
BYTES_A_TOKEN = 4
CHOICE_TOKENS, ANSWER_TOKENS = 10, 200  # of output: for one of a list of choices, and for anything else

Figure = tuple[float | None, str]  # dollars, and where they come from


async def estimate(
    flow: Function[..., Any], inputs: Inputs, work: Worklist, tally: Tally, planner: Planner, max_usd: float | None
) -> Estimate:
    rows, report = tally.to_run, tally.report()
    try:
        bill = check_flow(flow).function.bill
    except UsageError:  # a closure, say, whose source cannot be found
        bill = None
    worst, worst_basis = _worst(flow, bill, rows, max_usd) if rows else (0.0, "no row needs a run")
    if not rows or (bill and bill.most.calls == 0):
        expected: Figure = 0.0, "no model is called"
    elif planner.paid:
        expected = planner.paid_usd / planner.paid * rows, f"the mean cost of {planner.paid:,.0f} finished rows"
    else:
        expected = await _from_prompts(flow.with_options(sink=None), inputs, work, rows, bill)
    usd = expected[0] and round(expected[0], 9)
    return Estimate(
        report.rows,
        rows,
        report.skipped,
        report.stale,
        report.failed,
        report.problems,
        usd,
        expected[1],
        worst,
        worst_basis,
    )


def _worst(flow: Function[..., Any], bill: Bill | None, rows: int, max_usd: float | None) -> Figure:
    bounds: list[tuple[float, str]] = []
    if (each := flow.options.limits.usd) is not None:
        bounds.append((each * rows, f"the flow's limit of ${each:g} a row"))
    if bill and bill.most.usd is not None:
        bounds.append((bill.most.usd * rows, f"up to {bill.most.calls} calls a row, each at its token limits"))
    if max_usd is not None:
        bounds.append((max_usd, "--max-usd"))
    if not bounds:
        return None, "`edgewise check` finds no price or no bound; set --max-usd or Limits(usd=)"
    usd, basis = min(bounds)
    return round(usd, 9), basis


async def _from_prompts(
    flow: Function[..., Any], inputs: Inputs, work: Worklist, rows: int, bill: Bill | None
) -> Figure:
    costs: list[float] = []
    sampled = 0
    for item in islice(chain(work.items("new"), work.items("again")), 0, None, max(1, rows // SAMPLE)):
        sampled += 1
        seen = await rehearse(flow, inputs.arguments(item.inputs), item.run, [])
        if type(seen.error) is UsageError:  # such as no model being named, which the job would stop at too
            raise seen.error
        if seen.call is None:
            costs += [0.0] * (seen.output is not None)  # else a tool or a person comes first, so it cannot be told
            continue
        scope, model, request = seen.call
        if model.price is None:
            return None, f"the price of {model.name} is unknown; give --price or ew.Model(..., price=)"
        size = setup_size(request.setup) + sum(map(size_of, request.messages))
        is_choice = "enum" in (request.setup.output or {}).get("properties", {}).get("value", {})
        output = min(scope.output_tokens or defaults.OUTPUT_TOKENS, CHOICE_TOKENS if is_choice else ANSWER_TOKENS)
        costs.append(model.price.cost(Tokens(size // BYTES_A_TOKEN, output)))
    if not any(costs) and len(costs) < sampled:
        return None, "a tool runs before the first call; run a few rows with --limit 20 to learn their cost"
    calls = max(1, (bill and bill.least.calls) or 1)
    counted = "one call a row" if calls == 1 else f"{calls} calls a row like its first"
    return fmean(costs) * calls * rows, f"a guess: {counted}, at {BYTES_A_TOKEN} bytes a token, with no reasoning"
