"""Read `def` and `class`, and find members through base classes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from edgewise.check.reader import calls, expressions, objects, statements
from edgewise.check.reader.frame import Frame, dotted
from edgewise.check.reader.libraries import native
from edgewise.check.reader.values import ANY, Args, Class, Function, Native, Obj, Value, refer
from edgewise.check.steps import UNKNOWN
from edgewise.check.tables import names, sdks

Def = ast.FunctionDef | ast.AsyncFunctionDef


def function(f: Frame, node: Def) -> None:
    owner = f.owner
    outer = owner.node.name if owner else f.function.name if f.function else None
    defined = Function(
        node, f"{outer}.{node.name}" if outer else node.name, f.parent if owner and f.parent else f, owner
    )
    defined.computed = _computed_defaults(f, node.args)
    f.program.functions.setdefault(f.source, {}).setdefault(node, defined)
    value = refer(defined)
    for decorator in reversed(node.decorator_list):
        if dotted(decorator).endswith((".setter", ".deleter")):
            return
        value = _decorate(f, decorator, defined, value)
    if defined.attempts != 1 or defined not in value.refs:
        f.program.decorated[node] = value
    f.bind(node.name, value)


def lambda_(f: Frame, node: ast.Lambda) -> Value:
    return refer(Function(node, "<lambda>", f, computed=_computed_defaults(f, node.args)))


def defaults(spec: ast.arguments) -> dict[str, ast.expr]:
    positional = [*spec.posonlyargs, *spec.args]
    pairs = [*zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True)]
    return {arg.arg: node for arg, node in [*pairs, *zip(spec.kwonlyargs, spec.kw_defaults, strict=True)] if node}


def _computed_defaults(f: Frame, spec: ast.arguments) -> dict[str, Value]:
    return {
        name: expressions.read(f, node)
        for name, node in defaults(spec).items()
        if not isinstance(node, ast.Constant) and any(isinstance(part, ast.Call) for part in ast.walk(node))
    }


def default_of(defined: Function, name: str) -> Value:
    node = defaults(defined.node.args).get(name)
    return defined.computed.get(name) or (expressions.quietly(defined.frame, node) if node else ANY)


def _decorate(f: Frame, node: ast.expr, defined: Function, value: Value) -> Value:
    name = dotted(node).rpartition(".")[2]
    if name in ("property", "cached_property"):
        defined.binding = "property"
        return value
    if name in ("staticmethod", "classmethod"):
        defined.binding = "staticmethod" if name == "staticmethod" else "classmethod"
        return value
    if name in ("abstractmethod", "overload", "override", "wraps"):
        return value
    outer = f.divert()  # what a decorator does at definition is no step of the program
    try:
        decorator = expressions.read(f, node)
        for obj in decorator.objects:
            if obj.kind != "instance":
                return _library_decorator(f, obj, defined, value)
        result = calls.invoke(f, decorator, Args(node, [value]))
    finally:
        f.restore(outer)
    return _disguised(value) if objects.is_unknown(result) else result


def _disguised(value: Value) -> Value:
    for ref in value.refs:
        if isinstance(ref, Native):
            ref.disguised = True
    return value


def _library_decorator(f: Frame, decorator: Obj, defined: Function, value: Value) -> Value:
    """A library's decorator is taken to call the function once, unless it is known to do more."""
    name = decorator.path.rpartition(".")[2]
    if native.is_edgewise(decorator) and name in ("flow", "tool"):
        return native.wrap(f, name, value, decorator.args or Args(defined.node), defined.node)
    if name in sdks.TOOL_DECORATORS and decorator.parent:
        agent = (decorator.parent.parent if decorator.args else None) or decorator.parent
        if agent.args:
            objects.store(f, refer(agent), "tools", f.collection(value, 1))
    elif names.RETRY_DECORATOR.search(decorator.path):
        defined.attempts = _attempts(decorator.args)
    return _disguised(value)


def _attempts(args: Args | None) -> float:
    """The most tries under `tenacity.retry(stop=stop_after_attempt(n))` or `backoff`'s `max_tries=n`."""
    if args and (tries := args.get("max_tries") or args.get("tries")):
        return tries.most
    for stop in args.named["stop"].objects if args and "stop" in args.named else ():
        if stop.path.endswith("stop_after_attempt") and stop.args and stop.args.values:
            return stop.args.values[0].most
    return UNKNOWN


def class_(f: Frame, node: ast.ClassDef) -> None:
    body = Frame(f.program, f.source, f.reading, f)
    body.owner = defined = Class(node, body)
    statements.block(body, node.body)
    if f.program.labeller.facts(body.steps).ask:  # as in a method's default; declaring fields is no step
        f.steps += body.steps
    f.bind(node.name, refer(defined))


def bases(cls: Class) -> list[Value]:
    if cls.bases is None:
        cls.bases = []  # what a class that names itself as a base finds
        scope = cls.frame.parent or cls.frame
        plain = [base.value if isinstance(base, ast.Subscript) else base for base in cls.node.bases]
        cls.bases = [expressions.quietly(scope, base) for base in plain]
    return cls.bases


def lineage(cls: Class) -> list[Class]:
    """The class and its bases in the project, nearest first."""
    found = [cls]
    for each in found:
        found += [ref for base in bases(each) for ref in base.refs if isinstance(ref, Class) and ref not in found]
    return found


def library_bases(cls: Class) -> Iterator[Obj]:
    return (obj for each in lineage(cls) for base in bases(each) for obj in base.objects)


def member(classes: list[Class], name: str) -> Value | None:
    return next((cls.frame.names[name] for cls in classes if name in cls.frame.names), None)


def methods(cls: Class, wanted: tuple[str, ...]) -> list[Function]:
    classes = lineage(cls)
    found = [member(classes, name) for name in wanted]
    return [ref for value in found if value for ref in value.refs if isinstance(ref, Function)]


def declared_fields(cls: Class) -> dict[str, tuple[Class, ast.AnnAssign]]:
    """The annotated attributes, in the order that a dataclass takes them."""
    if cls.fields is None:
        cls.fields = {
            node.target.id: (each, node)
            for each in reversed(lineage(cls))
            for node in each.node.body
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
        }
    return cls.fields


def is_stub(defined: Function) -> bool:
    """A method that only holds a place for subclasses to fill."""
    if defined.owner is None or isinstance(defined.node, ast.Lambda):
        return False
    return all(
        isinstance(node, ast.Pass)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        or (isinstance(node, ast.Raise) and node.exc is not None and dotted(node.exc) == "NotImplementedError")
        for node in defined.node.body
    )
