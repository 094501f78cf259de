"""Acting on stored runs: list, read, answer, resume, cancel, undo and delete them."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw, json

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History, Inquiry
from edgewise.journal.store import RunFilter, RunInfo, not_found
from edgewise.runtime.driving import driver, entries
from edgewise.runtime.driving.dispatch import Workers, workers_for
from edgewise.runtime.driving.watch import WATCH, cancellation
from edgewise.runtime.gate.invoke import running_lock
from edgewise.runtime.limits import to_seconds
from edgewise.runtime.run import Run
from edgewise.runtime.typed.shapes import shape_of
from edgewise.types import errors
from edgewise.types.trace import Question, Status

if TYPE_CHECKING:
    from edgewise.runtime.runnable import Runnable

T = TypeVar("T")
POLL = 0.05  # seconds between attempts to take a run from a live owner


async def get_run(id: str) -> Run[Any]:
    """A run as it stands, without driving it. Its output is plain JSON data."""
    store = open_store()
    if info := await store.get(id):
        return Run.stored(id, info.status, await store.records(id))
    raise not_found(id)


async def runs(
    *,
    status: Status | None = None,
    flow: str | None = None,
    principal: Any = None,
    limit: int = 50,
    before: str | None = None,
) -> list[RunInfo]:
    """Stored runs, newest first. For the next page, pass the last id as `before`."""
    where = RunFilter(status=status, name=flow, principal=driver.owner_of(principal), before=before)
    return await open_store().runs(where, limit)


async def waiting(*, principal: Any = None, limit: int = 1000) -> list[Question]:
    """The open questions of the newest `limit` runs that wait, oldest first."""
    listed = (await runs(status="waiting", principal=principal, limit=limit))[::-1]
    listed += await runs(status="paused", principal=principal, limit=limit)  # one answer leaves the others open
    listed = sorted({info.id: info for info in listed}.values(), key=lambda info: info.created)
    asked = [questions for info in listed if (questions := (await get_run(info.id)).questions)]
    return [question for questions in asked[-limit:] for question in questions]


def run_id_of(id: str) -> str:
    """The run that a question's id, or a run's own, refers to."""
    if not isinstance(id, str):
        raise errors.UsageError(f"An id is text, not a {type(id).__name__}. Pass `question.id` or `run.id`.")
    found = driver.QUESTION_ID.fullmatch(id)
    return found[1] if found else id


def code_of(run: Run[Any]) -> "Runnable[..., Any] | None":
    """The loaded flow or agent that can drive `run`."""
    started = run.records[0]
    return entries.find(open_store(), run.id, started.entry if isinstance(started, r.Started) else None)


def no_code(run: Run[Any]) -> errors.UsageError:
    started = run.records[0]
    if isinstance(started, r.Started) and (entry := started.entry):
        return errors.UsageError(f"Run {run.id} needs {entry.name} from {entry.file}. Import that module first.")
    return errors.UsageError(
        f"Run {run.id} was started by a bare agent, a bare call or a closure, which has no name to find it by. "
        f"Resume it through its own object: `await agent.resume({run.id!r})`."
    )


def is_over(run: Run[Any]) -> bool:
    return run.status == "done" or any(isinstance(record, r.Ended) and record.final for record in run.records)


async def resume(id: str) -> Run[Any]:
    """Take up a paused, failed or answered run where it stopped. One that is over is returned as it is."""
    run = await get_run(id)
    if target := code_of(run):
        return await driver.resume(target, id)
    if is_over(run):
        return run
    if driven := await by_workers(run):
        return driven
    raise no_code(run)


async def workers_of(run: Run[Any]) -> Workers | None:
    started = run.records[0]
    return await workers_for(open_store(), started) if isinstance(started, r.Started) else None


async def by_workers(run: Run[Any]) -> Run[Any] | None:
    """Have a cluster, if there is one, drive a run whose code is not loaded here."""
    workers = await workers_of(run)
    return await when_free(run.id, lambda: workers.wake(open_store(), run.id)) if workers else None


async def resume_when_free(target: "Runnable[..., Any]", id: str, undo: bool = False) -> Run[Any]:
    return await when_free(id, lambda: driver.resume(target, id, undo=undo))


async def when_free(id: str, take: Callable[[], Awaitable[T]]) -> T:
    """Call `take`, which claims the run, again each time that a live owner has let it go."""
    while True:
        try:
            return await take()
        except errors.RunBusy:
            while (info := await open_store().get(id)) and info.status == "running":
                await asyncio.sleep(POLL)


async def answer(id: str, value: Any, *, by: str | None = None, note: str = "", resume: bool = True) -> Run[Any]:
    """Answer a question, once, and resume its run if this process, or a worker, has the code.

    Args:
        id: The question's id. The run's id serves if that run has asked exactly one.
        value: True or False for an approval. For a write whose outcome is unknown: "retry", "failed", or
            {"result": ...} if it took effect.
        by: Who answered.
        note: The reason for a refusal, which the model is shown.
        resume: Whether to drive the run now. If not, it is left "paused".
    """
    target = code_of(await get_run(run_id_of(id))) if resume else None
    run = await answer_with(target, id, value, by, note)
    return (await by_workers(run) if resume and target is None else None) or run


async def answer_with(target: "Runnable[..., Any] | None", id: str, value: Any, by: str | None, note: str) -> Run[Any]:
    """Record an answer, and then drive the run with `target`, if there is one."""
    store, run = open_store(), await get_run(run_id_of(id))
    inquiry = _open_inquiry(History(run.records), run.id, id)
    data = shape_of(Any, "an answer").dump(value)
    _validate(inquiry.asked, json.decode(data))
    if inquiry.asked.kind == "unknown":
        lock = running_lock(run.id, inquiry.asked.key)
        if await store.lock(lock):
            await store.unlock(lock)
        elif not isinstance(json.decode(data), dict):
            raise errors.RunConflict(f"{inquiry.asked.name} timed out but is still running. Wait until it has ended.")
    answered = r.Answered(inquiry.asked.key, r.now(), inquiry.asked.id, Raw(data), driver.owner_of(by), note)
    if not await store.post(run.id, inquiry.once, answered):
        raise errors.AlreadyAnswered(f"Question {inquiry.asked.id} has just been answered by someone else.")
    if target is None:
        return await get_run(run.id)
    run = await resume_when_free(target, run.id)
    if run.status == "waiting" and (again := [each for each in run.questions if each.id == inquiry.asked.id]):
        raise errors.InvalidAnswer(f"{again[0].reason} Question {inquiry.asked.id} is still open.")
    return run


def _open_inquiry(history: History, run_id: str, id: str) -> Inquiry:
    if id == run_id and len(history.inquiries) != 1:
        if not history.inquiries:
            raise errors.RunConflict(f"Run {id} has asked no question.")
        still = ", ".join(inquiry.asked.id for inquiry in history.open_questions()) or "none"
        raise errors.RunConflict(f"Run {id} has asked several questions, so name the one that you mean. Open: {still}.")
    inquiry = next(iter(history.inquiries.values())) if id == run_id else history.inquiries.get(id)
    if inquiry is None:
        raise errors.RunNotFound(f"Run {run_id} has no question {id!r}.")
    asked = inquiry.asked
    if inquiry.answer and not inquiry.answer.expired:
        raise errors.AlreadyAnswered(f"Question {asked.id} was already answered by {inquiry.answer.by or 'someone'}.")
    if asked.expires is not None and asked.expires <= r.now():
        raise errors.AlreadyAnswered(f"Question {asked.id} has expired, so its default is the answer.")
    if asked.id not in history.awaited or (history.cancel and not asked.key.startswith("undo:")):
        raise errors.RunConflict(f"Run {run_id} no longer waits for question {asked.id}.")
    return inquiry


def _validate(asked: r.Asked, value: Any) -> None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    if problem := best_match(Draft202012Validator(asked.schema).iter_errors(value)):
        hint = {
            "approval": "An approval is answered true or false.",
            "unknown": 'Answer "retry", "failed", or {"result": ...} if the write took effect.',
            "review": f"It must fit {json.encode(asked.schema).decode()}",
        }[asked.kind]
        where = f" at {problem.json_path}" if problem.path else ""
        raise errors.InvalidAnswer(f"Invalid answer{where}: {problem.message[:300]}. {hint}")


async def cancel(id: str, *, by: str | None = None) -> Run[Any]:
    """Stop an unfinished run for good, wherever it is running, and undo its writes."""
    return await stop_with(code_of(await get_run(id)), id, by, undo_done=False)


async def undo(id: str, *, by: str | None = None) -> Run[Any]:
    """Undo the writes of a run, even one that is done. It ends as "cancelled"."""
    return await stop_with(code_of(await get_run(id)), id, by, undo_done=True)


def has_undos(run: Run[Any]) -> bool:
    return any(isinstance(record, r.Began) and record.undo for record in run.records)


async def stop_with(target: "Runnable[..., Any] | None", id: str, by: str | None, undo_done: bool) -> Run[Any]:
    """Cancel a run. Its code, `target`, is only needed if it has writes to undo and no live owner."""
    store, run = open_store(), await get_run(id)
    if run.status == "done" and not undo_done:
        raise errors.RunConflict(f"Run {id} is done. To compensate its writes, use ew.undo or `cancel --undo`.")
    if run.status != "done" and is_over(run):
        return run
    if run.status != "running" and has_undos(run) and target is None and not await workers_of(run):
        raise no_code(run)
    await store.post(id, "cancel", r.CancelAsked("", r.now(), driver.owner_of(by)))
    WATCH.get().cancel(store, {id})
    while (run := await get_run(id)).status == "running":
        await asyncio.sleep(POLL)
    if is_over(run) and not (undo_done and run.status == "done"):
        return run
    if has_undos(run):
        if undone := await (resume_when_free(target, id, undo_done) if target else by_workers(run)):
            return undone
        raise no_code(run)
    lease = await when_free(id, lambda: store.claim(id))  # with nothing to undo, the code is not needed
    lease.append(r.Ended("", r.now(), "cancelled", error=r.Failure("Cancelled", str(cancellation(id))), final=True))
    await lease.release("cancelled", run.usage)
    entries.remember(store, id, None)
    return await get_run(id)


async def expired() -> list[RunInfo]:
    """Waiting runs with a question past its expiry. Resuming one applies the default."""
    return await open_store().runs(RunFilter(status="waiting", due=r.now()), sys.maxsize)


async def delete(id: str | None = None, *, principal: Any = None, older_than: float | timedelta | None = None) -> int:
    """Delete one run, all of one principal's data, or the ended runs and the conversations of a certain age.

    Returns the number of runs deleted. Deleting by age keeps runs that are running, paused or waiting.
    """
    if [id, principal, older_than].count(None) != 2:
        raise errors.UsageError("Say what to delete with exactly one of: a run's id, principal=, older_than=.")
    store, owner = open_store(), driver.owner_of(principal)
    until = None if older_than is None else r.now() - round(to_seconds(older_than) * 1000)
    ids = [id] if id is not None else []
    if id is None:
        listed = await store.runs(RunFilter(principal=owner, until=until), sys.maxsize)
        ids = [info.id for info in listed if until is None or info.status in ("done", "failed", "cancelled")]
        await store.delete_conversations(owner, until)
    for count, each in enumerate(ids):
        await store.delete(each)
        entries.remember(store, each, None)
        if count % 100 == 99:
            await asyncio.sleep(0)
    return len(ids)
