"""Read PocketFlow's nodes and flows, by running them over one shared store."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from edgewise.check.reader import calls, definitions, hints
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import library
from edgewise.check.reader.libraries.network import END, START, Visit, walk_network
from edgewise.check.reader.values import ANY, Args, Obj, Value, join_all, refer
from edgewise.check.source.files import Site
from edgewise.check.steps import Unresolved


def kind_of(obj: Obj) -> str:
    """The PocketFlow class that an object is, or derives from."""
    paths = [base.path for base in definitions.library_bases(obj.cls)] if obj.cls else [obj.path] if obj.args else []
    return next((path for path in paths if path.startswith("pocketflow.")), "")


def operator(f: Frame, node: ast.BinOp, left: Value, right: Value) -> Value | None:
    """PocketFlow's `a >> b` and `a - "action" >> b`."""
    if not isinstance(node.op, (ast.Sub, ast.RShift)):
        return None
    if isinstance(node.op, ast.Sub) and any(map(kind_of, left.objects)):
        return refer(Obj("library", f.program.tick(), "<transition>", args=Args(node, [left, right])))
    for obj in left.objects:
        f.reading.close |= bool(kind_of(obj))
        transition = obj.args.positional if obj.args and obj.path == "<transition>" else None
        for start in transition[0].objects if transition else [obj] if kind_of(obj) else []:
            start.fields[f"<next {transition[1].string if transition else 'default'}>"] = right
            return right
    return None


def flow_method(f: Frame, obj: Obj, name: str, args: Args) -> Value | None:
    """The result, if this runs a PocketFlow node or flow."""
    if name not in ("run", "run_async") or not kind_of(obj):
        return None
    return run(f, obj, args)


def run(f: Frame, obj: Obj, args: Args) -> Value:
    shared = args.get("shared", 0) or hints.unknown(f, "shared")
    kind = kind_of(obj)
    suffix = "_async" if "Async" in kind else ""

    def hook(name: str, *given: Value) -> Value:
        if obj.cls and definitions.member(definitions.lineage(obj.cls), name + suffix):
            return calls.method(f, refer(obj), name + suffix, args.having(*given))
        return Value(consts=(None,), open=False)

    prepared = hook("prep", shared)
    work: Callable[[Value], Value] = partial(hook, "exec")
    if kind.endswith("Flow"):
        work = lambda _: _flow(f, obj, args, shared)  # noqa: E731
    done = library.each_result(f, args, prepared, work) if "Batch" in kind else work(prepared)
    if obj.args and "max_retries" in obj.args.named:
        f.emit(Unresolved(f.site(args.node), f"the retries of {obj.path}"))
    action = hook("post", shared, prepared, done)
    return done if kind.endswith("Flow") and action.const is None else action


def _flow(f: Frame, flow: Obj, args: Args, shared: Value) -> Value:
    f.reading.graphs_run.add(flow)
    start = flow.fields.get("start") or (flow.args.get("start", 0) if flow.args else None)
    if flow in f.reading.running or not start or not any(map(kind_of, start.objects)):
        f.emit(Unresolved(f.site(args.node), "a flow with an unknown start"))
        return ANY
    nodes: dict[str, Obj] = {}
    actions: list[Value] = []

    def name_of(node: Obj) -> str:
        name = node.path.rpartition(".")[2]
        while nodes.setdefault(name, node) is not node:
            name += "'"
        return name

    def visit(name: str) -> Visit:
        if name == START:
            return Visit(f.site(args.node), fixed=[name_of(node) for node in start.objects])
        node = nodes[name]
        actions.append(action := run(f, node, args.having(shared)))
        edges = {key: value for key, value in node.fields.items() if key.startswith("<next ")}
        targets = [name_of(target) for value in edges.values() for target in value.objects]
        here = Visit(Site(node.cls.frame.source, node.cls.node.lineno) if node.cls else f.site(args.node))
        possible = {f"<next {const or 'default'}>" for const in action.consts}
        leaves = bool(possible - edges.keys()) or (action.open and len(edges) < 2)
        if len(targets) > 1 or (targets and leaves):
            here.options, here.test = targets + [END] * leaves, action
        else:
            here.fixed = targets
        return here

    f.reading.running.append(flow)
    try:
        walk_network(f, args, visit, None)
    finally:
        f.reading.running.pop()
    return join_all(actions)
