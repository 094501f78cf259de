"""A report or a comparison as tables of text, which the terminal, the HTML page and the docs all show."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgewise.evals.evaluating import Report
from edgewise.evals.figures.baseline import Verdict
from edgewise.evals.figures.comparison import Comparison, Contrast, Standing
from edgewise.evals.figures.crossover import Crossover
from edgewise.evals.figures.stats import Estimate, Spread
from edgewise.evals.figures.summary import Summary
from edgewise.types.wording import plural

LISTED = 10
UNITS = {"usd": "dollars", "seconds": "seconds", "tokens": "tokens", "calls": "model calls", "tool_calls": "tool calls"}


@dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    size, sign = abs(value), "-" * (value < 0)
    if unit == "usd":
        return f"{sign}${size:,.{2 if size >= 1 or not size else 4 if size >= 0.01 else 6}f}"
    return f"{value:,.0f}" if size >= 100 or size == round(size) else f"{value:.3g}"


def share(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.value:{sign}.0%} ({estimate.low:{sign}.0%} to {estimate.high:{sign}.0%})"


def some(names: Sequence[str], most: int = LISTED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def provenance(summary: Summary) -> str:
    parts = {"model": summary.models, "prompt": summary.prompts, "commit": summary.commits}
    return "; ".join(f"{name} {some(values, 3)}" for name, values in parts.items() if values)


def of_report(report: Report) -> list[Table]:
    summary = report.summary
    passes = [
        (str(k), f"{each.value:.3f}", f"{each.low:.3f} to {each.high:.3f}", f"{summary.cases_k[k]:,}")
        for k, each in summary.pass_k.items()
    ]
    spreads = [_spread(measure, spread) for measure, spread in summary.spreads.items() if spread]
    failed = sorted((case for case in summary.cases if case.passed < case.trials), key=lambda c: c.passed / c.trials)
    failures = [(case.case, f"{case.passed} of {case.trials}", case.problems[0]) for case in failed[:LISTED]]
    more = f"{plural(len(failed) - LISTED, 'more case')} failed. --json lists them all." if failed[LISTED:] else ""
    tables = [
        Table("Failing cases", ("case", "passed", "first problem"), failures, more),
        Table("Correctness", ("k", "pass^k", "95% interval", "cases"), passes, _judged([summary])),
        Table("A trial", ("", "mean", "95% interval", "median", "p95", "p99", "worst", "trials"), spreads),
        *([_baseline(report.baseline)] if report.baseline else []),
    ]
    return [table for table in tables if table.rows]


def _spread(measure: str, spread: Spread) -> Sequence[str]:
    interval = " to ".join(amount(end, measure) for end in spread.interval) if spread.interval else "-"
    rest = (amount(value, measure) for value in (spread.median, spread.p95, spread.p99, spread.worst))
    return UNITS[measure], amount(spread.mean, measure), interval, *rest, f"{spread.n:,}"


def _judged(summaries: Sequence[Summary]) -> str:
    judged, usd = sum(each.judged for each in summaries), sum(each.judge_usd for each in summaries)
    return f"A model judge decided {plural(judged, 'trial')}, for {amount(usd, 'usd')} more." if judged else ""


def _baseline(verdict: Verdict) -> Table:
    rows = [
        (c.measure, f"{c.before:.4g}", f"{c.after:.4g}", f"{c.p:.2g}", f"{c.cases:,}", "REGRESSION" * c.regressed)
        for c in verdict.changes
    ]
    lists = {"Pass less often": verdict.worse, "Not in the baseline": verdict.added, "Not run now": verdict.missing}
    note = " ".join(f"{label}: {some(cases)}." for label, cases in lists.items() if cases)
    if verdict.worse and not verdict.regressions:
        note += " That is within chance for this many trials. More trials, here and in the baseline, would settle it."
    return Table("Against the baseline", ("", "before", "now", "p", "cases", ""), rows, note)


def of_comparison(found: Comparison, listed: int = LISTED) -> list[Table]:
    tables = [
        standings(found),
        contrasts(found, found.contrasts),
        cannot_handle(found, listed),
        crossovers(found, found.crossovers),
        handovers(found),
        rules(found),
    ]
    return [table for table in tables if table.rows]


def _figures(standing: Standing, unit: str) -> tuple[str, str, str]:
    return share(standing.summary.pass_k[1]), amount(standing.cost, unit), amount(standing.per_right, unit)


def standings(found: Comparison) -> Table:
    rows = []
    for name, standing in found.standings.items():
        summary = standing.summary
        calls, seconds = summary.spreads["calls"], summary.spreads["seconds"]
        times = (seconds.median, seconds.p99) if seconds else (None, None)
        later = amount(calls.mean if calls else None, "calls"), *(amount(each, "seconds") for each in times)
        rows.append((name, f"{summary.passed}/{summary.trials}", *_figures(standing, found.unit), *later))
    notes = [_judged([standing.summary for standing in found.standings.values()])]
    if found.miss_usd:
        notes.append(f"Dollars include {amount(found.miss_usd, 'usd')} for each wrong or missing answer.")
    if found.left_out:
        notes.append(f"Left out: {plural(found.left_out, 'case')} that some build has no verdict on.")
    header = "build", "right", "pass^1 (95%)", UNITS[found.unit], "per right answer", "calls", "median s", "p99 s"
    return Table("Builds", header, rows, " ".join(filter(None, notes)))


def contrasts(found: Comparison, given: Sequence[Contrast]) -> Table:
    rows = [
        (
            f"{each.build} vs {each.against}",
            share(each.difference, "+"),
            f"{each.wins} / {each.losses}",
            f"{each.p:.2g}",
            amount(each.extra_cost, found.unit),
            amount(each.break_even, found.unit),
        )
        for each in given
    ]
    header = "", "pass^1 gained (95%)", "cases won / lost", "p", f"extra {UNITS[found.unit]}", "pays if a miss costs"
    return Table("Paired by case", header, rows)


def cannot_handle(found: Comparison, listed: int = LISTED) -> Table:
    rows = [
        (name, how, str(len(cases)), some(cases, listed))
        for name, standing in found.standings.items()
        for how, cases in (("no answer", standing.no_answer), ("wrong answer", standing.wrong))
        if cases
    ]
    return Table("Never right", ("build", "gives", "cases", "which"), rows)


def where_cheaper(each: Crossover) -> str:
    if each.share is None:
        return "no crossover found"
    if each.until == 1:
        return f"above {each.share:.0%}" if each.share else "at any share"
    return f"only from {each.share:.0%} to {each.until:.0%}"


def crossovers(found: Comparison, given: Sequence[Crossover]) -> Table:
    def interval(each: Crossover) -> str:
        return " to ".join(dict.fromkeys("never" if end is None else f"{end:.0%}" for end in each.interval))

    rows = [
        (f"{each.agent} vs {each.code}", where_cheaper(each), interval(each), f"{each.found:.0%}") for each in given
    ]
    note = f"From {len(found.cases) - len(found.unforeseen)} foreseen and {len(found.unforeseen)} unforeseen cases."
    if not found.labelled:
        note += f" No case is marked, so those that {found.first} never got right count as unforeseen."
    if not rows and found.others:
        rows, note = [("", "unknown", "-", "-")], f"{note} It takes both kinds."
    header = "", "cheaper per right answer", "95% interval of its start", "resamples that cross"
    return Table("Crossover, by the share of unforeseen inputs", header, rows, note)


def handovers(found: Comparison) -> Table:
    rows = [
        (
            f"{each.code}, then {each.agent}",
            "it is unforeseen" if each.by_label else "there is no answer",
            f"{each.share:.0%}",
            *_figures(each.standing, found.unit),
        )
        for each in found.handovers
    ]
    header = "", "hands over if", "handed over", "pass^1 (95%)", UNITS[found.unit], "per right answer"
    note = 'To hand over if "it is unforeseen" takes a router that is free and never errs.' * found.labelled
    return Table("Code first, agent for the rest", header, rows, note)


def rules(found: Comparison) -> Table:
    rows = []
    for each in found.rules:
        change, effect = each.contrast, ("-", "-", "-")
        if change:
            effect = share(change.difference, "+"), f"{change.p:.2g}", amount(change.extra_cost, found.unit)
        rule = each.rule if len(each.rule) <= 50 else f"{each.rule[:49]}…"
        rows.append((each.build, rule, f"{each.refusals} in {plural(each.trials, 'trial')}", *effect, each.verdict))
    header = "build", "rule", "refusals", "pass^1 gained (95%)", "p", f"extra {UNITS[found.unit]}", "verdict"
    return Table("Rules", header, rows)
