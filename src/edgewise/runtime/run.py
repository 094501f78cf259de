"""`Run`: how a run stands, and what it did."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import json, to_builtins

from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.trace import question_of, steps_of
from edgewise.journal.transcript import transcript
from edgewise.runtime.failures import from_failure, to_failure
from edgewise.runtime.typed.shapes import Shape
from edgewise.types.errors import EdgewiseError, LimitExceeded, UndoFailed, Undone, Waiting
from edgewise.types.messages import Message, Usage
from edgewise.types.trace import Question, Status, Step

T = TypeVar("T")


class Run(Generic[T]):
    """`output` is None unless `status` is "done", and `error` is None unless it is "failed" or "cancelled"."""

    def __init__(
        self,
        id: str,
        status: Status,
        records: Sequence[r.Record],
        usage: Usage,
        output: Any = None,
        error: Exception | None = None,
        key: str = "",
    ) -> None:
        self.id, self.status, self.records, self.usage, self.error = id, status, records, usage, error
        self.output: T = output
        self._key = key

    @classmethod
    def stored(cls, id: str, status: Status, records: Sequence[r.Record], shape: Shape | None = None) -> "Run[Any]":
        """A run as the journal has it. Without its `shape`, the output is plain JSON data."""
        history = History(records)
        run: Run[Any] = cls(id, status, records, history.usage)
        if (ended := history.ended) and ended.status == status:
            run.output = shape.load(bytes(ended.output)) if shape and status == "done" else json.decode(ended.output)
            if ended.error:
                run.error = error = from_failure(ended.error)
                if ended.final and status == "failed" and not isinstance(error, UndoFailed):
                    run.error = error = Undone(f"{error} The run's writes were undone, so it cannot resume.")
                if isinstance(error, LimitExceeded):
                    error.usage, error.trace = run.usage, run.trace
                error.run_id = id
        return run

    @cached_property
    def trace(self) -> list[Step]:
        return steps_of(self.records)

    @cached_property
    def questions(self) -> list[Question]:
        """What a person has yet to answer."""
        return [question_of(self.id, inquiry) for inquiry in History(self.records).open_questions()]

    @cached_property
    def messages(self) -> list[Message]:
        """For an agent's run, the whole conversation: pass it as `history=` to go on."""
        return transcript(self.records, self._key)

    @property
    def best_effort(self) -> bool:
        """Whether an agent ran out of turns and answered with what it had."""
        return any(isinstance(record, r.Noted) and record.kind == "best_effort" for record in self.records)

    def result(self) -> T:
        """The output. Raises the run's error, or `Waiting`."""
        if self.error:
            raise self.error
        if self.status == "waiting":
            asked = "; ".join(f"{question.id} ({_topic(question)})" for question in self.questions)
            message = f"Run {self.id} waits for a person: {asked}. Answer with ew.answer or `edgewise answer`."
            raise Waiting(message, run_id=self.id, questions=self.questions)
        if self.status != "done":
            raise EdgewiseError(f"Run {self.id} is {self.status}, and has no output yet.", run_id=self.id)
        return self.output

    def to_json(self) -> dict[str, Any]:
        """The run as JSON data, as `edgewise run --json` prints it."""
        ended = next((record for record in reversed(self.records) if isinstance(record, r.Ended)), None)
        failure = (ended and ended.error) or to_failure(self.error) if self.error else None
        return {
            "id": self.id,
            "status": self.status,
            "output": json.decode(ended.output) if ended and self.status == "done" else None,
            "error": failure and {"type": failure.type, "message": failure.message, **failure.details},
            "questions": to_builtins(self.questions) if self.status != "done" else [],
            "usage": to_builtins(self.usage),
            "best_effort": self.best_effort,
        }

    def __repr__(self) -> str:
        detail = f"error={self.error!r}" if self.error else f"output={self.output!r}"
        return f"Run(id={self.id!r}, status={self.status!r}, {detail}, usage={self.usage!r})"


def _topic(question: Question) -> str:
    if question.kind == "unknown":
        return f"did {question.tool} take effect? {question.reason}"
    return f"{question.kind} of {question.tool}" if question.tool else question.kind
