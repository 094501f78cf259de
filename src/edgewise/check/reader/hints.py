"""What a type says of a value: its class, its options, and its greatest length."""

from __future__ import annotations

import ast

from edgewise.check.reader import calls, containers, definitions, expressions
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.values import (
    ANY,
    NONE,
    Alias,
    Args,
    Class,
    Function,
    Obj,
    Ref,
    Value,
    constant,
    join,
    join_all,
    refer,
)
from edgewise.check.steps import UNKNOWN
from edgewise.check.tables.patterns import words

SEQUENCES = words("list List set Set frozenset Sequence Iterable Iterator AsyncIterator Collection tuple Tuple")
MAPPINGS = words("dict Dict Mapping MutableMapping")
SCALARS = {"int": Value(size=24), "float": Value(size=24), "bool": Value(size=5), "str": Value(consts=("",))}
TYPE_MODULES = ("typing.", "typing_extensions.", "collections.abc.")
BUILTIN_TYPES = frozenset(f"builtins.{name}" for name in (*SEQUENCES, *MAPPINGS, *SCALARS, "bytes", "type"))
MAX_DEPTH = 8
SCHEMA_PER_NAME = 120  # the most JSON that one name in a type adds to its schema, besides its own text


def is_type(value: Value) -> bool:
    for ref in value.refs:
        if isinstance(ref, (Class, Alias)):
            return True
        if isinstance(ref, Obj) and ref.born == 0 and (ref.path in BUILTIN_TYPES or ref.path.startswith(TYPE_MODULES)):
            return True
    return False


def any_arguments(f: Frame, function: Function) -> Args:
    """Arguments that stand for whatever a caller may pass."""
    spec = function.node.args
    args = Args(function.node, spread=ANY if spec.vararg or spec.kwarg else None)
    defaults = definitions.defaults(spec)
    for index, parameter in enumerate([*spec.posonlyargs, *spec.args, *spec.kwonlyargs]):
        if index == 0 and function.owner and function.binding != "staticmethod":
            owner = function.owner
            fresh = function.name.endswith(".__init__")
            value = refer(
                owner if function.binding == "classmethod" else _blank(f, owner) if fresh else any_of(f, owner)
            )
        else:
            value = instance(function.frame, parameter.annotation) if parameter.annotation else ANY
            if value is ANY:
                value = unknown(f, parameter.arg)
            elif isinstance(obj := next(iter(value.refs), None), Obj) and obj.kind == "opaque":
                obj.path = parameter.arg
            if (default := defaults.get(parameter.arg)) and not isinstance(default, ast.Constant):
                value = join(value, Value(definitions.default_of(function, parameter.arg).refs))
        if index < len(spec.posonlyargs) + len(spec.args):
            args.positional.append(value)
        else:
            args.named[parameter.arg] = value
    return args


def unknown(f: Frame, name: str) -> Value:
    return Value((Obj("opaque", f.program.tick(), name, generic=True),))


def _blank(f: Frame, cls: Class) -> Obj:
    return Obj("instance", f.program.tick(), cls.node.name, cls=cls, generic=True)


def any_of(f: Frame, cls: Class) -> Obj:
    """An instance as its constructor leaves it, given any arguments."""
    if cls.generic:
        return cls.generic
    obj = _blank(f, cls)
    initialiser = definitions.member(definitions.lineage(cls), "__init__")
    for ref in initialiser.refs if initialiser else ():
        if isinstance(ref, Function):
            cls.generic = obj
            frame = f.program.outside(ref.frame, close=ref.frame.source.hints_at_a_model)
            args = any_arguments(frame, ref)
            args.positional[:1] = [refer(obj)]
            try:
                calls.inline(frame, ref, args)
            except BaseException:
                cls.generic = None  # the reading was put off, and the object is half made
                raise
    return obj


def field(f: Frame, node: ast.AnnAssign, name: str) -> Value:
    value = instance(f, node.annotation)
    if isinstance(node.value, ast.Call):
        value = _constrained(f, value, node.value)
    return unknown(f, name) if value is ANY else value


def instance(f: Frame, node: ast.expr, depth: int = 0) -> Value:
    """Any value of the type that `node` writes."""
    if depth > MAX_DEPTH:
        return ANY
    match node:
        case ast.Name() | ast.Attribute():
            return of_type(f, expressions.quietly(f, node), depth)
        case ast.Subscript():
            return _generic(f, node, depth + 1)
        case ast.BinOp(op=ast.BitOr()):
            return join(instance(f, node.left, depth), instance(f, node.right, depth))
        case ast.Constant(None):
            return NONE
        case ast.Constant(str(text)) if text.isidentifier():
            return instance(f, ast.Name(text, lineno=node.lineno), depth + 1)
    return ANY


def of_type(f: Frame, kind: Value, depth: int = 0) -> Value:
    """Any value of the type that `kind` is."""
    return join_all([_of_ref(f, ref, depth) for ref in kind.refs]) if kind.refs and not kind.open else ANY


def _of_ref(f: Frame, ref: Ref, depth: int) -> Value:
    if isinstance(ref, Alias):
        return instance(ref.frame, ref.node, depth + 1)
    if isinstance(ref, Class):
        return refer(any_of(f, ref))
    if isinstance(ref, Obj) and ref.kind == "library":
        if ref.path.startswith("builtins."):
            return SCALARS.get(ref.path.removeprefix("builtins."), ANY)
        if not ref.path.startswith(TYPE_MODULES):
            return refer(Obj("library", f.program.tick(), ref.path, ref, generic=True))
    return ANY


def _generic(f: Frame, node: ast.Subscript, depth: int) -> Value:
    name = dotted(node.value).rpartition(".")[2]
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if not parts:
        return ANY
    if name == "Literal":
        return join_all(constant(part.value) if isinstance(part, ast.Constant) else ANY for part in parts)
    if name in ("Optional", "Union", "Final", "ClassVar", "Required", "NotRequired"):
        return join_all([instance(f, part, depth) for part in parts])
    if name == "Annotated":
        value = instance(f, parts[0], depth)
        for note in parts[1:]:
            value = _constrained(f, value, note) if isinstance(note, ast.Call) else value
        return value
    if name in SEQUENCES or name in MAPPINGS:
        fixed = name.lower() == "tuple" and not isinstance(parts[-1], ast.Constant)
        inner = join_all([instance(f, part, depth) for part in (parts[-1:] if name in MAPPINGS else parts)])
        made = Obj("dict" if name in MAPPINGS else "list", f.program.tick(), generic=True)
        made.items, made.length = unknown(f, "item") if inner is ANY else inner, len(parts) if fixed else UNKNOWN
        return refer(made)
    return instance(f, node.value, depth)


def _constrained(f: Frame, value: Value, note: ast.Call) -> Value:
    """`value` under `Field(max_length=)`, `Field(le=)` or their like, which pydantic enforces."""
    limits = {keyword.arg: keyword.value for keyword in note.keywords}
    if note.args and (key := {"MaxLen": "max_length", "Le": "le"}.get(dotted(note.func).rpartition(".")[2])):
        limits[key] = note.args[0]
    if limit := limits.get("max_length") or limits.get("max_items"):
        return containers.at_most(f, value, expressions.quietly(f, limit).most, stated=value is ANY)
    if limit := limits.get("le") or limits.get("lt"):
        return Value(most=expressions.quietly(f, limit).most, size=24)
    return value


def schema_size(kind: Value, seen: frozenset[Ref] = frozenset()) -> float:
    """The most bytes in the JSON schema of a type, or of a function's parameters."""
    total = 0.0 if kind.refs and not kind.open else UNKNOWN
    for ref in kind.refs:
        if ref in seen:
            continue
        if isinstance(ref, Alias):
            total += _written_size(ref.frame, [ref.node], seen | {ref})
        elif isinstance(ref, Class):
            kept = [node for node in ref.node.body if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))]
            total += 2 * len(ref.node.name) + _written_size(ref.frame, [*ref.node.bases, *kept], seen | {ref})
        elif isinstance(ref, Function) and not isinstance(ref.node, ast.Lambda):
            described = ref.node.body[:1] if ast.get_docstring(ref.node, clean=False) else []
            total += 200 + len(ref.name) + _written_size(ref.frame, [ref.node.args, *described], seen | {ref})
        elif not (isinstance(ref, Obj) and ref.born == 0 and ref.path.partition(".")[0] in _PLAIN_TYPES):
            return UNKNOWN
    return total


_PLAIN_TYPES = words(
    "builtins typing typing_extensions collections enum datetime decimal uuid annotated_types pydantic"
)


def _written_size(f: Frame, nodes: list[ast.AST], seen: frozenset[Ref]) -> float:
    total = 0.0
    for node in (part for each in nodes for part in ast.walk(each)):
        if isinstance(node, ast.Constant):
            total += len(ascii(node.value)) + str(node.value).count('"') + 4
        elif isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            total += 3 * len(ascii(node.arg if isinstance(node, ast.arg) else node.id)) + 30
        elif isinstance(node, ast.Name):
            value = expressions.quietly(f, node)
            total += SCHEMA_PER_NAME + (schema_size(value, seen) if value.refs else value.size * 6)
    return total
