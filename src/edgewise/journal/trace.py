"""Turns a run's records into the steps and questions that people read."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec import json

from edgewise.journal import records as r
from edgewise.journal.history import Inquiry, enclosing
from edgewise.types.messages import Usage
from edgewise.types.trace import Question, Step


def question_of(run_id: str, inquiry: Inquiry) -> Question:
    asked = inquiry.asked
    expires = asked.expires / 1000 if asked.expires else None
    subject, default = json.decode(asked.subject), json.decode(asked.default)
    return Question(asked.id, run_id, asked.kind, subject, asked.schema, asked.name, inquiry.reason, expires, default)


def usage_of(record: r.Sent | r.Replied) -> Usage:
    usage = Usage()
    if record.tokens:
        usage.add(record.tokens, record.usd)
    return usage


def steps_of(records: Iterable[r.Record]) -> list[Step]:
    """One step for each attempt at a model call, each tool call, each question and each note, in order."""
    steps: list[Step] = []
    unfinished: dict[str, Step] = {}
    questions: dict[str, Step] = {}
    wrote: set[str] = set()
    for record in records:
        key, at = record.key, record.at / 1000
        step = None
        match record:
            case r.Opened():
                step = Step(key, "scope", record.name, at, args=record.limits or None, text=record.kind)
            case r.Sent():
                step = unfinished[key] = Step(key, "model", record.model, at, usage=usage_of(record))
            case r.Replied():
                call = unfinished.pop(key)
                call.ended, call.reply, call.text = at, record.message, record.message.text
                call.usage = usage_of(record) if record.tokens else call.usage
                call.error = None if record.stop == "end" else f"stopped early: {record.stop}"
            case r.Faulted():
                call = unfinished.pop(key)
                call.ended, call.error, call.usage = at, record.error, call.usage if record.billable else Usage()
            case r.Began():
                step = unfinished[key] = Step(key, "tool", record.name, at, args=json.decode(record.args))
                wrote.update(enclosing(key))
                step.kind, step.effect = "undo" if key.startswith("undo:") else "tool", record.effect
            case r.Returned() | r.Failed():
                step = _outcome(record, unfinished)
                if step and step.kind == "tool" and key in wrote:
                    step.effect = "write"  # a flow or an agent, used as a tool
            case r.Refused():
                text = f"{record.name}: {record.text}" if record.name else record.text
                step = Step(key, "note", record.cause, at, args=record.rule or None, text=text)
            case r.Noted():
                step = Step(key, "note", record.kind, at, text=record.text)
            case r.Asked():
                step = Step(key, "question", record.name or record.kind, at, args=json.decode(record.subject))
                step.text, questions[record.id] = record.kind, step
            case r.Answered():
                asked = questions[record.id]
                asked.ended, asked.result = at, json.decode(record.value)
                asked.by = "expiry" if record.expired else record.by
            case r.Reopened():
                asked = questions[record.id]
                asked.ended = asked.result = asked.by = None
                step = Step(key, "note", "reopened", at, text=record.reason)
            case r.CancelAsked():
                step = Step(key, "note", "cancel", at, text="Asked to cancel.", by=record.by)
            case r.Undoing():
                step = Step(key, "note", "undoing", at, text=record.cause.message)
        if step:
            steps.append(step)
    return steps


class TraceSoFar(Sequence[Step]):
    """The steps of a run up to now, worked out only if they are read: a fan-out may meet one limit many times."""

    def __init__(self, records: Sequence[r.Record]) -> None:
        self._records, self._count = records, len(records)

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(self._records[: self._count])

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self._steps)

    def __eq__(self, other: object) -> bool:
        return self._steps == other

    def __repr__(self) -> str:
        return repr(self._steps)


def _outcome(record: r.Returned | r.Failed, unfinished: dict[str, Step]) -> Step | None:
    """Finish the step that `record` ends, and return it if it is a new one."""
    at = record.at / 1000
    if isinstance(record, r.Failed) and record.kind != "tool":
        return Step(record.key, "note", "failed", at, text=record.error.message)
    begun = unfinished.pop(record.key, None)
    step = begun or Step(record.key, "tool", record.name, at, args=json.decode(record.args), effect="read")
    step.ended = at
    if isinstance(record, r.Failed):
        step.error = record.error.message
        step.effect = step.effect if begun or record.ran else ""
    else:
        step.result, step.started = json.decode(record.value), step.started - record.ms / 1000
        if record.kind == "value":
            step.kind, step.effect = "value", ""
    return None if begun else step
