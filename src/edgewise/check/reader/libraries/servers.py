"""Read what the source says of an MCP server's tools. They run in the server's process, so they call no model here."""

from __future__ import annotations

from edgewise.check.reader import containers
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import foreign
from edgewise.check.reader.values import ANY, NONE, Args, Native, Obj, constant, refer
from edgewise.check.source.files import Site
from edgewise.check.steps import Call, Policy


def is_mcp(obj: Obj) -> bool:
    return obj.path.startswith("edgewise.mcp.")


def tool(f: Frame, client: Obj | None, name: str | None, args: Args) -> Native:
    """`client.tool(name, ...)`. As at run time, it is a write unless `reads=` names it, and its settings are kept."""
    if client is None or client.args is None or name is None:
        given = Args(args.node, named={"effect": ANY} | args.named, spread=args.spread)
        return Native("tool", name or "a server's tool", f.site(args.node), given, NONE)
    key = f"tool {name}"
    if key in client.fields and not args.named and isinstance(kept := client.fields[key].refs[0], Native):
        return kept
    reads = _names(f, client.args, "reads")
    effect = ANY if reads is None else constant("read" if name in reads else "write")
    given = Args(args.node, named={"effect": effect} | args.named, spread=args.spread)
    title = (args.get("name") or ANY).string or ((client.args.get("prefix") or ANY).string or "") + name
    made = Native("tool", title, f.site(args.node), given, NONE)
    client.fields[key] = refer(made)
    return made


def listed(f: Frame, client: Obj) -> list[Native]:
    """The tools of a client whose `only=` names them all."""
    if client.args is None or not is_mcp(client):
        return []
    return [tool(f, client, name, client.args.having()) for name in _names(f, client.args, "only") or ()]


def unlisted(tools: Obj, site: Site, guarded: bool) -> Call:
    """One call of any tool that a server may have, which as at run time is a write."""
    made = next((each.site for each in foreign.ancestry(tools) if each.site and each.path.endswith(".Client")), site)
    return Call(site, "a server's tool", [], True, Policy(made, True, True, guarded, unlisted=True))


def _names(f: Frame, args: Args, key: str) -> list[str] | None:
    """None if they are computed."""
    value = args.get(key) or (ANY if args.spread else NONE)
    found = [each.string for each in ([value] if value.string else containers.members(f, value))]
    return None if None in found else [name for name in found if name]
