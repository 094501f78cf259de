"""Rebuilds what a model was shown. The journal holds each message once, never the growing list."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, json, structs

from edgewise.journal import records as r
from edgewise.types.messages import Message, ToolCall

EMPTY = (b"null", b'""', b"[]", b"{}")
PREFETCH = "prefetch"  # the kind of note that stands where a reply would, for reads that code chose
EVICTED = "[This result was removed to make room. Call the tool again if you need it.]"


class Opening(Struct, omit_defaults=True):
    """The input of an agent call. `ttl` is how long its conversation is kept, in milliseconds."""

    prompt: tuple[Message, ...]
    history: tuple[Message, ...] = ()
    conversation: str | None = None
    ttl: int | None = None


def show(result: bytes) -> str:
    """A tool's result as a model reads it."""
    if result in EMPTY:
        return f"{result.decode()} (the call succeeded, and its result is empty)"
    return json.decode(result, type=str) if result.startswith(b'"') else result.decode()


def cut(text: str, length: int) -> str:
    return f"{text[:length]}\n[Cut here: {len(text) - length} more characters. Narrow the call to see them.]"


def evict(messages: Sequence[Message], upto: int, dropped: int) -> list[Message]:
    """`messages` without the first `dropped`, and without the text of the tool results before `upto`."""
    return [
        structs.replace(message, text=EVICTED)
        if index < upto and message.role == "tool" and len(message.text) > len(EVICTED)
        else message
        for index, message in enumerate(messages[dropped:], dropped)
    ]


def prefetched(note: r.Noted) -> r.Replied:
    """The reads of a prefetch note, as the reply that the model is shown to have made."""
    reads = enumerate(note.data["reads"], note.data["after"] + 1)
    calls = tuple(ToolCall(f"{PREFETCH}_{index}", name, arguments) for index, (name, arguments) in reads)
    return r.Replied(note.key, note.at, Message("assistant", calls=calls))


def is_usable(replied: r.Replied) -> bool:
    """Whether a reply goes into the conversation. One that was cut or is empty never does."""
    return replied.stop == "end" and bool(replied.message.calls or replied.message.text.strip())


def position_of(key: str) -> int:
    return int(key.rpartition(".")[2].rstrip("'"))


def transcript(records: Iterable[r.Record], key: str = "", request: str | None = None) -> list[Message]:
    """The conversation of the agent at `key`, or the messages that were sent for its model call `request`."""
    messages: list[Message] = []
    replies: dict[int, r.Replied] = {}  # by position: a later reply replaces an earlier one
    origins: dict[str, str] = {}
    feedback: dict[tuple[str, int], tuple[str, bool]] = {}  # by the reply's key and the position
    notes: dict[tuple[str, str], r.Noted] = {}
    for record in records:
        match record:
            case r.Started() if not key and record.kind in ("ask", "agent"):
                opening = json.decode(record.args, type=Opening)
                messages = [*opening.history, *opening.prompt]
            case r.Prompted() if record.key == key:
                messages = [*record.history, *record.prompt]
            case _ if not record.key or record.key.rpartition(".")[0] != key or record.key.startswith("undo:"):
                pass
            case r.Sent() if position_of(record.key) in replies:
                replies = {at: reply for at, reply in replies.items() if at < position_of(record.key)}
            case r.Replied():
                replies[position_of(record.key)] = record
            case r.Noted() if record.kind == PREFETCH:
                replies[position_of(record.key)] = prefetched(record)
            case r.Began():
                origins[record.key] = record.origin
            case r.Returned():
                origin = origins.setdefault(record.key, record.origin)
                feedback[origin, position_of(record.key)] = show(bytes(record.value)), False
            case r.Failed() | r.Refused():
                text = record.text if isinstance(record, r.Refused) else record.error.message
                repeat = isinstance(record, r.Refused) and record.cause == "repeat"
                feedback[origins.setdefault(record.key, record.origin), position_of(record.key)] = text, not repeat
            case r.Noted():
                notes[record.key, record.kind] = record
                if (
                    record.kind in ("cut", "masked")
                    and (at := (origins.get(record.key, ""), position_of(record.key))) in feedback
                ):
                    text, failed = feedback[at]
                    feedback[at] = cut(text, record.data) if record.kind == "cut" else record.data, failed
    view = 0, 0
    last = None if request is None else position_of(request)
    by_position = sorted(notes.values(), key=lambda note: position_of(note.key))
    warnings = {position_of(note.key): note.text for note in by_position if note.kind in ("warning", "best_effort")}
    for position in range(max([*replies, last or 0]) + 1):
        if position in warnings:
            messages.append(Message("user", warnings[position]))
        if position == last:
            evictions = [note for note in by_position if note.kind == "evicted" and position_of(note.key) <= position]
            view = evictions[-1].data if evictions else view
            break
        if replied := replies.get(position):
            masked = notes.get((replied.key, "masked")) if last is None else None
            messages += _exchange(replied, position, feedback, masked.data if masked else None)
    return evict(messages, *view)


def _exchange(
    replied: r.Replied, position: int, feedback: dict[tuple[str, int], tuple[str, bool]], masked: str | None
) -> list[Message]:
    said = replied.message if masked is None else Message("assistant", masked)
    messages = [said] if is_usable(replied) else []
    if not (messages and said.calls):
        verdict = feedback.get((replied.key, position + 1))
        return [*messages, Message("user", verdict[0])] if verdict else messages
    for index, call in enumerate(said.calls, position + 1):
        text, failed = feedback.get((replied.key, index), ("This call was not run.", True))
        messages.append(Message("tool", text, call_id=call.id, failed=failed))
    return messages
