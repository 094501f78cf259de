"""Read calls into code whose source is not read: Python's own library, other packages, and unknown objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from edgewise.check.reader import calls, containers, loops, statements
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import builtin, foreign, graphs, native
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
    join_all,
    length,
    length_taint,
    union,
)
from edgewise.check.steps import CLEAN, Action, Loop, Unresolved, observed
from edgewise.check.tables import names, sdks


def call(f: Frame, callee: Obj, args: Args, owner: Value | None) -> Value:
    """`owner` is the value whose method this is, if it is one."""
    path = callee.path
    if callee.kind == "library":
        if special := builtin.SPECIAL.get(path):
            return special(f, args)
        if path in names.PASSES_THROUGH and args.positional:
            return builtin.same_items(f, path, args)
        if path in names.ADDS_TO_FIRST and len(args.positional) > 1:
            containers.add(f, *args.positional[:2])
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
        spread = containers.element(f, named.pop("args")) if "args" in named else args.spread
        return calls.invoke(f, given[0], Args(args.node, after, named, spread))
    if last in names.CALLS_EACH and after:
        return mapped(f, args, given[0], after[0], [containers.element(f, items) for items in after[1:]])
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
