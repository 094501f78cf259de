"""Drives a run from its start, or from its journal, until it ends, fails or waits."""

import asyncio
import os
import re
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw, json

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.store import Store, not_found
from edgewise.models.model import Model
from edgewise.runtime import observers
from edgewise.runtime.context import Principal
from edgewise.runtime.driving import entries
from edgewise.runtime.driving.dispatch import Claim, Dispatcher, Hook, workers_for
from edgewise.runtime.driving.outcome import outcome_of
from edgewise.runtime.driving.watch import WATCH
from edgewise.runtime.failures import is_masked
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.scope import NOTHING_SPENT, outermost
from edgewise.runtime.gate.state import RunState
from edgewise.runtime.limits import Limits
from edgewise.runtime.run import Run
from edgewise.types import defaults, errors

if TYPE_CHECKING:
    from edgewise.runtime.runnable import Runnable

T = TypeVar("T")
QUESTION_ID = re.compile(r"(.+):q\d+", re.DOTALL)


def new_id() -> str:
    # Time first, so that the store's index grows at one end.
    return f"{int(time.time()):x}{os.urandom(6).hex()}"


def owner_of(principal: Any) -> str | None:
    """A principal as the text under which its runs and conversations are filed."""
    if principal is None or isinstance(principal, str):
        return principal and "".join(principal)
    return json.encode(principal, order="sorted").decode()


def principal_of(started: r.Started) -> Any:
    return started.principal if started.roles is None else Principal(started.principal, started.roles)


def _opening(target: "Runnable[..., Any]", given: Any) -> r.Started:
    options, args = target.options, target.dump_input(given)
    started = r.Started("", r.now(), target.kind, Raw(args), target.entry, masked=is_masked(args, given))
    principal, model = options.principal, options.model
    if isinstance(principal, Principal):
        started.principal, started.roles = owner_of(principal), tuple(sorted(principal.roles))
    elif principal is not None:
        started.principal = json.decode(r.encode(principal))
        if started.principal != principal:
            raise errors.NotStorable(
                "A principal must be a string, an ew.Principal, or plain JSON data such as a dict."
            )
    started.model, started.limits, started.pinned = name_of(model), options.chosen_limits.stated(), options.pinned
    started.needs_deps = options.pinned and options.deps is not None
    return started


def name_of(model: Model | str | None) -> str | None:
    """The name that stands for a model, if its name is all there is to it."""
    return (model.name if model.portable else None) if isinstance(model, Model) else model


async def dispatcher(store: Store, started: r.Started, pinned: bool = False) -> Dispatcher:
    return (None if pinned else await workers_for(store, started)) or IN_PROCESS


async def start(target: "Runnable[..., T]", given: Any, hook: Hook | None = None) -> Run[T]:
    """Start a run, or take up the one that has the same id."""
    id, store, started = target.options.id, open_store(), _opening(target, given)
    if id is None:
        id = new_id()
    elif not (isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()) or QUESTION_ID.fullmatch(id):
        raise errors.UsageError(f'A run id is 1 to 200 printable characters that do not end like ":q1", not {id!r}.')
    if not started.masked:  # so that the first run sees what a resumed one will
        given = target.load_input(bytes(started.args))
    where = await dispatcher(store, started)
    if lease := await store.create(id, target.name, owner_of(started.principal), started):
        return await where.start(target, given, Claim(store, id, lease, [started], is_new=True), hook)
    info, first = await store.get(id), (await _records(store, id))[0]
    assert isinstance(first, r.Started)
    same_input = first.args == started.args or (not first.masked and target.load_input(bytes(first.args)) == given)
    if not (same_input and info and info.name == target.name and first.principal == started.principal):
        raise errors.RunConflict(f"The id {id!r} belongs to a run with another flow, input or principal. Use a new id.")
    return await resume(target, id, given, hook)


async def _records(store: Store, id: str) -> list[r.Record]:
    if records := await store.records(id):
        return records
    raise not_found(id)


def ending(records: list[r.Record], undo: bool) -> r.Ended | None:
    last = next((record for record in reversed(records) if isinstance(record, r.Ended | r.Resumed)), None)
    return last if isinstance(last, r.Ended) and (last.final or (last.status == "done" and not undo)) else None


async def resume(
    target: "Runnable[..., T]", id: str, given: Any = None, hook: Hook | None = None, undo: bool = False
) -> Run[T]:
    """Replay a run and go on. One that is over is only read, unless it is done and is now to be undone."""
    store = open_store()
    records = await _records(store, id)
    if not (ended := ending(records, undo)):
        started = records[0]
        assert isinstance(started, r.Started)
        if started.needs_deps and target.options.deps is None:
            raise errors.UsageError(
                f"Run {id} was given deps, which are not stored. Any answer is recorded: go on with "
                f"`await {target.name}.using(deps=...).resume({id!r})`, or give the factory in @ew.flow(deps=)."
            )
        if given is None:
            if started.masked and not any(isinstance(record, r.CancelAsked) for record in records):
                raise errors.UsageError(
                    f"Run {id} was given a secret, which was not stored. Call the flow again with the same id and "
                    "arguments, or pass secrets through deps=."
                )
            given = target.load_input(bytes(started.args))
        target = target.with_options(model=target.options.model or started.model, principal=None)
        where = await dispatcher(store, started, target.options.pinned)
        claim = await Claim.take(store, id, records)
        if not (ended := ending(records := claim.records, undo)):
            return await where.start(target, given, claim, hook)
        await claim.lease.release(ended.status, History(records).usage)
    return Run.stored(id, ended.status, records, target.result)


def _with_earlier_limits(target: "Runnable[..., T]", records: list[r.Record]) -> "Runnable[..., T]":
    """A limit that a caller chose holds until a later one chooses another value for it."""
    stored = [record.limits for record in records if isinstance(record, r.Started | r.Resumed)][-1]
    kept = {name: value for name, value in stored.items() if getattr(target.options.chosen_limits, name) is None}
    return target.using(limits=Limits.of(kept)) if kept else target


async def _drive(target: "Runnable[..., T]", given: Any, claim: Claim, hook: Hook | None) -> Run[T]:
    store, id, lease, records = claim.store, claim.id, claim.lease, claim.records
    started, fresh = records[0], claim.is_new
    assert isinstance(started, r.Started)
    run = RunState(id, store, lease, records, History() if fresh else History(records))
    if not fresh:
        target = _with_earlier_limits(target, records)
        run.log(r.Resumed("", r.now(), target.options.chosen_limits.stated()))
    spent = run.history.spend.get("", NOTHING_SPENT)
    run.root = Branch(run, None, "", outermost(spent, principal_of(started)))
    if target.options.limits.seconds is None:
        run.default_deadline = run.loop.time() + defaults.SECONDS - spent.ms / 1000
    if hook:
        hook(run.root)
    watch = WATCH.get()
    watch.add(run)
    try:
        if not fresh:
            await lease.commit()  # so that a run which kills its process can be seen to have done so
        work = outcome_of(run, target, given)
        ended, output, error = await (observers.active.run(run, target, given, work) if observers.active else work)
    except (asyncio.CancelledError, KeyboardInterrupt, SystemExit, Exception):
        with suppress(errors.StoreError):
            await lease.release("paused", run.usage)
        entries.remember(store, id, target)
        raise
    finally:
        watch.runs.discard(run)
    over = ended.final or ended.status == "done"
    entries.remember(store, id, None if over else target.with_options(sink=None, id=None))
    run.log(ended)
    expiries = [expires for each in ended.questions if (expires := run.history.inquiries[each].asked.expires)]
    if await lease.release(ended.status, run.usage, min(expiries, default=None)) and ended.status == "waiting":
        with suppress(errors.RunBusy):  # an answer came in meanwhile, and whoever gave it may be driving already
            return await resume(target, id, given if started.masked else None, hook)  # the flow may have changed it
    if isinstance(error, errors.EdgewiseError):
        error.run_id = id
    return Run(id, ended.status, records, run.usage, output, error)


class InProcess:
    start = staticmethod(_drive)


IN_PROCESS = InProcess()
