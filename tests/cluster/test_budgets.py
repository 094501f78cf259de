"""How long Postgres keeps the count of a job's dollar cap."""

from contextlib import closing

import edgewise as ew
from edgewise.cluster.limits import SharedBudget
from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.postgres.store import PostgresStore
from edgewise.runtime.limits import Meter


async def job(store, name, status):
    """A job with a cap of $1, of which a quarter is spent, and one run."""
    lease = await store.create(name, "flow", None, r.Noted("", 0, "test", "x"))
    shared = SharedBudget.of(Meter("usd", 1, name, used=0.25), store)
    await shared.open(name)
    await lease.release(status, ew.Usage())
    return shared.budget


async def test_a_count_is_kept_only_while_its_job_lives_or_one_of_its_runs_may_go_on(postgres_url):
    store = open_store(postgres_url)
    budgets = {"live": await job(store, "live", "done")}
    with closing(PostgresStore(postgres_url)) as gone:
        budgets |= {status: await job(gone, status, status) for status in ("done", "cancelled", "waiting", "failed")}
        owner = (await gone.writer()).owner
    while await store.database.query("SELECT 1 WHERE edgewise_alive(%s)", (owner,)):
        pass  # Postgres has yet to end that session
    budgets["next"] = await job(store, "next", "done")
    kept = {id for (id,) in await store.database.query("SELECT id FROM edgewise_budgets")}
    assert {name for name, budget in budgets.items() if budget.id in kept} == {"live", "waiting", "failed", "next"}

    # What a worker finds: a count that has gone is never taken for a fresh one.
    assert callable(await SharedBudget(store, budgets["waiting"]).hold(0.75))
    assert (await SharedBudget(store, budgets["done"]).hold(0.01)).room <= 0
