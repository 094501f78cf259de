"""Check whole files and folders."""

import os
from functools import partial
from pathlib import Path

from msgspec import Struct

from edgewise.check.analysis import Analysis, room_to_read
from edgewise.check.bill.bounds import Typical
from edgewise.check.bill.pricing import Pricing, default_model
from edgewise.check.bill.recorded import recorded
from edgewise.check.findings import awaits, prompts
from edgewise.check.findings import lock as locks
from edgewise.check.findings.codes import unreadable
from edgewise.check.findings.inspector import Inspector
from edgewise.check.reader.program import Entry
from edgewise.check.results import Finding, Function, Graph, Recorded
from edgewise.check.shares import in_shares
from edgewise.check.source.files import Unreadable, shown
from edgewise.models.prices import Price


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
    processes: int = 1,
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
        processes: How many to share a large project between, where the system can fork.
    """
    given = [Path(os.path.abspath(path)) for path in paths]
    lock_path = Path(os.path.abspath(lock)) if lock else locks.locate(given)
    known = locks.read(lock_path) if lock_path.exists() or (lock and not write_lock) else None
    if known and model is None and price is None:
        model, price = known.model, known.price and Price(*known.price)
    new = locks.Lock(model, (float(price.input), float(price.output)) if price else None)
    agreed = new if write_lock else known
    wanted = _Wanted(
        Pricing(model, price, default_model()),
        Pricing(agreed.model, agreed.price and Price(*agreed.price)) if agreed else None,
        runs,
        input_tokens,
        output_tokens,
        graphs,
    )
    with room_to_read():
        analysis = Analysis(paths)
        parts = in_shares(partial(_check_files, analysis, wanted), _Part, analysis.sizes(), processes)
    findings = [finding for part in parts for finding in part.findings]
    findings += [finding for path in analysis.prompt_files for finding in prompts.of_file(path)]
    locked = [function for part in parts for function in part.locked]
    if write_lock:
        unread = {finding.file for finding in findings if finding.code == "unreadable"}
        locks.record(lock_path, known, new, [path for path in analysis.paths if shown(path) not in unread], locked)
    elif known:
        findings += locks.compare(lock_path, known, locked)
    return Report(
        [function for part in parts for function in part.functions],
        sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line, finding.code)),
        len(analysis.paths) + len(analysis.prompt_files),
        shown(lock_path) if agreed else None,
        {name: graph for part in parts for name, graph in part.graphs.items()},
    )


class _Wanted(Struct):
    pricing: Pricing
    lock_pricing: Pricing | None  # the lock's own, whatever the command line and the environment say
    runs: int
    input_tokens: int | None
    output_tokens: int | None
    graphs: bool


class _Part(Struct):
    functions: list[Function] = []
    locked: list[Function] = []
    findings: list[Finding] = []
    graphs: dict[str, Graph] = {}


def _check_files(analysis: Analysis, wanted: _Wanted, paths: list[Path]) -> _Part:
    program, part = analysis.program, _Part()
    entries = [entry for path in paths for entry in analysis.read(path)]
    history = recorded([_key(entry) for entry in entries if entry.kind in ("flow", "agent")])
    inspector = Inspector(program.labeller)
    with_flows = {entry.site.source for entry in entries if entry.kind == "flow"}
    for entry in entries:
        seen = history.get(_key(entry))
        typical = _typical(wanted.input_tokens, wanted.output_tokens, seen)
        try:
            function = analysis.function(entry, wanted.pricing, wanted.runs, typical, seen)
            inspector.inspect(entry, entry.site.source in with_flows)
            if wanted.graphs and locks.is_locked(function):
                part.graphs[f"{function.file}:{function.name}"] = analysis.graph(entry)
            if wanted.lock_pricing and locks.is_locked(function):
                part.locked.append(analysis.function(entry, wanted.lock_pricing))
            part.functions.append(function)
        except RecursionError:
            program.unreadable[entry.site.source.path] = Unreadable("it is nested too deeply")
    part.findings = inspector.findings
    part.findings += [unreadable(p, program.unreadable[p]) for p in paths if p in program.unreadable]
    for path in paths:
        if path not in program.unreadable and (source := program.source(path)):
            part.findings += awaits.of_file(source, program.coroutines.get(source, {}))
    for site, prompt in program.prompts.items():
        part.findings += prompts.of_agent(site, prompt)
    return part


def _key(entry: Entry) -> tuple[Path, str]:
    return entry.site.source.path, entry.name


def _typical(reading: int | None, writing: int | None, seen: Recorded | None) -> Typical | None:
    if seen and seen.calls.mean and reading is None:
        mean = seen.output_tokens.mean / seen.calls.mean
        return Typical(seen.input_tokens.mean / seen.calls.mean, writing or mean, grows=False)
    return None if reading is None else Typical(reading, writing)
