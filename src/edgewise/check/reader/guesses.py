"""Find the project's classes that an object may be, when the source gives only its interface or its name."""

from __future__ import annotations

from functools import partial

from edgewise.check.reader import calls, definitions, hints, objects
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import ANY, Args, Class, Function, Obj, Value, refer
from edgewise.check.steps import Action, Unresolved

MAX_IMPLEMENTATIONS = 6


def is_abstract(cls: Class, name: str) -> bool:
    found = definitions.member(definitions.lineage(cls), name)
    return bool(found and found.refs) and all(
        isinstance(ref, Function) and definitions.is_stub(ref) for ref in (found or ANY).refs
    )


def overriding(f: Frame, cls: Class, name: str) -> list[Class]:
    """The classes that fill in a method that `cls` leaves empty."""
    f.program.look_for(name, cls.frame.source.path.parent)
    protocol = any(base.path.endswith(".Protocol") for base in definitions.library_bases(cls))
    others = [other for other in f.program.classes_defining(name) if other is not cls]
    return [other for other in others if protocol or cls in definitions.lineage(other)]


def by_name(f: Frame, owner: Obj, name: str) -> list[Class]:
    """The project's classes that an object with no annotation is likely to be, going by its name and the method's."""
    if name not in f.program.classes:
        return []
    noun = owner.path.rpartition(".")[2].replace("_", "").lower()
    rare = "_" in name.strip("_") and len(f.program.classes[name]) == 1
    named = any(len(noun) > 2 and noun in cls.lower() for _, cls in f.program.classes[name])
    if not (rare or named):
        return []
    return [cls for cls in f.program.classes_defining(name) if rare or noun in cls.node.name.lower()]


def call_any(f: Frame, classes: list[Class], name: str, args: Args) -> Value:
    """Call the method on any of `classes`. The caller may have a class of its own, so no bound can rest on this."""
    asks = len(f.program.origins)
    options = []
    for cls in classes[:MAX_IMPLEMENTATIONS]:
        found = objects.attribute(f, refer(hints.any_of(f, cls)), name)
        options.append((cls.node.name, partial(calls.invoke, f, found, args)))
    guessing, f.guessing = f.guessing, len(classes) > 1
    result = calls.one_of(f, args, ANY, options, False)
    f.guessing = guessing
    if len(f.program.origins) > asks:
        f.emit(Unresolved(f.site(args.node), calls.written(args)))
    else:
        f.emit(Action(f.site(args.node), calls.written(args), "helper", assumed=True, hidden=True))
    return result.blurred()
