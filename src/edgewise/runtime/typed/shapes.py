"""Validates values against annotations, and turns them into JSON and back."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from msgspec import DecodeError, json

from edgewise.runtime.typed.hints import for_pydantic, has_floats, refuse_lookalikes
from edgewise.types.errors import NotStorable, UsageError

T = TypeVar("T")


def problems(error: ValueError) -> dict[str, str]:
    """A validation error's message for each field. The values are left out, since they may be secret."""
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return {"": str(error)}
    return {".".join(map(str, found["loc"])): found["msg"] for found in error.errors(include_input=False)[:20]}


def explain(error: ValueError) -> str:
    return "; ".join(f"{field}: {problem}" if field else problem for field, problem in problems(error).items())


def tidy(schema: Any, drop: frozenset[str] = frozenset({"title"})) -> Any:
    """A JSON Schema without the keywords in `drop`. Titles only repeat names, and cost tokens."""
    if isinstance(schema, list):
        return [tidy(item, drop) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs"):
            kept[keyword] = {name: tidy(part, drop) for name, part in value.items()}
        elif keyword not in drop:
            kept[keyword] = value if keyword in ("default", "const", "enum", "examples") else tidy(value, drop)
    return kept


class Shape:
    """One annotation. `what` names the value in errors."""

    def __init__(self, annotation: Any, what: str) -> None:
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        if isinstance(annotation, str | list | tuple | dict):
            raise UsageError(
                f'The type of {what} is {annotation!r}. Give a type, such as Literal["a", "b"] or a model.'
            )
        self.annotation = annotation = for_pydantic(annotation)
        self.what = what
        config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")
        try:
            try:
                self._adapter: TypeAdapter[Any] = TypeAdapter(annotation, config=config)
            except PydanticUserError as error:
                if error.code != "type-adapter-config-unused":
                    raise
                self._adapter = TypeAdapter(annotation)
        except PydanticUserError as error:
            raise NotStorable(
                f"The type of {what} cannot be stored as JSON: {error.message.split('. ')[0].rstrip('.')}. "
                "Use plain data, a dataclass or a pydantic model, and pass clients and connections through deps=."
            ) from None
        refuse_lookalikes(annotation, what)
        self.core_schema = self._adapter.core_schema
        self.validate: Callable[[Any], Any] = self._adapter.validator.validate_python
        self.parse: Callable[[str | bytes], Any] = self._adapter.validator.validate_json
        self._to_json, self._has_floats = self._adapter.serializer.to_json, has_floats(self.core_schema)

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = tidy(self._adapter.json_schema())
        return schema

    def dumped_schema(self) -> dict[str, Any]:
        """The schema of what `dump` writes, where `schema` is of what `parse` reads."""
        from pydantic.json_schema import GenerateJsonSchema
        from pydantic_core import PydanticOmit

        class Stored(GenerateJsonSchema):
            def computed_field_schema(self, schema: Any) -> Any:
                raise PydanticOmit

        return dict(tidy(self._adapter.json_schema(mode="serialization", schema_generator=Stored)))

    def check(self, value: Any) -> Any:
        try:
            return self.validate(value)
        except ValueError as error:
            raise NotStorable(
                f"The {type(value).__name__} that is {self.what} does not fit its annotation: {explain(error)}."
                f"{_await_hint(type(value).__name__)}"
            ) from None

    def dump(self, value: Any) -> bytes:
        try:
            data = self._to_json(value, by_alias=True, round_trip=True, warnings=False)
            if self._has_floats and b"null" in data:  # a model writes NaN and infinity as null, whatever our config
                from pydantic_core import to_json

                plain = self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
                return to_json(plain, inf_nan_mode="strings")
            return data
        except (ValueError, RecursionError) as error:
            advice = _await_hint(str(error)) or " Use plain data or a model."
            raise NotStorable(f"Cannot store {self.what} as JSON: {error}.{advice}") from None

    def load(self, data: bytes) -> Any:
        try:
            return restore(self.parse, self.dump, data, self.what)
        except ValueError as error:
            raise NotStorable(f"As stored, {self.what} does not fit its annotation: {explain(error)}.") from None


def _await_hint(kind: str) -> str:
    return " Is an `await` missing? Even a sync tool is awaited." if "coroutine" in kind else ""


def restore(parse: Callable[[bytes], T], dump: Callable[[T], bytes], data: bytes, what: str) -> T:
    """A stored value. Its validators run once more, so one that changes a value each time would give a wrong one."""
    value = parse(data)
    # One change alone may be an edit to the type since the value was stored.
    if (once := dump(value)) != data and dump(twice := parse(once)) != once and twice != value:
        raise NotStorable(
            f"A validator changes {what} each time that it is read back from the journal. Make it leave a valid value "
            "as it is, or do the conversion in your own code."
        )
    return value


def same_json(value: Any, recorded: bytes) -> bool:
    """Whether `recorded` is the JSON of `value`, given that each process writes a set in an order of its own."""
    shape = shape_of(Any, "a value")
    try:
        now, then = json.decode(shape.dump(value)), json.decode(recorded)
        return bool(now == then) or _same_but_for_sets(shape._adapter.dump_python(value, round_trip=True), now, then)
    except (NotStorable, DecodeError, TypeError, ValueError):
        return False


def _same_but_for_sets(plain: Any, now: Any, then: Any) -> bool:
    if type(now) is type(then) and isinstance(now, list | dict) and len(now) == len(then):
        if isinstance(plain, set | frozenset):
            return sorted(map(json.encode, now)) == sorted(map(json.encode, then))
        if isinstance(plain, list | tuple) and isinstance(now, list):
            return all(_same_but_for_sets(*parts) for parts in zip(plain, now, then, strict=True))
        if isinstance(plain, dict) and isinstance(now, dict) and now.keys() == then.keys():
            return all(_same_but_for_sets(part, now[k], then[k]) for part, k in zip(plain.values(), now, strict=True))
    return bool(now == then)


_shapes: dict[tuple[Any, str, str], Shape] = {}


def shape_of(annotation: Any, what: str) -> Shape:
    """The shape of an annotation that is written at a call site, built once."""
    key = annotation, repr(annotation), what  # equal unions and literals can differ in order
    try:
        if key not in _shapes:
            if len(_shapes) > 1024:
                _shapes.clear()
            _shapes[key] = Shape(annotation, what)
    except TypeError:  # its metadata cannot be hashed
        return Shape(annotation, what)
    return _shapes[key]
