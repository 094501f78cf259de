"""Read LangGraph's graphs, by running their nodes over one shared state, and run a graph that is only defined."""

from __future__ import annotations

import ast
from functools import partial

from msgspec import Struct

from edgewise.check.reader import calls, containers, hints, objects
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import foreign, frameworks, library, pocketflow
from edgewise.check.reader.libraries.network import END, START, Visit, walk_network
from edgewise.check.reader.values import (
    ANY,
    NOTHING,
    Args,
    Function,
    Grade,
    Obj,
    Partial,
    Ref,
    Value,
    join,
    length_taint,
    refer,
)
from edgewise.check.source.files import Site
from edgewise.check.steps import Action, Call, Unresolved
from edgewise.check.tables import sdks


class Route(Struct, eq=False):
    """A conditional edge."""

    site: Site
    chooser: Value
    targets: Value | None


class StateGraph(Struct, Ref, eq=False):
    """A LangGraph builder. It lives in the field "<graph>" of the library object."""

    nodes: dict[str, Value] = {}
    sites: dict[str, Site] = {}
    edges: dict[str, list[str]] = {}
    routes: dict[str, list[Route]] = {}
    complete: bool = True  # false if some name in it is computed


def _builder(obj: Obj | None) -> StateGraph | None:
    for each in foreign.ancestry(obj):
        for ref in each.fields.get("<graph>", ANY).refs:
            if isinstance(ref, StateGraph):
                return ref
    return None


def call(f: Frame, callee: Obj, args: Args) -> Value | None:
    """The result, if this call builds or runs a LangGraph graph."""
    if callee.path.startswith("pocketflow.") and callee.parent and callee.parent.args:
        return pocketflow.flow_method(f, callee.parent, callee.path.rpartition(".")[2], args)
    if not callee.path.startswith("langgraph"):
        return None
    name = callee.path.rpartition(".")[2]
    if name in sdks.GRAPHS:
        f.reading.close = True
        made = library.made(f, callee, args)
        made.fields["<graph>"] = refer(StateGraph())
        return refer(made)
    if name in ("Send", "Command"):
        if "goto" in args.named:
            f.emit(Action(f.site(args.node), "goto", hidden=True))
        return refer(library.made(f, callee, args))
    if name == "tools_condition":
        return Value(consts=("tools", END), open=False).tainted(f.output_in(args.values)[0], Grade.REQUEST)
    if "ToolNode" in callee.path and (callee.args or name in foreign.RUNS):
        return _tool_node(f, callee, args)
    if (graph := _builder(callee)) is None:
        return None
    if name in foreign.RUNS:
        return _run(f, graph, callee, args)
    _build(f, graph, name, args)
    return refer(library.made(f, callee, args))


def _names(f: Frame, value: Value | None, graph: StateGraph) -> list[str]:
    """The node names that a value may be, or hold."""
    if value is None:
        return []
    found = [const for const in value.consts if isinstance(const, str) and const]
    for ref in value.refs:
        if isinstance(ref, Obj) and ref.kind in ("list", "dict"):
            found += [name for member in containers.members(f, refer(ref)) for name in _names(f, member, graph)]
        elif isinstance(ref, Obj) and ref.path.endswith((".END", ".START")):
            found.append(END if ref.path.endswith(".END") else START)
        elif isinstance(ref, Obj) and ref.args and ref.path.endswith(".Send"):
            found += _names(f, ref.args.get("node", 0), graph)
        elif isinstance(ref, (Function, Partial)):
            found.append(calls.title(ref).rpartition(".")[2])
    return list(dict.fromkeys(found))


def _build(f: Frame, graph: StateGraph, method: str, args: Args) -> None:
    first, second = args.get("", 0), args.get("", 1)
    if method == "add_node":
        first = first or args.get("node") or ANY
        _add_node(f, graph, args, first, second or args.get("action") or first)
    elif method == "add_sequence" and first:
        previous = None
        for member in containers.members(f, first):
            named = any(obj.kind == "list" for obj in member.objects)
            name = _add_node(f, graph, args, *(containers.unpack(f, member, 2, False) if named else (member, member)))
            if previous:
                graph.edges.setdefault(previous, []).append(name)
            previous = name
    elif method in ("add_edge", "set_entry_point"):
        starts = [START] if method == "set_entry_point" else _names(f, first or args.get("start_key"), graph)
        ends = _names(
            f, (first or args.get("key")) if method == "set_entry_point" else second or args.get("end_key"), graph
        )
        graph.complete &= bool(starts and ends)
        for start in starts:
            graph.edges.setdefault(start, []).extend(ends)
    elif method in ("add_conditional_edges", "set_conditional_entry_point"):
        shift = int(method == "add_conditional_edges")
        starts = _names(f, first or args.get("source"), graph) if shift else [START]
        graph.complete &= bool(starts)
        route = Route(f.site(args.node), args.get("path", shift) or ANY, args.get("path_map", shift + 1))
        for start in starts:
            graph.routes.setdefault(start, []).append(route)


def _add_node(f: Frame, graph: StateGraph, args: Args, name: Value, action: Value) -> str:
    found = _names(f, name, graph) or ["tools" if any("ToolNode" in obj.path for obj in name.objects) else "?"]
    graph.complete &= found != ["?"]
    for each in found:
        graph.nodes[each], graph.sites[each] = action, f.site(args.node)
    return found[0]


def _tool_node(f: Frame, callee: Obj, args: Args) -> Value:
    maker = next((each.args for each in foreign.ancestry(callee) if each.args), args)
    given = f.derived(args.values, Grade.REQUEST)
    frameworks.use_tools(f, args, containers.members(f, maker.get("tools", 0) or ANY), given)
    made = f.new("dict")
    made.fields["messages"] = f.collection(given, 1)
    return refer(made)


def _run(f: Frame, graph: StateGraph, callee: Obj, args: Args) -> Value:
    f.reading.graphs_run.add(graph)
    if graph in f.reading.running:
        f.emit(Unresolved(f.site(args.node), calls.written(args)))
        return f.derived(args.values)
    state = f.new("opaque", "state")
    _update(f, state, args.get("input", 0) or NOTHING)
    paused = [
        name
        for key in ("interrupt_before", "interrupt_after")
        for name in _names(f, foreign.setting(callee, None, (key,)), graph)
    ]
    config = Obj("dict", 0, args=Args(args.node, named={"config": args.get("config", 1) or ANY}))
    cap = foreign.setting(callee, args, ("recursion_limit",)) or foreign.setting(config, None, ("recursion_limit",))
    for each in foreign.ancestry(callee):
        if each.args and each.args.positional and each.path.endswith(".with_config"):
            cap = cap or next((obj.fields.get("recursion_limit") for obj in each.args.positional[0].objects), None)
    if not graph.complete:
        f.emit(Unresolved(f.site(args.node), "a graph with computed names"))
    f.reading.running.append(graph)
    try:
        walk_network(f, args, partial(_visit, f, graph, refer(state), args, paused), cap)
    finally:
        f.reading.running.pop()
    return refer(state)


def _visit(f: Frame, graph: StateGraph, state: Value, args: Args, paused: list[str], name: str) -> Visit:
    visit = Visit(graph.sites.get(name, f.site(args.node)), fixed=list(graph.edges.get(name, [])))
    if name in paused:
        f.emit(Action(visit.site, "a person", "person"))
    if action := graph.nodes.get(name):
        result = _apply(f, action, state, args)
        _update(f, state.objects[0], result)
        for command in (obj.args for obj in result.objects if obj.args and obj.path.endswith(".Command")):
            _update(f, state.objects[0], (command.get("update") or NOTHING).tainted(result.taint))
            if goto := command.get("goto"):
                _choose(f, graph, visit, state, goto.tainted(result.taint), None, action)
    for route in graph.routes.get(name, []):
        visit.site = route.site
        _choose(f, graph, visit, state, _apply(f, route.chooser, state, args), route.targets, route.chooser)
    return visit


def _apply(f: Frame, action: Value, state: Value, args: Args) -> Value:
    if any(obj.args and obj.kind == "library" for obj in action.objects):
        return calls.method(f, action, "invoke", args.having(state))
    return calls.invoke(f, action, Args(args.node, [state], spread=ANY, shares_state=True))


def _choose(
    f: Frame, graph: StateGraph, visit: Visit, state: Value, choice: Value, targets: Value | None, chooser: Value
) -> None:
    sends = [
        obj for each in (choice, containers.element(f, choice)) for obj in each.objects if obj.path.endswith(".Send")
    ]
    for send in sends:
        _update(f, state.objects[0], (send.args and send.args.get("arg", 1)) or NOTHING)
        visit.fanned += _names(f, refer(send), graph)
    if sends:
        visit.fan_taint = f.own(length_taint(choice))
        visit.fan_most = max((obj.length for obj in choice.objects if obj.kind == "list"), default=1)
    found = _names(f, targets, graph) or _names(f, choice, graph)
    if targets is None and (choice.open or not found) and not sends:
        found += _declared_targets(chooser) or [name for name in graph.nodes if graph.sites[name] != visit.site]
    visit.options += [name for name in found if name in graph.nodes or name == END]
    visit.test = join(visit.test, Value(taint=choice.taint, grade=choice.grade, counter=choice.counter))


def _declared_targets(chooser: Value) -> list[str]:
    """The names in `-> Literal["a", "b"]`, which is where LangGraph itself looks."""
    while chooser.refs and isinstance(chooser.refs[0], Partial):
        chooser = chooser.refs[0].target
    returns = [getattr(ref.node, "returns", None) for ref in chooser.refs if isinstance(ref, Function)]
    parts = [part for node in returns if node for part in ast.walk(node)]
    names = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    return names + [END for part in parts if isinstance(part, ast.Name) and part.id == "END"]


def _update(f: Frame, state: Obj, result: Value) -> None:
    """Merge a node's result into the state. A list of messages is added to, so its length stays the code's."""
    for obj in result.objects:
        if obj is state or obj.kind == "list" or obj.path.endswith(".Command"):
            continue
        for name, value in list(obj.fields.items()):
            value = value.tainted(result.taint)
            if name == "messages":
                if "messages" not in state.fields or not state.fields[name].objects:
                    state.fields[name] = hints.unknown(f, "messages")
                added = join(containers.element(f, value), Value(taint=value.taint, grade=value.grade))
                for transcript in state.fields[name].objects:
                    transcript.items = join(transcript.items, added)
            else:
                objects.store(f, refer(state), name, value.blurred())
    if result.taint and not any(
        obj.kind == "dict" or obj is state or obj.path.endswith(".Command") for obj in result.objects
    ):
        state.items = join(state.items, Value(taint=result.taint, grade=Grade.DATA))
        state.fields = {name: value.tainted(result.taint) for name, value in state.fields.items()}


def run_unused(f: Frame, values: list[Value]) -> None:
    """A graph that a module defines or a function returns is there to be run, so it takes that graph's label."""
    built = [obj for value in values for obj in value.objects if obj.args and obj.born > f.reading.start]
    live, f.live = f.live, True
    if built and f.steps:  # a `return` among these does not stop the graph from being run
        f.steps = [Call(f.steps[0].site, "", f.steps)]
    for obj in reversed(built):  # an outer graph comes after those that it holds
        assert obj.args
        graph = _builder(obj)
        if (graph or obj) in f.reading.graphs_run or (graph and not graph.nodes):
            continue
        if graph or frameworks.is_built_agent(obj):
            calls.method(f, refer(obj), "invoke", Args(obj.args.node))
        elif obj.cls and pocketflow.kind_of(obj).endswith("Flow"):
            pocketflow.flow_method(f, obj, "run", Args(obj.args.node))
        elif obj.path.startswith("pocketflow.") and obj.path.endswith("Flow"):
            pocketflow.run(f, obj, Args(obj.args.node))
    f.live = live
