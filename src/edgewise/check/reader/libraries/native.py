"""Read edgewise's own flows, tools, agents and calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from edgewise.check.reader import calls, containers, hints, objects, prompts
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import builtin, foreign, library, servers, settings
from edgewise.check.reader.values import (
    ANY,
    NONE,
    Args,
    Function,
    Grade,
    Native,
    Obj,
    Partial,
    Ref,
    Value,
    join_all,
    length,
    refer,
    size,
)
from edgewise.check.steps import (
    UNKNOWN,
    Action,
    Ask,
    Block,
    Branch,
    Call,
    Policy,
    Scope,
    Try,
    Turns,
    Unresolved,
    observed,
)

_HANDED = re.compile(r"\.(?:Agent|Flow|Tool)(?:\.(?:run|stream|resume|using))?$")
# These run a flow that only the journal or a file names, or call a model outside any run's limits.
_RUNS_UNSEEN = re.compile(r"edgewise\.(?:resume|answer|.*Model\.complete|evals\..*(?:evaluate|compare)|batch\..*\.run)")
_VALUES = ("now", "random", "sleep")


def is_edgewise(obj: Obj) -> bool:
    return obj.kind == "library" and obj.path.startswith("edgewise.")


def call(f: Frame, callee: Obj, args: Args) -> Value:
    """A call to something in the `edgewise` package."""
    name, site = callee.path.rpartition(".")[2], f.site(args.node)
    if name == "tool" and servers.is_mcp(callee):
        return refer(servers.tool(f, callee.parent, (args.get("tool", 0) or ANY).string, args))
    # An instance of a subclass, or one that is known only by its annotation.
    handed = _HANDED.search(callee.path) and (
        callee.args or any(each.born and each.generic for each in foreign.ancestry(callee))
    )
    if name in ("flow", "tool", "Tool") and not handed and (target := args.get("fn", 0)):
        given = Args(args.node, named=(callee.args.named if callee.args else {}) | args.named)
        return wrap(f, name.lower(), target, given, args.node)
    if name == "Agent" and not handed:
        return refer(Native("agent", (args.get("name") or ANY).string or "agent", site, args))
    if handed:
        if name == "using":
            return refer(callee.parent or callee)
        f.emit(Unresolved(site, calls.written(args)))
        return (
            run(f, Native("agent", "agent", site, Args(args.node, spread=ANY)), args)
            if ".Agent" in callee.path
            else ANY
        )
    if name == "ask":
        given = Args(args.node, named={"output": args.get("output", 1) or NONE} | args.named, spread=args.spread)
        return run(f, Native("ask", (args.get("name") or ANY).string or "ask", site, given), args)
    if name == "review":
        f.emit(Action(site, "review", "review"))
        return hints.of_type(f, args.get("output", 1) or ANY)
    if name == "gather":
        return builtin.gather(f, args)
    if name == "map":
        items = args.get("items", 1) or ANY
        if (cap := args.get("max_items")) and cap.const is not None:
            items = containers.at_most(f, items, cap.most, stated=True)
        return library.mapped(f, args, args.get("fn", 0) or ANY, items, [])
    if _RUNS_UNSEEN.fullmatch(callee.path):
        f.emit(Unresolved(site, calls.written(args)))
    if name in _VALUES:
        return ANY
    if ".context." in callee.path:  # a method of the user's own deps
        return library.call(f, f.new("opaque", calls.written(args)), args, ANY)
    return Value((library.made(f, callee, args),), (), False)


def wrap(f: Frame, kind: str, target: Value, given: Args, node: ast.expr | ast.stmt) -> Value:
    """What `@ew.flow` or `@ew.tool` makes of a function."""
    name = (given.get("name") or ANY).string or " or ".join(map(calls.title, target.refs)) or kind
    native = Native("flow" if kind == "flow" else "tool", name, f.site(node), given, target)
    for defined in _functions(target):
        f.program.natives[defined.node] = native
        if kind == "flow":
            f.program.near_models.add(defined.node)
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):  # `target` may be another decorator's wrapper
        native.name, f.program.natives[node] = (given.get("name") or ANY).string or node.name, native
    return refer(native)


def _functions(target: Value) -> list[Function]:
    return [ref for ref in target.refs if isinstance(ref, Function)]


def method(f: Frame, native: Native, name: str, args: Args) -> Value:
    if name == "using":
        return refer(replace(native, using=(*native.using, args)))
    if name == "stream":
        return f.collection(run(f, native, args).blurred(), UNKNOWN)
    if name == "run":
        outcome = f.new("opaque", "run")
        outer = f.divert()
        outcome.fields["output"] = run(f, native, args)
        body = f.restore(outer)
        f.emit(Try(f.site(args.node), body, [[]], []))  # a failure is reported in the Run, and not raised
        return refer(outcome)
    if name == "resume":
        return run(f, native, Args(args.node, spread=ANY))
    return ANY


def run(f: Frame, native: Native, args: Args) -> Value:
    """Await a flow, a tool, an agent or `ew.ask`."""
    f.reading.close = True
    if native.kind == "tool":
        return _tool(f, native, args)
    site = f.site(args.node)
    if native in f.reading.running:
        f.emit(Unresolved(site, native.name))
        return ANY
    outer = f.divert()
    _callbacks(f, native.settings, args, ("deps", "input_guard", "output_guard"))
    if native.kind == "flow":
        result = _validated_call(f, native.target, args)
    else:
        f.reading.running.append(native)
        try:
            result = _turns(f, native, args)
        finally:
            f.reading.running.pop()
    body = f.restore(outer)
    scopes: list[Block] = [
        [Scope(site, body, limits, model, override, native.kind == "flow")]
        for limits, model, override in settings.options(f, native)
    ]
    f.emit(scopes[0][0] if len(scopes) == 1 else Branch(site, scopes, [""] * len(scopes)))
    return result


def _callbacks(f: Frame, given: Args, args: Args, keys: tuple[str, ...]) -> None:
    for key in keys:
        if value := given.get(key):
            held = [obj.args.get("when") for obj in value.objects if obj.args and is_edgewise(obj)]  # in ew.Approval
            for each in filter(library.is_callable, filter(None, [value, *held])):
                library.any_number_of_times(f, each, args)


def _validated_call(f: Frame, target: Value, args: Args) -> Value:
    """The runtime validates arguments and results, so a length that an annotation states does hold."""
    defined = next(iter(_functions(target)), None)
    if defined is None or isinstance(defined.node, ast.Lambda) or len(target.refs) > 1:
        return calls.invoke(f, target, args)
    spec = defined.node.args
    args = replace(args, positional=list(args.positional), named=dict(args.named))
    for index, parameter in enumerate([] if args.generic else [*spec.posonlyargs, *spec.args, *spec.kwonlyargs]):
        declared = hints.instance(defined.frame, parameter.annotation) if parameter.annotation else ANY
        if index < len(args.positional):
            args.positional[index] = _within(f, args.positional[index], declared)
        elif parameter.arg in args.named:
            args.named[parameter.arg] = _within(f, args.named[parameter.arg], declared)
        elif args.spread and declared is not ANY:
            args.named[parameter.arg] = declared
    result = calls.function(f, defined, args, counts=False)
    return _within(f, result, hints.instance(defined.frame, defined.node.returns)) if defined.node.returns else result


def _within(f: Frame, value: Value, declared: Value) -> Value:
    tighter = length(declared) < length(value) or size(declared) < size(value)
    if tighter or (objects.is_unknown(value) and value.open and declared is not ANY):
        taint, grade = f.output_in([value])
        return declared.tainted(taint, grade)
    return value


def _tool(f: Frame, tool: Native, args: Args, ruled: bool = False) -> Value:
    outer = f.divert()
    _callbacks(f, tool.settings, args, ("allow", "approval", "undo"))
    result = f.derived(args.values) if tool.target is NONE else _validated_call(f, tool.target, args)
    body = f.restore(outer)
    f.emit(Call(f.site(args.node), tool.name, body, True, policy(tool, ruled)))
    if result.taint and f.program.labeller.facts(body).ask is None:
        result = result.copy()
        result.taint = observed(result.taint)
    return result


def policy(tool: Native, ruled: bool = False) -> Policy:
    given = {key: value for key, value in tool.settings.named.items() if value.const not in (None, False)}
    effect = given["effect"].string if "effect" in given else "write"
    # An approval or an undo says as plainly as effect= does that the tool writes.
    declared = bool(given.keys() & {"effect", "approval", "undo"} or tool.settings.spread)
    guarded = ruled or bool(given.keys() & {"approval", "allow"} or tool.settings.spread)
    return Policy(tool.site, effect in ("write", "idempotent"), declared, guarded, "approval" in given)


def _turns(f: Frame, agent: Native, args: Args) -> Value:
    given, site = agent.settings, f.site(args.node)
    instructions = given.get("instructions") or Value(size=0)
    if library.is_callable(instructions):
        instructions = calls.invoke(f, instructions, args.having())
    memory = [value for key in ("history", "conversation") if (value := args.get(key)) and value.const is not None]
    prompt = args.get("prompt", 0) or ANY
    reads, grade = f.output_in([prompt, instructions, *memory])
    if grade == Grade.CHOSEN:
        f.emit(Branch(site, [[]], ["chosen prompt"], reads, picks=True))
    output = given.get("output") or NONE
    tools = containers.members(f, given.get("tools") or (ANY if given.spread and agent.kind == "agent" else NONE))
    ask = Ask(site, agent.name, f.model_call(site), reads, native=True)
    # Prefetched results go into the first request, and a guard may give back more than it was given.
    added_to = any((given.get(key) or NONE).const is not None for key in ("prefetch", "input_guard"))
    if not (memory or added_to or given.spread or args.spread) and size(prompt) < UNKNOWN:
        schemas = 0 if output.const is None else hints.schema_size(output)
        schemas += sum(_schema_size(tool) for tool in tools)
        ask.input_tokens = size(prompt) + size(instructions) + 2 * schemas  # a schema may go in the prompt as well
        ask.structured = bool(schemas)
    kind = hints.SCALARS["str"] if output.const is None else hints.of_type(f, output)
    answer = kind.tainted(frozenset({ask.tick}), Grade.REPLY if kind is hints.SCALARS["str"] else Grade.DATA)
    turns = Turns(site, ask, [], [], agent.site, agent.kind == "agent", "rules" in given.named)
    if (check := given.get("check")) and check.const is not None:
        turns.checks = _steps_of(f, lambda: calls.invoke(f, check, args.having(answer)))
    ruled = settings.ruled_tools(f, given.get("rules"))
    for tool in tools:
        turns.tools += [_steps_of(f, partial(_offered, f, ref, args, ruled)) for ref in tool.refs]
        if not tool.refs:
            turns.tools.append([Unresolved(agent.site, "a tool that the source does not name")])
    if tools:
        prompts.keep(f, agent.site, [instructions], tools)
    f.emit(turns)
    return answer


def _steps_of(f: Frame, read: Callable[[], object]) -> Block:
    outer = f.divert()
    read()
    return f.restore(outer)


def _schema_size(tool: Value) -> float:
    targets = [ref.target if isinstance(ref, Native) else refer(ref) for ref in tool.refs]
    return hints.schema_size(join_all(targets)) if targets and not tool.open else UNKNOWN


def _offered(f: Frame, ref: Ref, args: Args, ruled: frozenset[str]) -> None:
    """One call of something in `tools=[...]`."""
    module_level = isinstance(ref, Native) and all(each.frame.function is None for each in _functions(ref.target))
    given, site = Args(args.node, spread=ANY, generic=module_level), f.site(args.node)
    name = calls.title(ref).rpartition(".")[2]
    if isinstance(ref, Partial) and len(ref.target.refs) == 1 and isinstance(ref.target.refs[0], Native):
        given.positional, ref = list(ref.positional), ref.target.refs[0]
    guarded = name in ruled or settings.ANY_TOOL in ruled
    if isinstance(ref, Native) and ref.kind == "tool":
        _tool(f, ref, given, guarded)
    elif isinstance(ref, Native):
        body = _steps_of(f, partial(run, f, ref, given))
        f.emit(Call(site, ref.name, body, True, Policy(ref.site, False, True, guarded, delegate=True)))
    elif isinstance(ref, (Function, Partial)):
        defined = next(iter(_functions(ref.target if isinstance(ref, Partial) else refer(ref))), None)
        _tool(f, Native("tool", name, defined.site if defined else site, given.having(), refer(ref)), given, guarded)
    elif isinstance(ref, Obj) and (listed := servers.listed(f, ref)):
        for each in listed:
            _offered(f, each, args, ruled)
    elif isinstance(ref, Obj) and servers.is_mcp(ref):
        f.emit(servers.unlisted(ref, site, guarded))
    else:
        f.emit(Unresolved(site, name or "a tool"))
