"""What `stream` yields. Tell events apart by `kind`; `key` is the position of the step in the run."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct

from edgewise.types.messages import Usage
from edgewise.types.trace import Question

T = TypeVar("T")


class Text(Struct, gc=False):
    """The next piece of a model's reply."""

    kind: ClassVar[Literal["text"]] = "text"
    key: str
    text: str


class Reset(Struct):
    """Discard the text sent under `key`: that reply failed, and another will follow."""

    kind: ClassVar[Literal["reset"]] = "reset"
    key: str


class ModelCalled(Struct):
    """A model has replied. `usage` is for this call alone."""

    kind: ClassVar[Literal["model"]] = "model"
    key: str
    model: str
    usage: Usage
    seconds: float


class ToolStarted(Struct):
    kind: ClassVar[Literal["tool_call"]] = "tool_call"
    key: str
    name: str
    args: dict[str, Any]


class ToolEnded(Struct):
    """With an `error`, `reason` is as in `ToolFailed`, or empty if a limit stopped the call."""

    kind: ClassVar[Literal["tool_result"]] = "tool_result"
    key: str
    name: str
    result: Any = None
    error: str | None = None
    reason: str = ""


class Note(Struct):
    """The runtime stepped in. `name` says how, such as "rule", "retry" or "evicted"."""

    kind: ClassVar[Literal["note"]] = "note"
    key: str
    name: str
    text: str


class Suspended(Struct):
    """The last event of a run that waits for a person."""

    kind: ClassVar[Literal["waiting"]] = "waiting"
    run_id: str
    questions: Sequence[Question]


class Done(Struct, Generic[T]):
    """The last event of a run that finished."""

    kind: ClassVar[Literal["done"]] = "done"
    run_id: str
    output: T
    usage: Usage
    best_effort: bool = False


Progress: TypeAlias = Text | Reset | ModelCalled | ToolStarted | ToolEnded | Note
Event: TypeAlias = Progress | Suspended | Done[T]
