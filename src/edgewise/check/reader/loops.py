"""Read loops and comprehensions, and work out how many times they can go round."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from functools import partial

from edgewise.check.reader import containers, expressions, objects, statements
from edgewise.check.reader.frame import Frame, dotted, merge
from edgewise.check.reader.values import NOTHING, Grade, Value, join, length, length_taint, union
from edgewise.check.steps import CLEAN, UNKNOWN, Loop

TWO_PASS_DEPTH = 5  # each level of nesting doubles the work
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_NEGATED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt}
_MIRRORED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


def repeat(f: Frame, loop: Loop, one_pass: Callable[[], object]) -> list[dict[str, Value]]:
    """Fill in `loop` and emit it. Gives the names at each `break`.

    A loop with a model call is read twice, so that the second pass sees what the first one feeds back.
    """
    jumps, control, exits, asks = f.jumps, f.control, f.exits, len(f.program.origins)
    f.reading.loops += 1
    loop.start = f.program.tick()
    for _ in range(2):
        loop.again = f.program.tick()
        head, f.jumps, f.control = dict(f.names), [], control
        outer = f.divert()
        one_pass()
        loop.body = f.restore(outer)
        ends = [head, *([f.names] if f.live else []), *(names for kind, names, _ in f.jumps if kind == "continue")]
        f.names, f.live = merge(ends), True
        if len(f.program.origins) == asks or f.reading.loops > TWO_PASS_DEPTH:
            break
    f.reading.loops -= 1
    breaks = []
    for kind, names, taint in f.jumps:
        if kind == "break":
            breaks.append(merge([dict(f.names), names], taint))
    if "return" not in f.program.labeller.facts(loop.body).exits:
        f.control, f.exits = control, exits  # nothing in the loop decides whether the lines after it run
    f.jumps = jumps
    if loop.body:
        f.emit(loop)
    return breaks


def each(f: Frame, node: ast.stmt | ast.expr, items: Value, read: Callable[[Value], object]) -> list[dict[str, Value]]:
    """Emit a loop that calls `read` with one of `items`."""
    objects.iterated(f, items, node)
    path = next((obj.path for obj in items.objects if obj.path), "")
    endless = path in ("itertools.count", "itertools.cycle", "itertools.repeat")
    loop = Loop(f.site(node), [], "while" if endless else "range" if path == "range" else "rows")

    def one_pass() -> None:
        item = containers.element(f, items)
        loop.taint, loop.most = f.own(length_taint(items)), length(items)
        loop.least = containers.least_length(items)
        loop.picks = item.grade == Grade.REQUEST and bool(loop.taint)
        # A collection ends, unless the model adds to it from inside the loop.
        loop.stated = any(obj.stated for obj in items.objects)
        loop.capped = not endless and (loop.stated or not loop.taint)
        if items.grade != Grade.REPLY:
            f.control = union(f.control, loop.taint)
        if endless:
            item = Value(counter=loop.start)
        read(item)

    return repeat(f, loop, one_pass)


def for_(f: Frame, node: ast.For | ast.AsyncFor) -> None:
    items = expressions.read(f, node.iter)
    _blur_assigned(f, node.body)

    def read(item: Value) -> None:
        statements.assign(f, node.target, item)
        statements.block(f, node.body)

    _finish(f, node, each(f, node, items, read))


def while_(f: Frame, node: ast.While) -> None:
    starts = _blur_assigned(f, node.body)
    loop = Loop(f.site(node), [], "while", most=min(_counts(f, node, starts), default=UNKNOWN))
    forever = isinstance(node.test, ast.Constant) and bool(node.test.value)
    loop.least = int(forever)

    def one_pass() -> None:
        test = expressions.test(f, node.test)
        loop.taint, loop.capped = f.own(test.taint), 0 < test.counter <= loop.again
        statements.block(f, node.body)

    breaks = repeat(f, loop, one_pass)
    if loop.most < UNKNOWN:  # the body may have moved the limit, as in `while i < len(queue)`
        loop.most = max(loop.most, min(_counts(f, node, starts), default=UNKNOWN))
    if any(isinstance(part, ast.Call) for part in ast.walk(node.test)):
        expressions.read(f, node.test)  # the test runs once more than the body
    f.live = not forever
    _finish(f, node, breaks)


def _finish(f: Frame, node: ast.For | ast.AsyncFor | ast.While, breaks: list[dict[str, Value]]) -> None:
    if node.orelse and f.live:
        arms = [("finished", partial(statements.block, f, node.orelse))]
        statements.branch(f, node, Value(), [*arms, ("left early", lambda: None)] if breaks else arms)
    if breaks:
        f.names, f.live = merge([f.names, *breaks] if f.live else breaks), True


def comprehension(f: Frame, node: Comprehension) -> Value:
    made = f.new("dict" if isinstance(node, ast.DictComp) else "list")
    made.length = 1
    before = dict(f.names)

    def level(index: int) -> None:
        if index == len(node.generators):
            if isinstance(node, ast.DictComp):
                expressions.read(f, node.key)
            item = expressions.read(f, node.value if isinstance(node, ast.DictComp) else node.elt)
            made.items = join(made.items, item)
            return
        generator = node.generators[index]
        items = expressions.read(f, generator.iter)
        lengths[index] = max(lengths.get(index, 0), length(items))
        made.length_taint = union(made.length_taint, length_taint(items) if items.grade != Grade.REPLY else CLEAN)
        each(f, node, items, partial(filtered, generator, index))

    def filtered(generator: ast.comprehension, index: int, item: Value) -> None:
        statements.assign(f, generator.target, item)
        if not generator.ifs:
            return level(index + 1)
        test = NOTHING
        for condition in generator.ifs:
            test = join(test, expressions.test(f, condition))
        statements.branch(f, node, test, [("yes", partial(level, index + 1)), ("no", lambda: None)])
        made.length_taint = union(made.length_taint, test.taint)
        if test.grade == Grade.REQUEST:
            made.items = made.items.tainted(test.taint, Grade.REQUEST)
        return None

    lengths: dict[int, float] = {}
    level(0)
    made.length = 0 if 0 in lengths.values() else math.prod(lengths.values())
    for generator in node.generators:
        for name in _stored(generator.target):
            f.names.pop(name, None)
            if name in before:
                f.names[name] = before[name]
    return Value((made,), (), False)


def narrow(f: Frame, test: ast.expr) -> None:
    """Where `len(items) > n` is false, `items` has at most n."""
    for part in test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) else [test]:
        match part:
            case ast.Compare(ast.Call(ast.Name("len"), [ast.Name(name)]), [ast.Gt() | ast.GtE() as op], [limit]):
                most = expressions.quietly(f, limit).most - isinstance(op, ast.GtE)
                if name in f.names and most < UNKNOWN:
                    f.names[name] = containers.at_most(f, f.names[name], most)


def _stored(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Starred):
        yield from _stored(target.value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for part in target.elts:
            yield from _stored(part)


def _statements(body: list[ast.stmt], into_loops: bool = True) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)) and not into_loops:
            yield from _statements(node.orelse, into_loops)
        elif hasattr(node, "body") or isinstance(node, ast.Match):
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for name in ("body", "orelse", "finalbody"):
                    yield from _statements(getattr(part, name, []), into_loops)


def _assigned(f: Frame, body: list[ast.stmt]) -> list[str]:
    """A name, once for each statement that assigns it."""
    found: list[str] = []
    for node in _statements(body):
        for target in getattr(node, "targets", None) or ([node.target] if hasattr(node, "target") else []):
            found += _stored(target)
        if isinstance(node, (ast.With, ast.AsyncWith)):
            found += [name for item in node.items if item.optional_vars for name in _stored(item.optional_vars)]
        elif isinstance(node, ast.Match):
            found += [name for case in node.cases for name, _ in statements.captures(case)]
    if f.source.has_walrus:
        found += [part.target.id for node in body for part in ast.walk(node) if isinstance(part, ast.NamedExpr)]
    return found


def _blur_assigned(f: Frame, body: list[ast.stmt]) -> dict[str, object]:
    """Stop trusting the numbers that a loop changes. Gives what they were before it."""
    starts = {name: f.names[name].const for name in _assigned(f, body) if name in f.names}
    for name in starts:
        f.names[name] = f.names[name].blurred()
    return starts


def _counts(f: Frame, node: ast.While, starts: dict[str, object]) -> Iterator[float]:
    """The passes allowed by each local counter that moves on every pass and is tested on every pass."""
    assigned = _assigned(f, node.body)
    moves: dict[str, tuple[int, float]] = {}
    tests = [(-1, part, False) for part in _operands(node.test, ast.And)]
    for index, statement in enumerate(node.body):
        if (move := _move(statement)) and assigned.count(move[0]) == 1:
            moves[move[0]] = (index, move[1])
        if any(isinstance(inner, ast.Continue) for inner in _statements([statement], into_loops=False)):
            break
        if isinstance(statement, ast.If) and isinstance(statement.body[-1], (ast.Break, ast.Return, ast.Raise)):
            tests += [(index, part, True) for part in _operands(statement.test, ast.Or)]
    for index, test, stops in tests:
        for name, op, limit in _comparisons(test, stops):
            start = starts.get(name)
            if name in moves and isinstance(start, (int, float)):
                moved_at, step = moves[name]
                passes = _passes(start + step * (moved_at < index), step, op, expressions.quietly(f, limit))
                # The pass that leaves still runs what stands above the test, and what the test guards.
                ran = node.body[: index + 1]
                yield passes + any(isinstance(part, (ast.Await, ast.Call)) for part in _before_leaving(ran))


def _before_leaving(ran: list[ast.stmt]) -> Iterator[ast.AST]:
    for statement in ran:
        for part in ast.walk(statement):
            if not (isinstance(part, ast.Call) and dotted(part.func).endswith(("print", "Error", "Exception"))):
                yield part


def _operands(test: ast.expr, op: type[ast.boolop]) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, op) else [test]


def _move(statement: ast.stmt) -> tuple[str, float] | None:
    match statement:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub() as op, ast.Constant(int(step))):
            pass
        case ast.Assign(
            [ast.Name(name)], ast.BinOp(ast.Name(same), ast.Add() | ast.Sub() as op, ast.Constant(int(step)))
        ):
            if same != name:
                return None
        case _:
            return None
    return name, step if isinstance(op, ast.Add) else -step


def _comparisons(test: ast.expr, negate: bool) -> Iterator[tuple[str, type[ast.cmpop], ast.expr]]:
    """`test` as "go on while NAME OP LIMIT"."""
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _NEGATED:
        op = _NEGATED[type(test.ops[0])] if negate else type(test.ops[0])
        if isinstance(test.left, ast.Name):
            yield test.left.id, op, test.comparators[0]
        if isinstance(test.comparators[0], ast.Name):
            yield test.comparators[0].id, _MIRRORED[op], test.left


def _passes(start: float, step: float, op: type[ast.cmpop], limit: Value) -> float:
    if op in (ast.Lt, ast.LtE) and step > 0 and limit.most < UNKNOWN:
        span = (limit.most - start) / step
    elif op in (ast.Gt, ast.GtE) and step < 0 and isinstance(limit.const, (int, float)):
        span = (limit.const - start) / step
    else:
        return UNKNOWN
    return max(0, math.ceil(span) if op in (ast.Lt, ast.Gt) else math.floor(span) + 1)
