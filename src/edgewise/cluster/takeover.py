"""What workers and servers both need to take over a run unasked. It uses neither Temporal nor Postgres."""

from collections.abc import Sequence
from itertools import takewhile

from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.store import Store
from edgewise.runtime.driving import driver
from edgewise.runtime.driving.dispatch import Claim
from edgewise.runtime.failures import to_failure
from edgewise.types.errors import EdgewiseError

MOST_LOST = 3  # processes in a row that may die after taking one run up


def last_stop(records: Sequence[r.Record]) -> int:
    """Where a run last came to an end or a wait, or 0. A pause, as when a worker drains, is neither."""
    stops = (at for at, record in enumerate(records) if isinstance(record, r.Ended) and record.status != "paused")
    return max(stops, default=0)


def is_handed(records: Sequence[r.Record]) -> bool:
    """Whether the run has been handed to the workers since it last stopped."""
    return any(isinstance(record, r.Handed) for record in records[last_stop(records) :])


def lost(records: Sequence[r.Record]) -> int:
    """How many processes in a row took the run up, and never said how they left it."""
    drives = (record for record in reversed(records) if isinstance(record, r.Resumed | r.Ended | r.Handed))
    return len(list(takewhile(lambda record: isinstance(record, r.Resumed), drives)))


def too_many_lost(id: str, what: str) -> EdgewiseError:
    return EdgewiseError(f"Run {id} lost {MOST_LOST} {what} in a row, and may be what kills them. It can be resumed.")


async def give_up(store: Store, id: str, known: Sequence[r.Record], error: Exception | None) -> None:
    """Mark as failed a run that cannot be driven, unless it has come to an end of its own. Raises `RunBusy`."""
    ended = r.Ended("", r.now(), "failed", error=to_failure(error) if error else None)
    claim = await Claim.take(store, id, list(known))
    if not (earlier := driver.ending(claim.records, undo=False)):
        claim.lease.append(ended)
    await claim.lease.release((earlier or ended).status, History(claim.records).usage)
