"""What a small model is shown, and the JSON Schema that its reply is held to.

Chat templates disagree about tool calls, and small models seldom get them right. So a turn with tools is one JSON
action, {"thought", "name", "arguments"}, and a template sees only plain text. The answer is a call of one more tool.
Without the thought, SmolLM3 invents an answer at once, or repeats its first call.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from edgewise.models.provider import Request, Setup, answer_name
from edgewise.types.errors import UsageError
from edgewise.types.messages import Message, ToolSpec

OPAQUE = "local"  # the key in `Message.opaque` that keeps an action's thought

_PROTOCOL = (
    'Each turn, call one tool: {"thought": one short sentence on what is still missing, "name": ..., '
    '"arguments": {...}}. Never repeat a call.'
)
_THOUGHT_CHARS = 300

# The tokenizer reads a template's role markers in any text, so a tool result could open a system turn.
_MARKER = re.compile(r"<(?=[|\uff5c]|/?s>|(?:start|end)_of_turn>|[be]os>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])")

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_DATA = ("const", "enum", "default", "examples")


def chat(request: Request) -> list[dict[str, str]]:
    """The conversation as alternating turns of text. Earlier turns never change, so the prefix cache holds."""
    setup = request.setup
    turns = [{"role": "system", "content": system}] if (system := _system(setup)) else []
    names: dict[str, str] = {}
    for message in request.messages:
        if message.media:
            raise UsageError("local: models read only text. Use a model that takes images or PDFs for this call.")
        names.update((call.id, call.name) for call in message.calls)
        role = "assistant" if message.role == "assistant" else "user"
        text = _text(message, names, setup)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + text
        else:
            turns.append({"role": role, "content": text})
    return [{**turn, "content": _MARKER.sub(r"\g<0> ", turn["content"])} for turn in turns]


def reply_schema(request: Request) -> dict[str, Any] | None:
    """The schema of this turn's reply, or None for free text."""
    setup = request.setup
    if not setup.tools:
        return setup.output and _moved(setup.output, "#")
    # Four characters are about a token, so a thought takes no more than a quarter of a small output cap.
    thought = {"type": "string", "maxLength": min(_THOUGHT_CHARS, request.max_tokens or _THOUGHT_CHARS)}
    actions, parts = [], {}
    for index, tool in enumerate([answer_tool(setup), *(() if request.answer_now else setup.tools)]):
        place = f"#/$defs/tool{index}"
        parts[f"tool{index}"] = _moved(tool.parameters, place)
        actions.append(_record(thought=thought, name={"const": tool.name}, arguments={"$ref": place}))
    return {"anyOf": actions, "$defs": parts}


def answer_tool(setup: Setup) -> ToolSpec:
    parameters = setup.output or _record(text={"type": "string"})
    return ToolSpec(answer_name(setup), "Give the answer, once the other tools have shown it.", parameters)


def _system(setup: Setup) -> str:
    if setup.tools:
        tools = (*setup.tools, answer_tool(setup))
        listing = "\n".join(f"- {tool.name}: {tool.description} {_brief(tool.parameters)}" for tool in tools)
        added = f"Tools:\n{listing}\n\n{_PROTOCOL}"
    else:
        added = f"Reply in JSON: {_brief(setup.output)}" if setup.output else ""
    return "\n\n".join(filter(None, [setup.instructions, added]))


def _text(message: Message, names: dict[str, str], setup: Setup) -> str:
    if message.role == "tool":
        return f"{'Error from' if message.failed else 'Result of'} {names.get(message.call_id, 'tool')}: {message.text}"
    if message.calls:
        return "\n".join(_action(message, call.name, call.arguments or "{}") for call in message.calls)
    if message.role == "assistant" and setup.tools:
        structured = setup.output and message.text.startswith("{")
        arguments = message.text if structured else json.dumps({"text": message.text}, ensure_ascii=False)
        return _action(message, answer_tool(setup).name, arguments)
    return message.text


def _action(message: Message, name: str, arguments: str) -> str:
    # A turn by code or by another model has no thought, and a small model would copy an empty one.
    stand_in = f"Need the result of {name}." if message.calls else "Nothing is missing."
    thought = json.dumps((message.opaque or {}).get(OPAQUE, stand_in), ensure_ascii=False)
    return f'{{"thought": {thought}, "name": "{name}", "arguments": {arguments}}}'


def _record(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _brief(schema: dict[str, Any]) -> str:
    """A schema without the keywords that the grammar enforces anyway: on a CPU, each token costs 50 ms to read."""
    brief = _rewrite(schema, "#", drop=("title", "additionalProperties"))
    return json.dumps(brief, ensure_ascii=False, separators=(",", ":"))


def _moved(schema: dict[str, Any], root: str) -> dict[str, Any]:
    """A schema for the grammar, at a new place in its document.

    One pattern that the grammar cannot compile, such as a lookahead, would lose the whole constraint. The runtime
    still validates patterns.
    """
    moved: dict[str, Any] = _rewrite(schema, root, drop=("pattern", "$id", "$schema"), close=True)
    return moved


def _rewrite(node: Any, root: str, drop: Sequence[str], close: bool = False) -> Any:
    if isinstance(node, list):
        return [_rewrite(item, root, drop, close) for item in node]
    if not isinstance(node, dict):
        return node
    result = {}
    for key, value in node.items():
        if key == "$ref":
            result[key] = root + value[1:] if value.startswith("#") else value
        elif key in _SCHEMA_MAPS:
            result[key] = {name: _rewrite(item, root, drop, close) for name, item in value.items()}
        elif key not in drop or isinstance(value, dict):
            result[key] = value if key in _DATA else _rewrite(value, root, drop, close)
    if close and result.get("properties"):
        result.setdefault("additionalProperties", False)  # or a small model invents fields until it is cut off
    return result
