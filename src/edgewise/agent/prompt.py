"""Turns what the caller passes as a prompt and a history into messages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import ValidationError, convert

from edgewise.runtime.typed.shapes import same_json, shape_of
from edgewise.types.errors import InvalidArguments
from edgewise.types.messages import Media, Message


def _invalid(field: str, problem: str) -> InvalidArguments:
    return InvalidArguments(f"The {field} {problem}.", fields={field: problem})


def to_message(prompt: Any) -> Message:
    """Text goes out unchanged and data as JSON, in one message."""
    if isinstance(prompt, Message):
        return prompt
    parts = _parts(prompt)
    if prompt is None:
        raise _invalid("prompt", "is None")
    if _is_chat(prompt):
        raise _invalid(
            "prompt",
            "is a list of chat messages. Pass the last one's text, the earlier ones as history= and the system's as "
            'instructions=. To show them to the model as data, pass {"messages": ...}',
        )
    texts = [part if isinstance(part, str) else _as_json(part) for part in parts if not isinstance(part, Media)]
    message = Message("user", "\n\n".join(texts), tuple(part for part in parts if isinstance(part, Media)))
    if not (message.text.strip() or message.media):
        raise _invalid("prompt", "is empty")
    return message


def _is_chat(prompt: Any) -> bool:
    def is_message(part: Any) -> bool:
        return isinstance(part, Message) or (isinstance(part, dict) and part.keys() == {"role", "content"})

    return isinstance(prompt, list | tuple) and bool(prompt) and all(map(is_message, prompt))


def _parts(prompt: Any) -> Sequence[Any]:
    return prompt if isinstance(prompt, list | tuple) and prompt else [prompt]


def as_recorded(prompt: Any, message: Message, recorded: Message) -> Message:
    """`recorded` if it differs from `message` only in the order of the sets in `prompt`, so that its reply replays."""
    alike = (len(message.text), message.media) == (len(recorded.text), recorded.media)
    if message == recorded or not alike or isinstance(prompt, Message):
        return message
    start = 0
    for part in _parts(prompt):
        if not isinstance(part, Media):
            text = part if isinstance(part, str) else _as_json(part)
            then = recorded.text[start : start + len(text)]
            if then != text and (isinstance(part, str) or not same_json(part, then.encode())):
                return message
            start += len(text) + 2
    return recorded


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
