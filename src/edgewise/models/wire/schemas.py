"""Fits JSON Schemas to what providers take. The runtime still validates against the original."""

import json
from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_TYPES = {
    **{name: name for name in ("object", "array", "string", "number", "integer", "boolean", "null")},
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "bool": "boolean",
    "float": "number",
    "double": "number",
    "int": "integer",
    "long": "integer",
}
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_KEPT = _STRUCTURE | {"$ref", "$defs", "description", "title"}
_UNIONS = ("anyOf", "oneOf", "allOf")
_DROPPED = {"discriminator", "$schema"}
_UNSUPPORTED = {"allOf", "not", "if", "prefixItems", "patternProperties", "definitions"}


class _Loose(Exception):
    """The schema allows something that strict mode cannot say."""


def standard(schema: Schema) -> Schema:
    """A tool's parameters in standard JSON Schema, even if they use type names such as "dict" and "any"."""
    fitted = _rewrite(schema, _standard_node)
    return {**fitted, "type": "object", "properties": fitted.get("properties", {})}


def for_tool(schema: Schema) -> Schema:
    """A tool's parameters as one plain object. OpenAI and Anthropic refuse a union or a reference at the top."""
    fitted = standard(schema)
    parts = [fitted]
    for part in parts:  # it grows as unions are opened
        if isinstance(ref := part.get("$ref"), str) and len(parts) < 100:
            shared = {**fitted.get("definitions", {}), **fitted.get("$defs", {})}
            parts += [found for name, found in shared.items() if ref.endswith(f"/{name}") and isinstance(found, dict)]
        parts += [each for key in _UNIONS for each in part.get(key, ()) if isinstance(each, dict)]
    options: dict[str, list[Any]] = {}
    for part in parts:
        for name, field in part.get("properties", {}).items():
            if field not in options.setdefault(name, []):
                options[name].append(field)
    fitted["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in options.items()}
    if hints := {key: fitted.pop(key) for key in (*_UNIONS, "$ref", "not", "enum") if key in fitted}:
        fitted["description"] = _with_hints(fitted, hints)
    return fitted


def strict(schema: Schema, *, all_required: bool) -> Schema | None:
    """The schema for constrained decoding, or None if that would rule out an answer that `schema` allows.

    Constraints that some providers refuse move into the description, where the model still reads them.
    """
    if "$ref" in schema:  # a recursive model: the root must be the object itself
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        schema = {**schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), **rest}
    try:
        return _rewrite(schema, lambda node: _strict_node(node, all_required))
    except _Loose:
        return None


def for_openai(schema: Schema) -> Schema:
    """The fields that name an output schema in both of OpenAI's formats."""
    fitted = strict(schema, all_required=True)
    return {"name": "answer", "schema": fitted or schema, "strict": fitted is not None}


def _rewrite(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        return _rewrite(node, change) if isinstance(node, dict) else node

    node = change(dict(schema))
    for key, value in node.items():
        if key in ("properties", "$defs", "definitions", "patternProperties") and isinstance(value, dict):
            node[key] = {name: visit(child) for name, child in value.items()}
        elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"):
            node[key] = visit(value)
    return node


def _standard_node(node: Schema) -> Schema:
    node.pop("$schema", None)
    if not isinstance(node.get("required", []), list):  # draft 3 put a flag on the property itself
        del node["required"]
    if isinstance(node.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        node["prefixItems"] = node.pop("items")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:  # as draft 4 and OpenAPI 3.0 do
            node[flag] = node.pop(bound)
    if node.pop("nullable", None) is True and isinstance(node.get("type"), str):
        node["type"] = [node["type"], "null"]
    if "properties" in node:  # PHP writes an empty object as [], and some write a field as its type's name
        fields = node["properties"] if isinstance(node["properties"], dict) else {}
        node["properties"] = {name: {"type": f} if isinstance(f, str) else f for name, f in fields.items()}
    if "type" in node:
        given = node["type"] if isinstance(node["type"], list) else [node["type"]]
        names = [_TYPES.get(str(name).lower()) for name in given]
        if None in names or not names:
            del node["type"]
        else:
            node["type"] = names if len(names) > 1 else names[0]
        if "array" in names:
            node.setdefault("items", {})  # OpenAI and Gemini refuse an array without it
        values = node.get("enum")
        if names == ["array"] and values and isinstance(node["items"], dict) and not isinstance(values[0], list):
            node["items"] = {"enum": node.pop("enum"), **node["items"]}  # as written, no array could match
    return node


def _strict_node(node: Schema, all_required: bool) -> Schema:
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if _UNSUPPORTED & node.keys() or not node.keys() & {"type", "anyOf", "$ref"}:
        raise _Loose
    if node.get("type") == "array" and not isinstance(node.get("items"), dict):
        raise _Loose
    if node.get("type") == "object":
        _close(node, all_required)
    hints = {key: node[key] for key in node if key not in _KEPT and key not in _DROPPED}
    node = {key: value for key, value in node.items() if key in _KEPT}
    if hints:
        node["description"] = _with_hints(node, hints)
    if "$ref" in node and len(node) > 1:  # a reference may have no siblings
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _with_hints(node: Schema, hints: Schema) -> str:
    return f"{node.get('description', '')} {json.dumps(hints, ensure_ascii=False)}".lstrip()


def _close(node: Schema, all_required: bool) -> None:
    if "properties" not in node or node.get("additionalProperties"):
        raise _Loose
    node["additionalProperties"] = False
    if all_required:
        for name, field in node["properties"].items():
            # A model that must fill a field can repeat its default or leave a list empty. Else it would invent.
            optional = name not in node.get("required", ())
            if optional and not (isinstance(field, dict) and ("default" in field or field.get("type") == "array")):
                raise _Loose
        node["required"] = list(node["properties"])
