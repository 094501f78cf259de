"""Tells from a flow's source whether the text that its models write is its output.

A chat stream cannot take text back. So a draft, or a reply that code goes on to change, must never be sent.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from edgewise.agent.agent import Agent, ask
from edgewise.runtime.flow import Flow
from edgewise.runtime.review import review
from edgewise.runtime.tool import Tool
from edgewise.runtime.values import now, random, sleep

# Each can run a reply twice, swallow its failure, or hide a call.
_OPAQUE = (ast.Try, ast.TryStar, ast.With, ast.AsyncWith, ast.AsyncFor, ast.AsyncFunctionDef)


def speaks_its_output(fn: Callable[..., Any], outer: tuple[Any, ...] = ()) -> bool:
    """True if each call in `fn` that may write text is returned as it is. False wherever that is not plain to see."""
    try:
        fn = inspect.unwrap(fn)
        definition = ast.parse(textwrap.dedent(inspect.getsource(fn))).body[0]
        closure = inspect.getclosurevars(fn)
    except (OSError, TypeError, ValueError, SyntaxError):
        return False
    nodes = list(ast.walk(definition))
    if fn in outer or any(isinstance(node, _OPAQUE) for node in nodes[1:]):
        return False
    names = {**closure.builtins, **closure.globals, **closure.nonlocals}
    returned = _returned(nodes)
    for node in nodes:
        if isinstance(node, ast.Await):
            if not isinstance(node.value, ast.Call):
                return False
            callee = _resolve(node.value.func, names)
            if not (_is_silent(callee, node.value, names) or (node in returned and _speaks(callee, (*outer, fn)))):
                return False
    return True


def _returned(nodes: list[ast.AST]) -> set[ast.AST | None]:
    """The expressions in `return X`, and in `name = X` straight before `return name`."""
    found: set[ast.AST | None] = {node.value for node in nodes if isinstance(node, ast.Return)}
    for block in (getattr(node, part, None) for node in nodes for part in ("body", "orelse")):
        for pair in pairwise(block if isinstance(block, list) else ()):
            match pair:
                case ast.Assign(targets=[ast.Name(name)], value=value), ast.Return(ast.Name(same)) if name == same:
                    found.add(value)
    return found


def _resolve(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            return names.get(name)
        case ast.Attribute(owner, name):
            return inspect.getattr_static(_resolve(owner, names), name, None)
        case ast.Call(ast.Attribute(owner, "using")):
            return _resolve(owner, names)
    return None


def _is_silent(callee: Any, call: ast.Call, names: dict[str, Any]) -> bool:
    if callee is ask:
        output = next(iter([*call.args[1:], *(each.value for each in call.keywords if each.arg == "output")]), None)
        if isinstance(output, ast.Subscript):
            return ast.unparse(output.value).rpartition(".")[2] in ("Literal", "list", "dict")
        return output is not None and (kind := _resolve(output, names)) is not None and not _is_text(kind)
    if isinstance(callee, Agent):
        return not callee.output.is_text
    return isinstance(callee, Tool) or any(callee is each for each in (review, now, random, sleep))


def _is_text(annotation: Any) -> bool:
    return Agent(output=annotation).output.is_text


def _speaks(callee: Any, outer: tuple[Any, ...]) -> bool:
    if callee is ask or isinstance(callee, Agent):
        return True
    inner = callee.fn if isinstance(callee, Flow) else callee
    return inspect.iscoroutinefunction(inner) and speaks_its_output(inner, outer)
