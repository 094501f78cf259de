"""Makes a form from an answer's JSON Schema, and reads the answer back from what was posted."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote

from msgspec import UNSET, DecodeError, Struct, json

from edgewise.server.ui.text import pretty
from edgewise.types.errors import InvalidAnswer

Posted = Mapping[str, list[str]]
Schema = dict[str, Any]
DEEPEST = 4  # below this, and in a type that contains itself, the rest is written as JSON
_INPUTS = {"date": "date", "email": "email", "uri": "url"}


class Field(Struct):
    """One control, or a group of them. A field that is left blank is None if `nullable`, and otherwise left out."""

    name: str
    label: str
    kind: Literal["text", "number", "choice", "choices", "lines", "object", "union", "json"]
    schema: Schema
    required: bool = True
    nullable: bool = False
    default: Any = UNSET
    options: list[Any] = []
    parts: dict[str, "Field"] = {}

    @property
    def input_type(self) -> str:
        """Empty for text that may run over several lines."""
        short = self.schema.keys() & {"format", "pattern"} or self.schema.get("maxLength", math.inf) <= 120
        return _INPUTS.get(self.schema.get("format", ""), "text" if short else "")

    @property
    def needed(self) -> bool:
        return self.required and not self.nullable

    def captions(self) -> list[str]:
        return [{True: "Yes", False: "No"}[each] if isinstance(each, bool) else _typed(each) for each in self.options]

    def filled(self, value: Any) -> dict[str, list[str]]:
        """What would be posted to give `value`."""
        value = self.default if value is UNSET else value
        match self.kind:
            case "object":
                given = value if isinstance(value, dict) else {}
                parts = (part.filled(given.get(key, UNSET)) for key, part in self.parts.items())
                return {name: texts for part in parts for name, texts in part.items()}
            case "union":
                posted = {name: texts for part in self.parts.values() for name, texts in part.filled(UNSET).items()}
                for place, part in self.parts.items():
                    with suppress(InvalidAnswer, TypeError):
                        if value not in (UNSET, None) and _same(part.read(part.filled(value)), value):
                            return posted | part.filled(value) | {self.name: [place]}
                return posted
            case _ if value is UNSET or (value is None and self.kind != "json"):
                return {}
            case "choice" | "choices":
                chosen = value if self.kind == "choices" else [value]
                places = [place for place, each in enumerate(self.options) if any(_same(each, one) for one in chosen)]
                return {self.name: list(map(str, places))}
            case "lines":
                return {self.name: ["\n".join(map(_typed, value))]}
        return {self.name: [pretty(value) if self.kind == "json" else _typed(value)]}

    def read(self, posted: Posted) -> Any:
        """The field's value, or UNSET to leave it out."""
        texts = [text.replace("\r\n", "\n") for text in posted.get(self.name, [])]
        text = texts[0] if texts else ""
        if not self.required and self.default is UNSET:  # its default comes from a factory, so no form could show it
            own = (any(given) for name, given in posted.items() if f"{name}.".startswith(f"{self.name}."))
            if not any(own):
                return UNSET
        if self.kind in ("text", "lines") and texts == self.filled(UNSET).get(self.name):
            return self.default  # untouched, and a box cannot tell "" from None, or a line break from two items
        match self.kind:
            case "object":
                values = {key: part.read(posted) for key, part in self.parts.items()}
                return {key: value for key, value in values.items() if value is not UNSET}
            case "choices":
                return [self._option(each) for each in texts]
            case "lines":
                items = self.parts[""]
                return [items.read({items.name: [line]}) for line in text.split("\n") if line.strip()]
            case _ if not (text if self.kind == "text" else text.strip()):
                return self._blank()
            case "choice":
                return self._option(text)
            case "union":
                return list(self.parts.values())[self._option(text)].read(posted)
            case "number":
                return self._number(text)
            case "json":
                try:
                    return json.decode(text)
                except (DecodeError, RecursionError) as error:
                    raise InvalidAnswer(f"{self.label} is not valid JSON: {error}.") from None
        return text

    def _blank(self) -> Any:
        if self.nullable:
            return None
        if self.kind == "text":
            return ""
        if self.required:
            raise InvalidAnswer(f"{self.label} needs a value.")
        return UNSET

    def _option(self, text: str) -> Any:
        for place, option in enumerate(self.options):
            if text == str(place):
                return option
        raise InvalidAnswer(f"{self.label} has no such choice.")

    def _number(self, text: str) -> float:
        try:
            number = int(text) if text.strip().lstrip("+-").isdigit() else float(text)
            if math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        raise InvalidAnswer(f"{self.label} must be a number, not {text[:40]!r}.")


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _typed(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


def form_for(schema: Schema, root: Schema | None = None, label: str = "Answer") -> Field:
    """`root` is the schema that holds the `$defs`, if another does."""
    return _field(schema, (root or schema).get("$defs", {}), "answer", label, True, ())


def _field(schema: Any, defs: Schema, name: str, label: str, required: bool, within: tuple[str, ...]) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    reference = schema.get("$ref", "")
    schema = _resolved(schema, defs)
    field = Field(name, label, "json", schema, required, default=schema.get("default", UNSET))
    if (reference and reference in within) or len(within) > DEEPEST:
        return field
    within = (*within, reference)
    if arms := schema.get("anyOf") or schema.get("oneOf"):
        return _union(field, arms, defs, within)
    kind = schema.get("type")
    if options := _options(schema):
        field.kind, field.options = "choice", [each for each in options if each is not None] or options
        field.nullable = None in options
        if len(field.options) == 1 and not field.nullable:
            field.default = field.options[0]
    elif kind in ("string", "integer", "number"):
        field.kind = "text" if kind == "string" else "number"
    elif kind == "object" and schema.get("properties"):
        field.kind, needed = "object", schema.get("required", ())
        for key, part in schema["properties"].items():
            title = (isinstance(part, dict) and part.get("title")) or key.replace("_", " ").capitalize()
            place = f"{name}.{quote(key, safe='').replace('.', '%2E')}"
            field.parts[key] = _field(part, defs, place, title, key in needed, within)
    elif kind == "array" and "prefixItems" not in schema:
        items = _field(schema.get("items"), defs, name, f"Each line of {label}", True, within)
        if items.kind == "choice":
            field.kind, field.options = "choices", items.options
        elif items.kind in ("text", "number"):
            field.kind, field.parts = "lines", {"": items}
    return field


def _resolved(schema: Schema, defs: Schema) -> Schema:
    found: Schema = defs.get(schema.get("$ref", "").rpartition("/")[2], {})
    return found | {key: value for key, value in schema.items() if key != "$ref"}


def _options(schema: Schema) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])


def _union(field: Field, arms: list[Schema], defs: Schema, within: tuple[str, ...]) -> Field:
    real = [arm for arm in arms if arm.get("type") != "null"]
    whole, outer = [_resolved(arm, defs) for arm in real], field.schema.copy()
    outer.pop("anyOf", None) or outer.pop("oneOf")
    if all(map(_options, whole)):
        real = [{"enum": [option for arm in whole for option in _options(arm)]}]
    elif [arm.get("type") for arm in whole] == ["number", "string"]:  # a Decimal, which only text keeps exact
        real = [{"format": "decimal"} | whole[1]]
    nullable = any(arm.get("type") == "null" for arm in arms)
    if len(real) == 1:
        only = _field(real[0] | outer, defs, field.name, field.label, field.required, within)
        if not (nullable and only.kind in ("object", "choices", "lines")):  # those cannot be left blank
            only.nullable = only.nullable or nullable
            return only
    field.kind, field.nullable, field.options = "union", nullable, list(range(len(real)))
    for place, (arm, resolved) in enumerate(zip(real, whole, strict=False)):
        title = resolved.get("title") or arm.get("$ref", "").rpartition("/")[2] or str(resolved.get("type", "other"))
        field.parts[str(place)] = _field(arm, defs, f"{field.name}.{place}", title, True, within)
    return field
