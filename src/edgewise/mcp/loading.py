"""The server for what a command line names."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from edgewise.mcp.server import Server
from edgewise.runtime.loading import load_module, runnables
from edgewise.runtime.runnable import Runnable
from edgewise.types.errors import UsageError


def server_for(specs: Sequence[str], model: str | None = None) -> Server:
    """Each spec is `FILE.py` or `module`, with or without `:NAME`."""
    found = list(dict.fromkeys(target for spec in specs for target in _targets(spec)))
    if servers := [each for each in found if isinstance(each, Server)]:
        if len(found) > 1 or model:
            raise UsageError("A Server is served alone and as it is. Name its flows to combine them or set --model.")
        return servers[0]
    name = PurePath(_split(specs[0])[0]).name.removesuffix(".py")
    return Server([each.using(model=model) for each in found], name=name)


def _split(spec: str) -> tuple[str, str]:
    where, colon, name = spec.rpartition(":")
    return (where, name) if colon and not spec.endswith(".py") else (spec, "")


def _targets(spec: str) -> list[Any]:
    where, name = _split(spec)
    module = load_module(where)
    servers = {key: value for key, value in vars(module).items() if isinstance(value, Server)}
    found: dict[str, Any] = {**runnables(module), **servers}
    if name in found:
        return [found[name]]
    if name:
        raise UsageError(f"{where} has no flow, agent or tool called {name}. It has: {', '.join(found) or 'none'}.")
    public = getattr(module, "__all__", [key for key in found if not key.startswith("_")])
    own = [each for key, each in found.items() if key in public and _is_from(each, module.__name__)]
    # Only the outermost kind: a caller who reached a flow's agent or tools directly would get round its checks.
    for kind in ("flow", "agent", "tool"):
        if chosen := list(servers.values()) or [each for each in own if each.kind == kind]:
            return chosen
    raise UsageError(f"{where} has nothing to serve. Mark a function with @ew.flow or @ew.tool.")


def _is_from(target: object, module: str) -> bool:
    return isinstance(target, Runnable) and target.entry is not None and target.entry.module == module
