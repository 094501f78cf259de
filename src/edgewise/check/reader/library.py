"""Read calls into code whose source is not read: Python's own library, other packages, and unknown objects."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from typing import Literal

from edgewise.check import names, sdks
from edgewise.check.reader import calls, expressions, foreign, graphs, loops, native, objects, statements
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.values import (
    ANY,
    NONE,
    NOTHING,
    Args,
    Function,
    Grade,
    Native,
    Obj,
    Partial,
    Value,
    join,
    join_all,
    length,
    length_taint,
    refer,
    union,
)
from edgewise.check.steps import CLEAN, UNKNOWN, Action, Loop, Unresolved, observed

TRANSCRIPT = re.compile(r"messages|history|intermediate_steps|turns|trajectory|conversation|memory", re.IGNORECASE)


def call(f: Frame, callee: Obj, args: Args, owner: Value | None) -> Value:
    """`owner` is the value whose method this is, if it is one."""
    path = callee.path
    if callee.kind == "library":
        if special := SPECIAL.get(path):
            return special(f, args)
        if path in names.PASSES_THROUGH and args.positional:
            return _same_items(f, path, args)
        if path in names.ADDS_TO_FIRST and len(args.positional) > 1:
            objects.add(f, *args.positional[:2])
            return NONE
        if native.is_edgewise(callee):
            return native.call(f, callee, args)
    if not path.startswith("builtins.") and (result := graphs.call(f, callee, args) or foreign.call(f, callee, args)):
        return result
    if names.PERSON.search(path):
        f.emit(Action(f.site(args.node), calls.written(args), "person"))
        return ANY
    if path in names.EXITS:
        statements.leave(f, args.node, "return")
        return NONE
    if (result := _callbacks(f, path, args)) is not None:
        return result
    given = f.derived([*args.values, *([owner] if owner else [])])
    outside = _note(f, callee, args, owner)
    if path.startswith("builtins.") and path != "builtins.open":
        return given
    counter = 1 if names.CLOCK.match(path) else 0  # a deadline is a cap
    grade = given.grade if owner is None or given.grade != Grade.CHOSEN else Grade.DATA
    if path == "json.loads" and grade == Grade.DATA:
        grade = Grade.PARSED
    texts = join_all([*args.values, owner or NOTHING]).texts
    if given.taint and path.endswith((".write", ".writelines", ".write_text")):
        f.reading.saved = union(f.reading.saved, given.taint)
    elif names.EXECUTES.match(path):
        given = given.tainted(f.reading.saved)
        grade = given.grade
    taint = observed(given.taint) if outside else given.taint
    return Value((made(f, callee, args),), (), True, taint, grade, counter=counter, texts=texts)


def made(f: Frame, callee: Obj, args: Args) -> Obj:
    """The object that a call gives back, which remembers its arguments."""
    kind: Literal["library", "opaque"] = "library" if callee.kind == "library" else "opaque"
    return Obj(kind, f.program.tick(), callee.path, callee, args, site=f.site(args.node))


def _note(f: Frame, callee: Obj, args: Args, owner: Value | None) -> bool:
    """Emit a step for the call, unless it only computes or logs. True if its result comes from the outside world."""
    path, site, name = callee.path, f.site(args.node), calls.written(args) or callee.path
    root, last = path.partition(".")[0], path.rpartition(".")[2]
    taint, grade = f.output_in(args.values)
    kind: Literal["work", "io", "clock", "random"] = "work"
    if callee.kind == "library":
        kind = "clock" if names.CLOCK.match(path) else "random" if names.RANDOM.match(path) else kind
        kind = "io" if names.IO.match(path) else kind
    executes = bool(names.EXECUTES.match(path))
    known = callee.kind == "library" and f.program.is_known_library(path)
    fetches = bool(sdks.FETCHES.search(path))
    if kind == "work" and not executes:
        if callee.kind != "library" and owner is None and not (last[:1].isupper() or names.LOGGING.search(name)):
            f.emit(Unresolved(site, name, bool(names.CALLBACK.search(last))))
            return False
        quiet = root in names.LOGGING_ROOTS or root in names.PURE_PACKAGES or names.LOGGING.search(name)
        on_output = owner is not None and f.own(owner.taint) and owner.grade != Grade.CHOSEN and not args.values
        if quiet or on_output or last[:1].isupper():
            return False
        if known and last not in foreign.RUNS:
            return fetches
        if names.HELPER.search(last):
            f.emit(Action(site, name, "helper", assumed=not known, hidden=True))
            return not known and not names.PARSES.search(last)
    runs = taint if executes or grade == Grade.REQUEST else CLEAN
    f.emit(Action(site, name, kind, runs, assumed=kind == "work" and (not known or root == "builtins")))
    return kind == "io" or executes or fetches or not known


def is_callable(value: Value) -> bool:
    return any(isinstance(ref, (Function, Partial, Native)) for ref in value.refs)


def _is_library_function(path: str, value: Value, args: Args) -> bool:
    """`input` in `asyncio.to_thread(input)`, or a client's method in the same place."""
    if not (objs := value.objects):
        return False
    if objs[0].path == "edgewise.ask":
        return True
    if not path.endswith((".to_thread", ".run_in_executor", ".submit")):
        return False
    return value is args.get("", int(path.endswith(".run_in_executor")))


def _callbacks(f: Frame, path: str, args: Args) -> Value | None:
    """Read the functions that a library is handed."""
    given = [
        value for value in args.values if value.refs and (is_callable(value) or _is_library_function(path, value, args))
    ]
    if not given:
        return None
    last = path.rpartition(".")[2]
    after = args.positional[args.positional.index(given[0]) + 1 :] if given[0] in args.positional else []
    if last in names.CALLS_ONCE:
        named = {name: value for name, value in args.named.items() if name != "target" and value is not given[0]}
        spread = objects.element(f, named.pop("args")) if "args" in named else args.spread
        return calls.invoke(f, given[0], Args(args.node, after, named, spread))
    if last in names.CALLS_EACH and after:
        return mapped(f, args, given[0], after[0], [objects.element(f, items) for items in after[1:]])
    if not last[:1].isupper() or last in ("Thread", "Timer"):
        for value in given:
            any_number_of_times(f, value, args)
    return None


def mapped(f: Frame, args: Args, function: Value, items: Value, more: list[Value]) -> Value:
    return each_result(f, args, items, lambda item: calls.invoke(f, function, args.having(item, *more)))


def each_result(f: Frame, args: Args, items: Value, read: Callable[[Value], Value]) -> Value:
    results: list[Value] = []
    loops.each(f, args.node, items, lambda item: results.append(read(item)))
    return f.collection(join_all(results), length(items), length_taint(items))


def any_number_of_times(f: Frame, function: Value, args: Args) -> None:
    """A callback counts only if it reaches a model."""
    outer = f.divert()
    calls.invoke(f, function, Args(args.node, spread=ANY))
    body = f.restore(outer)
    if f.program.labeller.facts(body).ask:
        tick = f.program.tick()
        f.emit(Loop(f.site(args.node), body, "rows", capped=True, start=tick, again=tick))


def _same_items(f: Frame, path: str, args: Args) -> Value:
    first = args.positional[0]
    if key := args.get("key"):
        mapped(f, args, key, first, [])
    if path.startswith(("builtins.", "collections.")):
        taint = length_taint(first) if first.grade != Grade.REPLY else CLEAN
        return f.collection(objects.element(f, first), length(first), taint)
    return first


def _range(f: Frame, args: Args) -> Value:
    start, stop, step = 0, args.positional[0] if args.positional else ANY, 1
    if len(args.positional) > 1:
        start, stop = args.positional[0].const, args.positional[1]  # type: ignore[assignment]
        step = args.positional[2].const if len(args.positional) > 2 else 1  # type: ignore[assignment]
    count, exact = UNKNOWN, isinstance(stop.const, int)
    if isinstance(start, int) and isinstance(step, int) and stop.most < UNKNOWN and (step > 0 or (step and exact)):
        count = max(0, math.ceil((stop.most - start) / step))
    items = f.collection(
        Value(most=stop.most - 1 if step == 1 else UNKNOWN, size=24), count, f.derived(args.values).taint
    )
    # Counting through a collection by index is a loop over rows.
    by_index = not exact and any(
        isinstance(part, ast.Call) and dotted(part.func) == "len" for part in ast.walk(args.node)
    )
    items.objects[0].path = "" if by_index else "range"
    items.objects[0].least = count if exact and count < UNKNOWN else 0
    return items


def _len(f: Frame, args: Args) -> Value:
    items = args.positional[0] if args.positional else ANY
    taint = f.own(length_taint(items))
    given = args.node.args[0] if isinstance(args.node, ast.Call) and args.node.args else None
    # A transcript grows on every pass. A list of what the model accepted may never do so.
    is_transcript = bool(taint and given and items.objects and TRANSCRIPT.search(_last_name(given)))
    value = Value(most=length(items), size=24).tainted(CLEAN if is_transcript else taint, max(items.grade, Grade.DATA))
    if items.objects and not value.taint:
        value.counter = max(1, min(obj.born for obj in items.objects))
    elif isinstance(given, ast.ListComp):
        value.counter = 1 if TRANSCRIPT.search(_last_name(given.generators[0].iter)) else 0
    return value


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return str(node.slice.value)
    return dotted(node).rpartition(".")[2]


def _sum(f: Frame, args: Args) -> Value:
    """Counting the messages of some kind, as in `sum(1 for each in messages if ...)`, is counting turns."""
    value = f.derived(args.values).copy()
    match args.node:
        case ast.Call(args=[ast.GeneratorExp(generators=[over]) | ast.ListComp(generators=[over])]):
            if TRANSCRIPT.search(ast.unparse(over.iter)) or dotted(over.iter) == "state":
                value.counter = 1
    return value


def _zip(f: Frame, args: Args) -> Value:
    if not args.positional:
        return f.derived(args.values)
    taint = CLEAN
    for items in args.positional:
        taint = union(taint, length_taint(items))
    row = objects.pair(f, *[objects.element(f, items) for items in args.positional])
    return f.collection(row, min(map(length, args.positional)), taint)


def _enumerate(f: Frame, args: Args) -> Value:
    items = args.positional[0] if args.positional else ANY
    row = objects.pair(f, Value(size=24), objects.element(f, items))
    taint = length_taint(items) if items.grade != Grade.REPLY else CLEAN
    return f.collection(row, length(items), taint)


def _extreme(pick: Callable[[list[float]], float]) -> Callable[[Frame, Args], Value]:
    def read(f: Frame, args: Args) -> Value:
        if len(args.positional) == 1:
            chosen = mapped(f, args, args.named["key"], args.positional[0], []) if "key" in args.named else ANY
            return objects.element(f, args.positional[0]).blurred().tainted(f.derived([chosen]).taint)
        value = f.derived(args.values).copy()
        value.most = (
            UNKNOWN if args.named or args.spread else pick([each.most for each in args.positional] or [UNKNOWN])
        )
        return value

    return read


def _getattr(f: Frame, args: Args) -> Value:
    owner, name = args.get("", 0) or ANY, args.get("", 1) or ANY
    if name.string:
        return join(objects.attribute(f, owner, name.string), args.get("", 2) or NOTHING)
    return f.derived([owner]).tainted(f.own(name.taint), Grade.CHOSEN)


def _hasattr(f: Frame, args: Args) -> Value:
    return expressions.truth(_getattr(f, args))


def _setattr(f: Frame, args: Args) -> Value:
    if len(args.positional) == 3:
        objects.store(f, args.positional[0], args.positional[1].string, args.positional[2])
    return NONE


def _isinstance(f: Frame, args: Args) -> Value:
    """Which of its own classes a model chose is a decision. Whether a reply is a string or a list is not."""
    if len(args.positional) < 2:
        return ANY
    kinds = args.positional[1]
    refs = [ref for obj in kinds.objects for ref in obj.items.refs] or kinds.refs
    plain = all(
        isinstance(ref, Obj) and (ref.path.startswith("builtins.") or ref.path.endswith("Message")) for ref in refs
    )
    subject = args.positional[0]
    return ANY if plain else Value().tainted(f.own(subject.taint), max(subject.grade, Grade.DATA))


def _str(f: Frame, args: Args) -> Value:
    value = expressions.concatenation(f, args.positional[:1])
    return value if not args.positional or not args.positional[0].refs else value.blurred()


def _dict(f: Frame, args: Args) -> Value:
    result = f.new("dict")
    for source in [*args.positional, *([args.spread] if args.spread else [])]:
        objects.copy_into(f, result, source)
    result.fields |= args.named
    return refer(result)


def gather(f: Frame, args: Args) -> Value:
    if args.spread is None:
        return objects.pair(f, *args.positional)
    starred = args.starred or ANY
    return f.collection(join_all([*args.positional, args.spread]), UNKNOWN, length_taint(starred))


def _partial(f: Frame, args: Args) -> Value:
    return refer(Partial(args.positional[0], args.positional[1:], args.named)) if args.positional else ANY


def _islice(f: Frame, args: Args) -> Value:
    if len(args.positional) < 2:
        return f.derived(args.values)
    items = args.positional[0]
    return f.collection(objects.element(f, items), args.positional[:3][-1].most, length_taint(items))


def _next(f: Frame, args: Args) -> Value:
    items = args.get("", 0) or ANY
    found = join(objects.element(f, items), args.get("", 1) or NOTHING)
    # Searching the code's own list for what the model named is a look-up in a table.
    chosen = Grade.DATA if f.own(found.taint) else Grade.CHOSEN
    return found.tainted(f.own(length_taint(items)), chosen)


def _empty(f: Frame, args: Args) -> Value:
    return _same_items(f, "builtins.list", args) if args.positional else f.collection(NOTHING, 0)


SPECIAL: dict[str, Callable[[Frame, Args], Value]] = {
    "builtins.range": _range,
    "builtins.len": _len,
    "builtins.sum": _sum,
    "builtins.zip": _zip,
    "builtins.enumerate": _enumerate,
    "builtins.min": _extreme(min),
    "builtins.max": _extreme(max),
    "builtins.getattr": _getattr,
    "builtins.hasattr": _hasattr,
    "builtins.setattr": _setattr,
    "builtins.isinstance": _isinstance,
    "builtins.bool": lambda f, args: expressions.truth(args.get("", 0) or ANY),
    "builtins.str": _str,
    "builtins.dict": _dict,
    "builtins.list": _empty,
    "builtins.set": _empty,
    "builtins.next": _next,
    "builtins.print": lambda f, args: NONE,
    "collections.deque": _empty,
    "asyncio.gather": gather,
    "functools.partial": _partial,
    "itertools.islice": _islice,
    "typing.cast": lambda f, args: args.get("val", 1) or ANY,
}
