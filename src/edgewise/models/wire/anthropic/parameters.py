"""Anthropic refuses a whole request over a parameter such as "año" or "$filter", so it is sent another name."""

import hashlib
import re

from msgspec import Raw
from msgspec.json import Decoder, encode

from edgewise.models.replies import clear_json, is_object
from edgewise.models.wire import schemas
from edgewise.models.wire.format import sendable
from edgewise.models.wire.reader import Json
from edgewise.types.messages import ToolSpec

_LEGAL_KEY = re.compile(r"[\w.-]{1,64}", re.ASCII)  # of a tool's parameter
_RENAMED = re.compile(r'-[0-9a-f]{4}\\?"')
_fields = Decoder(dict[str, Raw])


def input_schema(parameters: Json) -> Json:
    schema = schemas.for_tool(parameters)
    schema["properties"] = {_key(name): field for name, field in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [_key(name) for name in schema["required"]]
    return schema


def as_sent(arguments: str) -> dict[str, Raw]:
    return {_key(name): value for name, value in _fields.decode(sendable(arguments)).items()}


def as_declared(arguments: str, name: str, tools: tuple[ToolSpec, ...]) -> str:
    """Arguments under the names that the tool `name` gave them, not those that the API was sent."""
    if _RENAMED.search(arguments) and is_object(arguments := clear_json(arguments)):
        called = [schemas.for_tool(tool.parameters) for tool in tools if tool.name == name]
        declared = {_key(key): key for schema in called for key in schema["properties"]}
        return encode({declared.get(key, key): value for key, value in _fields.decode(arguments).items()}).decode()
    return arguments


def _key(name: str) -> str:
    if _LEGAL_KEY.fullmatch(name):
        return name
    plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    return f"{plain[:59]}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"
