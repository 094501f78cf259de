"""What a caller may read of a run that it may see: as a document, as events, and as the records behind the pages.

A bug's message may say anything, so only an admin reads it. Only staff read a conversation, since the journal has the
instructions, and the replies that a check refused or a guard masked.
"""

from typing import Any

from msgspec import structs

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.store import RunInfo
from edgewise.runtime.run import Run
from edgewise.server.access import Caller
from edgewise.server.statuses import BUG, Json, status_of
from edgewise.types.events import Note, Progress, ToolEnded
from edgewise.types.messages import Message

WITHHELD = "(only a reviewer or an admin may read this)"
REFUSALS = ("invalid", "rule", "repeat")  # the notes that tell a model why it was sent back, and may quote it


def shown(run: Run[Any], caller: Caller) -> Json:
    """The run as `edgewise run --json` prints it."""
    document = run.to_json()
    if caller.is_admin:
        return document
    if status_of(document) == 500:
        document["error"] = {name: value for name, value in document["error"].items() if name in ("type", "reason")}
        document["error"]["message"] = BUG
    for question in document["questions"]:
        if question["kind"] == "unknown":
            question["reason"] = _without_cause(question["reason"])
    return document


def heard(event: Progress, caller: Caller) -> Progress:
    if isinstance(event, ToolEnded) and event.reason == "exception" and not caller.is_admin:
        return structs.replace(event, error=f"{event.name} failed.")
    if isinstance(event, Note) and event.name in REFUSALS and not caller.is_staff:
        return structs.replace(event, text=WITHHELD)
    return event


async def read(caller: Caller, info: RunInfo) -> Run[Any]:
    records = await open_store().records(info.id)
    if not caller.is_admin:
        records = list(map(_without_bugs, records))
    if not caller.is_staff:
        records = list(map(_without_conversation, records))
    return Run.stored(info.id, info.status, records)


def _without_cause(reason: str) -> str:
    """Why a write's outcome is unknown, short of what it raised."""
    return reason.partition(":")[0]


def _without_bugs(record: r.Record) -> r.Record:
    name = "cause" if isinstance(record, r.Undoing) else "error"
    failure = getattr(record, name, None)
    if isinstance(failure, r.Failure):
        if status_of({"error": {**failure.details, "type": failure.type}, "usage": {"calls": 1}}) == 500:
            return structs.replace(record, **{name: r.Failure(failure.type, BUG)})
    elif isinstance(record, r.Asked) and record.kind == "unknown":
        return structs.replace(record, reason=_without_cause(record.reason))
    return record


def _without_conversation(record: r.Record) -> r.Record:
    match record:
        case r.Configured():
            return structs.replace(record, instructions=WITHHELD)
        case r.Prompted():
            return structs.replace(record, history=(), prompt=(Message("user", WITHHELD),))
        case r.Replied():
            calls = tuple(structs.replace(call, arguments=WITHHELD, opaque=None) for call in record.message.calls)
            return structs.replace(record, message=Message("assistant", record.message.text and WITHHELD, calls=calls))
        case r.Refused():
            return structs.replace(record, text=WITHHELD)
    return record
