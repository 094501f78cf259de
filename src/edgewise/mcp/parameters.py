"""Checks a tool's arguments against a JSON Schema that someone else wrote."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.protocols import Validator
from msgspec import DecodeError, json
from referencing import Registry

from edgewise.models.wire.schemas import for_tool
from edgewise.runtime.failures import is_masked
from edgewise.runtime.typed.shapes import shape_of
from edgewise.types.errors import InvalidArguments


class SchemaParameters:
    """Until it is given the schema it takes any object, so a recorded call replays with no server."""

    def __init__(self, tool: str) -> None:
        self._tool = tool
        self.schema: dict[str, Any] = {"type": "object", "properties": {}}
        self._fields: dict[str, Any] = {}  # with those of each member of a union
        self._validator: Validator | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._fields)

    def adopt(self, schema: dict[str, Any]) -> None:
        self.schema, self._fields = schema, for_tool(schema)["properties"]
        self._validator = Draft202012Validator(schema, registry=Registry())  # an empty one never fetches a $ref

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self.parse(self.encode(args, kwargs))

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        if args:
            raise InvalidArguments(f"{self._tool} is an MCP tool, so give its arguments by name.", fields={})
        data = shape_of(Any, f"the arguments of {self._tool}").dump(dict(kwargs))
        if is_masked(data, kwargs):
            message = f"The arguments of {self._tool} are stored, so they cannot be secret. Use token= or env=."
            raise InvalidArguments(message, fields={})
        return data

    def parse(self, data: str | bytes) -> dict[str, Any]:
        try:
            values: dict[str, Any] = json.decode(data, type=dict)
        except (DecodeError, RecursionError) as error:
            raise self._invalid({"": f"they must be one JSON object ({error})"}) from None
        self.to_send(values)
        return values

    def dump(self, values: dict[str, Any]) -> bytes:
        return json.encode(values)

    def to_send(self, values: dict[str, Any]) -> dict[str, Any]:
        """Valid arguments. Models write null for "not given", so one that the schema forbids is left out."""
        if problems := self._problems(values):
            unset = {p.path[0] for p in problems if len(p.path) == 1 and p.instance is None}
            unset -= set(self.schema.get("required", ()))
            values = {name: value for name, value in values.items() if name not in unset}
            if problems := self._problems(values):
                raise self._invalid(_by_field(problems))
        return values

    def with_defaults(self, values: dict[str, Any]) -> dict[str, Any]:
        fields = self._fields.items()
        defaults = {name: field.get("default") if isinstance(field, dict) else None for name, field in fields}
        return defaults | self.to_send(values)

    def _problems(self, values: dict[str, Any]) -> list[ValidationError]:
        found: list[ValidationError] = []
        with suppress(Exception):  # from a broken part of the schema, which only the server can judge
            for problem in self._validator.iter_errors(values) if self._validator else ():
                found.append(problem)
                if len(found) == 100:
                    break
        return found

    def _invalid(self, fields: dict[str, str]) -> InvalidArguments:
        listed = "; ".join(f"{field}: {problem}" if field else problem for field, problem in fields.items())
        return InvalidArguments(f"Invalid arguments for {self._tool}: {listed}.", fields=fields)


def _by_field(problems: list[ValidationError]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for problem in problems[:20]:
        path = [str(part) for part in problem.path]
        given: Any = problem.instance
        if problem.validator == "required" and isinstance(problem.validator_value, list):
            missing = [name for name in problem.validator_value if name not in given]
            fields |= {".".join([*path, name]): "Field required" for name in missing}
        else:
            text = problem.message  # it starts with the value, which may be long, and ends with the reason
            fields[".".join(path)] = text if len(text) <= 400 else f"{text[:100]} … {text[-300:]}"
    return fields
