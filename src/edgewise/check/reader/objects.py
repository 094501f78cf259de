"""Read and store the attributes of objects, classes and modules, and call their special methods."""

from __future__ import annotations

import ast

from edgewise.check.reader import calls, containers, definitions, expressions, hints, program
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.libraries import library
from edgewise.check.reader.values import (
    ANY,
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
    length,
    refer,
)
from edgewise.check.steps import UNKNOWN
from edgewise.check.tables import sdks

EXITING = ("__exit__", "__aexit__")
ITERATING = ("__iter__", "__aiter__", "__next__", "__anext__")


def is_unknown(value: Value) -> bool:
    return all(isinstance(ref, Obj) and ref.kind == "opaque" for ref in value.refs)


def attribute(f: Frame, owner: Value, name: str, node: ast.expr | None = None) -> Value:
    if len(owner.refs) == 1:
        found = attribute_of(f, owner.refs[0], name, node)
    else:
        found = join_all([attribute_of(f, ref, name, node) for ref in owner.refs])
    return part_of(owner, found, name)


def part_of(owner: Value, found: Value, name: str | None) -> Value:
    """`found`, as taken out of `owner`, which may be model output."""
    if found is NOTHING:
        found = ANY
    elif owner.open and not found.open:
        found = found.blurred()
    if not owner.taint or name in sdks.BOOKKEEPING:
        return found
    if name in sdks.TOOL_REQUEST:
        return found.tainted(owner.taint, Grade.REQUEST)
    if owner.grade == Grade.REQUEST and name in sdks.TOOL_ARGUMENTS:
        return found.tainted(owner.taint)
    still_reply = owner.grade == Grade.REPLY and (name is None or name in sdks.ENVELOPE)
    return found.tainted(owner.taint, Grade.REPLY if still_reply else max(owner.grade, Grade.DATA))


def attribute_of(f: Frame, ref: Ref, name: str, node: ast.expr | None) -> Value:
    if isinstance(ref, Obj):
        if ref.cls:
            return _instance_attribute(f, ref, ref.cls, name, node)
        return ref.fields.get(name) or stand_in(f, ref, name)
    if isinstance(ref, program.Module):
        return _exported(f, ref, name) or refer(f.new("opaque", name))
    if isinstance(ref, Class):
        found = definitions.member(definitions.lineage(ref), name)
        return bound(f, found, refer(ref), node) if found else ANY
    if isinstance(ref, (Function, Native)) and name == "__name__":
        return Value(consts=(ref.name,), open=False)
    return ANY


def stand_in(f: Frame, owner: Obj, name: str) -> Value:
    """Something that the source never stored, in an object that may hold anything."""
    if owner.kind in ("list", "dict"):
        return owner.items
    if owner.kind == "library" and owner.born == 0:
        return refer(f.program.library(f"{owner.path}.{name}"))
    kind = "library" if owner.kind == "library" else "opaque"
    child = Obj(kind, owner.born, f"{owner.path}.{name}"[-200:], owner, generic=owner.generic)  # type: ignore[arg-type]
    owner.fields[name] = value = Value((child,))
    return join(value, owner.items) if owner.items.taint else value


def _instance_attribute(f: Frame, obj: Obj, cls: Class, name: str, node: ast.expr | None) -> Value:
    if (stored := obj.fields.get(name)) is not None:
        return stored
    declared = definitions.declared_fields(cls).get(name)
    found = definitions.member(definitions.lineage(cls), name)
    if declared:
        value = hints.field(declared[0].frame, declared[1], name)
        # A caller, or the model, may give any value in place of the default.
        obj.fields[name] = join(value, found.blurred()) if found and value.most == UNKNOWN else value
        return obj.fields[name]
    if found:
        return bound(f, found.blurred() if name in cls.frame.source.attributes_set else found, refer(obj), node)
    for base in definitions.library_bases(cls):
        if sdks.is_sdk(base.path.partition(".")[0]):
            return refer(Obj("library", obj.born, f"{base.path}.{name}", obj))
    return stand_in(f, obj, name)


def bound(f: Frame, member: Value, owner: Value, node: ast.expr | None) -> Value:
    """A class's member, as seen through `owner`: an instance, or the class itself."""
    if not member.refs:
        return member
    on_class = isinstance(owner.refs[0], Class)
    options = []
    for ref in member.refs:
        value = refer(ref)
        if isinstance(ref, Function) and ref.binding == "classmethod":
            classes = [obj.cls for obj in owner.objects if obj.cls]
            value = refer(Partial(value, [refer(classes[0]) if classes else owner]))
        elif isinstance(ref, Function) and ref.binding == "property" and not on_class:
            value = calls.function(f, ref, Args(node or ref.node, [owner]), counts=False)
        elif not on_class and (ref.binding == "method" if isinstance(ref, Function) else _is_wrapper(ref)):
            value = refer(Partial(value, [owner]))
        options.append(value)
    return join_all(options)


def _is_wrapper(ref: Ref) -> bool:
    return isinstance(ref, Native) and ref.kind != "agent"


def _exported(f: Frame, module: program.Module, name: str) -> Value | None:
    is_folder = module.path.suffix != ".py"
    found = None
    if not is_folder and (frame := f.program.module(module.path)):
        found = expressions.lookup(frame, name)
    if (found is None or found is ANY) and (is_folder or module.path.name == "__init__.py"):
        folder = module.path if is_folder else module.path.parent
        if path := f.program.finder.find(folder, name, 1):
            return refer(program.Module(path))
    return found


def starred(f: Frame, module: Value, name: str) -> Value | None:
    """What `from module import *` gives for `name`."""
    stars, f.star_imports = f.star_imports, ()  # two modules may star-import each other
    try:
        for ref in module.refs:
            if isinstance(ref, program.Module):
                return _exported(f, ref, name)
            if isinstance(ref, Obj) and sdks.is_sdk(ref.path.partition(".")[0]) and name not in expressions.BUILTINS:
                return stand_in(f, ref, name)
        return None
    finally:
        f.star_imports = stars


def handed_over(value: Value, stored: frozenset[str | None], depth: int = 3) -> None:
    """Stop trusting what a callee may have changed in an object, given the names that it stores under."""
    if None in stored and not (value.refs or value.consts):
        value.most = UNKNOWN
    for obj in value.objects if depth else ():
        if obj.kind == "instance" and not stored <= obj.doubted:
            obj.doubted |= stored
            for name, field in obj.fields.items():
                if name in stored and not field.refs:
                    obj.fields[name] = field.blurred()
                elif field.refs:
                    if name in stored or None in stored:
                        containers.forget(field)
                    handed_over(field, stored, depth - 1)


def store(f: Frame, owner: Value, name: str | None, value: Value) -> None:
    """`owner.name = value`, or `owner[key] = value` with no `name` when the key is not constant."""
    value = value.tainted(f.own(f.control | f.inherited))
    for obj in owner.objects:
        obj.doubted = frozenset()
        if obj.generic or obj.kind == "instance" or obj.born < f.reading.start:
            f.reading.stored.add(name)
        if name is None:
            obj.items = join(obj.items, value).blurred()
        elif name in obj.fields:
            obj.fields[name] = join(obj.fields[name], value).blurred()
        else:
            obj.fields[name] = value.blurred() if _had_another(f, obj, name, value) else value
        if obj.kind in ("list", "dict"):
            obj.length, obj.changed = UNKNOWN, True


def _had_another(f: Frame, obj: Obj, name: str, value: Value) -> bool:
    """Whether a larger number or a longer list may be there already, and stay there if this line does not run."""
    if length(value) == UNKNOWN or (f.function and f.function.name.endswith(".__init__")):
        return False
    if obj.cls is None:
        return obj.kind == "opaque"
    return name in definitions.declared_fields(obj.cls) or bool(definitions.member(definitions.lineage(obj.cls), name))


def entered(f: Frame, value: Value, node: ast.stmt) -> Value:
    """What `with value as name` binds."""
    for obj in value.objects:
        if obj.kind == "list":  # a generator made into a context manager
            return obj.items
        for name in ("__enter__", "__aenter__") if obj.cls else ():
            if obj.cls and definitions.member(definitions.lineage(obj.cls), name):
                return calls.method(f, value, name, Args(node))
    return value


def exited(f: Frame, manager: Value, node: ast.stmt) -> None:
    """Leaving a `with` counts only if it reaches a model."""
    for method in _asking(f, manager, EXITING):
        calls.function(f, method, Args(node, [manager], spread=ANY), counts=False)


def iterated(f: Frame, items: Value, node: ast.stmt | ast.expr) -> None:
    """The same for the project's own iterators."""
    for method in _asking(f, items, ITERATING):
        library.any_number_of_times(f, refer(Partial(refer(method), [items])), Args(node))


def _asking(f: Frame, value: Value, wanted: tuple[str, ...]) -> list[Function]:
    found = [method for obj in value.objects if obj.cls for method in definitions.methods(obj.cls, wanted)]
    return [method for method in found if (summary := f.program.summary(method)) and summary.asks]
