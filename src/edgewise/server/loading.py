"""Makes an app from what `edgewise serve` is given."""

from types import ModuleType
from typing import Any

from fastapi import APIRouter

from edgewise.runtime.loading import load_module
from edgewise.server.app import App
from edgewise.server.catalog import AnyFlow, flows_in
from edgewise.types.errors import UsageError


def _split(spec: str) -> tuple[ModuleType, str]:
    where, colon, name = spec.rpartition(":")
    return (load_module(where), name) if colon and name.isidentifier() else (load_module(spec), "")


def load_object(spec: str) -> Any:
    """What `FILE.py:NAME` or `module:NAME` names."""
    module, name = _split(spec)
    if not hasattr(module, name):
        raise UsageError(f"{spec} names nothing. Write FILE.py:NAME, with a name from that file's top level.")
    return getattr(module, name)


def app_for(specs: list[str], settings: dict[str, Any]) -> App:
    """Serve each file's flows and routers, or one flow for `FILE.py:NAME`. A file's own `App` is served as it is."""
    flows: dict[str, AnyFlow] = {}
    routers: list[APIRouter] = []
    for spec in specs:
        module, name = _split(spec)
        values = [load_object(spec)] if name else list(vars(module).values())
        if apps := [value for value in values if isinstance(value, App)]:
            if settings or len(specs) > 1 or len(apps) > 1:
                raise UsageError(
                    f"{spec} makes its own App, so serve that one alone, with no option but --host and --port. "
                    "Give other settings to App(...)."
                )
            return apps[0]
        found = {name: values[0]} if name else flows_in(module)
        if not found:
            raise UsageError(f"{spec} has no flow to serve. Mark an async function with @ew.flow.")
        if clash := [each for each in found if flows.get(each, found[each]) is not found[each]]:
            raise UsageError(f"Two flows are called {clash[0]}. Rename one, or serve them apart.")
        flows |= found
        routers += [value for value in values if isinstance(value, APIRouter)]
    return App(flows, routers=routers, **settings)
