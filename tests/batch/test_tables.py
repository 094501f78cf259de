import asyncio
import dataclasses
import datetime

import pytest

import edgewise as ew
from tests.batch.kit import Database, asked, category_of, counts, echo, job, model, read_csv, tickets


async def test_a_second_run_pays_only_for_changed_rows_and_leaves_people_their_values(db):
    db.fill(tickets(5)).set(2, category="mine")
    assert counts(await db.job(model()).run()) == {"done": 4, "filled": 1}
    assert db.categories() == ["refund", "mine", "card", "refund", "other"]

    db.set(1, text="card now")
    db.set(3, text="refund now", category="corrected")
    db.set(4, category=None)
    again = model()
    assert counts(await db.job(again).run()) == {"done": 1, "kept": 2, "filled": 2}
    assert asked(again) == ["card now"]
    assert db.categories() == ["card", "mine", "corrected", "refund", "other"]


@pytest.mark.parametrize("theirs", ["mine", "refund"])
async def test_a_value_set_while_its_row_is_in_flight_stays_even_through_a_redo(db, theirs):
    db.fill(tickets(2))

    def racing(text):
        if text == "refund 1":
            db.set(1, category=theirs)
        return category_of(text)

    assert counts(await db.job(model(racing)).run()) == {"done": 1, "filled": 1}
    assert counts(await db.job(model(lambda _: "card"), redo="all").run()) == {"done": 1, "filled": 1}
    assert db.categories() == [theirs, "card"]


async def test_a_correction_made_during_a_redo_stays(db):
    await db.fill(tickets(1)).job(model()).run()
    await db.job(model(lambda _: db.set(1, category="Refund") or "card"), redo="all").run()
    assert db.categories() == ["Refund"]


async def test_a_person_who_puts_our_value_back_still_owns_the_cell(db):
    await db.fill(tickets(1)).job(model()).run()
    db.set(1, category="card")
    await db.job(model()).run()
    db.set(1, category="refund")
    assert counts(await db.job(model(), redo="all").run()) == {"filled": 1}


async def test_another_flows_values_are_not_this_jobs(db):
    await db.fill(tickets(2)).job(flow=echo).run()
    assert counts(await db.job(model(), redo="all").run()) == {"filled": 2}


async def test_deleting_the_runs_does_not_make_the_job_pay_again(db):
    await db.fill(tickets(2)).job(model()).run()
    for info in await ew.runs():
        await ew.delete(info.id)
    assert counts(await db.job(model()).run()) == {"kept": 2}


async def test_where_chooses_the_rows(db):
    await db.fill(tickets(4)).job(model(), where="text LIKE 'refund%' -- a remark").run()
    assert db.categories() == ["refund", None, None, "refund"]


async def test_names_are_quoted_and_values_bound(db):
    table, nasty = '"a ""b""; $1 %s"', "'); DROP TABLE x; -- %s ? $1"
    db.sql(f'CREATE TABLE {table} ("order" TEXT, "Text" TEXT, "it\'s %" TEXT)')
    db.sql(f"INSERT INTO {table} VALUES ('007', 'a', NULL), ('7', 'b', '')")

    @ew.flow
    async def hostile(text: str) -> str:
        return text + nasty

    await db.job(flow=hostile, table='a "b"; $1 %s', key="order", into="it's %").run()
    assert db.sql(f"SELECT * FROM {table} ORDER BY 2") == [("007", "a", f"a{nasty}"), ("7", "b", f"b{nasty}")]


async def test_a_value_that_the_database_refuses_fails_only_its_row(db):
    db.fill(tickets(9), category="TEXT CHECK (category != 'other')")
    report = await db.job(model()).run()
    assert counts(report) == {"done": 6, "failed": 3}
    assert [problem.key for problem in report.problems] == ["2", "5", "8"]
    assert "would not take the result" in report.problems[0].reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "tikets"}, "no table 'tikets'. Its tables are: tickets"),
        ({"table": None}, "name a table with --table"),
        ({"into": "kind"}, "no column 'kind' for the results"),
        ({"key": "number"}, "no column 'number' for the key"),
        ({"into": "text"}, "is the key or an input"),
        ({"where": "nonsense >"}, "Cannot read table tickets"),
        ({"where": "1 = 1); DELETE FROM tickets; SELECT (1"}, "Cannot read table tickets"),
        ({"key": "text", "where": "id = 1"}, "has the key 'same' more than once"),
    ],
)
async def test_a_mistake_is_named_before_any_call(db, options, message):
    never = model()
    with pytest.raises(ew.UsageError, match=message):
        await db.fill([(1, "same"), (2, "same")]).job(never, **options).run()
    assert (never.requests, db.categories()) == ([], [None, None])


async def test_a_table_can_go_to_a_file_and_is_then_left_alone(db, tmp_path):
    db.fill(tickets(2)).set(2, category="mine")
    for _ in range(2):
        await db.job(model(), out=tmp_path / "out.csv").run()
        assert read_csv(tmp_path / "out.csv")[1:] == [["1", "refund 1", "refund"], ["2", "hello 2", "mine"]]
    assert db.categories() == [None, "mine"]


async def test_two_copies_at_once_do_each_row_once(db):
    async def slow(text):
        await asyncio.sleep(0.01)
        return category_of(text)

    shared = model(slow)
    reports = await asyncio.gather(db.fill(tickets(30)).job(shared).run(), db.job(shared).run())
    assert sorted(report.done for report in reports) == [0, 30]
    assert len(shared.requests) == 30


@dataclasses.dataclass
class Verdict:
    tags: list[str]


@pytest.mark.parametrize(
    ("column", "value", "stored"),
    [
        ("jsonb", Verdict(["a"]), {"tags": ["a"]}),
        ("jsonb", "text", "text"),
        ("text[]", ["a,b", "c"], ["a,b", "c"]),
        ("mood", "glad", "glad"),
        ("boolean", False, False),
        ("numeric(4, 1)", 2, 2),
        ("char(5)", "ab", "ab   "),
        ("date", datetime.date(2026, 1, 2), datetime.date(2026, 1, 2)),
        ("varchar(3)", "too long", None),
        ("text", "a\0b", None),
    ],
)
async def test_postgres_columns_of_other_types(postgres_url, column, value, stored):
    db = Database(postgres_url)
    db.sql("CREATE TYPE mood AS ENUM ('glad')")
    db.sql(f"CREATE TABLE tickets (id uuid DEFAULT gen_random_uuid(), text TEXT, category {column})")
    db.sql("INSERT INTO tickets (text) VALUES ('x')")

    @ew.flow
    async def constant(text: str) -> type(value):
        return value

    for redo in (None, "all"):  # the second shows that the job knows its own value, in whatever form it was stored
        assert counts(await db.job(flow=constant, redo=redo).run()) == {"failed" if stored is None else "done": 1}
    assert db.categories() == [stored]


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@[::1/db", "mysql://me:hunter2@localhost/db"])
async def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(ew.UsageError, match="postgresql://") as caught:
        await job(url, table="tickets").run()
    assert "hunter2" not in str(caught.value)


async def test_the_journal_can_be_in_postgres_too(postgres_url, monkeypatch):
    monkeypatch.setenv("EDGEWISE_STORE", postgres_url)
    db = Database(postgres_url).fill(tickets(20))
    assert counts(await db.job(model()).run()) == {"done": 20}
    db.set(1, text="card now")
    db.set(2, category="mine")
    assert counts(await db.job(model()).run()) == {"done": 1, "kept": 18, "filled": 1}
    assert db.categories()[:2] == ["card", "mine"]
