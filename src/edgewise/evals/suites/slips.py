"""Refuses a `check` function that says no by returning None, which means that it has no complaint.

The value cannot show that, so the function's source is read. Only a function with no other way to fail is refused.
"""

import ast
import inspect
import linecache
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_SEARCH = "Wrap its search in bool(), or use `matches`"


def able_to_fail(check: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isbuiltin(check) and _is_search(check.__self__, check.__name__):
        slip: str | None = _SEARCH
    else:
        slip = _slip_in(check) if inspect.isfunction(check) else None
    if slip:
        raise ValueError(f"{check.__name__} can never fail, because None is no complaint. {slip}")
    return check


def _slip_in(check: Any) -> str | None:
    code = check.__code__
    try:
        functions = _functions("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])
    except SyntaxError:  # the file is not plain Python, or has been edited since
        return None
    alike = [each for each in functions if getattr(each, "name", "<lambda>") == code.co_name]
    slips = [_slip(each, check.__globals__) for each in alike]
    return slips[0] if slips and all(slips) else None  # one line can hold several lambdas


@lru_cache(maxsize=16)
def _functions(source: str) -> dict[int, list[_Function]]:
    found: dict[int, list[_Function]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, _Function):
            found.setdefault(node.lineno, []).append(node)
    return found


def _slip(function: _Function, names: dict[str, Any]) -> str | None:
    def is_search(node: ast.expr) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=method)):
                return _is_search(names.get(owner), method)
        return False

    body = [ast.Return(function.body)] if isinstance(function, ast.Lambda) else function.body
    nodes = [node for statement in body for node in ast.walk(statement)]
    # A call that stands alone may be a helper that asserts.
    alone = [node.value for node in nodes if isinstance(node, ast.Expr)]
    if any(isinstance(node, ast.Assert | ast.Raise) for node in nodes) or any(
        isinstance(node, ast.Call | ast.Await) for node in alone
    ):
        return None
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    constants = [node.value for node in returned if isinstance(node, ast.Constant)]
    searches = list(filter(is_search, returned))
    if len(searches) + sum(each is None or each is True for each in constants) < len(returned):
        return None
    if searches:
        return _SEARCH
    if any(isinstance(node, ast.Compare | ast.BoolOp | ast.UnaryOp) for node in alone):
        return "Put `return` or `assert` before its test"
    says_none = None in constants or isinstance(body[-1], ast.If | ast.For)
    return "Return False where it does not return True" if True in constants and says_none else None


def _is_search(owner: object, method: str) -> bool:
    return method in ("search", "match", "fullmatch") and (owner is re or isinstance(owner, re.Pattern))
