import asyncio
from typing import Literal

import pytest

import edgewise as ew
from edgewise.batch.pace import FIRST, MOST, Pace
from edgewise.testing import FunctionModel, call
from tests.batch.kit import Category, asked, category_of, classify, counts, job, model, read_csv, tickets, write_csv

PRICE = ew.Price(input=10, output=20)


@pytest.fixture
def rows(tmp_path):
    return lambda count: write_csv(tmp_path / "in.csv", tickets(count))


def results(path):
    return [row[2] for row in read_csv(path)[1:]]


def edited(instructions="Classify.", prompt="{}", output=Category):
    """`classify`, after an edit to its source."""

    async def classify_(text: str) -> output:
        return await ew.ask(prompt.format(text), output=output, instructions=instructions)

    flow = ew.flow(classify_)
    flow.name, flow.entry = classify.name, classify.entry
    return flow


async def test_a_category_that_does_not_exist_is_repaired_or_fails_its_row_alone(rows):
    def respond(request):
        text = request.messages[0].text
        return (
            "twelfth" if text == "hello 2" or (text == "card 3" and len(request.messages) == 1) else category_of(text)
        )

    source = rows(4)
    report = await job(source, FunctionModel(respond)).run()
    assert (counts(report), results(source)) == ({"done": 3, "failed": 1}, ["refund", "", "card", "refund"])
    [problem] = report.problems
    assert (problem.key, type((await ew.get_run(problem.run)).error)) == ("2", ew.InvalidOutput)

    again = model()
    report = await job(source, again).run()
    assert (counts(report), asked(again), report.usage.calls) == ({"done": 1, "kept": 3}, ["hello 2"], 1)


async def test_cells_that_do_not_fit_the_flow_fail_their_row_at_no_cost(tmp_path):
    @ew.flow
    async def double(n: int) -> int:
        return 2 * n

    report = await job(write_csv(tmp_path / "in.csv", [(1, 4), (2, "four"), (3, "")], ("id", "n")), flow=double).run()
    assert results(tmp_path / "in.csv") == ["8", "", ""]
    assert ["valid integer" in report.problems[0].reason, "no input" in report.problems[1].reason] == [True, True]


async def test_only_and_limit_choose_the_rows_to_run(rows):
    source, seen = rows(6), model()
    assert counts(await job(source, seen, only=[5]).run()) == {"done": 1, "unfinished": 5}
    assert counts(await job(source, seen, limit=2).run()) == {"done": 2, "kept": 1, "unfinished": 3}
    assert asked(seen) == ["hello 5", "refund 1", "hello 2"]
    with pytest.raises(ew.UsageError, match="no row with the key '9'"):
        await job(source, seen, only=["9"]).run()


@pytest.mark.parametrize(
    ("flow", "name"),
    [(edited("Sort."), "test:function"), (edited(prompt="Ticket: {}"), "test:function"), (classify, "test:other")],
    ids=["instructions", "prompt", "model"],
)
async def test_results_of_another_prompt_or_model_are_kept_and_flagged_until_a_redo(rows, flow, name):
    source, new = rows(3), model(lambda _: "other", name=name)
    await job(source, model()).run()
    assert counts(await job(source, model(), flow=edited()).run()) == {"kept": 3}
    assert counts(await job(source, new, flow=flow).run()) == {"kept": 3, "stale": 3}
    assert (new.requests, results(source)) == ([], ["refund", "other", "card"])

    assert counts(await job(source, new, flow=flow, redo="stale", limit=1).run()) == {"done": 1, "kept": 2, "stale": 2}
    assert counts(await job(source, new, flow=flow, redo="stale").run()) == {"done": 2, "kept": 1}
    assert counts(await job(source, new, flow=flow).run()) == {"kept": 3}
    assert (len(new.requests), results(source)) == (3, ["other"] * 3)


async def test_a_kept_result_that_is_no_longer_a_category_is_not_written(rows, tmp_path):
    await job(rows(1), model(), out=tmp_path / "first.csv").run()
    report = await job(rows(1), model(), flow=edited(output=Literal["card"]), out=tmp_path / "second.csv").run()
    assert "--redo" in report.problems[0].reason
    assert results(tmp_path / "second.csv") == [""]


async def test_checking_kept_rows_runs_no_tool_and_finds_no_change_in_a_flow_of_many_steps(rows):
    ran = []

    @ew.tool
    async def note(text: str) -> int:
        ran.append(text)
        return len(text)

    agent = ew.Agent(tools=[note])

    @ew.flow
    async def busy(text: str) -> str:
        sizes = await ew.map(note, text.split(), max_items=5)
        [said, when] = await ew.gather(agent(text), ew.now())
        return f"{sizes} {said} {when}"

    talker = FunctionModel(lambda request: "done" if request.messages[1:] else call(note, text="x"))
    source = rows(2)
    assert (await job(source, talker, flow=busy).estimate()).expected_usd is None
    assert ran == []
    await job(source, talker, flow=busy).run()
    assert counts(await job(source, talker, flow=busy).run()) == {"kept": 2}
    assert (len(ran), len(talker.requests)) == (6, 4)


async def test_a_row_that_waits_for_a_person_is_listed_and_filled_once_answered(rows):
    @ew.flow
    async def careful(text: str) -> str:
        return await ew.review(text, output=str) if "hello" in text else "fine"

    source = rows(3)
    for _ in range(2):
        [problem] = (await job(source, flow=careful, redo="stale").run()).problems
    await ew.answer(problem.questions[0], "seen", resume=False)
    assert counts(await job(source, flow=careful).run()) == {"done": 1, "kept": 2}
    assert results(source) == ["fine", "seen", "fine"]


@pytest.mark.parametrize(
    "fault", [ew.AccessDenied("bad key"), ew.RateLimited("daily quota", retry_after=3600.0), ew.UsageError("no model")]
)
async def test_a_fault_that_will_hit_every_row_stops_the_job_at_once(rows, fault):
    source, broken = rows(200), model(lambda _: type(fault)(str(fault), **vars(fault)))
    report = await job(source, broken).run()
    assert str(fault) in report.stopped
    assert len(broken.requests) <= FIRST
    assert counts(await job(source, model()).run()) == {"done": 200}


async def test_an_outage_stops_the_job_and_keeps_what_was_done(rows, monkeypatch):
    monkeypatch.setattr("edgewise.runtime.gate.model_call.backoff", lambda *_: None)
    source = rows(200)
    failing = model(lambda text: "card" if int(text.split()[1]) <= 20 else ew.Unavailable("down"))
    report = await job(source, failing, concurrency=4).run()
    assert (report.done, report.fault) == (20, "Unavailable")
    assert report.unfinished > 150
    assert results(source)[:21] == ["card"] * 20 + [""]


async def test_rows_that_always_fail_never_keep_the_job_from_the_others(rows, monkeypatch):
    monkeypatch.setattr("edgewise.batch.runner.HOPELESS", 5)
    source = rows(12)
    picky = model(lambda text: "card" if int(text.split()[1]) > 6 else "twelfth")
    assert "first 5 rows all failed" in (await job(source, picky, concurrency=1).run()).stopped
    report = await job(source, picky, concurrency=1).run()
    assert (counts(report), report.stopped) == ({"done": 6, "failed": 6}, None)


async def test_a_spell_of_rate_limits_fails_no_row(rows):
    refusals = iter(range(14))  # more than the core's own retries

    def respond(text):
        if text == "card 12" and next(refusals, None) is not None:
            return ew.RateLimited("slow down", retry_after=0.001)
        return category_of(text)

    assert counts(await job(rows(20), model(respond)).run()) == {"done": 20}


async def test_max_usd_holds_across_rows_and_the_next_run_goes_on(rows):
    async def slow(text):
        await asyncio.sleep(0.001)
        return category_of(text)

    source, priced = rows(100), model(slow, price=PRICE)
    first = await job(source, priced, max_usd=0.03).run()
    assert 0.02 < first.usage.usd <= 0.03
    assert (first.fault, first.failed, first.done + first.unfinished) == ("LimitExceeded", 0, 100)
    second = await job(source, priced).run()
    assert (second.kept, second.done, len(priced.requests)) == (first.done, first.unfinished, 100)


async def test_a_dry_run_spends_and_writes_nothing_and_its_bills_bracket_the_real_one(rows):
    source, priced = rows(30), model(price=PRICE)
    before = source.read_bytes()
    guess = await job(source, priced).estimate()
    assert (guess.rows, guess.to_run, priced.requests, await ew.runs()) == (30, 30, [], [])
    assert source.read_bytes() == before

    spent = (await job(source, priced, limit=10).run()).usage.usd
    learned = await job(source, priced).estimate()
    rest = (await job(source, priced).run()).usage.usd
    assert guess.expected_usd == pytest.approx(spent + rest, rel=0.25)
    assert (learned.to_run, learned.expected_usd) == (20, pytest.approx(rest, rel=0.05))
    assert guess.worst_usd > spent + rest


async def test_the_worst_bill_is_the_tightest_bound(rows):
    capped = classify.using(limits=ew.Limits(usd=0.01))
    assert (await job(rows(5), model(price=PRICE), flow=capped).estimate()).worst_usd == 0.05
    assert (await job(rows(5), model(price=PRICE), flow=capped, max_usd=0.02).estimate()).worst_usd == 0.02
    unpriced = await job(rows(5), model(price=None)).estimate()
    assert (unpriced.expected_usd, unpriced.worst_usd) == (None, None)


async def test_cancelling_writes_what_is_done_and_lets_a_write_finish(rows):
    writing, written = asyncio.Event(), []

    @ew.tool
    async def send(text: str) -> None:
        if text == "card 3":
            writing.set()
            await asyncio.sleep(0.2)
        written.append(text)

    @ew.flow
    async def notify(text: str) -> str:
        await send(text)
        return await ew.ask(text)

    source = rows(5)
    task = asyncio.create_task(job(source, model(), flow=notify, concurrency=1).run())
    await writing.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert results(source) == ["refund", "other", "", "", ""]
    assert counts(await job(source, model(), flow=notify).run()) == {"done": 3, "kept": 2}
    assert len(written) == 5


async def test_jobs_with_different_outputs_share_their_rows(rows, tmp_path):
    async def slow(text):
        await asyncio.sleep(0.02)
        return category_of(text)

    source, shared = rows(20), model(slow)
    reports = await asyncio.gather(*(job(source, shared, out=tmp_path / name).run() for name in ("a.csv", "b.csv")))
    assert len(shared.requests) == sum(report.usage.calls for report in reports) == 20
    assert all(results(tmp_path / "a.csv"))
    assert results(tmp_path / "a.csv") == results(tmp_path / "b.csv")


@pytest.mark.parametrize(("concurrency", "most"), [(3, 3), (None, MOST)])
async def test_concurrency_rises_to_its_cap_and_no_further(rows, concurrency, most):
    flying = peak = 0

    async def respond(text):
        nonlocal flying, peak
        flying += 1
        peak = max(peak, flying)
        await asyncio.sleep(0.002 * most)
        flying -= 1
        return "card"

    await job(rows(4 * most), model(respond), concurrency=concurrency).run()
    assert most / 2 < peak <= most


def test_the_pace_falls_when_the_provider_pushes_back_or_queues():
    pace = Pace(64)
    pace.pushed_back()
    pace.pushed_back()
    assert pace.width == 32
    for seconds in [2] * 5 + [60] * 50:
        pace.finished(seconds)
    assert pace.width == FIRST


@pytest.mark.parametrize(
    "wrong",
    [{"concurrency": 0}, {"max_usd": float("nan")}, {"limit": -1}, {"only": "12"}, {"redo": True}, {"key": " "}],
)
def test_a_setting_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(ew.UsageError, match=next(iter(wrong)).replace("_", "-")):
        job("in.csv", **wrong)
