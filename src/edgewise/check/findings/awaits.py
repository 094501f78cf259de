"""Calls that are never awaited. A coroutine that is passed on, stored or returned may be, so it is left alone."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import CoroutineType

from edgewise.check.findings.codes import finding, is_silenced
from edgewise.check.reader.frame import dotted
from edgewise.check.results import Finding
from edgewise.check.source.files import Site, Source

_SCOPES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DROPPED = "it does not run"
_TESTED = "it does not run, and the test takes it for true"
_USED = "it does not run, and a coroutine is used in place of its result"


def of_file(source: Source, calls: Mapping[ast.Call, bool]) -> Iterator[Finding]:
    """`calls` says whether each call in `source` gives a coroutine."""
    if not any(calls.values()):
        return
    uses = _Uses(source)
    for call in filter(calls.get, calls):
        if (harm := uses.harm(call)) and not is_silenced(Site(source, call.lineno), "missing-await"):
            name = dotted(call.func).strip(".") or "This call"
            yield finding("missing-await", source.shown, call.lineno, f"{name} is never awaited, so {harm}.")


class _Uses:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._parents = {child: node for node in ast.walk(source.tree) for child in ast.iter_child_nodes(node)}
        self._reads: dict[ast.AST, Mapping[str, list[ast.Name]]] = {}
        self._names: dict[tuple[ast.AST, str], str | None] = {}

    def harm(self, node: ast.AST) -> str | None:
        """What goes wrong if `node` is a coroutine, or None if it may yet be awaited."""
        match parent := self._parents[node]:
            case ast.Expr():
                return _DROPPED
            case ast.ListComp() if isinstance(self._parents[parent], ast.Expr):
                return _DROPPED
            case ast.If() | ast.While() | ast.Assert() | ast.IfExp() if node is parent.test:
                return _TESTED
            case ast.UnaryOp(op=ast.Not()) | ast.match_case():
                return _TESTED
            case ast.comprehension():
                return _USED if node is parent.iter else _TESTED
            case ast.BoolOp(op, values) if node is not values[-1]:
                # In `await (pending or fresh())`, the name may as well hold None.
                return self.harm(parent) if isinstance(op, ast.Or) and isinstance(node, ast.Name) else _TESTED
            case ast.BoolOp() | ast.IfExp():
                return self.harm(parent)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.AugAssign() | ast.FormattedValue():
                return _USED
            case ast.Match() | ast.For() | ast.AsyncFor() | ast.Starred() | ast.Subscript(ctx=ast.Load()):
                return _USED
            case ast.Attribute(attr=name) if name not in dir(CoroutineType):
                return _USED
            case ast.Assign([ast.Tuple() | ast.List()]):
                return _USED
            case ast.Assign([ast.Name() as target]) | ast.AnnAssign(ast.Name() as target):
                return self._of_name(target)
            case ast.NamedExpr(target):
                return self._of_name(target) and self.harm(parent)
        return None

    def _of_name(self, target: ast.Name) -> str | None:
        scope: ast.AST = target
        while not isinstance(scope, _SCOPES):
            scope = self._parents[scope]
        if isinstance(scope, ast.ClassDef) or target.id in self._source.rebound:
            return None
        if (key := (scope, target.id)) not in self._names:
            self._names[key] = None  # what `a = a or b` finds
            harms = [self.harm(read) for read in self._reads_in(scope).get(target.id, ())]
            if harms and all(harms):
                self._names[key] = harms[0]
            elif not harms and not isinstance(scope, ast.Module):  # whose names another module may await
                self._names[key] = _DROPPED
        return self._names[key]

    def _reads_in(self, scope: ast.AST) -> Mapping[str, list[ast.Name]]:
        if scope not in self._reads:
            self._reads[scope] = reads = defaultdict(list)
            for node in ast.walk(scope):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    reads[node.id].append(node)
        return self._reads[scope]
