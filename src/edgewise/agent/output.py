"""The type of an answer: the schema that a model is given, and how its reply is read."""

import re
from functools import cached_property
from typing import Any

from msgspec import DecodeError, Raw, json

from edgewise.runtime.typed.hints import draws_defaults
from edgewise.runtime.typed.shapes import Shape

FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


class Output:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.is_text = shape, shape.annotation is str
        self.draws = draws_defaults(shape.core_schema)

    @cached_property
    def _own(self) -> dict[str, Any]:
        schema = self.shape.schema
        if "$ref" in schema:  # a recursive type
            return {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
        return schema

    @cached_property
    def wrapped(self) -> bool:
        """Providers constrain only objects, so any other answer is asked for as {"value": ...}."""
        return "properties" not in self._own

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        if self.is_text or not self.wrapped:
            return None if self.is_text else self._own
        value = dict(self._own)
        parts = {"$defs": value.pop("$defs")} if "$defs" in value else {}
        wrapper = {"type": "object", "properties": {"value": value}, "required": ["value"]}
        return wrapper | {"additionalProperties": False, **parts}

    def read(self, text: str) -> Any:
        """The answer in `text`. Raises `ValueError`."""
        if self.is_text:
            return text
        text = text.strip()
        if fenced := FENCED.fullmatch(text):
            text = fenced[1]
        if not self.wrapped:
            return self.shape.parse(text)
        try:
            whole = json.decode(text, type=Raw)
            fields = json.decode(whole, type=dict[str, Raw]) if text.startswith("{") else {}
        except (DecodeError, RecursionError):
            if "enum" in self._own or "const" in self._own:  # a bare word is clear where the choices are listed
                return self.shape.parse(json.encode(text))
            return self.shape.parse(text)
        return self.shape.parse(bytes(fields.get("value", whole)))
