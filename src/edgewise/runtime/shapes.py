"""Validates values against annotations, and turns them into JSON and back."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, NotRequired, Protocol, TypeVar

from msgspec import DecodeError, json

from edgewise.runtime.hints import for_pydantic, refuse_lookalikes
from edgewise.types.errors import InvalidArguments, NotStorable, UsageError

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
        self._to_json = self._adapter.serializer.to_json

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
            kind = type(value).__name__
            raise NotStorable(f"{self.what} is a {kind} that does not fit its annotation: {explain(error)}.") from None

    def dump(self, value: Any) -> bytes:
        try:
            return self._to_json(value, by_alias=True, round_trip=True, warnings=False)
        except (ValueError, RecursionError) as error:
            raise NotStorable(f"Cannot store {self.what} as JSON: {error}. Use plain data or a model.") from None

    def load(self, data: bytes) -> Any:
        try:
            return restore(self.parse, self.dump, data, self.what)
        except ValueError as error:
            raise NotStorable(f"As stored, {self.what} does not fit its annotation: {explain(error)}.") from None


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


class Parameters(Protocol):
    """How a tool's arguments are checked. Tools that come with a JSON Schema supply their own."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def schema(self) -> dict[str, Any]: ...

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Validate a call from code, or raise `InvalidArguments`."""

    def parse(self, data: str | bytes) -> dict[str, Any]:
        """Validate a JSON object, or raise `InvalidArguments`."""

    def dump(self, values: dict[str, Any]) -> bytes: ...


def local_names(fn: Callable[..., Any]) -> dict[str, Any]:
    """The locals around a nested function, which annotations written as strings may refer to."""
    outer = getattr(fn, "__qualname__", "").rpartition(".<locals>")[0]
    if outer and any(isinstance(hint, str) for hint in getattr(fn, "__annotations__", {}).values()):
        frame = inspect.currentframe()
        while frame and frame.f_code.co_qualname != outer:
            frame = frame.f_back
        return dict(frame.f_locals) if frame else {}
    return {}


def read_docstring(fn: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """A function's description, and each parameter's, from a Google, NumPy or Sphinx docstring."""
    text = inspect.getdoc(fn) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    return (parsed.description or "").strip(), {p.arg_name: p.description for p in parsed.params if p.description}


class Signature:
    """The parameters and the result of a Python function."""

    def __init__(self, fn: Callable[..., Any], name: str, namespace: dict[str, Any]) -> None:
        from pydantic import Field, with_config
        from pydantic.fields import FieldInfo
        from typing_extensions import TypedDict

        self._name = name
        try:
            signature = inspect.signature(fn, eval_str=True, locals=namespace)
            module = vars(sys.modules.get(fn.__module__, typing))
            raw = {p.name: p.annotation for p in signature.parameters.values()} | {"": signature.return_annotation}
            given = {name: hint for name, hint in raw.items() if hint is not signature.empty}
            holder = type("Hints", (), {"__annotations__": given})
            self.hints = typing.get_type_hints(holder, module, namespace, include_extras=True)
        except NameError as error:
            raise UsageError(f"Cannot resolve the annotations of {name}: {error}. Import it at run time.") from None
        self.description, described = read_docstring(fn)
        fields = {}
        for p in signature.parameters.values():
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD, p.POSITIONAL_ONLY):
                raise UsageError(f"{name} takes `{p}`, which has no place in a JSON object. Use named parameters.")
            hint: Any = for_pydantic(self.hints.get(p.name, Any))
            refuse_lookalikes(hint, f"the argument {p.name} of {name}")
            if p.name in described:
                hint = Annotated[hint, Field(description=described[p.name])]
            if p.default is not p.empty:
                info = p.default if isinstance(p.default, FieldInfo) else Field(default=p.default)
                hint = Annotated[hint, info] if info.is_required() else NotRequired[Annotated[hint, info]]
            fields[p.name] = hint
        self.names = tuple(fields)
        config = with_config(
            extra="forbid", ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings"
        )
        self.annotation: Any = config(TypedDict(name, fields))  # type: ignore[operator]
        self._shape = Shape(self.annotation, f"the arguments of {name}")
        self.result = Shape(self.hints.get("", Any), f"the result of {name}")

    @property
    def schema(self) -> dict[str, Any]:
        return self._shape.schema

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self._valid(self._shape.validate, self._named(args, kwargs))

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(zip(self.names, args, strict=False), **kwargs)
        if len(values) != len(args) + len(kwargs):
            message = f"{self._name} takes ({', '.join(self.names)}), and was given too many arguments, or one twice."
            raise InvalidArguments(message, fields={})
        return values

    def parse(self, data: str | bytes) -> dict[str, Any]:
        return self._valid(self._shape.parse, data)

    def dump(self, values: dict[str, Any]) -> bytes:
        return self._shape.dump(values)

    def from_text(self, args: Sequence[str], kwargs: Mapping[str, str]) -> dict[str, Any]:
        """Validate arguments that are all text, as on a command line or in a CSV row.

        A parameter that takes the text as it is gets it. Any other reads it as JSON.
        """
        values = {name: self.read(name, text) for name, text in self._named(args, kwargs).items()}
        return self.parse(json.encode(values))

    def read(self, name: str, text: str) -> Any:
        """One argument's text as the JSON data that its parameter takes."""
        shape = shape_of(self.hints.get(name, str), name)
        with suppress(ValueError):
            shape.parse(json.encode(text))
            return text
        try:
            return json.decode(text)
        except (DecodeError, RecursionError):
            return text  # for validation to say what is wrong with it

    def _valid(self, validate: Callable[[Any], dict[str, Any]], given: Any) -> dict[str, Any]:
        try:
            return validate(given)
        except ValueError as error:
            message = f"Invalid arguments for {self._name}: {explain(error)}."
            raise InvalidArguments(message, fields=problems(error)) from None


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
