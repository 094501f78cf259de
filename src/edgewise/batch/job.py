"""`Job`: a flow, its rows, and the column that its results go to."""

import asyncio
import math
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from edgewise.batch.cells import digest, plain, require_column
from edgewise.batch.files.csv_files import Csv
from edgewise.batch.files.formats import Sheet, format_of
from edgewise.batch.files.json_lines import JsonLines, write_json_lines
from edgewise.batch.files.target import FileTarget
from edgewise.batch.inputs import Inputs
from edgewise.batch.ledger import Ledger
from edgewise.batch.plan import Planner, Redo, identity, read_rows
from edgewise.batch.report import Estimate, Report
from edgewise.batch.runner import TICK, Runner
from edgewise.batch.tables import open_table
from edgewise.batch.tables.table import Table
from edgewise.batch.tables.target import TableTarget
from edgewise.batch.tally import Tally
from edgewise.batch.target import Layout, Target
from edgewise.batch.worklist import Worklist
from edgewise.journal import open_store
from edgewise.runtime.function import Function
from edgewise.runtime.gate.branch import CURRENT
from edgewise.types.errors import EdgewiseError, UsageError

MOST_CONCURRENCY = 2000  # the connections that a process keeps to its providers


@dataclass(frozen=True)
class Job:
    """Runs `flow` once for each row of `input`, and puts each result in the column `into`.

    Args:
        flow: Its parameters are filled from the columns of the same names. `flow.using(model=...)` works.
        input: A CSV, TSV, JSON Lines or xlsx file, a SQLite file, or a Postgres URL.
        key: The column that identifies a row.
        into: The column for the results.
        out: A file to write. Without it, the input itself is updated.
        table: The table, where `input` is a database.
        where: An SQL condition that chooses its rows. It is run as written, so never build it from untrusted text.
        columns: The column of each parameter whose name differs from it.
        only: Run just the rows with these keys.
        limit: Run at most this many rows.
        redo: "stale" runs again the rows whose results came from another prompt or model, and "all" every row.
        concurrency: The most rows in flight. By default that follows what the provider takes, up to 128.
        max_usd: The most that one `run` may spend, over all rows.
        sheet: The sheet of a workbook, if several have the key column.
        encoding: A text file's encoding, in place of the detected one.
        separator: A CSV file's separator, in place of the detected one.
    """

    flow: Function[..., Any]
    input: str | os.PathLike[str] = field(repr=False)  # a URL may hold a password
    _: KW_ONLY
    key: str
    into: str
    out: str | os.PathLike[str] | None = None
    table: str | None = None
    where: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    only: Collection[str | int] = ()
    limit: int | None = None
    redo: Redo = None
    concurrency: int | None = None
    max_usd: float | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None

    def __post_init__(self) -> None:
        concurrency = 1 if self.concurrency is None else self.concurrency
        for holds, rule in (
            (isinstance(self.flow, Function), "A job takes an @ew.flow. Call an agent from one."),
            (plain(self.key) and plain(self.into), "--key and --into each name a column."),
            (1 <= concurrency <= MOST_CONCURRENCY, f"--concurrency is from 1 to {MOST_CONCURRENCY}."),
            (0 <= (self.max_usd or 0) < math.inf, "--max-usd is a finite number of at least 0."),
            ((self.limit or 0) >= 0, "--limit is at least 0."),
            (self.separator is None or len(self.separator) == 1, "--separator is one character."),
            (self.redo in ("stale", "all", None), 'redo= is "stale", "all" or None.'),
            (not isinstance(self.only, str), "only= is a list of keys."),
        ):
            if not holds:
                raise UsageError(rule)

    async def run(
        self,
        *,
        on_progress: Callable[[Report], None] | None = None,
        on_wait: Callable[[], None] | None = None,
        stop: asyncio.Event | None = None,
    ) -> Report:
        """Do the job. What is wrong with the input is raised before anything is spent; the rest is in the report.

        Args:
            on_progress: Is given the counts so far, five times a second.
            on_wait: Is called if another copy of the job is running, which this one then waits for.
            stop: Set it to stop cleanly and get the report. Cancelling stops the job in the same way.
        """
        stop = stop or asyncio.Event()
        task = asyncio.create_task(self._run(on_progress, on_wait, stop))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            stop.set()
            await task
            raise

    async def estimate(self) -> Estimate:
        """Check the input and price the job. No model is called, no tool runs and nothing is written."""
        from edgewise.batch.estimate import estimate  # which loads all of `edgewise.check`

        async with self._opened() as (work, tally, ledger, make_target):
            target, planner = await self._plan(work, tally, ledger, make_target)
            return await estimate(self.flow, target.layout.inputs, work, tally, planner, self.max_usd)

    async def _run(
        self, on_progress: Callable[[Report], None] | None, on_wait: Callable[[], None] | None, stop: asyncio.Event
    ) -> Report:
        store = open_store()
        async with self._opened() as (work, tally, ledger, make_target), AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(_stop_on(stop, tally)).cancel)
            while not await store.lock(lock := f"batch:{ledger.place}"):
                if on_wait:
                    on_wait()
                    on_wait = None
                await asyncio.sleep(TICK)
                if tally.stopped:
                    return tally.report()
            stack.push_async_callback(store.unlock, lock)
            target, _ = await self._plan(work, tally, ledger, make_target)
            if not tally.stopped:
                await Runner(self.flow, target, work, tally, self.concurrency, self.max_usd).run(on_progress)
            if not tally.stopped or tally.counts["done"] or tally.counts["kept"]:
                try:
                    await target.finish(tally)
                except EdgewiseError as error:
                    tally.stopped, tally.fault = str(error), "EdgewiseError"
            return tally.report()

    async def _plan(
        self, work: Worklist, tally: Tally, ledger: Ledger, make_target: Callable[[], Target]
    ) -> tuple[Target, Planner]:
        await ledger.load()
        try:
            target = await asyncio.to_thread(make_target)
            await asyncio.to_thread(read_rows, target, work, tally)
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename or 'the input'}: {error.strerror or error}.") from None
        only = {str(key).strip() for key in self.only}
        for key in sorted(only):
            if not work.get(key):
                raise UsageError(f"{target.name} has no row with the key {key!r}, which --only names.")
        planner = Planner(self.flow, target.layout.inputs, open_store(), ledger, tally)
        await planner.plan(work, self.redo, only, self.limit)
        return target, planner

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[tuple[Worklist, Tally, Ledger, Callable[[], Target]]]:
        if CURRENT.get():
            raise UsageError("A job's rows are runs of their own, so it cannot start inside a flow. Use ew.map there.")
        async with AsyncExitStack() as stack:
            work = Worklist()
            stack.callback(work.close)
            if table := await asyncio.to_thread(open_table, os.fspath(self.input), self.table, self.where):
                stack.callback(table.close)
            elif self.table or self.where:
                raise UsageError(f"--table and --where are for a database, and {self.input} is not one.")
            path = Path(self.input).expanduser().resolve()
            out = Path(self.out).expanduser().resolve() if self.out else path
            if table and out == path:
                if self.out:
                    raise UsageError("--out names the database itself. Leave it out to update the table.")
                ledger = self._ledger(work, table.identity, shared=True)
                yield work, Tally(work), ledger, lambda: TableTarget(table, self._lay_out(table), ledger)
                return
            ledger = self._ledger(work, str(out), shared=out == path)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) if table else out

            def make_target() -> Target:
                source = self._snapshot(table, folder / "rows.jsonl") if table else path
                return FileTarget(
                    lambda each: self._read(each, source, table), self._lay_out, source, out, work, ledger
                )

            yield work, Tally(work), ledger, make_target

    def _ledger(self, work: Worklist, place: str, *, shared: bool) -> Ledger:
        # In the user's own data, another flow's values are not this job's to replace.
        name = digest(f"{place}\0{self.sheet}\0{plain(self.into)}\0{identity(self.flow) if shared else ''}")
        return Ledger(work.db, open_store(), name, digest(place))

    def _lay_out(self, source: Sheet | Table) -> Layout:
        return Layout(source, self.key, self.into, Inputs(self.flow, source.columns, self.columns, source.name))

    def _snapshot(self, table: Table, to: Path) -> Path:
        """The chosen rows as a file, since a condition such as "the last 24 hours" may choose others later."""
        self._lay_out(table)
        key = require_column(table.columns, self.key, table.name, "for the key")
        write_json_lines(to, table.columns, (row.cells for row in table.rows(range(len(table.columns)), key)))
        return to

    def _read(self, path: Path, source: Path, table: Table | None) -> Sheet:
        """The options for reading are about the input. An output file is in the form that the job gave it."""
        own, kind = path == source, format_of(path)
        if own and table:
            return JsonLines(path, self.key, "utf-8", table.name, table.columns)
        if kind == "xlsx":
            from edgewise.batch.files.workbook import Workbook

            return Workbook(path, self.key, self.sheet if format_of(source) == "xlsx" else None)
        if kind == "jsonl":
            return JsonLines(path, self.key, self.encoding if own else None)
        return Csv(path, self.key, self.encoding if own else None, self.separator if own else None)


async def _stop_on(event: asyncio.Event, tally: Tally) -> None:
    await event.wait()
    tally.stop("It was interrupted.")
