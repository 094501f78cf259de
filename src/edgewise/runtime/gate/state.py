"""One run while this process drives it."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json

from edgewise.journal import records as r
from edgewise.journal.history import History, enclosing
from edgewise.journal.store import Lease, Store
from edgewise.journal.trace import TraceSoFar
from edgewise.runtime import observers
from edgewise.types.errors import EdgewiseError, LimitExceeded, StoreError
from edgewise.types.events import Progress

if TYPE_CHECKING:
    from edgewise.models.model import Model
    from edgewise.models.provider import Request
    from edgewise.runtime.gate.branch import Branch
    from edgewise.runtime.gate.scope import Scope
    from edgewise.runtime.gate.tool_call import ToolCaller
    from edgewise.runtime.tool import Tool


class Halt(BaseException):
    """Unwinds code that may start nothing more. It is no `Exception`, so that `except Exception` lets it pass."""


class Suspend(Halt):
    """Unwinds code that waits for `questions`. It is `urgent` if one is about a write whose outcome is unknown."""

    def __init__(self, questions: list[str], urgent: bool = False) -> None:
        self.questions, self.urgent = questions, urgent


class Paused(Exception):
    """The reason for an interruption that leaves the run as a crash would, but with no write cut short."""


class Sink(Struct):
    """Where events go. With `text`, replies are streamed; with `resets`, one that fails may be sent again."""

    emit: Callable[[Progress], None]
    text: bool = False
    resets: bool = False


class ToolUse(Struct, dict=True):
    """A tool call that ran, as rules see it. `args` and `result` are JSON data."""

    name: str
    args_json: bytes
    result_json: bytes = b"null"
    ok: bool = True
    wrote: bool = False

    @cached_property
    def args(self) -> dict[str, Any]:
        args: dict[str, Any] = json.decode(self.args_json)
        return args

    @cached_property
    def result(self) -> Any:
        return json.decode(self.result_json)


class Blame(Struct):
    """An exception on its way up through `task`, and the keys to try again if it ends the run."""

    error: BaseException
    task: asyncio.Task[Any] | None
    keys: list[str]


class RunState:
    root: "Branch"
    about_to_call: "Callable[[Scope, Model, Request], None] | None" = None  # set by a rehearsal
    deps_error: Exception | None = None  # what a `deps` factory raised, which is no fault of the flow's own

    def __init__(self, id: str, store: Store, lease: Lease, records: list[r.Record], history: History) -> None:
        self.id, self.store, self.lease, self.records, self.history = id, store, lease, records, history
        self.usage = history.usage
        self.loop = asyncio.get_running_loop()
        self.handling = sys.exception()  # the caller's own, which says nothing about this run
        self.blames: dict[int, Blame] = {}  # by the id of the exception
        self.raised: dict[asyncio.Task[Any] | None, list[Blame]] = {}  # since each task's last step
        self.writing: set[Branch] = set()
        self.undoers: dict[str, tuple[Tool[..., Any], Scope]] = {}
        self.skipped: dict[str, ToolCaller] = {}  # flows and agents, used as tools, that replayed unentered
        self.keyed_as: dict[str, str] = {}  # calls that try an earlier one again, and so have its idempotency key
        self.default_deadline: float | None = None
        self.timed_scopes = 0  # how many open scopes set `seconds`, which stops the default clock
        self._by_scope: defaultdict[str, list[r.Record]] = defaultdict(list)
        self._indexed = 0  # how many of the records `_by_scope` holds

    def log(self, record: r.Record) -> None:
        self.lease.append(record)
        self.records.append(record)
        if observers.active:
            observers.active.record(record)

    def records_within(self, key: str) -> list[r.Record]:
        """The records of one scope. Each record is sorted once, however many scopes ask."""
        for record in self.records[self._indexed :]:
            for scope in enclosing(record.key):
                self._by_scope[scope].append(record)
        self._indexed = len(self.records)
        return list(self._by_scope[key])

    async def commit(self, sync: bool = False) -> None:
        try:
            await self.lease.commit(sync)
        except StoreError as error:
            raise self.abort(error) from None

    def abort(self, error: EdgewiseError) -> Halt:
        """End the run with `error`, which flow code cannot catch."""
        self.root.halt = self.root.halt or error
        return Halt()

    def blame(self, error: BaseException, *keys: str) -> None:
        blame = self.blames.setdefault(id(error), Blame(error, None, []))
        blame.task = asyncio.current_task()
        blame.keys += keys
        self.raised.setdefault(blame.task, []).append(blame)

    def forget_caught(self, task: asyncio.Task[Any] | None) -> None:
        """A failure that `task` has moved on from was caught, so it replays even if it is raised again later."""
        for blame in self.raised.pop(task, ()):
            if blame.task is not task:
                continue
            if blame.error is sys.exception():
                self.raised[task] = [blame]
            else:
                self.blames.pop(id(blame.error), None)

    def with_spend(self, error: LimitExceeded) -> LimitExceeded:
        error.usage, error.trace = self.usage.__copy__(), TraceSoFar(self.records)  # type: ignore[attr-defined]
        return error
