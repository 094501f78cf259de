"""What a run did and what it waits for, as users read it."""

from typing import Any, Literal

from msgspec import Struct

from edgewise.types.messages import Message, Usage

# "paused" is an unfinished run that no process drives: it crashed, was interrupted, or has just been answered.
Status = Literal["running", "paused", "waiting", "done", "failed", "cancelled"]
QuestionKind = Literal["review", "approval", "unknown"]


class Question(Struct):
    """Something that a person must decide. An answer must fit the JSON Schema `schema`.

    For an "approval", and for a write whose outcome is "unknown", `subject` holds the arguments of `tool`.
    """

    id: str
    run_id: str
    kind: QuestionKind
    subject: Any
    schema: dict[str, Any]
    tool: str = ""
    reason: str = ""
    expires_at: float | None = None
    default: Any = None


class Step(Struct, omit_defaults=True):
    """One thing that happened in a run. `key` is its position: steps within a scope start with the scope's key.

    Times are Unix seconds. On a "note", `name` is its kind, such as "rule", "retry", "evicted" or "drift".
    """

    key: str
    kind: Literal["scope", "model", "tool", "undo", "question", "value", "note"]
    name: str
    started: float
    ended: float | None = None
    args: Any = None
    result: Any = None
    error: str | None = None
    text: str = ""
    reply: Message | None = None
    usage: Usage | None = None
    effect: str = ""
    by: str | None = None  # who answered
