"""Read from and store into objects, modules and collections."""

from __future__ import annotations

import ast

from edgewise.check import names, sdks
from edgewise.check.reader import calls, definitions, expressions, hints, library, program
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import (
    ANY,
    NONE,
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
    constant,
    join,
    join_all,
    length,
    length_taint,
    refer,
    union,
)
from edgewise.check.steps import UNKNOWN, written

UTF8_MOST = 4  # bytes in one character
EXITING = ("__exit__", "__aexit__")
ITERATING = ("__iter__", "__aiter__", "__next__", "__anext__")


def is_unknown(value: Value) -> bool:
    return all(isinstance(ref, Obj) and ref.kind == "opaque" for ref in value.refs)


def attribute(f: Frame, owner: Value, name: str, node: ast.expr | None = None) -> Value:
    if len(owner.refs) == 1:
        found = _attribute(f, owner.refs[0], name, node)
    else:
        found = join_all([_attribute(f, ref, name, node) for ref in owner.refs])
    return _part_of(owner, found, name)


def _part_of(owner: Value, found: Value, name: str | None) -> Value:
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


def _attribute(f: Frame, ref: Ref, name: str, node: ast.expr | None) -> Value:
    if isinstance(ref, Obj):
        if ref.cls:
            return _instance_attribute(f, ref, ref.cls, name, node)
        return ref.fields.get(name) or _child(f, ref, name)
    if isinstance(ref, program.Module):
        return _exported(f, ref, name) or refer(f.new("opaque", name))
    if isinstance(ref, Class):
        found = definitions.member(definitions.lineage(ref), name)
        return bound(f, found, refer(ref), node) if found else ANY
    if isinstance(ref, (Function, Native)) and name == "__name__":
        return Value(consts=(ref.name,), open=False)
    return ANY


def _child(f: Frame, owner: Obj, name: str) -> Value:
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
    return _child(f, obj, name)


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
                return _child(f, ref, name)
        return None
    finally:
        f.star_imports = stars


def item(f: Frame, owner: Value, key: Value) -> Value:
    """`owner[key]`."""
    name, index = key.string, key.const
    options = []
    for ref in owner.refs:
        if not isinstance(ref, Obj):
            options.append(ANY)
        elif name is not None:
            found = ref.fields.get(name) or (_attribute(f, ref, name, None) if ref.kind != "list" else ANY)
            options.append(join(found, ref.items) if ref.kind == "dict" else found)
        elif ref.kind == "list" and isinstance(index, int) and _intact(ref) and 0 <= index < ref.length:
            options.append((ref.elements or [])[index])
        else:
            options.append(_contents(f, ref))
    found = _part_of(owner, join_all(options), name)
    if taint := f.own(key.taint):
        own_table = not f.output_in([owner])[0] and all(obj.kind != "list" for obj in owner.objects)
        return found.tainted(taint, Grade.CHOSEN if own_table and written(taint) else Grade.DATA)
    return found


def _intact(obj: Obj) -> bool:
    return obj.elements is not None and not obj.changed


def _contents(f: Frame, obj: Obj) -> Value:
    if obj.kind == "list":
        return obj.items
    if obj.kind == "dict":
        return join(join_all(obj.fields.values()), obj.items)
    return join(obj.fields.get("[]") or _child(f, obj, "[]"), obj.items)


def element(f: Frame, items: Value) -> Value:
    """One of the things that iterating gives."""
    options = [_keys(obj) if obj.kind == "dict" else _contents(f, obj) for obj in items.objects]
    return _part_of(items, join_all(options), None)


def _keys(obj: Obj) -> Value:
    return Value(consts=tuple(obj.fields)[:8]).tainted(obj.length_taint)


def members(f: Frame, value: Value) -> list[Value]:
    """Each element or value, apart from the others where the source lists them."""
    if len(value.refs) == 1 and (obj := next(iter(value.objects), None)) and _intact(obj) and not value.open:
        return obj.elements or []
    if value.const is None:
        return []
    inner = join_all([_contents(f, obj) for obj in value.objects]) if value.objects else ANY
    if inner is NOTHING and any(obj.changed for obj in value.objects):
        return [ANY]  # it is filled by code that has not been read
    return [*map(refer, inner.refs), *map(constant, inner.consts)] + ([ANY] if inner.open or value.open else [])


def least_length(items: Value) -> float:
    if items.open or not items.objects or not all(map(_intact, items.objects)):
        return items.objects[0].least if len(items.refs) == len(items.objects) == 1 and not items.open else 0
    return min(obj.length for obj in items.objects)


def unpack(f: Frame, value: Value, count: int, starred: bool) -> list[Value]:
    tuples = [obj.elements for obj in value.objects if obj.kind == "list" and _intact(obj) and obj.length == count]
    if starred or not tuples or len(tuples) < len(value.refs):
        return [element(f, value)] * count
    return [_part_of(value, join_all(parts), None) for parts in zip(*filter(None, tuples), strict=True)]


def at_most(f: Frame, value: Value, most: float, stated: bool = False) -> Value:
    """A slice of `value` with no more than `most` items or characters."""
    most = min(most, length(value))
    is_text = any(isinstance(const, str) for const in value.consts)
    if is_text or not (value.refs or stated):
        size = min(value.size, most * UTF8_MOST if is_text else UNKNOWN)
        return Value((), ("",) if is_text else (), True, value.taint, value.grade, most, size, 0, value.texts)
    part = f.collection(element(f, value), most, length_taint(value) if value.grade != Grade.REPLY else frozenset())
    part.objects[0].stated = stated
    return part


def combined(f: Frame, op: ast.operator, left: Value, right: Value) -> Value:
    """Lists added or repeated, or dicts merged."""
    if any(obj.kind == "dict" for obj in (*left.objects, *right.objects)) and isinstance(op, ast.BitOr):
        made = f.new("dict")
        copy_into(f, made, left)
        copy_into(f, made, right)
        return refer(made)
    count = length(left) + length(right)
    if isinstance(op, ast.Mult):
        count = length(left) * length(right) if length(left) and length(right) else 0
    items = join_all([element(f, side) for side in (left, right) if not isinstance(side.const, int)])
    return f.collection(items, count, union(length_taint(left), length_taint(right)))


def copy_into(f: Frame, target: Obj, source: Value) -> None:
    """`{**source}`."""
    target.length, target.elements = UNKNOWN, None
    options = source.objects
    others = join_all([obj.items if obj.kind == "dict" else ANY for obj in options])
    if source.open or not source.refs:
        others = join(others, Value(taint=source.taint, grade=source.grade))
    if others is not NOTHING:  # any of them may take the place of a field
        target.fields = {name: field.blurred() for name, field in target.fields.items()}
    target.items = join(target.items, others)
    for name in dict.fromkeys(name for obj in options for name in obj.fields):
        value = join_all([obj.fields[name] for obj in options if name in obj.fields]).tainted(source.taint)
        if not all(_surely_has(obj, name) for obj in options):  # so an earlier field, or a default, may stand
            value = join(value, target.fields.get(name, NOTHING))
            value = value.blurred() if value.most < UNKNOWN and value.string is None else value
        target.fields[name] = value


def _surely_has(obj: Obj, name: str) -> bool:
    """A dict's first fields are those that it was written with."""
    return name in (list(obj.fields)[: len(obj.elements or ())] if obj.changed else obj.fields)


def forget(value: Value) -> None:
    """Stop trusting the length of a collection, and the numbers in it."""
    for obj in value.objects:
        if obj.kind in ("list", "dict"):
            obj.length, obj.least, obj.changed = UNKNOWN, 0, True
            obj.fields = {name: field.blurred() for name, field in obj.fields.items()}
            if obj.items is not NOTHING:
                obj.items = obj.items.blurred()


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
                        forget(field)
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


def store_item(f: Frame, owner: Value, key: Value, value: Value) -> None:
    """`owner[key] = value`. Where the keys are the model's tool requests, so is the number of them."""
    store(f, owner, key.string, value.tainted(key.taint))
    for obj in owner.objects if key.grade == Grade.REQUEST else ():
        obj.length_taint = union(obj.length_taint, f.own(key.taint))


def add(f: Frame, owner: Value, value: Value) -> None:
    store(f, owner, None, value)
    for obj in owner.objects:
        obj.length_taint = union(obj.length_taint, f.own(f.control | f.inherited))


def extend(f: Frame, owner: Value, more: Value) -> None:
    dicts = [obj for obj in more.objects if obj.kind == "dict"]
    for source in dicts:
        for name, value in list(source.fields.items()):
            store(f, owner, name, value.tainted(more.taint))
    if not dicts or any(source.items is not NOTHING for source in dicts):
        add(f, owner, element(f, more))
    if not dicts and more.grade != Grade.REPLY:
        for obj in owner.objects:
            obj.length_taint = union(obj.length_taint, length_taint(more))


def touch(f: Frame, node: ast.expr, owner: Value, added: list[Value]) -> None:
    """A change in place to a variable that has no object to record it in."""
    if not (owner.refs or owner.consts):
        owner.most = UNKNOWN  # for the caller too, if it is an argument
    if not owner.refs and isinstance(node, ast.Name) and node.id in f.names:
        f.names[node.id] = join(owner, f.derived(added)).blurred()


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


def data_method(f: Frame, owner: Value, name: str, args: Args) -> Value:
    """A method of a string, a collection or a record."""
    first = args.positional[0] if args.positional else ANY
    if names.ADDS_ONE.match(name):
        add(f, owner, args.values[-1] if args.values else ANY)
    elif name in names.ADDS_MANY:
        if args.positional:
            extend(f, owner, first)
        for key, value in args.named.items():
            store(f, owner, key, value)
    elif name in ("get", "pop", "popleft", "setdefault"):
        default = args.get("default", 1)
        if name == "setdefault" and default:
            store_item(f, owner, first, default)
        for obj in owner.objects if name != "get" else ():
            obj.changed, obj.least = True, 0
        return join(item(f, owner, first), default or NOTHING)
    elif name in ("keys", "values", "items") and owner.objects:
        values = _part_of(owner, join_all([_contents(f, obj) for obj in owner.objects]), None)
        each = (
            element(f, owner) if name == "keys" else values if name == "values" else pair(f, element(f, owner), values)
        )
        return f.collection(each, length(owner), length_taint(owner))
    elif name in ("json", "model_dump", "to_dict") and owner.grade == Grade.REPLY:
        return Value((f.new("opaque", "reply"),), taint=owner.taint, grade=Grade.REPLY)
    elif name == "copy" or (name in ("model_copy", "model_dump", "dict", "to_dict") and owner.refs):
        return owner.blurred() if name != "copy" else owner
    else:
        return _text_method(f, owner, name, args)
    return NONE


def _text_method(f: Frame, owner: Value, name: str, args: Args) -> Value:
    same = name in names.SAME_TEXT or name in ("join", "format", "replace") or name.startswith("get_final")
    value = f.derived([owner, *args.values], Grade.REPLY if same else Grade.DATA).copy()
    value.texts = join_all([owner, *args.values]).texts
    if name == "join":
        value.texts += element(f, args.values[0]).texts if args.values else ()
    if same and any(isinstance(const, str) for const in owner.consts):
        value.consts = ("",)
    if name in ("strip", "lstrip", "rstrip"):
        value.size, value.most = owner.size, owner.most
    elif name in ("sort", "reverse", "remove", "clear"):
        for obj in owner.objects:
            obj.changed, obj.least = True, 0
    return value


def pair(f: Frame, *parts: Value) -> Value:
    made = f.new("list")
    made.elements, made.items, made.length = list(parts), join_all(parts), len(parts)
    return refer(made)
