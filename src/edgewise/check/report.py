"""Check whole files and folders."""

import os
from pathlib import Path

from msgspec import Struct

from edgewise.check import lock as locks
from edgewise.check import prompt_findings
from edgewise.check.analysis import Analysis, room_to_read
from edgewise.check.bounds import Typical
from edgewise.check.findings import Inspector
from edgewise.check.flows import default_model
from edgewise.check.pricing import Pricing
from edgewise.check.reader.program import Entry
from edgewise.check.recorded import recorded
from edgewise.check.results import Finding, Function, Graph, Recorded
from edgewise.check.source import Unreadable, shown
from edgewise.models.prices import Price
from edgewise.types.errors import UsageError


class Report(Struct):
    functions: list[Function]
    findings: list[Finding]
    files: int
    lock: str | None = None  # the lock that was compared, or written
    graphs: dict[str, Graph] = {}  # by FILE:NAME


def check(
    *paths: str | os.PathLike[str],
    model: str | None = None,
    price: Price | None = None,
    runs: int = 1,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    lock: str | os.PathLike[str] | None = None,
    write_lock: bool = False,
    graphs: bool = False,
) -> Report:
    """Label and bound every function in `paths`, and report findings. Nothing in them is imported or run.

    Args:
        paths: Python files, folders of them, and prompt files.
        model: Replaces every model that the source names.
        price: Replaces every price.
        runs: How many runs each bill is for.
        input_tokens: The size of a typical prompt, for an estimate. The default is the mean of recorded runs.
        output_tokens: The size of a typical reply. The default is that mean, or else the output cap.
        lock: The lock to compare with, or to write. The default is the nearest `edges.lock`.
        write_lock: Record the labels and bounds, and do not compare them.
        graphs: Draw each flow, and each other function that reaches a model.
    """
    given = [Path(os.path.abspath(path)) for path in paths]
    lock_path = Path(os.path.abspath(lock)) if lock else locks.locate(given)
    known = locks.read(lock_path) if lock_path.exists() or (lock and not write_lock) else None
    if known and model is None and price is None:
        model, price = known.model, known.price and Price(*known.price)
    pricing = Pricing(model, price, default_model())
    with room_to_read():
        analysis = Analysis(paths)
        entries = [entry for path in analysis.paths for entry in analysis.read(path)]
        history = recorded([_key(entry) for entry in entries if entry.kind in ("flow", "agent")])
        report = Report([], [], len(analysis.paths) + len(analysis.prompt_files))
        inspector, kept = Inspector(analysis.program.labeller), []
        for entry in entries:
            seen = history.get(_key(entry))
            try:
                function = analysis.function(entry, pricing, runs, _typical(input_tokens, output_tokens, seen), seen)
                inspector.inspect(entry)
                if graphs and locks.is_locked(function):
                    report.graphs[f"{function.file}:{function.name}"] = analysis.graph(entry)
            except RecursionError:
                analysis.program.unreadable[entry.site.source.path] = Unreadable("it is nested too deeply")
                continue
            report.functions.append(function)
            kept += [entry] if locks.is_locked(function) else []
        report.findings = inspector.findings + _file_findings(analysis)
        if write_lock:
            _write(analysis, kept, lock_path, known, locks.Lock(model, (price.input, price.output) if price else None))
        elif known:
            report.findings += locks.compare(lock_path, known, _as_locked(analysis, kept, known))
    report.lock = shown(lock_path) if write_lock or known else None
    report.findings.sort(key=lambda finding: (finding.file, finding.line, finding.code))
    return report


def _key(entry: Entry) -> tuple[Path, str]:
    return entry.site.source.path, entry.name


def _typical(reading: int | None, writing: int | None, seen: Recorded | None) -> Typical | None:
    if seen and seen.calls.mean and reading is None:
        mean = seen.output_tokens.mean / seen.calls.mean
        return Typical(seen.input_tokens.mean / seen.calls.mean, writing or mean, grows=False)
    return None if reading is None else Typical(reading, writing)


def _file_findings(analysis: Analysis) -> list[Finding]:
    program = analysis.program
    found = [
        prompt_findings.unreadable(path, error) for path, error in program.unreadable.items() if path in program.checked
    ]
    found += [each for site, prompt in program.prompts.items() for each in prompt_findings.of_agent(site, prompt)]
    return found + [each for path in analysis.prompt_files for each in prompt_findings.of_file(path)]


def _as_locked(analysis: Analysis, entries: list[Entry], lock: locks.Lock) -> list[Function]:
    """For one run at the lock's own prices, whatever the command line and the environment say."""
    pricing = Pricing(lock.model, lock.price and Price(*lock.price))
    return [analysis.function(entry, pricing) for entry in entries]


def _write(analysis: Analysis, entries: list[Entry], path: Path, old: locks.Lock | None, new: locks.Lock) -> None:
    read = [file for file in analysis.paths if file not in analysis.program.unreadable]
    others = locks.updated(path, old or new, read, [])
    if old and others and (old.model, old.price) != (new.model, new.price):
        file = next(iter(others)).rpartition(":")[0]
        raise UsageError(
            f"{shown(path)} also covers {file}, at another model or price. Check all its files to change those."
        )
    new.flows = locks.updated(path, old or new, read, _as_locked(analysis, entries, new))
    locks.write(path, new)
