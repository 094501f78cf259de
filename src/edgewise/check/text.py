"""A report as lines of text."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from edgewise.check.explain import QUESTIONS
from edgewise.check.labels import LABELS
from edgewise.check.report import Report
from edgewise.check.results import Bill, Finding, Function, Item, Recorded, Spread, Total
from edgewise.types import defaults
from edgewise.types.wording import plural

TIMES = "\N{MULTIPLICATION SIGN}"
_KINDS = {
    "call": "",
    "turn": ", later turns",
    "retry": ", repairs, retries and fallbacks",
    "fallback": ", extra on a fallback",
}


def lines(report: Report, summary: bool = True) -> Iterator[str]:
    """In a file that has flows, the other functions that reach a model get one line each.

    A top level that only starts them is left out, or one flow would count as two.
    """
    with_flows = {each.file for each in report.functions if each.kind == "flow"}
    functions = [each for each in report.functions if not (each.only_starts_flows and each.file in with_flows)]
    listed = [each for each in functions if each.label != "code" or each.kind == "flow"]
    for function in listed:
        yield _heading(function)
        if function.kind == "flow" or function.file not in with_flows:
            yield from _details(function)
        yield ""
    for label in LABELS[1:]:
        if any(each.label == label for each in listed):
            yield f"Ask of each {label}:"
            yield from (f"  - {question}" for question in QUESTIONS[label])
            yield ""
    for finding in report.findings:
        yield from _finding(finding)
    if summary:
        yield "\n" * bool(report.findings) + _summary(report, functions)


def _heading(function: Function) -> str:
    cap = ", unbounded" if not function.bounded else ", bounded" if function.label == "agent" else ""
    return f"{function.file}:{function.line} {function.name}: {function.label}{cap}"


def _details(function: Function) -> Iterator[str]:
    bill = function.bill
    for line in (*function.reasons, *bill.unknown):
        yield f"  {_place(function, line.file, line.line)}: {line.note}"
        yield f"      {line.source[:110]}"
    if function.label == "code":
        return
    if bill.most.calls is None and bill.most.usd is None and all(item.calls is None for item in bill.items):
        yield f"  {_runs(bill, 'at least')}: {_calls(bill.least.calls)}"
        yield f"  {_runs(bill, 'at most')}: unknown"
        yield from _recorded(function.recorded) if function.recorded else ()
        return
    yield f"  worst run{', as far as it can be seen' if bill.unknown else ''}:"
    yield from (_item(function, item) for item in bill.items)
    if bill.held_by:
        yield f"    held to less by {' and '.join(bill.held_by)}"
    yield from _totals(bill)
    if any(item.kind != "retry" and item.input_tokens == defaults.INPUT_TOKENS for item in bill.items):
        yield "  Input is bounded only by the default limit. ew.Limits(input_tokens=) lowers it."
    if typical := bill.typical:
        yield "  typical run, an estimate:"
        yield from (_item(function, item) for item in typical.items)
        yield f"  {_runs(bill, 'typical')}: {_total(typical.total)}, of which {_usd(typical.input_usd)} is input"
    if function.recorded:
        yield from _recorded(function.recorded)


def _place(function: Function, file: str, line: int) -> str:
    return f"line {line}" if file == function.file else f"{file}:{line}"


def _item(function: Function, item: Item) -> str:
    reading = f"{_number(item.input_tokens)} in {TIMES} {_rate(item.input_price)}"
    writing = f"{_number(item.output_tokens)} out {TIMES} {_rate(item.output_price)}"
    what = f"{item.name}{_KINDS[item.kind]}, {_place(function, item.file, item.line)}"
    model = f", {item.model}" if item.model else ""
    return f"    {_number(item.calls)} {TIMES} ({reading} + {writing}) = {_usd(item.usd)}  {what}{model}"


def _totals(bill: Bill) -> Iterator[str]:
    yield f"  {_runs(bill, 'at least')}: {_calls(bill.least.calls)}"
    yield f"  {_runs(bill, 'at most')}: {_total(bill.most)}"
    if bill.without_retries not in (bill.most, replace(bill.most, usd=None)):
        yield f"  {_runs(bill, 'at most, with no retries')}: {_total(bill.without_retries)}"
    if any(item.input_price is None for item in bill.items):
        yield "  The price is unknown. Give --model or --price."


def _runs(bill: Bill, title: str) -> str:
    return title if bill.runs == 1 else f"{bill.runs:,} runs, {title}"


def _total(total: Total) -> str:
    if total.calls is None and total.usd is None:
        return "unknown"
    tokens = f"{_number(total.input_tokens)} tokens in, {_number(total.output_tokens)} out"
    return f"{_calls(total.calls)}, {tokens}, {_usd(total.usd)}"


def _recorded(seen: Recorded) -> Iterator[str]:
    yield f"  {plural(seen.runs, 'recorded run')}, mean / median / p95:"
    tokens = f"tokens in {_spread(seen.input_tokens)}, out {_spread(seen.output_tokens)}"
    cost = f", {' / '.join(map(_usd, (seen.usd.mean, seen.usd.median, seen.usd.p95)))}" if seen.usd else ""
    yield f"    calls {_spread(seen.calls)}, {tokens}{cost}"


def _spread(spread: Spread) -> str:
    return " / ".join(f"{value:,.1f}".removesuffix(".0") for value in (spread.mean, spread.median, spread.p95))


def _finding(finding: Finding) -> Iterator[str]:
    yield f"{finding.file}:{finding.line}: {finding.severity} [{finding.code}] {finding.message}"
    yield f"  fix: {finding.fix}"


def _summary(report: Report, functions: list[Function]) -> str:
    labels = Counter(each.label for each in functions)
    severities = Counter(each.severity for each in report.findings)
    counted = ", ".join(f"{labels[label]:,} {label}" for label in LABELS)
    found = f"{plural(severities['error'], 'error')}, {plural(severities['warning'], 'warning')}"
    silence = " Silence one with `# edgewise: ignore[CODE]` on its line." if report.findings else ""
    return f"{plural(report.files, 'file')}: {counted}. {found}.{silence}"


def _number(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _calls(number: int | None) -> str:
    return "? calls" if number is None else plural(number, "call")


def _rate(price: float | None) -> str:
    return "$?" if price is None else f"${price:g}/M"


def _usd(amount: float | None) -> str:
    if amount is None:
        return "$?"
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 0.01 else f"${amount:.6f}"
