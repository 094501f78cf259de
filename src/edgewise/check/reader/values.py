"""What the reader knows of a value."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from edgewise.check.source.files import Site
from edgewise.check.steps import CLEAN, UNKNOWN, Taint

if TYPE_CHECKING:
    from edgewise.check.reader.frame import Frame

MAX_OPTIONS = 48  # things that one value may be; past this it is also "something else"
MAX_TAINT = 32
MAX_WIDTH = 120  # values looked at on each level of a structure


class Grade(IntEnum):
    """What sort of model output a value is."""

    NONE = 0
    REPLY = 1  # the reply or its text: testing that it is there decides nothing
    PARSED = 2  # the whole of it as JSON: testing that it is there decides only whether to try again
    DATA = 3
    CHOSEN = 4  # taken from the code's own table, by a key that the model wrote
    REQUEST = 5  # a tool request, or part of one


class Ref:
    """Something that a value may refer to."""

    __slots__ = ()


class Value(Struct, eq=False):
    """Once made, it can only lose its `most`. `open` means that it may be something besides its `refs` and `consts`."""

    refs: tuple[Ref, ...] = ()
    consts: tuple[object, ...] = ()
    open: bool = True
    taint: Taint = CLEAN
    grade: Grade = Grade.NONE
    most: float = UNKNOWN  # of a number, or of a collection's length
    size: float = UNKNOWN  # in input tokens, were it put in a prompt
    counter: int = 0  # the tick at which it began to count, or that of the counter that it compares
    texts: tuple[Text, ...] = ()  # the prose that it was built from

    def copy(self) -> Value:
        return replace(self)

    def tainted(self, taint: Taint, grade: Grade = Grade.DATA) -> Value:
        if not taint:
            return self
        value = replace(self)
        value.taint, value.grade = union(self.taint, taint), grade if grade > self.grade else self.grade
        return value

    def blurred(self) -> Value:
        """The same, with no number in it trusted."""
        if self.open and self.most == self.size == UNKNOWN:
            return self
        return Value(self.refs, self.consts, True, self.taint, self.grade, UNKNOWN, UNKNOWN, self.counter, self.texts)

    @property
    def const(self) -> object:
        """Its one value, or `...` if it may have others."""
        return self.consts[0] if len(self.consts) == 1 and not self.open and not self.refs else ...

    @property
    def string(self) -> str | None:
        return const if not self.open and isinstance(const := self.const, str) else None

    @property
    def objects(self) -> list[Obj]:
        refs = self.refs
        if len(refs) > 1:
            return [ref for ref in refs if type(ref) is Obj]
        return [ref] if refs and type(ref := refs[0]) is Obj else []


class Text(Struct, frozen=True):
    """Prose in the source, or the name of a file that holds some."""

    site: Site
    text: str
    is_file: bool = False


ANY = Value()
NOTHING = Value(open=False, most=0, size=0)  # joins with anything to give that thing


@lru_cache(maxsize=4096, typed=True)
def constant(const: object) -> Value:
    if isinstance(const, str):
        return Value((), (const,), False, most=len(const), size=len(const.encode(errors="replace")))
    if isinstance(const, (int, float)) and abs(const) < 1e18:
        return Value((), (const,), False, most=const, size=24)
    return Value((), (None,), False, size=4) if const is None else ANY


NONE = constant(None)


def refer(ref: Ref) -> Value:
    return Value((ref,), (), False)


def union(first: Taint, second: Taint) -> Taint:
    if not second or first is second:
        return first
    if not first:
        return second
    both = first | second
    return both if len(both) <= MAX_TAINT else frozenset(sorted(both)[-MAX_TAINT:])


def join(a: Value, b: Value) -> Value:
    """A value that may be either."""
    if a is b or b is NOTHING:
        return a
    if a is NOTHING:
        return b
    # The reader's hottest function: loops and conditionals here are about twice as fast as comprehensions and `max`.
    refs, consts = a.refs, a.consts
    for ref in b.refs:
        if ref not in refs:
            refs += (ref,)
    for const in b.consts:
        if const not in consts:
            consts += (const,)
    return Value(
        refs[:MAX_OPTIONS],
        consts[:MAX_OPTIONS],
        a.open or b.open or len(refs) > MAX_OPTIONS or len(consts) > MAX_OPTIONS,
        union(a.taint, b.taint) if b.taint else a.taint,
        a.grade if a.grade > b.grade else b.grade,
        a.most if a.most > b.most else b.most,
        a.size if a.size > b.size else b.size,
        a.counter if a.counter > b.counter else b.counter,
        join_texts(a.texts, b.texts) if b.texts else a.texts,
    )


def join_texts(a: tuple[Text, ...], b: tuple[Text, ...]) -> tuple[Text, ...]:
    return tuple(dict.fromkeys(a + b))[:MAX_OPTIONS] if a and b else a or b


def join_all(values: Iterable[Value]) -> Value:
    result = NOTHING
    for value in values:
        result = join(result, value)
    return result


class Args(Struct, eq=False):
    """The arguments of a call. `spread` holds whatever `*` and `**` passed that has no known place."""

    node: ast.expr | ast.stmt
    positional: list[Value] = []
    named: dict[str, Value] = {}
    spread: Value | None = None
    starred: Value | None = None  # the collection after `*`
    shares_state: bool = False  # the callee is a node of a graph, and no summary will do
    generic: bool = False  # whatever a caller may pass, which is what a summary is read with

    def get(self, name: str, position: int | None = None) -> Value | None:
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return self.named.get(name)

    @property
    def values(self) -> list[Value]:
        given = [*self.positional, *self.named.values()] if self.named else self.positional
        return [*given, self.spread] if self.spread else given

    def having(self, *positional: Value) -> Args:
        """Another call made from the same place."""
        return Args(self.node, list(positional))


class Obj(Struct, Ref, eq=False):
    """Anything with state. Attributes and constant keys share `fields`, and a store adds to what was there.

    A "library" object is known by its dotted `path`. An "opaque" one came from a caller, and its path is only the
    name that it goes by. `parent` is what it was taken from, and `args` the call that made it.
    """

    kind: Literal["list", "dict", "instance", "library", "opaque"]
    born: int
    path: str = ""
    parent: Obj | None = None
    args: Args | None = None
    cls: Class | None = None
    fields: dict[str, Value] = {}
    items: Value = field(default_factory=lambda: NOTHING)  # elements, and values under keys that are not constant
    elements: list[Value] | None = None  # in order, while a literal is unchanged
    length: float = UNKNOWN
    least: float = 0
    length_taint: Taint = CLEAN
    generic: bool = False  # stands for whatever a caller may pass
    changed: bool = False
    stated: bool = False  # the source caps its length, though perhaps at a number that is computed
    doubted: frozenset[str | None] = frozenset()  # the stores that `handed_over` has allowed for since it last changed
    swallows: bool = False  # a generator that goes on after an exception at its `yield`
    site: Site | None = None  # of `args`


class Function(Struct, Ref, eq=False):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    name: str
    frame: Frame  # where it was defined
    owner: Class | None = None
    binding: Literal["method", "staticmethod", "classmethod", "property"] = "method"
    attempts: float = 1  # under a retrying decorator
    computed: dict[str, Value] = {}  # the defaults that make a call, which is made once, at the definition

    @property
    def site(self) -> Site:
        return Site(self.frame.source, self.node.lineno)


class Class(Struct, Ref, eq=False):
    node: ast.ClassDef
    frame: Frame  # its body
    bases: list[Value] | None = None  # read when first needed
    fields: dict[str, tuple[Class, ast.AnnAssign]] | None = None  # the same
    generic: Obj | None = None


class Partial(Struct, Ref, eq=False):
    """A bound method, or a `functools.partial`."""

    target: Value
    positional: list[Value]
    named: dict[str, Value] = {}


class Alias(Struct, Ref, eq=False):
    """A type expression, such as `list[Ticket]`."""

    node: ast.expr
    frame: Frame


class Native(Struct, Ref, eq=False):
    """An edgewise flow, tool or agent."""

    kind: Literal["flow", "tool", "agent", "ask"]
    name: str
    site: Site
    settings: Args
    target: Value = field(default_factory=lambda: ANY)
    using: tuple[Args, ...] = ()
    disguised: bool = False  # under a decorator that was not read, which may do the awaiting


def deep(values: Iterable[Value], since: int) -> tuple[Taint, Grade]:
    """The model output in these values and in what they hold, from the tick `since` on."""
    taint, grade = CLEAN, Grade.NONE
    seen: set[Obj] = set()
    level = list(values)
    for _ in range(5):
        inner: list[Value] = []
        for value in level:
            if value.taint and max(value.taint) >= since:
                taint = union(taint, value.taint) if taint else value.taint
                grade = value.grade if value.grade > grade else grade
            for ref in value.refs:
                if type(ref) is Obj and ref not in seen:
                    seen.add(ref)
                    inner += ref.fields.values()
                    if ref.items is not NOTHING:
                        inner.append(ref.items)
        if not inner:
            break
        level = inner[:MAX_WIDTH]
    return taint, grade


def length(value: Value) -> float:
    """The most items that it may hold."""
    if value.most < UNKNOWN or value.open or not value.refs:
        return value.most
    lengths = [ref.length if isinstance(ref, Obj) else _members(ref) for ref in value.refs]
    return max(lengths + [len(const) for const in value.consts if isinstance(const, str)])


def _members(ref: Ref) -> float:
    """Only an enum can be iterated as a class, and it has no more members than names."""
    return len(ref.frame.names) if isinstance(ref, Class) and ref.frame.names else UNKNOWN


def length_taint(value: Value) -> Taint:
    taint = value.taint
    for ref in value.objects:
        taint = union(taint, ref.length_taint)
    return taint


def size(value: Value, depth: int = 0) -> float:
    """The most input tokens that it may take up. A token is at least a byte."""
    if value.size < UNKNOWN or value.open or not value.refs or depth > 4:
        return value.size
    sizes = [constant(const).size for const in value.consts]
    for ref in value.refs:
        if not isinstance(ref, Obj) or ref.changed or ref.elements is None:
            return UNKNOWN
        # Text inside data is written as JSON, where one byte may become six.
        escape = 1 if depth == 0 and ref.kind == "list" else 6
        inner = [_escaped(element, escape, depth) + 8 for element in ref.elements]
        sizes.append(8 + sum(inner) + sum(len(key.encode(errors="replace")) + 4 for key in ref.fields))
    return max(sizes)


def _escaped(value: Value, escape: int, depth: int) -> float:
    if (text := value.string) is not None:
        return len(ascii(text)) + text.count('"') if escape > 1 else value.size
    return size(value, depth + 1) * (1 if value.refs else escape)
