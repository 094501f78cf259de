"""How a trial's run stands in the journal, which it shares with real runs: marked by its id, and never left waiting."""

import re
import secrets
from typing import Any

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.runtime import control
from edgewise.runtime.driving import driver, entries
from edgewise.runtime.driving.dispatch import Claim
from edgewise.runtime.run import Run

_ID = re.compile(r"eval-[0-9a-f]{8}-[0-9a-f]{12}(?:-judge)?")
_CLOSED = r.Failure("Cancelled", "This eval trial ended waiting, so its questions were closed. Nothing was undone.")


def trial_id(session: str = "", digest: str = "") -> str:
    """Both are hexadecimal. Without them the id is a new one."""
    return f"eval-{session or secrets.token_hex(4)}-{digest[:12] or secrets.token_hex(6)}"


def is_trial(id: str) -> bool:
    return bool(_ID.fullmatch(id))


async def close(run: Run[Any]) -> None:
    """End a waiting run for good, so that no answer or expiry takes it on outside the eval's test environment.

    `ew.cancel` would also run its undos, which no case expects and no trial that is done gets.
    """
    store = open_store()
    claim = await control.when_free(run.id, lambda: Claim.take(store, run.id, list(run.records)))
    if not (ended := driver.ending(claim.records, undo=False)):
        claim.lease.append(ended := r.Ended("", r.now(), "cancelled", error=_CLOSED, final=True))
    await claim.lease.release(ended.status, run.usage)
    entries.remember(store, run.id, None)


def before_closing(run: Run[Any]) -> Run[Any] | None:
    """The run as it waited, if `close` has ended it."""
    for index, record in enumerate(run.records):
        if isinstance(record, r.Ended) and record.error == _CLOSED:
            return Run.stored(run.id, "waiting", run.records[:index])
    return None
