"""A function's parameters as one JSON object, and its description for a model."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NotRequired, Protocol

from msgspec import DecodeError, json

from edgewise.runtime.typed.hints import for_pydantic, refuse_lookalikes
from edgewise.runtime.typed.shapes import Shape, explain, problems, shape_of
from edgewise.types.errors import InvalidArguments, UsageError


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
