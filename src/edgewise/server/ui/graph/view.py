"""One flow's page: what `check` reads from its source, and the way that a run took through it."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from edgewise.check import Function, check_flow
from edgewise.journal import records as r
from edgewise.runtime.run import Run
from edgewise.runtime.runnable import Runnable
from edgewise.server.ui.graph.layout import Drawing, draw
from edgewise.server.ui.graph.route import Route, route
from edgewise.server.ui.timeline import Timeline
from edgewise.types.errors import UsageError

LATEST = 8  # runs listed


class View(Struct):
    """Without a `function`, `problem` says why the source could not be read."""

    function: Function | None = None
    drawing: Drawing | None = None
    route: Route | None = None
    problem: str = ""


def view(loaded: Runnable[..., Any] | None, run: Run[Any] | None, traced: bool) -> View:
    """The source is that of the `loaded` flow, or else the one that `run` names. It is read, never imported."""
    started = run.records[0] if run and isinstance(run.records[0], r.Started) else None
    source = loaded if loaded and loaded.entry else started and started.entry
    if not source:
        return View(problem="This is a bare call, a bare agent or a closure, so there is no source to read.")
    try:
        report = check_flow(source, model=started.model if started and (traced or not loaded) else None)
    except UsageError as error:
        return View(problem=str(error))
    if any(not item.model for item in report.function.bill.items) and (model := _only_model(run)):
        with suppress(UsageError):  # the program named its model where this process cannot see, as in EDGEWISE_MODEL
            report = check_flow(source, model=model)
    return View(report.function, draw(report.graph), route(report.graph, Timeline(run)) if run and traced else None)


def _only_model(run: Run[Any] | None) -> str | None:
    models = {record.model for record in (run.records if run else ()) if isinstance(record, r.Sent)}
    return models.pop() if len(models) == 1 else None
