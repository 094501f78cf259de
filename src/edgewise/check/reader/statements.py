"""Read statements."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from edgewise.check.reader import containers, definitions, expressions, hints, loops, objects
from edgewise.check.reader.frame import Frame, Names, dotted, merge
from edgewise.check.reader.values import ANY, NONE, NOTHING, Native, Obj, Ref, Value, join, refer, union
from edgewise.check.steps import Branch, Exit, ExitKind, Try, observed
from edgewise.check.tables import names

_SHAPE = re.compile(r"isinstance|match|json|parsed|response|result|content|text")
_FAULT = re.compile(r"Error|Exception|Exceeded|Fail|Invalid|Timeout")


class Import(Struct, Ref, eq=False):
    """An imported name, followed only when it is used."""

    frame: Frame
    module: str
    level: int = 0
    name: str | None = None
    value: Value | None = None

    def resolve(self) -> Value:
        if self.value is None:
            self.value = ANY  # what a cycle of re-exports finds
            value = self.frame.program.imported(self.frame.source.path.parent, self.module, self.level)
            self.value = objects.attribute(self.frame, value, self.name) if self.name else value
        return self.value


def block(f: Frame, body: list[ast.stmt]) -> None:
    f.reading.statements += len(body)
    for node in body:
        if not f.live:
            return
        if reader := READERS.get(type(node)):
            reader(f, node)


def leave(f: Frame, node: ast.stmt | ast.expr, kind: ExitKind) -> None:
    f.emit(Exit(f.site(node), kind))
    f.live = False
    if kind not in ("raise", "signal"):
        f.exits += 1
    if kind in ("break", "continue"):
        f.jumps.append((kind, dict(f.names), f.control))


def branch(
    f: Frame,
    node: ast.stmt | ast.expr,
    test: Value,
    arms: Iterable[tuple[str, Callable[[], object]]],
    picks: bool = False,
) -> None:
    """Read each arm from the same state, then merge the states. `test` is what chooses between them."""
    taint = f.own(test.taint)
    before, control, exits = f.names, f.control, f.exits
    step = Branch(f.site(node), [], [], taint, test.counter, picks)
    ends: list[Names] = []
    later = control
    for title, read in arms:
        f.names, f.live, f.control = dict(before), True, union(control, taint)
        outer = f.divert()
        read()
        step.arms.append(f.restore(outer))
        step.titles.append(title)
        later = union(later, f.control)
        if f.live:
            ends.append(f.names)
    f.live = bool(ends)
    f.names = merge(ends, taint) if ends else before
    # Once an arm has left, the test also decides whether the lines below run.
    f.control = later if f.exits > exits else control
    if picks or any(step.arms):
        f.emit(step)


def assign(f: Frame, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        if f.function is None and _is_collection(value) and target.id in f.source.changed:
            containers.forget(value)  # some function may change it before, or between, the runs that read it
        for ref in value.refs:
            if isinstance(ref, Native) and ref.name == "agent":
                ref.name = target.id
        f.bind(target.id, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        starred = any(isinstance(part, ast.Starred) for part in target.elts)
        for part, item in zip(target.elts, containers.unpack(f, value, len(target.elts), starred), strict=True):
            assign(f, part, item)
    elif isinstance(target, ast.Starred):
        assign(f, target.value, value.blurred())
    elif isinstance(target, ast.Attribute):
        if f.source.attributes_set[target.attr] > 1:
            value = value.blurred()
        if _is_collection(value) and target.attr in f.source.changed:
            containers.forget(value)
        objects.store(f, expressions.read(f, target.value), target.attr, value)
    elif isinstance(target, ast.Subscript):
        owner, key = expressions.read(f, target.value), expressions.read(f, target.slice)
        containers.store_item(f, owner, key, value)
        containers.touch(f, target.value, owner, [value])


def _is_collection(value: Value) -> bool:
    return any(obj.kind in ("list", "dict") for obj in value.objects)


def _assign(f: Frame, node: ast.Assign) -> None:
    value = expressions.read(f, node.value)
    for target in node.targets:
        assign(f, target, value)


def _annotated(f: Frame, node: ast.AnnAssign) -> None:
    if node.value:
        value = expressions.read(f, node.value)
        if isinstance(node.target, ast.Attribute) and objects.is_unknown(value):
            value = join(value, hints.instance(f, node.annotation))
        assign(f, node.target, value)


def _augmented(f: Frame, node: ast.AugAssign) -> None:
    old, change = expressions.read(f, node.target), expressions.read(f, node.value)
    if any(obj.kind in ("list", "dict") for obj in (*old.objects, *change.objects)) and old.objects:
        containers.extend(f, old, change)
        assign(f, node.target, old.blurred() if old.open else old)
    else:
        assign(f, node.target, expressions.arithmetic(f, node, node.op, old, change))


def _return(f: Frame, node: ast.Return) -> None:
    value = expressions.read(f, node.value) if node.value else NONE
    f.result = join(f.result, value.tainted(f.control))
    leave(f, node, "return")


def _raise(f: Frame, node: ast.Raise) -> None:
    raised = expressions.read(f, node.exc) if node.exc else ANY
    if node.cause:
        expressions.read(f, node.cause)
    own = any(obj.cls and not _FAULT.search(obj.path) for obj in raised.objects)
    leave(f, node, "signal" if own else "raise")


def _assert(f: Frame, node: ast.Assert) -> None:
    expressions.read(f, node.test)
    if node.msg:
        branch(f, node, ANY, [("holds", lambda: None), ("fails", partial(expressions.read, f, node.msg))])


def _if(f: Frame, node: ast.If) -> None:
    if f.function is None and _is_main_guard(node.test):
        if f.source.path in f.program.checked:
            # What a script binds here does not exist for a module that imports it, and so only adds to the options.
            before = dict(f.names)
            block(f, node.body)
            f.names, f.live = merge([before, f.names]), True
        block(f, node.orelse)
        return
    test = expressions.test(f, node.test)
    if test.taint and isinstance(node.body[-1], ast.Raise) and _checks_shape(node.test):
        test = replace(test, taint=observed(test.taint))
    branch(f, node, test, [("yes", partial(block, f, node.body)), ("no", partial(_otherwise, f, node))])


def _checks_shape(test: ast.expr) -> bool:
    """Raising because an answer is malformed is validation, and no gate."""
    match test:
        case ast.BoolOp(values=parts):
            return all(map(_checks_shape, parts))
        case ast.Compare(ops=[ast.NotIn() | ast.Is()]) | ast.Compare(left=ast.Call(ast.Name("len"))):
            return True
        case ast.UnaryOp(ast.Not(), operand):
            return bool(_SHAPE.search(dotted(operand)))
    return False


def _otherwise(f: Frame, node: ast.If) -> None:
    loops.narrow(f, node.test)
    block(f, node.orelse)


def _is_main_guard(test: ast.expr) -> bool:
    if isinstance(test, ast.Compare) and isinstance(test.left, ast.Name):
        return test.left.id == "__name__" and isinstance(test.ops[0], ast.Eq)
    return False


def captures(case: ast.match_case) -> Iterator[tuple[str, ast.AST]]:
    for pattern in ast.walk(case.pattern):
        if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
            yield name, pattern


def _match(f: Frame, node: ast.Match) -> None:
    subject = expressions.read(f, node.subject)
    test = subject if not subject.refs else f.derived([subject])
    unmatched = list(subject.consts) if not subject.open and not subject.refs else [...]
    steps = f.steps

    def read_case(case: ast.match_case) -> None:
        for name, pattern in captures(case):
            f.bind(name, subject if pattern is case.pattern and isinstance(pattern, ast.MatchAs) else test.blurred())
        if case.guard:
            outer = f.divert()
            guard = expressions.test(f, case.guard)
            if tried := f.restore(outer):  # a guard that fails is paid for as well as a later case
                steps.append(Branch(f.site(case.guard), [tried, []], ["guard", ""]))
            branch(f, case.guard, guard, [("yes", partial(block, f, case.body)), ("no", lambda: None)])
        else:
            block(f, case.body)

    arms: list[tuple[str, Callable[[], object]]] = []
    for case in node.cases:
        arms.append((ast.unparse(case.pattern), partial(read_case, case)))
        for option in case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]:
            if isinstance(option, ast.MatchAs) and option.pattern is None and not case.guard:
                unmatched = []
            elif isinstance(option, ast.MatchValue) and isinstance(option.value, ast.Constant) and not case.guard:
                unmatched = [const for const in unmatched if const != option.value.value]
    branch(f, node, test, [*arms, ("otherwise", lambda: None)] if unmatched else arms)


def _try(f: Frame, node: ast.Try | ast.TryStar) -> None:
    before, outer, handling = dict(f.names), f.divert(), f.handling
    block(f, node.body)
    block(f, node.orelse)
    step = Try(f.site(node), f.divert(), [], [])
    # A handler may start from any point in the body.
    raised = {k: v if before.get(k) is v else join(before.get(k, NOTHING), v).blurred() for k, v in f.names.items()}
    ends = [f.names] if f.live else []
    for handler in node.handlers:
        f.names, f.live, f.handling, exits = dict(raised), True, True, f.exits
        if handler.name:
            f.bind(handler.name, ANY)
        block(f, handler.body)
        step.handlers.append(f.divert())
        if f.yielded and (f.live or f.exits > exits):
            f.yielded.swallows = True
        if f.live:
            ends.append(f.names)
    f.names, f.live, f.handling = merge(ends) if ends else raised, True, handling
    block(f, node.finalbody)
    step.final = f.restore(outer)
    f.live = f.live and bool(ends)
    if step.body or step.final or any(step.handlers):
        f.emit(step)


def _with(f: Frame, node: ast.With | ast.AsyncWith) -> None:
    swallows = False
    for item in node.items:
        manager = expressions.read(f, item.context_expr)
        objects.exited(f, manager, node)  # read first, since it runs however the body ends
        value = objects.entered(f, manager, node)
        swallows |= any(map(_swallows, manager.objects))
        if item.optional_vars:
            assign(f, item.optional_vars, value)
    if swallows:
        _try(f, ast.Try(node.body, [ast.ExceptHandler(None, None, [])], [], [], lineno=node.lineno))
    else:
        block(f, node.body)


def _swallows(manager: Obj) -> bool:
    """Whether the lines after a `with` may run though its body raised."""
    if manager.cls is None:
        return manager.swallows or bool(names.SWALLOWS.search(manager.path))
    return any(
        isinstance(node, ast.Return) and node.value and getattr(node.value, "value", True)
        for method in definitions.methods(manager.cls, objects.EXITING)
        for node in ast.walk(method.node)
    )


def _import(f: Frame, node: ast.Import) -> None:
    for alias in node.names:
        module = alias.name if alias.asname else alias.name.partition(".")[0]
        f.names[alias.asname or module] = refer(Import(f, module))
        _for_its_effects(f, alias, alias.name, 0)


def _import_from(f: Frame, node: ast.ImportFrom) -> None:
    for alias in node.names:
        if alias.name == "*":
            f.star_imports += (refer(Import(f, node.module or "", node.level)),)
        else:
            f.names[alias.asname or alias.name] = refer(Import(f, node.module or "", node.level, alias.name))
            _for_its_effects(f, alias, f"{node.module}.{alias.name}" if node.module else alias.name, node.level)


def _for_its_effects(f: Frame, alias: ast.alias, module: str, level: int) -> None:
    """A module that is imported and never used is there to register something, so it is read at once."""
    name, text = alias.asname or alias.name, f.source.text
    if f.parent is None and text.find(name, text.find(name) + 1) < 0:
        path = f.program.finder.find(f.source.path.parent, module, level)
        if path and path.suffix == ".py":
            f.program.module(path)


READERS: dict[type[ast.stmt], Callable[[Frame, Any], object]] = {
    ast.Expr: lambda f, node: isinstance(node.value, ast.Constant) or expressions.read(f, node.value),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Break: lambda f, node: leave(f, node, "break"),
    ast.Continue: lambda f, node: leave(f, node, "continue"),
    ast.If: _if,
    ast.Match: _match,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.For: lambda f, node: loops.for_(f, node),
    ast.AsyncFor: lambda f, node: loops.for_(f, node),
    ast.While: lambda f, node: loops.while_(f, node),
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.Global: lambda f, node: setattr(f, "outer_names", f.outer_names.union(node.names)),
    ast.Nonlocal: lambda f, node: setattr(f, "outer_names", f.outer_names.union(node.names)),
    ast.FunctionDef: lambda f, node: definitions.function(f, node),
    ast.AsyncFunctionDef: lambda f, node: definitions.function(f, node),
    ast.ClassDef: lambda f, node: definitions.class_(f, node),
}
if sys.version_info >= (3, 12):
    READERS[ast.TypeAlias] = lambda f, node: assign(f, node.name, expressions.quietly(f, node.value))
