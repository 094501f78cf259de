"""The reader's state while it is inside one function, class body or module."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from edgewise.check.reader.values import ANY, NOTHING, Args, Class, Function, Grade, Obj, Ref, Value, deep, join, refer
from edgewise.check.source.files import Site, Source
from edgewise.check.steps import CLEAN, Block, Step, Taint

if TYPE_CHECKING:
    from edgewise.check.reader.program import Program

Names = dict[str, Value]
_NO_OUTPUT = CLEAN, Grade.NONE
MAX_PARTS = 10  # of a dotted name


class Reading(Struct, eq=False):
    """One function or module being read as an entry point, with all that it calls."""

    start: int  # model output from before this tick belongs to some other entry point
    statements: int = 0
    asked: bool = False
    close: bool = False  # it is near a model, so what it calls is read in place; until then summaries stand in
    skimmed: bool = False  # some summary did stand in
    loops: int = 0
    saved: Taint = CLEAN  # model output that has been written to a file, and that a command may then run
    stored: set[str | None] = set()  # the fields that it sets in what a caller may hold, and None if it adds items
    stack: list[Function] = []
    recursive: dict[ast.AST, tuple[Site, Args]] = {}
    running: list[Ref] = []  # agents and graphs, which may hold one another
    graphs_run: set[Ref] = set()


class Frame(Struct, eq=False):
    program: Program
    source: Source
    reading: Reading
    parent: Frame | None = None  # the enclosing scope
    function: Function | None = None
    owner: Class | None = None  # set in a class body
    names: Names = {}
    outer_names: frozenset[str] = frozenset()  # declared global or nonlocal
    star_imports: tuple[Value, ...] = ()
    steps: Block = []
    live: bool = True  # false after an exit
    exits: int = 0
    control: Taint = CLEAN  # the model output that decides whether this line runs
    inherited: Taint = CLEAN  # the same, for the call to this function
    helpers: int = 0  # calls in a row, down to this one, into code that reaches no model
    guessing: bool = False  # trying each class that an object may be
    handling: bool = False  # inside `except`
    result: Value = field(default_factory=lambda: NOTHING)
    yielded: Obj | None = None
    jumps: list[tuple[str, Names, Taint]] = []  # breaks and continues in the innermost loop

    def site(self, node: ast.expr | ast.stmt) -> Site:
        return Site(self.source, node.lineno)

    def emit(self, step: Step) -> None:
        self.steps.append(step)

    def divert(self) -> Block:
        """Start a new block of steps, and give back the one that was being filled."""
        outer, self.steps = self.steps, []
        return outer

    def restore(self, outer: Block) -> Block:
        """Go back to `outer`, and give back the steps since `divert`."""
        inner, self.steps = self.steps, outer
        return inner

    def new(self, kind: Literal["list", "dict", "instance", "library", "opaque"], path: str = "") -> Obj:
        return Obj(kind, self.program.tick(), path)

    def collection(self, items: Value, length: float, length_taint: Taint = CLEAN) -> Value:
        obj = self.new("list")
        obj.items, obj.length, obj.length_taint = items, length, length_taint
        return refer(obj)

    def own(self, taint: Taint) -> Taint:
        """The part of `taint` that comes from this entry point's own model calls."""
        if not taint or min(taint) >= self.reading.start:
            return taint
        return frozenset(tick for tick in taint if tick >= self.reading.start)

    def output_in(self, values: Iterable[Value]) -> tuple[Taint, Grade]:
        if not self.reading.asked:
            return _NO_OUTPUT
        taint, grade = deep(values, self.reading.start)
        return (taint, grade) if taint and (taint := self.own(taint)) else _NO_OUTPUT

    def derived(self, values: Iterable[Value], least: Grade = Grade.DATA) -> Value:
        """Something computed from `values`."""
        taint, grade = self.output_in(values)
        return Value(taint=taint, grade=max(grade, least)) if taint else ANY

    def model_call(self, site: Site) -> int:
        """Note a model call, and give the tick that marks its output."""
        self.reading.asked = self.reading.close = True
        tick = self.program.tick()
        self.program.origins[tick] = site
        return tick

    def bind(self, name: str, value: Value) -> None:
        if name in self.source.rebound:
            value = value.blurred()
            if name in self.outer_names and self.parent:
                owner = self.parent
                while name not in owner.names and owner.parent:
                    owner = owner.parent
                value = value.tainted(self.control | self.inherited)
                owner.names[name] = join(owner.names.get(name, NOTHING), value)
                return
        self.names[name] = value


def merge(options: list[Names], taint: Taint = CLEAN) -> Names:
    """The names after paths meet. A name that differs between them depends on `taint`, which chose the path."""
    merged = options[0]
    for other in options[1:]:
        for name, value in other.items():
            known = merged.get(name, NOTHING)
            if known is not value:
                merged[name] = join(known, value).tainted(taint)
    return merged


def dotted(node: ast.expr) -> str:
    """`a.b.c` for `a.b(x)[0].c`."""
    parts: list[str] = []
    while True:
        if isinstance(node, ast.Attribute) and len(parts) < MAX_PARTS:
            parts.append(node.attr)
            node = node.value
        elif isinstance(node, ast.Call):
            node = node.func
        elif isinstance(node, (ast.Subscript, ast.Await)):
            node = node.value
        else:
            parts.append(node.id if isinstance(node, ast.Name) else "")
            return ".".join(reversed(parts))
