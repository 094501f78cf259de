"""Which flows a server offers, and which stored runs are theirs."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from edgewise.journal.records import Entry, Started
from edgewise.models.model import Model
from edgewise.runtime.flow import Flow
from edgewise.runtime.run import Run
from edgewise.runtime.serving import begin_serving
from edgewise.types.errors import RunConflict, UsageError

AnyFlow = Flow[..., Any]
Flows = Iterable[AnyFlow] | Mapping[str, AnyFlow] | ModuleType


def flows_in(module: ModuleType) -> dict[str, AnyFlow]:
    """The flows in `__all__`. Without it, the public ones that the module makes, or else those that it imports."""
    found = {name: value for name, value in vars(module).items() if isinstance(value, Flow)}
    if hasattr(module, "__all__"):
        return {name: flow for name, flow in found.items() if name in module.__all__}
    public = {name: flow for name, flow in found.items() if not name.startswith("_")}

    def is_imported(flow: AnyFlow) -> bool:
        home = sys.modules.get(flow.fn.__module__)
        return home is not module and getattr(home, flow.name, None) is flow

    return {name: flow for name, flow in public.items() if not is_imported(flow)} or public


class Catalog:
    """The served flows by name. Each carries that name, so that its runs find it again after a restart."""

    def __init__(self, flows: Flows, model: Model | str | None) -> None:
        begin_serving()
        self.flows: dict[str, AnyFlow] = {}
        self._served: dict[AnyFlow, AnyFlow] = {}
        given: Any = flows_in(flows) if isinstance(flows, ModuleType) else flows
        named = given.items() if isinstance(given, Mapping) else ((getattr(each, "name", ""), each) for each in given)
        for name, flow in named:
            if not isinstance(flow, Flow):
                raise UsageError(f"Only flows can be served, not {flow!r}. Call it from a function marked @ew.flow.")
            if name in self.flows or not name.replace("-", "_").isidentifier():
                raise UsageError(f"A flow cannot be served as {name!r}. Give each a name of its own: {{name: flow}}.")
            served = self.flows[name] = self._served[flow] = flow.using(model=model)
            served.name = name
            _ = served.signature  # so that a bad annotation stops the server now, and not its first request

    def serving(self, flow: AnyFlow) -> AnyFlow:
        if flow not in self._served:
            raise UsageError(f"{flow!r} is not one of the flows that this app was given, so its runs could not resume.")
        return self._served[flow]

    def code_of(self, name: str, run: Run[Any]) -> AnyFlow:
        """The flow that drives a stored run. Nothing is ever imported on the store's word."""
        flow, started = self.flows.get(name), run.records[0]
        if flow and isinstance(started, Started) and started.kind == "flow" and _same_code(flow.entry, started.entry):
            return flow
        raise RunConflict(f"Run {run.id} belongs to a flow that this server has not loaded. Use the edgewise command.")


def _same_code(ours: Entry | None, stored: Entry | None) -> bool:
    if ours is None or stored is None:
        return ours is stored
    # After a deploy, the project may be in another folder, or started from one.
    shorter, longer = sorted((PurePath(ours.file).parts, PurePath(stored.file).parts), key=len)
    return ours.name == stored.name and longer[-len(shorter) :] == shorter
