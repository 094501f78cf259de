"""One timer for all the runs on an event loop: it notices cancellations from elsewhere, and the default deadline."""

import asyncio
from contextlib import suppress
from contextvars import Context

from edgewise._loop import PerLoop
from edgewise.journal.store import Store
from edgewise.runtime.gate.scope import BY_DEFAULT, time_out
from edgewise.runtime.gate.state import RunState
from edgewise.types import defaults
from edgewise.types.errors import Cancelled, StoreError

PERIOD = 0.5  # seconds


def cancellation(run_id: str) -> Cancelled:
    return Cancelled(f"Run {run_id} was cancelled.")


class Watch:
    def __init__(self) -> None:
        self.runs: set[RunState] = set()
        self._pending: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def add(self, run: RunState) -> None:
        self.runs.add(run)
        if not self._pending:
            self._schedule()

    def cancel(self, store: Store, ids: set[str]) -> None:
        for run in self.runs:
            if run.id in ids and run.store is store:
                run.root.interrupt(cancellation(run.id))

    def _schedule(self) -> None:
        self._pending = asyncio.get_running_loop().call_later(PERIOD, self._wake, context=Context())

    def _wake(self) -> None:
        self._pending = asyncio.create_task(self._look()) if self.runs else None

    async def _look(self) -> None:
        try:
            for run in list(self.runs):
                if run.default_deadline is not None:
                    if run.timed_scopes:
                        run.default_deadline += PERIOD
                    elif run.default_deadline <= run.loop.time() and not run.root.halt:
                        time_out(run.root, defaults.SECONDS, BY_DEFAULT)
            for store in {run.store for run in self.runs}:
                with suppress(StoreError):  # its runs meet it at their next commit
                    self.cancel(store, await store.cancelled())
        finally:
            self._schedule()


WATCH = PerLoop(Watch)
