"""What every store provides. One conformance suite, `tests/journal`, holds each to it."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from edgewise.journal.records import Record
from edgewise.types.errors import RunBusy, RunNotFound, StoreError
from edgewise.types.messages import Message, Usage
from edgewise.types.trace import Status

# Hops from name to name through an index, where DISTINCT would read every run. SQLite and Postgres both take it.
NAMES = """
    WITH RECURSIVE found (name) AS (
        SELECT min(name) FROM {runs}
        UNION ALL SELECT (SELECT min(name) FROM {runs} WHERE name > found.name) FROM found WHERE name IS NOT NULL)
    SELECT name FROM found WHERE name IS NOT NULL ORDER BY (SELECT max(n) FROM {runs} WHERE name = found.name) DESC"""


class RunInfo(Struct):
    """One row of a listing. Times are Unix milliseconds; `usage` is as of the last time the run stopped."""

    id: str
    name: str
    principal: str | None
    status: Status
    created: int
    updated: int
    usage: Usage
    wake: int | None = None  # when its first question expires


class RunFilter(Struct, kw_only=True):
    status: Status | None = None
    name: str | None = None
    principal: str | None = None
    since: int | None = None  # created at or after
    until: int | None = None  # last changed before
    due: int | None = None  # has a question that expires by then
    before: str | None = None  # the id of the last run of the previous page


def not_found(id: str) -> RunNotFound:
    return RunNotFound(f"There is no run {id!r} in this store. `edgewise runs` lists them.")


def busy(id: str) -> RunBusy:
    return RunBusy(f"Run {id!r} is being driven by a live process. Wait for it, or cancel it.")


def fenced() -> StoreError:
    return StoreError("This process no longer owns the run: another has taken it over, or it was deleted.")


class Lease(Protocol):
    """The right to append to one run. It dies with its process, and a later claim fences it out."""

    def append(self, record: Record) -> None:
        """Queue a record for the next commit."""

    async def commit(self, sync: bool = False) -> None:
        """Return once the queued records would survive the process, or with `sync` the machine."""

    async def release(self, status: Status, usage: Usage, wake: int | None = None) -> bool:
        """Commit, sync and let go. True if a record was posted meanwhile, in which case "waiting" becomes "paused"."""


class Store(Protocol):
    async def create(self, id: str, name: str, principal: str | None, first: Record) -> Lease | None:
        """Start a run, or return None if the id is taken."""

    async def claim(self, id: str) -> Lease:
        """Take a run over. Raises `RunNotFound`, or `RunBusy` if its owner is alive."""

    async def post(self, id: str, once: str, record: Record) -> bool:
        """Append and sync without a lease, unless the run already has a record under `once`."""

    async def sync(self) -> None:
        """Return once all that has been committed, such as a run's creation, would survive the machine."""

    async def cancelled(self) -> set[str]:
        """The ids of the runs that this process holds and that have a record posted under "cancel"."""

    async def get(self, id: str) -> RunInfo | None: ...

    async def records(self, id: str, skip: int = 0) -> list[Record]: ...

    async def runs(self, where: RunFilter, limit: int) -> list[RunInfo]:
        """Newest first."""

    async def names(self) -> list[str]:
        """The name of each flow that has a run, the one that started last first."""

    async def first_records(self, ids: Sequence[str], max_bytes: int) -> dict[str, Record]:
        """The record that each run began with, unless it is larger than `max_bytes`."""

    async def delete(self, id: str) -> None:
        """Remove a run and its records. Raises as `claim` does."""

    async def lock(self, name: str) -> bool:
        """Try to take a lock that dies with this process."""

    async def unlock(self, name: str) -> None: ...

    async def conversation(self, principal: str, id: str) -> list[Message]:
        """The stored messages, or none if they have expired."""

    async def add_turn(self, principal: str, id: str, once: str, messages: Sequence[Message], ttl: int | None) -> None:
        """Append a turn unless one is stored under `once`, and keep the conversation for `ttl` ms from now."""

    async def delete_conversations(self, principal: str | None = None, until: int | None = None) -> None:
        """Remove those that have expired, those of `principal`, and those last used before `until`."""

    def close(self) -> None: ...
