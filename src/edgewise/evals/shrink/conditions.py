"""The conditions that may guard a lookup, each as Python. These functions give those that hold."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from edgewise.evals.shrink.candidates import is_collection
from edgewise.evals.shrink.plan import call_code, literal

MAX_FACTS = 60  # about one value
_LABEL = re.compile(r"[^\W\d][^\W\d]{0,23}(?:[ -][^\W\d]{1,23})?")  # such as a status, and unlike an id or a sentence


def facts(code: str, data: Any) -> list[str]:
    """What holds of `data`, which the expression `code` gives."""
    return list(islice(_facts(code, data, ()), MAX_FACTS))


def _facts(code: str, data: Any, path: tuple[str, ...]) -> Iterator[str]:
    if is_collection(data):
        items = call_code("each", code, *path)
        yield items if data else f"not {items}"
        yield f"len({items}) {'>' if len(data) > 1 else '<='} 1"
        if len(data) <= 3:
            yield f"len({items}) <= 3"
    elif isinstance(data, dict):
        for name, value in data.items() if len(path) < 2 else ():
            yield from _facts(code, value, (*path, name))
    elif path and isinstance(data, bool):
        yield f"{call_code('at', code, *path)} is {data}"
    elif path and isinstance(data, str) and _LABEL.fullmatch(data):
        yield f"{call_code('at', code, *path)} == {literal(data)}"
