"""Histories that the store keeps, by id and principal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

from msgspec import structs

from edgewise.journal import records as r
from edgewise.journal.transcript import Opening, transcript
from edgewise.runtime.driving.driver import owner_of
from edgewise.runtime.gate.branch import Branch


@dataclass(frozen=True)
class Conversation:
    """A stored conversation that is forgotten once it has not been used for `expires` (seconds, or a timedelta)."""

    id: str
    expires: float | timedelta | None = None


@asynccontextmanager
async def take_turn(branch: Branch, id: str, opening: Opening) -> AsyncIterator[Opening]:
    """Wait for the conversation to be free, give its history, and save the new messages if the turn succeeds."""
    run, principal = branch.run, owner_of(branch.scope.principal) or ""
    lock, pause = f"conversation:{r.encode([principal, id]).decode()}", 0.005
    while not await run.store.lock(lock):
        branch.admit()
        await asyncio.sleep(pause := min(pause * 1.5, 0.1))
    try:
        recorded = run.history.prompts.get(branch.key)
        history = recorded.history if recorded else tuple(await run.store.conversation(principal, id))
        yield structs.replace(opening, history=history)
        if (branch.key, "saved") not in run.history.notes:
            branch.admit()
            turn = transcript(run.records_within(branch.key), branch.key)[len(history) :]
            await run.store.add_turn(principal, id, f"{run.id}:{run.records[0].at}:{branch.key}", turn, opening.ttl)
            branch.note(branch.key, "saved", "The turn was added to its conversation.")
    finally:
        await run.store.unlock(lock)
