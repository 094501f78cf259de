"""Where a run is driven: in this process, or by the workers of `edgewise.cluster`.

A cancellation needs no dispatch. It is posted to the journal, where the run's owner finds it.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct

from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.store import Lease, Store
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.run import Run
from edgewise.types.errors import StoreError
from edgewise.types.extras import needs

if TYPE_CHECKING:
    from edgewise.runtime.runnable import Runnable

T = TypeVar("T")
Hook = Callable[[Branch], None]  # is given the root of a run that this process begins to drive


class Claim(Struct):
    """A run that this process owns, with all of its records."""

    store: Store
    id: str
    lease: Lease
    records: list[r.Record]
    is_new: bool = False  # this claim created it

    @classmethod
    async def take(cls, store: Store, id: str, known: list[r.Record]) -> "Claim":
        """Claim a run, and read what it has gained since `known` was read."""
        lease = await store.claim(id)
        try:
            return cls(store, id, lease, known + await store.records(id, skip=len(known)))
        except BaseException:  # or it would count as running for as long as this process lives
            with suppress(StoreError):
                await lease.release("paused", History(known).usage)
            raise


class Dispatcher(Protocol):
    async def start(self, target: "Runnable[..., T]", given: Any, claim: Claim, hook: Hook | None) -> Run[T]:
        """Have a run driven, from its start or from its journal, until it stops. The claim is given up."""


class Workers(Dispatcher, Protocol):
    async def wake(self, store: Store, id: str) -> Run[Any]:
        """Have a stored run driven whose code this process has not loaded."""


async def workers_for(store: Store, started: r.Started) -> Workers | None:
    """The cluster's dispatcher, if there is one and another process could drive this run."""
    if not (address := os.environ.get("EDGEWISE_TEMPORAL")) or not started.portable:
        return None
    with needs("cluster"):
        cluster = import_module("edgewise.cluster.dispatcher")  # a plug-in, from a layer above this one
    workers: Workers = await cluster.connect(store, address)
    return workers
