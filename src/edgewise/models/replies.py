"""Puts any provider's reply in the one form that the runtime expects, without guessing at what it meant."""

import json
import re
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import replace

from edgewise.models.provider import Request, Setup
from edgewise.types.errors import InvalidOutput
from edgewise.types.messages import Message, Reply, ToolCall

MAX_DEPTH = 100  # levels of JSON in a call's arguments, a structured answer or an opaque field

_FENCE = re.compile(r"```(?:[a-z0-9_]{1,20}(?=\s*\{)|json)?(.*)```", re.DOTALL | re.IGNORECASE)
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)


def normalise(reply: Reply, request: Request) -> Reply:
    message = reply.message
    if not isinstance(message.text, str):
        raise TypeError(f"a reply's text must be a str, not {type(message.text).__name__}")
    if message.opaque:
        check_depth(msgspec.json.encode(message.opaque).decode())
    if message.calls:
        taken = _ids_in_history(request)
        fresh: set[str] = set()
        calls = tuple([_normal_call(call, request.setup, taken, fresh) for call in message.calls])
        return Reply(Message("assistant", message.text, calls=calls, opaque=message.opaque), reply.tokens, reply.stop)
    if request.setup.output is not None:
        check_depth(message.text)
        return replace(reply, message=replace(message, text=clear_json(message.text or " ", empty=message.text)))
    return reply


def clear_json(text: str, empty: str = "{}") -> str:
    """The JSON object that `text` plainly stands for, or else `text` itself. Cut JSON is never completed."""
    inner = text.strip()
    if inner[:1] == "{":  # a gateway that joins a stream may keep the "{}" with which it opened
        return inner[2:] if inner.startswith("{}{") and is_object(inner[2:]) else text
    for _ in range(3):
        if fenced := _FENCE.fullmatch(inner):
            inner = fenced[1].strip()
        if inner in ("", "null"):
            return empty
        if inner[0] != '"':
            break
        try:
            inner = json.loads(inner).strip()
        except ValueError:
            break
    check_depth(inner)
    return inner if is_object(inner) else text


def is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False


def check_depth(text: str) -> None:
    if len(text) > MAX_DEPTH and text.count("{") + text.count("[") > MAX_DEPTH:
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", text))
        if any(depth > MAX_DEPTH for depth in depths):
            raise too_deep()


def too_deep() -> InvalidOutput:
    return InvalidOutput(f"the reply nests JSON more than {MAX_DEPTH} levels deep.", billable=True)


def _normal_call(call: ToolCall, setup: Setup, taken: set[str], fresh: set[str]) -> ToolCall:
    check_depth(call.arguments)
    if call.opaque:
        check_depth(msgspec.json.encode(call.opaque).decode())
    id, number = call.id, len(taken) + len(fresh)
    while not id or id in taken or id in fresh:
        number += 1
        id = f"call{number:05}"  # nine letters and digits, which every provider takes
    fresh.add(id)
    return ToolCall(id, _clear_name(call.name, setup), clear_json(call.arguments), call.opaque)


def _clear_name(name: str, setup: Setup) -> str:
    """A tool's name without the blanks, namespace or control token that a chat template left on it."""
    bare = name.partition("<|")[0].strip().removeprefix("functions.").removeprefix("default_api.")
    if bare == name:
        return name
    names = {tool.name for tool in setup.tools}
    return bare if bare in names and name not in names else name


def _ids_in_history(request: Request) -> set[str]:
    seen: list[Any] = request.memo.get("call ids") or request.memo.setdefault("call ids", [0, set()])
    taken: set[str] = seen[1]
    for message in request.messages[seen[0] :]:
        for call in message.calls:
            taken.add(call.id)
    seen[0] = len(request.messages)
    return taken
