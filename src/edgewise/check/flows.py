"""The label, bill and graph of one flow, for code that holds the flow or its name."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from edgewise.check.analysis import Analysis, room_to_read
from edgewise.check.bill.bounds import Typical
from edgewise.check.bill.pricing import Pricing, default_model
from edgewise.check.results import Function, Graph
from edgewise.check.steps import Scope
from edgewise.journal.records import Entry
from edgewise.models.model import Model
from edgewise.models.prices import Price
from edgewise.runtime.runnable import Runnable
from edgewise.types.errors import UsageError


class FlowReport(NamedTuple):
    function: Function
    graph: Graph


def check_flow(
    flow: Runnable[..., Any] | Entry | str,
    *,
    model: Model | str | None = None,
    price: Price | None = None,
    runs: int = 1,
    input_tokens: int | None = None,
) -> FlowReport:
    """Read one flow's source, without importing it. Raises `UsageError` if the flow cannot be found there.

    Args:
        flow: A flow or an agent at the top of its module, `FILE.py:NAME`, or the entry that a run has stored.
            What `using` has set on it counts.
        model: Replaces every model that the source names.
        price: Replaces every price.
        runs: How many runs the bill is for.
        input_tokens: The size of a typical prompt, for an estimate beside the bound.
    """
    path, name = _place(flow)
    with room_to_read():
        analysis = Analysis([path])
        if not analysis.paths:  # as for a flow defined in a notebook
            raise UsageError(f"Cannot check {name}: {path} is not a Python file.")
        entry = next((entry for entry in analysis.read(analysis.paths[0]) if entry.name == name), None)
        if entry is None:
            problem = analysis.program.unreadable.get(analysis.paths[0])
            raise UsageError(f"Cannot check {path}: {problem}." if problem else f"{path} defines no {name}.")
        if isinstance(flow, Runnable):
            model = model or flow.options.model
            if limits := flow.options.limits.stated():  # the values that it really has, however they were computed
                entry = replace(entry, steps=[Scope(entry.site, entry.steps, limits)])
        typical = Typical(input_tokens) if input_tokens else None
        pricing = Pricing(model, price, default_model())
        return FlowReport(analysis.function(entry, pricing, runs, typical), analysis.graph(entry))


def _place(flow: Runnable[..., Any] | Entry | str) -> tuple[Path, str]:
    if isinstance(flow, str):
        file, _, name = flow.rpartition(":")
        if not file.endswith(".py"):
            raise UsageError(f"Name the flow as FILE.py:NAME, not as {flow}.")
        return Path(file), name
    entry = flow if isinstance(flow, Entry) else flow.entry
    if entry is None:
        raise UsageError(f"{flow!r} is not at the top of a module, so its source cannot be found.")
    stored = Path(entry.root, entry.file)
    return stored if stored.is_file() else Path(entry.file), entry.name
