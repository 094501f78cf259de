"""Limits that hold across workers: a job's dollar cap, and a provider's rate limits."""

import asyncio
import secrets
from collections.abc import Callable

from edgewise.journal.postgres.store import PostgresStore
from edgewise.journal.records import Budget
from edgewise.runtime.limits import Meter

# A new budget clears away those that nothing can draw on: their job has gone, and none of their runs may go on.
OPEN = """
    WITH made AS (
        INSERT INTO edgewise_budgets VALUES (%(id)s, %(spent)s::numeric, '{}', %(me)s)
        ON CONFLICT DO NOTHING RETURNING 1
    ), cleared AS (
        DELETE FROM edgewise_budgets WHERE EXISTS (SELECT FROM made) AND NOT edgewise_alive(owner) AND id NOT IN (
            SELECT budget FROM edgewise_runs WHERE status != 'done' AND status != 'cancelled' AND budget IS NOT NULL)
    )
    UPDATE edgewise_runs SET budget = %(id)s WHERE id = %(run)s"""
# `spent` includes every reservation. `holds` has [owner, usd] for each that is not yet settled: one whose owner died
# stays charged, as a lost reply does.
HOLD = """
    UPDATE edgewise_budgets
    SET spent = spent + CASE WHEN holds ? %(claim)s::text THEN 0 ELSE %(usd)s::numeric END,
        holds = holds || jsonb_build_object(%(claim)s::text, jsonb_build_array(%(me)s, %(usd)s::numeric))
    WHERE id = %(what)s AND (holds ? %(claim)s::text OR spent + %(usd)s::numeric <= %(cap)s::numeric) RETURNING 1"""
SETTLE = """
    UPDATE edgewise_budgets b SET spent = spent - (holds -> claim ->> 1)::numeric + used, holds = holds - claim
    FROM (SELECT %s::text AS id, %s::text AS claim, {}::numeric AS used) s WHERE b.id = s.id AND holds ? claim"""
LOOK = """
    SELECT spent::float, (SELECT coalesce(sum((value ->> 1)::numeric), 0)::float FROM jsonb_each(holds)
        WHERE edgewise_alive((value ->> 0)::bigint))
    FROM edgewise_budgets WHERE id = %s"""
# A bucket is stored as the time at which it will be full again.
TAKE = """
    WITH clock AS (SELECT extract(epoch FROM clock_timestamp())::float AS now),
    old AS (SELECT full_at FROM edgewise_paces WHERE name = %(name)s FOR UPDATE),
    debt AS (SELECT now, greatest(0, full_at - now + %(owed)s) + %(cost)s AS debt FROM old, clock)
    UPDATE edgewise_paces SET full_at = now + debt - CASE WHEN debt > %(size)s THEN %(cost)s ELSE 0 END
    FROM debt WHERE name = %(name)s RETURNING greatest(0, debt - %(size)s)"""


class SharedBudget:
    """`spent` stands if the store has no count. Only the job knows it, so a worker takes all to be spent."""

    def __init__(self, store: PostgresStore, budget: Budget, spent: float | None = None) -> None:
        self._store, self.budget = store, budget
        self._spent = budget.usd if spent is None else spent

    @classmethod
    def of(cls, meter: Meter, store: PostgresStore) -> "SharedBudget":
        """The budget behind a job's meter. Calls that were in flight before it was made count at their worst."""
        if not isinstance(meter.pool, SharedBudget):
            meter.pool = cls(store, Budget(secrets.token_hex(16), meter.limit, meter.owner), meter.used + meter.held)
        return meter.pool

    async def open(self, run_id: str | None = None) -> None:
        """Have the store keep the count for as long as this process lives, or that run may go on."""
        values = {"id": self.budget.id, "spent": self._spent, "me": (await self._store.writer()).owner, "run": run_id}
        await self._store.database.query(OPEN, values)

    def meter(self) -> Meter:
        meter = Meter("usd", self.budget.usd, self.budget.owner)
        meter.pool = self
        return meter

    async def hold(self, usd: float) -> Callable[[float], None] | Meter:
        id, cap = self.budget.id, self.budget.usd
        while True:
            writer, claim, rows = await self._store.take(HOLD, SETTLE.format(0), id, usd=usd, cap=cap)
            if rows:
                return lambda used: writer.later(SETTLE.format("%s"), (id, claim, used))
            spent, flying = await self._look()
            if not flying and spent + usd > cap - 1e-12:
                return Meter("usd", cap, self.budget.owner, used=spent + 2e-12)
            await asyncio.sleep(0.1)

    async def settled(self) -> float:
        spent, flying = await self._look()
        self._spent = spent - flying
        return self._spent

    async def _look(self) -> tuple[float, float]:
        while not (rows := await self._store.database.query(LOOK, (self.budget.id,))):
            await self.open()
        spent, flying = rows[0]
        return spent, flying


class SharedBuckets:
    def __init__(self, store: PostgresStore) -> None:
        self._query = store.database.query

    async def take(self, name: str, cost: float, owed: float, size: float) -> float:
        while not (rows := await self._query(TAKE, {"name": name, "cost": cost, "owed": owed, "size": size})):
            await self._query("INSERT INTO edgewise_paces VALUES (%s, 0) ON CONFLICT DO NOTHING", (name,))
        delay: float = rows[0][0]
        return delay
