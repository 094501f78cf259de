"""What Python's own functions, such as `range`, `len` and `zip`, give back."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable

from edgewise.check.reader import containers, expressions, objects
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.libraries import library
from edgewise.check.reader.values import (
    ANY,
    NONE,
    NOTHING,
    Args,
    Grade,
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
from edgewise.check.steps import CLEAN, UNKNOWN

TRANSCRIPT = re.compile(r"messages|history|intermediate_steps|turns|trajectory|conversation|memory", re.IGNORECASE)


def same_items(f: Frame, path: str, args: Args) -> Value:
    first = args.positional[0]
    if key := args.get("key"):
        library.mapped(f, args, key, first, [])
    if path.startswith(("builtins.", "collections.")):
        taint = length_taint(first) if first.grade != Grade.REPLY else CLEAN
        return f.collection(containers.element(f, first), length(first), taint)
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
    row = containers.pair(f, *[containers.element(f, items) for items in args.positional])
    return f.collection(row, min(map(length, args.positional)), taint)


def _enumerate(f: Frame, args: Args) -> Value:
    items = args.positional[0] if args.positional else ANY
    row = containers.pair(f, Value(size=24), containers.element(f, items))
    taint = length_taint(items) if items.grade != Grade.REPLY else CLEAN
    return f.collection(row, length(items), taint)


def _extreme(pick: Callable[[list[float]], float]) -> Callable[[Frame, Args], Value]:
    def read(f: Frame, args: Args) -> Value:
        if len(args.positional) == 1:
            chosen = library.mapped(f, args, args.named["key"], args.positional[0], []) if "key" in args.named else ANY
            return containers.element(f, args.positional[0]).blurred().tainted(f.derived([chosen]).taint)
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
        containers.copy_into(result, source)
    result.fields |= args.named
    return refer(result)


def gather(f: Frame, args: Args) -> Value:
    if args.spread is None:
        return containers.pair(f, *args.positional)
    starred = args.starred or ANY
    return f.collection(join_all([*args.positional, args.spread]), UNKNOWN, length_taint(starred))


def _partial(f: Frame, args: Args) -> Value:
    return refer(Partial(args.positional[0], args.positional[1:], args.named)) if args.positional else ANY


def _islice(f: Frame, args: Args) -> Value:
    if len(args.positional) < 2:
        return f.derived(args.values)
    items = args.positional[0]
    return f.collection(containers.element(f, items), args.positional[:3][-1].most, length_taint(items))


def _next(f: Frame, args: Args) -> Value:
    items = args.get("", 0) or ANY
    found = join(containers.element(f, items), args.get("", 1) or NOTHING)
    # Searching the code's own list for what the model named is a look-up in a table.
    chosen = Grade.DATA if f.own(found.taint) else Grade.CHOSEN
    return found.tainted(f.own(length_taint(items)), chosen)


def _empty(f: Frame, args: Args) -> Value:
    return same_items(f, "builtins.list", args) if args.positional else f.collection(NOTHING, 0)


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
