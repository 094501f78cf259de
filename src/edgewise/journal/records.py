"""The records of a run. Their JSON is the stored format: add optional fields, and never change one's meaning.

A `key` is a position such as "2.0.1": the second step of the first branch of the run's third step.
A step that replaces a recorded one at the same position gets a prime, as in "2'".
"""

import time
from typing import Any, Literal

from msgspec import DecodeError, Raw, Struct, json

from edgewise.types.errors import NotStorable, StoreError
from edgewise.types.messages import Message, Stop, Tokens, ToolSpec
from edgewise.types.trace import QuestionKind, Status

FORMAT = 1
NULL = Raw(b"null")

EffectKind = Literal["read", "idempotent", "write"]
ScopeKind = Literal["flow", "agent", "ask", "branches"]
StepKind = Literal["model", "tool", "value", "review", "scope"]


def now() -> int:
    """Unix time in milliseconds, the unit of every time in a record."""
    return time.time_ns() // 1_000_000


class Failure(Struct, omit_defaults=True):
    type: str
    message: str
    details: dict[str, Any] = {}


class Entry(Struct, frozen=True):
    """Where a run's code is: `name` in `module`, whose `file` is relative to the project's `root`."""

    root: str
    file: str
    module: str
    name: str


class Base(Struct, tag_field="t", tag=str.lower, omit_defaults=True):
    key: str
    at: int


class Started(Base):
    """The first record. With `masked`, `args` held a secret, which was left out.

    `model` and `limits` are the caller's choices. A `pinned` run was also given objects that cannot be stored,
    and `needs_deps` says that `deps` were among them.
    """

    kind: str
    args: Raw
    entry: Entry | None = None
    principal: Any = None
    roles: tuple[str, ...] | None = None
    model: str | None = None
    masked: bool = False
    limits: dict[str, float] = {}
    pinned: bool = False
    needs_deps: bool = False

    @property
    def portable(self) -> bool:
        """Whether any process with the code can drive the run as its caller meant."""
        return self.entry is not None and not (self.masked or self.pinned)


class Resumed(Base):
    """A process took the run up again. `limits` replace those that earlier callers chose."""

    limits: dict[str, float] = {}


class Budget(Struct, frozen=True):
    """A dollar limit that the runs of several workers share."""

    id: str
    usd: float
    owner: str


class Handed(Base):
    """A caller handed the run to workers, with its choices. It listens on `channel`, for `events` or only the end."""

    channel: str
    model: str | None = None
    limits: dict[str, float] = {}
    budget: Budget | None = None
    events: bool = False
    text: bool = False
    resets: bool = False
    traceparent: str | None = None  # the caller's span, in the W3C form


class Ended(Base):
    """A process let the run go. `retry` holds the keys of the failure that ended it; a `final` run never resumes."""

    status: Status
    output: Raw = NULL
    error: Failure | None = None
    retry: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    final: bool = False


class Configured(Base):
    """What an agent tells its model on every turn, stored once a run under `id`."""

    id: str
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    output: dict[str, Any] | None = None


class Opened(Base):
    """A scope began, or was entered again with something changed."""

    kind: ScopeKind
    name: str
    limits: dict[str, float] = {}
    model: str = ""
    config: str = ""


class Prompted(Base):
    """The messages that an agent started from, where they are not simply the run's arguments."""

    history: tuple[Message, ...] = ()
    prompt: tuple[Message, ...] = ()


class Sent(Base):
    """A model call is about to go out. `tokens` and `usd` are its reservation, and stand until it is settled."""

    input: str
    model: str
    tokens: Tokens
    usd: float | None = None


class Replied(Base):
    """A model call came back. Without `tokens`, it stays charged at its reservation."""

    message: Message
    tokens: Tokens | None = None
    usd: float | None = None
    stop: Stop = "end"


class Faulted(Base):
    """One attempt at a model call failed."""

    error: str
    billable: bool


class Began(Base):
    """A write is about to start. `origin` is the key of the reply that asked for it; `undo` names its tool."""

    name: str
    args: Raw
    effect: EffectKind
    origin: str = ""
    undo: str = ""


class Returned(Base):
    """A tool call or a value ended well. What `Began` has said is not repeated."""

    value: Raw
    name: str = ""
    args: Raw = NULL
    origin: str = ""
    ms: int = 0
    kind: StepKind = "tool"
    masked: bool = False


class Failed(Base):
    """A step failed in a way that flow code can catch."""

    kind: StepKind
    error: Failure
    name: str = ""
    args: Raw = NULL
    origin: str = ""
    ran: bool = False


class Refused(Base):
    """A model's tool call was not run, or its answer was not taken, and it was told `text`."""

    origin: str
    cause: Literal["invalid", "rule", "repeat"]
    text: str
    name: str = ""
    rule: str = ""


class Noted(Base):
    kind: str
    text: str
    data: Any = None


class Asked(Base):
    id: str
    kind: QuestionKind
    subject: Raw
    schema: dict[str, Any]
    name: str = ""
    reason: str = ""
    origin: str = ""
    expires: int | None = None
    default: Raw = NULL


class Answered(Base):
    """Posted without owning the run."""

    id: str
    value: Raw
    by: str | None = None
    note: str = ""
    expired: bool = False


class Reopened(Base):
    """The answer fitted the schema but not the type's own validators, so the question is open again."""

    id: str
    reason: str


class CancelAsked(Base):
    """Posted without owning the run."""

    by: str | None = None


class Undoing(Base):
    """From here on the run only undoes. Each undo is recorded as a write under "undo:" and its key."""

    cause: Failure


Record = (
    Started | Resumed | Ended | Configured | Opened | Prompted | Sent | Replied | Faulted | Began | Returned | Failed
) | (Refused | Noted | Asked | Answered | Reopened | CancelAsked | Undoing | Handed)

_encode = json.Encoder().encode
_decode = json.Decoder(Record).decode


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise NotStorable(f"A value cannot be stored as JSON: {error}.") from None


def decode(data: bytes) -> Record:
    try:
        record: Record = _decode(data)
    except DecodeError as error:
        raise StoreError(f"A journal record is damaged ({error}). Restore the store from a backup.") from None
    return record
