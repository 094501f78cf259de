"""Read calls: find what may be called, and read the project's own functions in place."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from edgewise.check.reader import containers, definitions, expressions, guesses, hints, objects, statements
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.libraries import coroutines, library, native, pocketflow
from edgewise.check.reader.values import (
    ANY,
    NONE,
    NOTHING,
    Args,
    Class,
    Function,
    Grade,
    Native,
    Obj,
    Partial,
    Ref,
    Value,
    join,
    join_all,
    refer,
    union,
)
from edgewise.check.source.files import Site
from edgewise.check.steps import UNKNOWN, Action, Call, Exit, Loop, Unresolved, observed
from edgewise.check.tables import names, sdks

if TYPE_CHECKING:
    from edgewise.check.reader.program import Summary

# Past these a callee's summary stands in for it. That is still sound, and it keeps the work linear.
MAX_STATEMENTS = 2500  # read for one entry point
MAX_DEPTH = 14
MAX_CALLEE = 600  # statements, with all that it calls
MAX_HELPER = 80  # the same, where it has nothing to do with a model
HELPER_DEPTH = 3  # calls in a row into code that reaches no model


def read(f: Frame, node: ast.Call) -> Value:
    if not isinstance(node.func, ast.Attribute):
        callee = expressions.read(f, node.func)
        coroutines.note(f, node, callee)
        return invoke(f, callee, _arguments(f, node))
    if isinstance(node.func.value, ast.Call) and dotted(node.func.value.func) == "super":
        return _super(f, node.func.attr, _arguments(f, node))
    owner = expressions.read(f, node.func.value)
    args = _arguments(f, node)
    if not owner.refs and (node.func.attr in names.ADDS_MANY or names.ADDS_ONE.match(node.func.attr)):
        containers.touch(f, node.func.value, owner, args.values)
    result = method(f, owner, node.func.attr, args)
    coroutines.note(f, node, owner, node.func.attr)  # only now has an annotated field been looked at
    return result


def _arguments(f: Frame, node: ast.Call) -> Args:
    args = Args(node)
    for part in node.args:
        if isinstance(part, ast.Starred):
            value = expressions.read(f, part.value)
            if (
                args.spread is None
                and not value.open
                and len(value.objects) == 1
                and value.objects[0].elements is not None
            ):
                args.positional += containers.members(f, value)
            else:
                args.spread, args.starred = join(args.spread or NOTHING, containers.element(f, value)), value
        elif args.spread is None:
            args.positional.append(expressions.read(f, part))
        else:
            args.spread = join(args.spread, expressions.read(f, part))
    for keyword in node.keywords:
        value = expressions.read(f, keyword.value)
        if keyword.arg:
            args.named[keyword.arg] = value
            continue
        containers.copy_into(made := f.new("dict"), value)
        args.named |= {name: field for name, field in made.fields.items() if name.isidentifier()}
        if made.items is not NOTHING or any(obj.changed for obj in value.objects):
            args.spread = join(args.spread or ANY, made.items)
    return args


def written(args: Args) -> str:
    """The name by which the source makes this call."""
    return dotted(args.node.func) if isinstance(args.node, ast.Call) else ""


def invoke(f: Frame, callee: Value, args: Args) -> Value:
    """Call a value. If model output selected it, that is the model's choice."""
    if len(callee.refs) == 1 and not (callee.open or callee.taint):
        return _call(f, callee.refs[0], args)
    options = [(title(ref), partial(_call, f, ref, args)) for ref in callee.refs]
    if not options or (callee.open and not callee.objects):
        options.append(("other", partial(_call, f, f.new("opaque", written(args)), args)))
    chosen = callee.grade >= Grade.CHOSEN or sum(not isinstance(ref, Obj) for ref in callee.refs) > 1
    return one_of(f, args, callee, options, picks=chosen and bool(f.own(callee.taint)))


def method(f: Frame, owner: Value, name: str, args: Args) -> Value:
    plain = name in names.DATA_METHODS or name in names.ADDS_MANY or bool(names.ADDS_ONE.match(name))
    if len(owner.refs) < 2 and owner.grade != Grade.CHOSEN:  # nearly always, and there is nothing to choose between
        if owner.refs and not _is_data(owner.refs[0], name, plain):
            return _method(f, owner.refs[0], owner, name, args)
        if owner.refs or plain:
            return containers.data_method(f, owner, name, args)
    options = []
    data: list[Ref] = []
    for ref in owner.refs:
        if _is_data(ref, name, plain):
            data.append(ref)
        else:
            options.append((title(ref), partial(_method, f, ref, owner, name, args)))
    if data or (plain and not owner.refs):
        value = owner.copy()
        value.refs = tuple(data)
        options.append((name, partial(containers.data_method, f, value, name, args)))
    elif not options:
        stand_in = f.new("opaque", written(args).rpartition(".")[0])
        options.append((name, partial(_method, f, stand_in, owner, name, args)))
    picks = owner.grade == Grade.CHOSEN and not plain and bool(f.own(owner.taint))
    return one_of(f, args, owner if picks or len(options) > 1 else ANY, options, picks)


def _is_data(ref: Ref, name: str, plain: bool) -> bool:
    if not isinstance(ref, Obj):
        return isinstance(ref, Class) and plain and not definitions.member(definitions.lineage(ref), name)
    if ref.kind in ("list", "dict"):
        return True
    if not plain or (name in ref.fields and not objects.is_unknown(ref.fields[name])):
        return False
    if ref.cls:
        return not definitions.member(definitions.lineage(ref.cls), name)
    if ref.kind == "opaque" or "session_state" in ref.path:
        return True
    # `requests.get`, `os.path.join` and `graph.add_edge` only share a name with a method of data.
    return ref.born != 0 and not names.IO.match(f"{ref.path}.{name}")


def one_of(
    f: Frame, args: Args, chooser: Value, options: Sequence[tuple[str, Callable[[], Value]]], picks: bool
) -> Value:
    if len(options) == 1 and not picks:
        return options[0][1]()
    f.reading.statements += len(options)
    results: list[Value] = []
    arms = [(name, lambda call=call: results.append(call())) for name, call in options]
    statements.branch(f, args.node, chooser, arms, picks)
    return join_all(results).tainted(f.own(chooser.taint))


def title(ref: Ref) -> str:
    if isinstance(ref, (Function, Native)):
        return ref.name
    if isinstance(ref, Partial):
        return " or ".join(map(title, ref.target.refs))
    return ref.node.name if isinstance(ref, Class) else ref.path if isinstance(ref, Obj) else "other"


def _method(f: Frame, ref: Ref, owner: Value, name: str, args: Args) -> Value:
    if isinstance(ref, Native):
        return native.method(f, ref, name, args)
    if isinstance(ref, (Function, Partial)):  # made into a tool or a task by some library's decorator
        return _call(f, ref, args)
    if isinstance(ref, Obj) and ref.cls and (result := pocketflow.flow_method(f, ref, name, args)):
        return result
    if isinstance(ref, Obj) and not ref.cls and objects.is_unknown(ref.fields.get(name, ANY)):
        if ref.kind == "opaque" and (candidates := guesses.by_name(f, ref, name)):
            return guesses.call_any(f, candidates, name, args)
        callee = Obj(ref.kind, f.program.tick(), f"{ref.path}.{name}"[-200:], ref)
        return library.call(f, callee, args, owner)
    found = objects.attribute(f, refer(ref), name)
    if isinstance(ref, Obj) and ref.cls:
        stub = ref.generic and guesses.is_abstract(ref.cls, name)
        if stub and (candidates := guesses.overriding(f, ref.cls, name)):
            return guesses.call_any(f, candidates, name, args)
        if stub or objects.is_unknown(found):
            return library.call(f, Obj("opaque", f.program.tick(), written(args) or name, ref), args, owner)
    result = invoke(f, found, args)
    return result.tainted(owner.taint) if owner.grade != Grade.REPLY else result


def _super(f: Frame, name: str, args: Args) -> Value:
    defined = f.function
    spec = defined.node.args if defined else None
    if not (defined and defined.owner and spec and (first := [*spec.posonlyargs, *spec.args])):
        return f.derived(args.values)
    this = f.names.get(first[0].arg, ANY)
    if (found := definitions.member(definitions.lineage(defined.owner)[1:], name)) and this.refs:
        return invoke(f, objects.bound(f, found, this, None), args)
    for base in definitions.library_bases(defined.owner):
        if name != "__init__":
            return library.call(f, Obj("library", f.program.tick(), f"{base.path}.{name}", base), args, ANY)
        for key, value in args.named.items():
            objects.store(f, this, key, value)
    return f.derived(args.values)


def _call(f: Frame, ref: Ref, args: Args) -> Value:
    if isinstance(ref, Function):
        return function(f, ref, args)
    if isinstance(ref, Partial):
        whole = replace(args, positional=ref.positional + args.positional, named=ref.named | args.named)
        return invoke(f, ref.target, whole)
    if isinstance(ref, Class):
        return _construct(f, ref, args)
    if isinstance(ref, Native):
        return native.run(f, ref, args)
    if isinstance(ref, Obj) and ref.cls:
        for name in ("__call__", "forward"):
            if definitions.member(definitions.lineage(ref.cls), name):
                return method(f, refer(ref), name, args)
        base = next(definitions.library_bases(ref.cls), None)
        if base and base.kind == "library" and sdks.is_sdk(base.path.partition(".")[0]):
            return library.call(f, Obj("library", f.program.tick(), base.path, base, ref.args), args, None)
        return library.call(f, f.new("opaque", "instance"), args, None)
    if isinstance(ref, Obj) and ref.kind not in ("list", "dict"):
        return library.call(f, ref, args, None)
    return f.derived(args.values)


def _construct(f: Frame, cls: Class, args: Args) -> Value:
    obj = Obj("instance", f.program.tick(), cls.node.name, args=args, cls=cls)
    value = refer(obj)
    lineage = definitions.lineage(cls)
    if initialiser := definitions.member(lineage, "__init__"):
        for ref in initialiser.refs:
            if isinstance(ref, Function):
                function(f, ref, Args(args.node, [value, *args.positional], args.named, args.spread), counts=False)
        return value
    declared = definitions.declared_fields(cls)
    obj.fields = dict(zip(declared, args.positional, strict=False)) | args.named
    from_environment = any(base.path.endswith(".BaseSettings") for base in definitions.library_bases(cls))
    if args.spread is None and not from_environment:
        for name, (owner, node) in declared.items():
            if name not in obj.fields and node.value and not isinstance(node.value, ast.Call):
                default = owner.frame.names.get(name, ANY)
                obj.fields[name] = default.blurred() if name in f.source.attributes_set else default
    if definitions.member(lineage, "__post_init__"):
        method(f, value, "__post_init__", args.having())
    rest = f.derived(([args.spread] if args.spread else []) + args.positional[len(declared) :])
    return value.tainted(rest.taint, rest.grade)


def function(f: Frame, callee: Function, args: Args, counts: bool = True) -> Value:
    """Call one of the project's functions. `counts` is false for calls that are no step, such as a constructor's."""
    reading, site = f.reading, f.site(args.node)
    name = callee.name.rpartition(".")[2]
    counts = counts and not names.HELPER.search(name) and not names.LOGGING.search(name)
    if any(ref.node is callee.node for ref in reading.stack):
        reading.recursive[callee.node] = site, args
        f.emit(Exit(site, "recurse"))
        return f.derived(args.values)
    closure = callee.frame.function is not None or isinstance(callee.node, ast.Lambda)
    summary = None if closure else f.program.summary(callee)
    asks = summary is None or summary.asks
    if (
        _wanted(f, callee, summary, args, closure)
        and reading.statements < MAX_STATEMENTS
        and len(reading.stack) < MAX_DEPTH
    ):
        outer = f.divert()
        try:
            result = inline(f, callee, args, 0 if asks else f.helpers + 1)
        finally:
            body = f.restore(outer)
        step = Call(site, callee.name, body, counts)
    elif summary:
        step, result = _summarised(f, callee, summary, args, counts)
    else:
        if reading.close or closure:
            f.emit(Unresolved(site, callee.name))
        reading.skimmed |= not reading.close
        return f.derived(args.values)
    if step.body or counts:
        f.emit(step if callee.attempts == 1 else Loop(site, [step], "range", 1, callee.attempts, capped=True))
    if counts and not (asks or args.shares_state) and f.output_in(args.values)[1] == Grade.REQUEST:
        f.emit(Action(site, callee.name, runs=f.output_in(args.values)[0], hidden=True))
    return result


def _summarised(f: Frame, callee: Function, summary: Summary, args: Args, counts: bool) -> tuple[Call, Value]:
    """The step and the result of a call for which the callee's summary stands in."""
    reading, site = f.reading, f.site(args.node)
    for value in args.values:
        containers.forget(value)
        if summary.stored:
            objects.handed_over(value, summary.stored)
    reading.stored |= summary.stored
    reading.skimmed |= not reading.close
    given = f.derived(args.values).taint
    if callee.name.endswith(".__init__") and callee.owner:
        for obj in args.positional[0].objects if args.positional else ():
            obj.fields = hints.any_of(f, callee.owner).fields | obj.fields
    step = Call(site, callee.name, summary.steps, counts, reads=given)
    if summary.asks:
        step.tick = f.model_call(_origin(f, summary) if args.generic else site)
        return step, summary.result.tainted(frozenset({step.tick}), summary.result.grade or Grade.DATA)
    step.tick = f.program.tick()
    return step, summary.result.tainted(observed(given) if f.program.labeller.facts(step.body).effects else given)


def _origin(f: Frame, summary: Summary) -> Site:
    """The model call that best explains a function's label, for when there is no call to the function to point at."""
    facts = f.program.labeller.facts(summary.steps)
    choice = facts.cycle.choice if facts.cycle else facts.choice
    return (choice and f.program.origins.get(max(choice.taint) & ~1)) or facts.ask or Site(f.source, 1)


def _wanted(f: Frame, callee: Function, summary: Summary | None, args: Args, closure: bool) -> bool:
    """Whether to read the callee again with these arguments, when its summary could stand in."""
    reading = f.reading
    if args.generic and summary:
        return False
    brings_client = any(_is_client(ref) for value in args.values for ref in value.refs)
    reading.close |= brings_client or callee.node in f.program.near_models
    if closure or brings_client or args.shares_state or any(map(library.is_callable, args.values)):
        return True
    if not reading.close:
        return False
    if summary is None:
        return True
    if summary.asks:
        return summary.statements <= (MAX_HELPER if f.guessing else MAX_CALLEE)
    if f.helpers >= HELPER_DEPTH or reading.statements > MAX_STATEMENTS // 2:
        return False
    if f.output_in(args.values)[0]:
        return summary.statements <= MAX_CALLEE
    if summary.statements > MAX_HELPER:
        return False
    if summary.result.const is None and not summary.stored:  # it hands nothing back
        facts = f.program.labeller.facts(summary.steps)
        return bool(facts.unresolved or facts.assumed) and _brings_objects(args)
    return bool(summary.result.refs or _brings_objects(args) or any(v.consts and not v.open for v in args.values))


def _is_client(ref: Ref) -> bool:
    return (
        isinstance(ref, Obj) and ref.kind == "library" and not ref.generic and sdks.is_sdk(ref.path.partition(".")[0])
    )


def _brings_objects(args: Args) -> bool:
    return any(not obj.generic for value in args.values for obj in value.objects)


def inline(f: Frame, callee: Function, args: Args, helpers: int = 0) -> Value:
    """Read a function's body with these arguments, adding its steps to `f`."""
    reading, start, asks = f.reading, f.program.tick(), len(f.program.origins)
    reading.stack.append(callee)
    try:
        frame = _body(f, callee, args, helpers)
        if again := reading.recursive.pop(callee.node, None):
            # Read it once more as the recursive call would see it, as for the second pass of a loop.
            loop = Loop(again[0], frame.steps, "recursion", 1, start=start, again=f.program.tick())
            if len(f.program.origins) > asks:
                loop.body = _body(f, callee, again[1], helpers, blur=True).steps
                reading.recursive.pop(callee.node, None)
            frame.steps = [loop]
    finally:
        reading.stack.pop()
    f.steps += frame.steps
    if frame.yielded:
        return refer(frame.yielded)
    result = join(frame.result, NONE.tainted(frame.control)) if frame.live else frame.result
    if not result.refs and result.open and (returns := getattr(callee.node, "returns", None)):
        declared = hints.instance(callee.frame, returns)
        if any(obj.kind in ("library", "instance") for obj in declared.objects):
            result = join(result, declared)
    return result


def _body(f: Frame, callee: Function, args: Args, helpers: int, blur: bool = False) -> Frame:
    frame = Frame(f.program, callee.frame.source, f.reading, callee.frame, callee, helpers=helpers)
    frame.inherited, frame.handling = union(f.inherited, f.control), f.handling
    _bind(frame, callee, args)
    if blur:
        for name, value in frame.names.items():
            frame.names[name] = value.blurred()
            containers.forget(value)
    if isinstance(callee.node, ast.Lambda):
        frame.result, frame.live = expressions.read(frame, callee.node.body), False
    else:
        statements.block(frame, callee.node.body)
    return frame


def _bind(frame: Frame, callee: Function, args: Args) -> None:
    spec = callee.node.args
    positional = [*spec.posonlyargs, *spec.args]
    named = dict(args.named)
    for index, parameter in enumerate([*positional, *spec.kwonlyargs]):
        if index < min(len(positional), len(args.positional)):
            value = args.positional[index]
        elif (value := named.pop(parameter.arg, NOTHING)) is NOTHING:
            value = definitions.default_of(callee, parameter.arg)
            if args.spread:
                value = join(value, args.spread).blurred()
        if parameter.annotation and value.open and objects.is_unknown(value) and not value.consts:
            declared = hints.instance(callee.frame, parameter.annotation)
            if any(obj.kind in ("library", "instance") for obj in declared.objects) and not value.taint:
                value = join(declared, Value())
        frame.bind(parameter.arg, value)
    if spec.vararg:
        rest = containers.pair(frame, *args.positional[len(positional) :])
        if args.spread:
            rest = frame.collection(join(containers.element(frame, rest), args.spread), UNKNOWN)
        frame.names[spec.vararg.arg] = rest
    if spec.kwarg:
        made = frame.new("dict")
        made.fields, made.items = named, args.spread or NOTHING
        frame.names[spec.kwarg.arg] = refer(made)
