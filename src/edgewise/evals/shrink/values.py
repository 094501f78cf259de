"""Walks JSON data, and says where in it each value is."""

from collections.abc import Iterator
from itertools import islice
from types import EllipsisType
from typing import Any

from edgewise.prefetch import each

MAX_LEAVES = 2000  # of one result
MAX_DEPTH = 8
MAX_ITEMS = 20  # of one list
Path = tuple[str | EllipsisType, ...]  # `...` stands for every item of a collection
Leaf = tuple[Path, Any, bool]


def leaves(data: Any) -> Iterator[Leaf]:
    """The first scalars in JSON data, each with its path and whether it is the key of a collection's item."""
    return islice(_leaves(data, ()), MAX_LEAVES)


def around_items(path: Path) -> tuple[Path, Path]:
    """The path to the innermost collection, and the path within each of its items."""
    last = max(index for index, step in enumerate(path) if step is ...)
    return path[:last], path[last + 1 :]


def _leaves(data: Any, path: Path) -> Iterator[Leaf]:
    if not isinstance(data, dict | list):
        yield path, data, False
    elif len(path) >= MAX_DEPTH:
        return
    elif isinstance(data, dict) and not is_collection(data):
        for name, value in data.items():
            yield from _leaves(value, (*path, name))
        if path and len(set(map(type, data.values()))) == 1:  # its keys may yet be names of things: {"redis": "up"}
            yield from (((*path, ...), name, True) for name in islice(data, MAX_ITEMS))
    else:
        for item in each(data)[:MAX_ITEMS]:
            yield from _leaves(item, (*path, ...))
        if isinstance(data, dict):
            yield from (((*path, ...), name, True) for name in islice(data, MAX_ITEMS))


def is_collection(data: Any) -> bool:
    """A list, or an object whose keys are ids and not the names of fields."""
    if not isinstance(data, dict):
        return isinstance(data, list)
    return all(
        any(map(str.isdigit, name)) or (isinstance(value, dict) and name in value.values())
        for name, value in data.items()
    )
