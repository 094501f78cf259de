"""Read expressions."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from edgewise.check.reader import calls, containers, definitions, hints, loops, objects, statements
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import pipes, pocketflow, settings
from edgewise.check.reader.values import (
    ANY,
    NONE,
    NOTHING,
    Alias,
    Args,
    Grade,
    Text,
    Value,
    constant,
    join,
    join_all,
    join_texts,
    length,
    length_taint,
    refer,
    union,
)
from edgewise.check.source.files import PROMPT_SUFFIXES
from edgewise.check.steps import CLEAN, UNKNOWN, observed
from edgewise.check.tables import sdks

BUILTINS = frozenset(dir(builtins))
_NUMERIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
}


def read(f: Frame, node: ast.expr) -> Value:
    return READERS.get(type(node), _other)(f, node)


def quietly(f: Frame, node: ast.expr) -> Value:
    """Read an expression for its value, leaving out its steps."""
    outer, live = f.divert(), f.live
    try:
        return read(f, node)
    finally:
        f.steps, f.live = outer, live


def test(f: Frame, node: ast.expr) -> Value:
    return truth(read(f, node))


def truth(value: Value) -> Value:
    """`bool(value)`. That a reply came at all, or has text in it, is no decision of the model's."""
    taint = value.taint if value.grade > Grade.REPLY else CLEAN
    if value.grade == Grade.PARSED:
        taint = observed(taint)
    for obj in value.objects:
        taint = union(taint, obj.length_taint)
    if not taint and not value.counter:
        return ANY
    return Value(taint=taint, grade=max(value.grade, Grade.DATA) if taint else Grade.NONE, counter=value.counter)


def lookup(f: Frame, name: str) -> Value | None:
    scope: Frame | None = f
    while scope is not None:
        if (value := scope.names.get(name)) is not None:
            for ref in value.refs:
                if type(ref) is statements.Import:
                    return _followed(value)
            return value
        for star in scope.star_imports:
            if (value := objects.starred(scope, _followed(star), name)) is not None:
                return value
        scope = scope.parent
    return None


def _followed(value: Value) -> Value:
    if len(value.refs) == 1 and not (value.consts or value.open) and type(only := value.refs[0]) is statements.Import:
        return only.value or only.resolve()
    imports = [ref for ref in value.refs if isinstance(ref, statements.Import)]
    rest = value.copy()
    rest.refs = tuple(ref for ref in value.refs if ref not in imports)
    followed = join_all(ref.resolve() for ref in imports)
    return join(rest, followed) if rest.refs or rest.consts or rest.open else followed


def _name(f: Frame, node: ast.Name) -> Value:
    if (value := lookup(f, node.id)) is not None:
        return value
    return refer(f.program.library(f"builtins.{node.id}") if node.id in BUILTINS else f.new("opaque", node.id))


def _constant(f: Frame, node: ast.Constant) -> Value:
    value = constant(node.value)
    if isinstance(text := node.value, str):
        if len(text) > 15 and " " in text:
            return replace(value, texts=(Text(f.site(node), text),))
        if text.endswith(PROMPT_SUFFIXES) and "\0" not in text and len(text) < 200:
            return replace(value, texts=(Text(f.site(node), text, is_file=True),))
    return value


def concatenation(f: Frame, parts: list[Value]) -> Value:
    """Text made by joining `parts`."""
    value = f.derived(parts, Grade.REPLY).copy()
    value.size = sum(part.size for part in parts)
    strings = [part.string for part in parts]
    if None not in strings and value.size < 200:
        value.consts, value.open, value.most = ("".join(filter(None, strings)),), False, value.size
    else:
        value.consts = ("",)  # marks it as text
    for part in parts:
        value.texts = join_texts(value.texts, part.texts)
    return value


def _f_string(f: Frame, node: ast.JoinedStr) -> Value:
    return concatenation(f, [read(f, part) for part in node.values])


def _formatted(f: Frame, node: ast.FormattedValue) -> Value:
    value = read(f, node.value)
    if node.format_spec:
        return join(value, read(f, node.format_spec)).blurred()
    if node.conversion != -1:
        value = value.copy()
        value.size, value.open = value.size * 6 + 2, True
    return value


def _attribute(f: Frame, node: ast.Attribute) -> Value:
    return objects.attribute(f, read(f, node.value), node.attr, node)


def _subscript(f: Frame, node: ast.Subscript) -> Value:
    owner = read(f, node.value)
    if hints.is_type(owner):
        return refer(Alias(node, f))
    if isinstance(node.slice, ast.Slice):
        lower, upper, _ = (read(f, p) if p else NONE for p in (node.slice.lower, node.slice.upper, node.slice.step))
        stated = isinstance(node.slice.upper, (ast.Name, ast.Attribute)) and not f.own(upper.taint)
        return containers.at_most(f, owner, _slice_length(node.slice, lower, upper), stated)
    return containers.item(f, owner, read(f, node.slice))


def _slice_length(node: ast.Slice, lower: Value, upper: Value) -> float:
    if node.step:
        return UNKNOWN
    if isinstance(upper.const, int) and upper.const >= 0:
        return max(0, upper.const - (lower.const if isinstance(lower.const, int) and lower.const > 0 else 0))
    if isinstance(lower.const, int) and lower.const < 0:
        return -lower.const
    return UNKNOWN


def _sequence(f: Frame, node: ast.List | ast.Tuple | ast.Set) -> Value:
    obj = f.new("list")
    obj.length, obj.elements = 0, []
    for part in node.elts:
        if isinstance(part, ast.Starred):
            inner = read(f, part.value)
            value, obj.elements = containers.element(f, inner), None
            obj.length += length(inner)
            obj.length_taint = union(obj.length_taint, length_taint(inner))
        else:
            value = read(f, part)
            obj.length += 1
            if obj.elements is not None:
                obj.elements.append(value)
        obj.items = join(obj.items, value)
    return refer(obj)


def _dict(f: Frame, node: ast.Dict) -> Value:
    obj = f.new("dict")
    obj.length, obj.elements = len(node.keys), []
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key, value = read(f, key_node).string if key_node else None, read(f, value_node)
        if key_node is None:
            containers.copy_into(obj, value)
        elif key is None:
            obj.items, obj.elements = join(obj.items, value), None
        else:
            obj.fields[key] = value
            if obj.elements is not None:
                obj.elements.append(value)
    return refer(obj)


def _binary(f: Frame, node: ast.BinOp) -> Value:
    left, right = read(f, node.left), read(f, node.right)
    if left.refs or right.refs:
        special = pocketflow.operator(f, node, left, right) or pipes.pipe(f, node, left, right)
        if special:
            return special
        if isinstance(node.op, ast.BitAnd) and (limits := settings.both(f, Args(node, [left, right]))):
            return refer(limits)
        if isinstance(node.op, ast.BitOr) and (hints.is_type(left) or hints.is_type(right)):
            return refer(Alias(node, f))
        if any(obj.kind in ("list", "dict") for obj in (*left.objects, *right.objects)):
            return containers.combined(f, node.op, left, right)
    return arithmetic(f, node, node.op, left, right)


def arithmetic(f: Frame, node: ast.expr | ast.stmt, op: ast.operator, left: Value, right: Value) -> Value:
    a, b = left.const, right.const
    if isinstance(op, ast.Add) and any(isinstance(const, str) for const in left.consts + right.consts):
        return concatenation(f, [left, right])
    if isinstance(a, (int, float)) and isinstance(b, (int, float)) and type(op) in _NUMERIC and b:
        value = constant(_NUMERIC[type(op)](a, b)).tainted(union(left.taint, right.taint)).copy()
    else:
        value = f.derived([left, right], Grade.REPLY if isinstance(op, ast.Add) else Grade.DATA).copy()
        value.texts = join_texts(left.texts, right.texts)
        if isinstance(op, ast.Add):
            value.most = left.most + right.most
        elif isinstance(op, ast.Sub) and isinstance(b, (int, float)):
            value.most = left.most - b
        elif isinstance(op, ast.Mult) and isinstance(a, str) and isinstance(b, int):
            value.consts, value.size = ("",), left.size * max(b, 0)
        elif isinstance(op, ast.Div) and any(obj.path.startswith("pathlib.") for obj in left.objects):
            value.refs = left.refs
    if isinstance(op, (ast.Add, ast.Sub)):
        # A count of errors is no cap: a run may never have one.
        counts = not f.handling and (b == 1 or (isinstance(node, ast.AugAssign) and not f.own(right.taint)))
        value.counter = left.counter or right.counter or (f.program.tick() if counts else 0)
    return value


def _compare(f: Frame, node: ast.Compare) -> Value:
    sides = [read(f, node.left), *[read(f, side) for side in node.comparators]]
    if not f.reading.asked and not any(side.counter for side in sides):
        return ANY
    op = node.ops[0]
    if sides[-1].const in (None, "", True, False) and not isinstance(op, (ast.Lt, ast.LtE, ast.Gt, ast.GtE)):
        return replace(truth(sides[0]), counter=0) if _is_emptiness(node, sides[-1]) else truth(sides[0])
    if sides[-1].const in sdks.CUT_OFF:
        return ANY
    envelope = sides[1].grade == Grade.REPLY and sides[1].refs
    if isinstance(op, (ast.In, ast.NotIn)) and sides[0].string and (envelope or not f.own(sides[1].taint)):
        return truth(containers.item(f, sides[1], sides[0])) if sides[1].refs else ANY
    if isinstance(op, (ast.In, ast.NotIn)) and sides[1].objects and all(obj.kind == "dict" for obj in sides[1].objects):
        sides[1] = Value().tainted(length_taint(sides[1]))  # its keys, and not its values
    value = f.derived(sides).copy()
    if value.taint and any(side.const in sdks.TOOL_REQUEST for side in sides):
        value.grade = Grade.REQUEST
    elif value.taint and sides[-1].const in sdks.TEXT_PARTS and _is_type_field(node.left):
        value.taint = observed(value.taint)  # picking the text out of a reply is no choice, though it may end a loop
    # A count that is compared with model output, or a length with nothing, is no cap.
    if all(side.counter or not f.own(side.taint) for side in sides) and not _is_emptiness(node, sides[-1]):
        value.counter = max(side.counter for side in sides)
    return value


def _is_type_field(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(attr="type") | ast.Subscript(slice=ast.Constant("type")):
            return True
    return False


def _is_emptiness(node: ast.Compare, limit: Value) -> bool:
    return isinstance(node.left, ast.Call) and limit.const in (0, 1)


def _bool_op(f: Frame, node: ast.BoolOp) -> Value:
    result = read(f, node.values[0])
    for part in node.values[1:]:
        result = _either(f, node, truth(result), lambda part=part: read(f, part), lambda last=result: last)  # type: ignore[misc]
    return result


def _if_expression(f: Frame, node: ast.IfExp) -> Value:
    return _either(f, node, test(f, node.test), lambda: read(f, node.body), lambda: read(f, node.orelse))


def _either(f: Frame, node: ast.expr, chooser: Value, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
    values: list[Value] = []
    statements.branch(f, node, chooser, [("yes", lambda: values.append(yes())), ("no", lambda: values.append(no()))])
    value = join_all(values).tainted(chooser.taint)
    if chooser.counter and not value.counter:
        value = value.copy()
        value.counter = chooser.counter
    return value


def _unary(f: Frame, node: ast.UnaryOp) -> Value:
    value = read(f, node.operand)
    if isinstance(node.op, ast.Not):
        return truth(value)
    if isinstance(node.op, ast.USub) and isinstance(value.const, (int, float)):
        return constant(-value.const)
    return f.derived([value])


def _walrus(f: Frame, node: ast.NamedExpr) -> Value:
    f.bind(node.target.id, value := read(f, node.value))
    return value


def _yield(f: Frame, node: ast.Yield | ast.YieldFrom) -> Value:
    value = read(f, node.value) if node.value else NOTHING
    f.yielded = f.yielded or f.new("list")
    f.yielded.items = join(f.yielded.items, containers.element(f, value) if isinstance(node, ast.YieldFrom) else value)
    return ANY


def _other(f: Frame, node: ast.expr) -> Value:
    return f.derived([read(f, part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)])


READERS: dict[type[ast.expr], Callable[[Frame, Any], Value]] = {
    ast.Name: _name,
    ast.Constant: _constant,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Call: lambda f, node: calls.read(f, node),
    ast.JoinedStr: _f_string,
    ast.FormattedValue: _formatted,
    ast.List: _sequence,
    ast.Tuple: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.BinOp: _binary,
    ast.Compare: _compare,
    ast.BoolOp: _bool_op,
    ast.IfExp: _if_expression,
    ast.UnaryOp: _unary,
    ast.NamedExpr: _walrus,
    ast.Await: lambda f, node: read(f, node.value),
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Lambda: lambda f, node: definitions.lambda_(f, node),
    ast.ListComp: lambda f, node: loops.comprehension(f, node),
    ast.SetComp: lambda f, node: loops.comprehension(f, node),
    ast.DictComp: lambda f, node: loops.comprehension(f, node),
    ast.GeneratorExp: lambda f, node: loops.comprehension(f, node),
}
