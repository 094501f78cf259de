"""Every failure that edgewise raises.

EdgewiseError
├── UsageError              a mistake in the calling code or its settings
│   ├── InvalidArguments
│   ├── InvalidAnswer
│   ├── NotStorable
│   ├── RunNotFound
│   └── RunConflict
│       ├── RunBusy
│       └── AlreadyAnswered
├── LimitExceeded
│   └── Stalled
├── ModelError              the provider or the model failed
│   ├── RateLimited
│   ├── Unavailable
│   ├── ReplyLost
│   ├── Rejected
│   │   ├── AccessDenied
│   │   └── ContextOverflow
│   ├── Refused
│   ├── Truncated
│   └── InvalidOutput
├── ToolError               raised by a tool: nothing happened
│   └── ToolUnavailable
├── ToolFailed              seen by the code that called the tool
│   └── Denied
├── RuleBroken
├── Blocked
├── Waiting
├── Cancelled
├── Undone
│   └── UndoFailed
├── ReplayMismatch
└── StoreError
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from edgewise.types.messages import Usage
    from edgewise.types.trace import Question, Step


class EdgewiseError(Exception):
    """The root of every failure. `run_id` names the run that it ended, if any."""

    run_id: str | None = None

    def __init__(self, message: str = "", **details: Any) -> None:
        super().__init__(message)
        vars(self).update(details)


class UsageError(EdgewiseError):
    """A mistake in the calling code or its settings. Trying again will not help."""


class InvalidArguments(UsageError):
    """Arguments do not fit the annotations. `fields` maps each bad field to its problem."""

    fields: dict[str, str]


class InvalidAnswer(UsageError):
    """A person's answer does not fit the question. The question stays open."""


class NotStorable(UsageError):
    """A value does not fit its annotation, or cannot be written to the journal as JSON."""


class RunNotFound(UsageError):
    """No run or question has this id."""


class RunConflict(UsageError):
    """The request does not fit the state that the run is in."""


class RunBusy(RunConflict):
    """A live process is driving the run."""


class AlreadyAnswered(RunConflict):
    """The question has its answer already, or has expired."""


class LimitExceeded(EdgewiseError):
    """The next step would have passed the limit named `limit`. `usage` and `trace` are the run's so far."""

    limit: str
    scope: str = ""  # journal key of the scope that set the limit
    usage: "Usage"
    trace: "Sequence[Step]" = ()


class Stalled(LimitExceeded):
    """An agent was warned that its calls told it nothing new, and went on."""


class ModelError(EdgewiseError):
    """A model call failed.

    `retryable`: the same request could succeed later. `billable`: the provider may have charged for it.
    `retry_after`: the seconds that the provider asked us to wait.
    """

    retryable: bool = False
    billable: bool = False
    retry_after: float | None = None
    status: int | None = None


class RateLimited(ModelError):
    """The provider asked for fewer requests."""

    retryable = True


class Unavailable(ModelError):
    """The provider could not be reached, or failed on its side."""

    retryable = True


class ReplyLost(ModelError):
    """The request went out, and no whole reply came back."""

    retryable = True
    billable = True


class Rejected(ModelError):
    """The provider will not take this request."""


class AccessDenied(Rejected):
    """The provider will take no request: a bad key, spent quota, a wrong URL, or an unknown or retired model."""


class ContextOverflow(Rejected):
    """The request is longer than the model's context."""


class Refused(ModelError):
    """The model, or a content filter, withheld the reply."""


class Truncated(ModelError):
    """The output cap cut the reply short."""


class InvalidOutput(ModelError):
    """No reply was valid, even after repair."""


class ToolError(EdgewiseError):
    """Raise this in a tool to say that nothing happened. The model is shown the message."""


class ToolUnavailable(ToolError):
    """Nothing happened, because a service could not be reached. The run stays resumable, and undoes nothing."""


class ToolFailed(EdgewiseError):
    """A tool call failed. `reason` is "error" for a `ToolError` and "exception" for anything else that it raised."""

    tool: str
    reason: Literal["error", "exception", "timeout", "denied", "unavailable"]


class Denied(ToolFailed):
    """A person, or the tool's `allow=` policy, refused the call. It did not run."""


class RuleBroken(EdgewiseError):
    """An agent kept breaking the rule described by `rule`."""

    rule: str


class Blocked(EdgewiseError):
    """Raise this in a guard to stop the text that it was given."""


class Waiting(EdgewiseError):
    """The run is suspended until a person answers `questions`."""

    questions: "Sequence[Question]" = ()


class Cancelled(EdgewiseError):
    """The run was cancelled, and its writes that have an `undo=` were undone."""


class Undone(EdgewiseError):
    """The run failed and its writes were undone, so it cannot resume."""


class UndoFailed(Undone):
    """Some writes could not be undone. `failures` describes each."""

    failures: Sequence[str] = ()


class ReplayMismatch(EdgewiseError):
    """The code now does something other than what the run recorded. The journal is unchanged."""

    recorded: str
    current: str


class StoreError(EdgewiseError):
    """The journal could not be read or written."""
