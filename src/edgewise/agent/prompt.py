"""Turns what the caller passes as a prompt and a history into messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import ValidationError, convert

from edgewise.runtime.shapes import shape_of
from edgewise.types.errors import InvalidArguments
from edgewise.types.messages import Media, Message


def _invalid(field: str, problem: str) -> InvalidArguments:
    return InvalidArguments(f"The {field} {problem}.", fields={field: problem})


def to_message(prompt: Any) -> Message:
    """Text goes out unchanged and data as JSON, in one message."""
    if isinstance(prompt, Message):
        return prompt
    parts = prompt if isinstance(prompt, list | tuple) and prompt else [prompt]
    texts = [part if isinstance(part, str) else _as_json(part) for part in parts if not isinstance(part, Media)]
    message = Message("user", "\n\n".join(texts), tuple(part for part in parts if isinstance(part, Media)))
    if not (message.text.strip() or message.media):
        raise _invalid("prompt", "is empty")
    return message


def _as_json(data: Any) -> str:
    if isinstance(data, bytes):
        raise _invalid("prompt", "holds bytes: decode them, or wrap an image or a PDF in ew.Media")
    return shape_of(Any, "the prompt").dump(data).decode()


def to_history(history: Iterable[Message | Mapping[str, Any]]) -> tuple[Message, ...]:
    return tuple(each if isinstance(each, Message) else _from_mapping(each) for each in history)


def _from_mapping(given: Mapping[str, Any]) -> Message:
    if not isinstance(given, Mapping) or given.get("role") in ("system", "developer"):
        raise _invalid(
            "history", 'takes ew.Message or {"role": "user" or "assistant", "content": text}, not instructions'
        )
    if "tool_calls" in given or "tool_call_id" in given:
        raise _invalid("history", "takes tool calls only as ew.Message, such as those in run.messages")
    try:
        return convert({**given, "text": given["content"]} if "content" in given else given, Message)
    except ValidationError as error:
        raise _invalid("history", f"has a message that is not valid: {error}") from None
