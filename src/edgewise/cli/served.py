"""What `serve` and `mcp` make of their arguments: `FILE.py` or `module`, with or without `:NAME`.

Each function imports its own server, since either extra may be missing.
"""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from edgewise.runtime.driving.loading import load_module, runnables, split_name
from edgewise.types.errors import UsageError
from edgewise.types.extras import needs

if TYPE_CHECKING:
    from edgewise.mcp import Server
    from edgewise.server import App


def load_object(spec: str) -> Any:
    """What `FILE.py:NAME` or `module:NAME` names."""
    where, name = split_name(spec)
    if not hasattr(module := load_module(where), name):
        raise UsageError(f"{spec} names nothing. Write FILE.py:NAME, with a name from that file's top level.")
    return getattr(module, name)


def app_for(specs: Sequence[str], settings: dict[str, Any]) -> "App":
    """Serve each file's flows and routers, or one flow for `FILE.py:NAME`. A file's own `App` is served as it is."""
    with needs("server"):
        from fastapi import APIRouter
    from edgewise.server import App
    from edgewise.server.catalog import AnyFlow, flows_in

    flows: dict[str, AnyFlow] = {}
    routers: list[APIRouter] = []
    for spec in specs:
        where, name = split_name(spec)
        module = load_module(where)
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


def server_for(specs: Sequence[str], model: str | None = None) -> "Server":
    """Serve each file's outermost kind of thing over MCP. A file's own `Server` is served as it is."""
    from edgewise.mcp import Server

    found = list(dict.fromkeys(target for spec in specs for target in _offers(spec, Server)))
    if servers := [each for each in found if isinstance(each, Server)]:
        if len(found) > 1 or model:
            raise UsageError("A Server is served alone and as it is. Name its flows to combine them or set --model.")
        return servers[0]
    name = PurePath(split_name(specs[0])[0]).name.removesuffix(".py")
    return Server([each.using(model=model) for each in found], name=name)


def _offers(spec: str, server_type: type) -> list[Any]:
    where, name = split_name(spec)
    module = load_module(where)
    targets = runnables(module)
    servers = {key: value for key, value in vars(module).items() if isinstance(value, server_type)}
    if name:
        if name not in (found := targets | servers):
            raise UsageError(f"{where} has no flow, agent or tool called {name}. It has: {', '.join(found) or 'none'}.")
        return [found[name]]
    if servers:
        return list(servers.values())
    public = getattr(module, "__all__", [key for key in targets if not key.startswith("_")])
    own = [
        each for key, each in targets.items() if key in public and each.entry and each.entry.module == module.__name__
    ]
    # Only the outermost kind: a caller who reached a flow's agent or tools directly would get round its checks.
    for kind in ("flow", "agent", "tool"):
        if chosen := [each for each in own if each.kind == kind]:
            return chosen
    raise UsageError(f"{where} has nothing to serve. Mark a function with @ew.flow or @ew.tool.")
