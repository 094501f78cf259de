"""Signals again for runs that the journal shows to be due, since writing to it and signalling are not one step."""

import asyncio
import logging
import sys
import time

from temporalio.service import RPCError

from edgewise.cluster.takeover import last_stop
from edgewise.cluster.temporal import Temporal
from edgewise.journal import records as r
from edgewise.journal.store import RunFilter
from edgewise.runtime.driving import entries
from edgewise.types.errors import StoreError

PERIOD = 3.0  # seconds, which is also how long a caller has to send its own signal
AGAIN = 60.0  # seconds after which a run that is still queued is signalled once more

log = logging.getLogger("edgewise.cluster")


async def sweep(link: Temporal) -> None:
    seen: dict[tuple[str, int], float] = {}
    while True:
        try:
            due = await link.store.runs(RunFilter(status="paused", until=r.now() - int(PERIOD * 1000)), sys.maxsize)
            due += await link.store.runs(RunFilter(status="waiting", due=r.now()), sys.maxsize)
            states = [(info.id, info.updated) for info in reversed(due)]
            seen = {state: seen[state] for state in states if seen.get(state, -AGAIN) > time.monotonic() - AGAIN}
            for state in states:
                if state not in seen:
                    await _signal_if_ours(link, state[0])
                    seen[state] = time.monotonic()
        except (StoreError, RPCError) as error:
            log.warning("Cannot look for runs whose signal was lost: %s", error)
        await asyncio.sleep(PERIOD)


async def _signal_if_ours(link: Temporal, id: str) -> None:
    records = await link.store.records(id)
    started = records[0] if records else None
    ours = isinstance(started, r.Started) and started.entry and started.portable and entries.loaded(started.entry)
    if ours and _is_wanted(records[last_stop(records) :]):
        await link.signal(id)


def _is_wanted(since_it_stopped: list[r.Record]) -> bool:
    """A run whose caller went before handing it over stays stopped: its limits, such as a job's cap, went too."""
    stop = since_it_stopped[0]
    waited_or_over = isinstance(stop, r.Ended) and (stop.status != "failed" or stop.final)
    return waited_or_over or any(isinstance(record, r.Handed | r.CancelAsked) for record in since_it_stopped)
