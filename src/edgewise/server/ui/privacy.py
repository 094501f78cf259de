"""The pages show a caller no more of a run than the API would, unless that caller is staff."""

from typing import Any

from msgspec import structs

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.store import RunInfo
from edgewise.runtime.run import Run
from edgewise.server.access import Caller
from edgewise.server.statuses import BUG, status_of
from edgewise.types.messages import Message

WITHHELD = "(only a reviewer or an admin may read this)"


def is_staff(caller: Caller) -> bool:
    return caller.is_admin or caller.is_reviewer


async def read(caller: Caller, info: RunInfo) -> Run[Any]:
    records = await open_store().records(info.id)
    if not caller.is_admin:
        records = list(map(_without_bugs, records))
    if not is_staff(caller):
        records = list(map(_without_conversation, records))
    return Run.stored(info.id, info.status, records)


def _without_bugs(record: r.Record) -> r.Record:
    """A bug's message may say anything."""
    name = "cause" if isinstance(record, r.Undoing) else "error"
    failure = getattr(record, name, None)
    if isinstance(failure, r.Failure):
        if status_of({"error": {**failure.details, "type": failure.type}, "usage": {"calls": 1}}) == 500:
            return structs.replace(record, **{name: r.Failure(failure.type, BUG)})
    elif isinstance(record, r.Asked) and record.kind == "unknown":
        return structs.replace(record, reason=record.reason.partition(":")[0])
    return record


def _without_conversation(record: r.Record) -> r.Record:
    """The journal has the instructions, and the replies that a check refused or a guard masked."""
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
