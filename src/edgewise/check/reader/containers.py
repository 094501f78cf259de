"""Read from and add to lists, dicts and text, keeping track of how long each may be."""

from __future__ import annotations

import ast

from edgewise.check.reader import objects
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import (
    ANY,
    NONE,
    NOTHING,
    Args,
    Grade,
    Obj,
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
from edgewise.check.tables import names

UTF8_MOST = 4  # bytes in one character


def item(f: Frame, owner: Value, key: Value) -> Value:
    """`owner[key]`."""
    name, index = key.string, key.const
    options = []
    for ref in owner.refs:
        if not isinstance(ref, Obj):
            options.append(ANY)
        elif name is not None:
            found = ref.fields.get(name) or (objects.attribute_of(f, ref, name, None) if ref.kind != "list" else ANY)
            options.append(join(found, ref.items) if ref.kind == "dict" else found)
        elif ref.kind == "list" and isinstance(index, int) and _intact(ref) and 0 <= index < ref.length:
            options.append((ref.elements or [])[index])
        else:
            options.append(_contents(f, ref))
    found = objects.part_of(owner, join_all(options), name)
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
    return join(obj.fields.get("[]") or objects.stand_in(f, obj, "[]"), obj.items)


def element(f: Frame, items: Value) -> Value:
    """One of the things that iterating gives."""
    options = [_keys(obj) if obj.kind == "dict" else _contents(f, obj) for obj in items.objects]
    return objects.part_of(items, join_all(options), None)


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
    return [objects.part_of(value, join_all(parts), None) for parts in zip(*filter(None, tuples), strict=True)]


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
        copy_into(made, left)
        copy_into(made, right)
        return refer(made)
    count = length(left) + length(right)
    if isinstance(op, ast.Mult):
        count = length(left) * length(right) if length(left) and length(right) else 0
    items = join_all([element(f, side) for side in (left, right) if not isinstance(side.const, int)])
    return f.collection(items, count, union(length_taint(left), length_taint(right)))


def copy_into(target: Obj, source: Value) -> None:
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


def store_item(f: Frame, owner: Value, key: Value, value: Value) -> None:
    """`owner[key] = value`. Where the keys are the model's tool requests, so is the number of them."""
    objects.store(f, owner, key.string, value.tainted(key.taint))
    for obj in owner.objects if key.grade == Grade.REQUEST else ():
        obj.length_taint = union(obj.length_taint, f.own(key.taint))


def add(f: Frame, owner: Value, value: Value) -> None:
    objects.store(f, owner, None, value)
    for obj in owner.objects:
        obj.length_taint = union(obj.length_taint, f.own(f.control | f.inherited))


def extend(f: Frame, owner: Value, more: Value) -> None:
    dicts = [obj for obj in more.objects if obj.kind == "dict"]
    for source in dicts:
        for name, value in list(source.fields.items()):
            objects.store(f, owner, name, value.tainted(more.taint))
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


def data_method(f: Frame, owner: Value, name: str, args: Args) -> Value:
    """A method of a string, a collection or a record."""
    first = args.positional[0] if args.positional else ANY
    if names.ADDS_ONE.match(name):
        add(f, owner, args.values[-1] if args.values else ANY)
    elif name in names.ADDS_MANY:
        if args.positional:
            extend(f, owner, first)
        for key, value in args.named.items():
            objects.store(f, owner, key, value)
    elif name in ("get", "pop", "popleft", "setdefault"):
        default = args.get("default", 1)
        if name == "setdefault" and default:
            store_item(f, owner, first, default)
        for obj in owner.objects if name != "get" else ():
            obj.changed, obj.least = True, 0
        return join(item(f, owner, first), default or NOTHING)
    elif name in ("keys", "values", "items") and owner.objects:
        values = objects.part_of(owner, join_all([_contents(f, obj) for obj in owner.objects]), None)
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
