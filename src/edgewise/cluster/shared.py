"""Limits that hold across workers: a job's dollar cap, and a provider's rate limits."""

import asyncio
from collections.abc import Callable

from edgewise.journal.postgres.store import PostgresStore
from edgewise.journal.records import Budget
from edgewise.runtime.limits import Meter

# `spent` includes every reservation. `holds` has [owner, usd] for each that is not yet settled: one whose owner died
# stays charged, as a lost reply does.
HOLD = """
    INSERT INTO edgewise_budgets AS b
    SELECT %(what)s, %(before)s::numeric + usd, jsonb_build_object(%(claim)s::text, jsonb_build_array(%(me)s, usd))
    FROM (SELECT %(usd)s::numeric AS usd) asked WHERE %(before)s::numeric + usd <= %(cap)s::numeric
    ON CONFLICT (id) DO UPDATE
    SET spent = b.spent + CASE WHEN b.holds ? %(claim)s::text THEN 0 ELSE %(usd)s::numeric END,
        holds = b.holds || excluded.holds
    WHERE b.holds ? %(claim)s::text OR b.spent + %(usd)s::numeric <= %(cap)s::numeric RETURNING 1"""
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
    """`before` is what had been spent under the limit when it came to be shared."""

    def __init__(self, store: PostgresStore, budget: Budget, before: float = 0) -> None:
        self._store, self.budget, self._before = store, budget, before

    def meter(self) -> Meter:
        meter = Meter("usd", self.budget.usd, self.budget.owner)
        meter.pool = self
        return meter

    async def hold(self, usd: float) -> Callable[[float], None] | Meter:
        id, cap = self.budget.id, self.budget.usd
        while True:
            writer, claim, rows = await self._store.take(
                HOLD, SETTLE.format(0), id, usd=usd, cap=cap, before=self._before
            )
            if rows:
                return lambda used: writer.later(SETTLE.format("%s"), (id, claim, used))
            spent, flying = await self._look()
            if not flying and spent + usd > cap - 1e-12:
                return Meter("usd", cap, self.budget.owner, used=spent + 2e-12)
            await asyncio.sleep(0.1)

    async def settled(self) -> float:
        spent, flying = await self._look()
        return spent - flying

    async def _look(self) -> tuple[float, float]:
        rows = await self._store.database.query(LOOK, (self.budget.id,))
        spent, flying = rows[0] if rows else (self._before, 0)
        return spent, flying


class SharedBuckets:
    def __init__(self, store: PostgresStore) -> None:
        self._query = store.database.query

    async def take(self, name: str, cost: float, owed: float, size: float) -> float:
        while not (rows := await self._query(TAKE, {"name": name, "cost": cost, "owed": owed, "size": size})):
            await self._query("INSERT INTO edgewise_paces VALUES (%s, 0) ON CONFLICT DO NOTHING", (name,))
        delay: float = rows[0][0]
        return delay
