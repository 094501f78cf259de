"""Note which calls give one of edgewise's coroutines, and so do nothing until they are awaited."""

from __future__ import annotations

import ast
import re

from edgewise.check.reader import definitions, objects, program
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import ANY, Native, Obj, Partial, Ref, Value

_FUNCTION = re.compile(r"edgewise\.(?:ask|review|now|random|sleep|gather|map)")
_RUNNABLES = ("edgewise.Agent", "edgewise.Flow", "edgewise.Tool")
_METHODS = ("run", "resume", "cancel")


def note(f: Frame, node: ast.Call, value: Value, attribute: str | None = None) -> None:
    """`node` calls `value`, or that attribute of it. A helper is read for many callers, and all must agree."""
    known = f.program.coroutines.setdefault(f.source, {})
    if known.get(node, True):
        known[node] = _is_async(f, value, attribute)


def _is_async(f: Frame, value: Value, attribute: str | None = None) -> bool:
    if value.open or not value.refs:
        return False
    if attribute is None:
        return all(_is_async_itself(f, ref) for ref in value.refs)
    return all(_has_async(f, ref, attribute) for ref in value.refs)


def _is_async_itself(f: Frame, ref: Ref) -> bool:
    if isinstance(ref, Partial):
        return _is_async(f, ref.target)
    return _is_runnable(ref) or (isinstance(ref, Obj) and ref.born == 0 and bool(_FUNCTION.fullmatch(ref.path)))


def _is_runnable(ref: Ref) -> bool:
    """A flow, a tool or an agent, even one that is known only by its annotation."""
    if isinstance(ref, Native):
        return not ref.disguised
    return isinstance(ref, Obj) and ref.born != 0 and ref.path in _RUNNABLES


def _has_async(f: Frame, ref: Ref, name: str) -> bool:
    if _is_runnable(ref):
        return name in _METHODS
    if isinstance(ref, program.Module) or (isinstance(ref, Obj) and ref.path == "edgewise"):
        return _is_async(f, objects.attribute_of(f, ref, name, None))
    if isinstance(ref, Obj) and ref.cls:  # not through `attribute_of`, which would read a property once more
        return _is_async(f, ref.fields.get(name) or definitions.member(definitions.lineage(ref.cls), name) or ANY)
    return False
