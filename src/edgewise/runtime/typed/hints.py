"""Looks over a user's annotation, once, for what would not survive the trip through JSON."""

import dataclasses
import sys
import typing
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from types import UnionType
from typing import Annotated, Any

from edgewise.types.errors import NotStorable


def for_pydantic(annotation: Any, within: tuple[Any, ...] = ()) -> Any:
    """The annotation with each `typing.TypedDict` made anew, since pydantic refuses those on Python 3.11."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation) and annotation not in within:
        try:
            return _backported(annotation, within)
        except NameError:  # it refers to a local name, and pydantic says what to do
            return annotation
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    changed = tuple(for_pydantic(part, within) for part in parts)
    if all(new is old for new, old in zip(changed, parts, strict=True)):
        return annotation
    rebuild: Any = typing.Union if origin is UnionType else origin
    return rebuild[changed if len(changed) > 1 or origin is Annotated else changed[0]]


@lru_cache(maxsize=1024)
def _backported(original: Any, within: tuple[Any, ...]) -> Any:
    from typing_extensions import TypedDict

    fields = {}
    for name, hint in typing.get_type_hints(original, include_extras=True).items():
        marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
        plain = marked or name in original.__required_keys__
        fields[name] = for_pydantic(hint if plain else typing.NotRequired[hint], (*within, original))
    made = TypedDict(original.__name__, fields)  # type: ignore[misc]
    made.__doc__ = original.__doc__
    return made


def _fields(kind: Any) -> dict[str, Any] | None:
    """What the JSON of a model or a dataclass looks like, unless its own code may have a say in that."""
    if decorators := getattr(kind, "__pydantic_decorators__", None):
        if decorators.field_validators or decorators.model_validators:
            return None
        return {f.alias or name: (f.annotation, f.metadata) for name, f in kind.__pydantic_fields__.items()}
    return {f.name: (f.type, []) for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else None


def refuse_lookalikes(annotation: Any, what: str) -> None:
    """Of two classes with the same fields in a union, the second would come back from JSON as the first."""
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        shaped = [(part, fields) for part in parts if isinstance(part, type) and (fields := _fields(part)) is not None]
        for (one, its), (other, theirs) in combinations(shaped, 2):
            if its == theirs:
                raise NotStorable(
                    f"In {what}, {one.__name__} and {other.__name__} cannot be told apart as JSON. "
                    f'Give each a field such as `kind: Literal["{one.__name__.lower()}"]`.'
                )
    for part in parts:
        refuse_lookalikes(part, what)


def draws_defaults(schema: Any) -> bool:
    """Whether a pydantic core schema has a default factory, such as `uuid4`, that may give another value each time."""
    factories = (part.get("default_factory") for part in _parts(schema))
    return any(callable(each) and each not in (list, dict, set, frozenset, tuple, str) for each in factories)


def has_floats(schema: Any) -> bool:
    return any(part.get("type") == "float" for part in _parts(schema))


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list | tuple) else ():
        yield from _parts(part)
