"""Decides, before anything is spent, which rows need a run and which have their result already."""

import asyncio
from collections.abc import Collection
from pathlib import PurePath
from typing import Any, Literal

from edgewise.batch.cells import as_text, digest
from edgewise.batch.inputs import Inputs
from edgewise.batch.ledger import Ledger
from edgewise.batch.tally import Tally
from edgewise.batch.target import Target
from edgewise.batch.worklist import Item, Worklist
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.store import Store
from edgewise.runtime.driving.driver import owner_of
from edgewise.runtime.driving.rehearsal import rehearse
from edgewise.runtime.function import Function
from edgewise.types.errors import InvalidArguments, NotStorable, ReplayMismatch, UsageError

Redo = Literal["stale", "all"] | None


def identity(flow: Function[..., Any]) -> str:
    """The flow's file and name, without the folder, which a deploy may change."""
    return f"{PurePath(flow.entry.file).name if flow.entry else ''}:{flow.name}"


def read_rows(target: Target, work: Worklist, tally: Tally) -> None:
    layout, name, unit = target.layout, target.name, target.unit
    for row, cell, foreign in target.scan():
        if not (key := layout.key_of(row)):
            raise UsageError(f"{name}, {unit} {row.place}: the key is empty. Give the row a key, or remove it.")
        handle = row.cells[layout.key]
        storable = type(handle) in (str, float, bytes) or (type(handle) is int and -(2**63) <= handle < 2**63)
        item = Item(row.place, key, handle if storable else key, b"", cell)
        item.inputs, item.state = layout.inputs.pack(row), "filled" if foreign else "new"
        if twin := work.add(item):
            raise UsageError(
                f"{name} has the key {key!r} more than once, in {unit}s {twin.n} and {row.place}. "
                "Remove one, or give a --key that is unique."
            )
        tally.counts[item.state] += 1


class Planner:
    """A row's run is "row-" and a hash of the flow, the key and the input. Each redo adds a number to that."""

    def __init__(self, flow: Function[..., Any], inputs: Inputs, store: Store, ledger: Ledger, tally: Tally) -> None:
        self._flow, self._inputs = flow.with_options(sink=None), inputs
        self._store, self._ledger, self._tally = store, ledger, tally
        self._salt = f"{identity(flow)}\0{owner_of(flow.options.principal)}\0"
        self.paid = self.paid_usd = 0.0  # over the kept rows that the present prompt and model gave

    async def plan(self, work: Worklist, redo: Redo, only: Collection[str], limit: int | None) -> None:
        tally, chosen = self._tally, 0
        for count, item in enumerate(work.items("new")):
            if count % 200 == 0:
                await asyncio.sleep(0)
                if tally.stopped:
                    return
            wanted = (not only or item.key in only) and (limit is None or chosen < limit)
            try:
                state = await self._decide(item, redo if wanted else None)
            except (InvalidArguments, NotStorable) as error:
                tally.problem(item, "failed", str(error)) if wanted else tally.move(item, "later")
                continue
            chosen += state != "kept"
            tally.move(item, state if wanted or state == "kept" else "later")

    async def _decide(self, item: Item, redo: Redo) -> Literal["new", "again", "kept"]:
        given = self._inputs.arguments(item.inputs)
        first = "row-" + digest(f"{self._salt}{item.key}\0{self._inputs.identity(item.inputs)}")
        written = self._ledger.get(item.key)
        last = written.run if written and written.run.startswith(first) else None
        in_cell = last if as_text(item.cell).strip() else None
        item.run, records = await self._latest(last or first)
        if not records and not (in_cell and redo != "all"):
            return "new"
        if not records:  # the run has been deleted, but its result is still in the cell
            return "kept"
        history = History(records)
        ended = history.ended
        if not (ended and ended.status == "done"):
            if await self._start_over(item, given, records, history, redo):
                item.run = _next(item.run)
                return "new"
            return "again"
        seen = None if redo == "all" else await rehearse(self._flow, given, item.run, records)
        # With no model named, say, there is nothing to compare the result's model with.
        stale = seen is None or (seen.changed and type(seen.error) is not UsageError)
        if stale and redo:
            item.run = _next(item.run)
            return "new"
        if in_cell != item.run:
            self._still_fits(bytes(ended.output))
            item.result = bytes(ended.output)
        if stale:
            self._tally.stale += 1
        elif history.usage.usd is not None:
            self.paid, self.paid_usd = self.paid + 1, self.paid_usd + history.usage.usd
        return "kept"

    async def _latest(self, id: str) -> tuple[str, list[r.Record]]:
        records = await self._store.records(id)
        while records and (later := await self._store.records(_next(id))):
            id, records = _next(id), later
        return id, records

    async def _start_over(self, item: Item, given: Any, records: list[r.Record], history: History, redo: Redo) -> bool:
        started, ended = records[0], history.ended
        assert isinstance(started, r.Started)
        if ended and ended.status == "waiting":
            return False
        # A resumed run goes on with the model that it was given, which may be what was wrong.
        nothing_to_lose = not any(isinstance(record, r.Replied | r.Began | r.Asked) for record in records)
        if nothing_to_lose and started.model and not self._flow.options.model:
            return True
        if not redo:
            return False
        if redo == "all" or (ended and ended.final):
            return True
        seen = await rehearse(self._flow, given, item.run, records)
        return seen.changed or isinstance(seen.error, ReplayMismatch) or not self._same_input(started, given)

    def _same_input(self, started: r.Started, given: Any) -> bool:
        """A parameter's default may have changed, or its type."""
        try:
            return started.masked or self._flow.load_input(bytes(started.args)) == given
        except InvalidArguments:
            return False

    def _still_fits(self, output: bytes) -> None:
        try:
            self._flow.result.load(output)
        except NotStorable as error:
            raise NotStorable(f"{error} Run the row again with --redo.") from None


def _next(id: str) -> str:
    first, _, number = id.partition(".")
    return f"{first}.{int(number or 1) + 1}"
