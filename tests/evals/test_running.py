import asyncio
import json

import pytest

import edgewise as ew
from edgewise.evals import Build, Case, Suite, evaluate, record, replay
from tests.evals import shop
from tests.evals.shop import agent, model, obey


def suite(model, cases=6, input="look a; Done", flow=agent, **settings):
    return Suite(
        flow=flow, model=model, cases=[Case(id=n, input=input, output="Done") for n in range(cases)], **settings
    )


async def test_results_record_the_model_the_prompt_and_the_spend(tmp_path):
    report = await evaluate(suite(model(name="test:a"), trials=2), out=tmp_path / "r.jsonl")
    other = await evaluate(suite(model(), flow=ew.Agent(instructions="Be brief.", tools=[shop.look])))
    document = report.to_json()
    assert document["pass_k"] == {"1": 1, "2": 1} and document["models"] == ["test:a"]
    assert document["prompts"] != other.to_json()["prompts"]
    assert document["cost"].keys() >= {"mean", "median", "p95", "p99", "worst"} and document["latency"]["n"] == 12
    rows = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()[1:]]
    assert [(await ew.get_run(row["run"])).usage.usd for row in rows] == [row["usd"] for row in rows]


async def test_trials_run_at_once_up_to_the_limit():
    now, most = 0, 0

    async def slow(request):
        nonlocal now, most
        now += 1
        most = max(most, now)
        await asyncio.sleep(0.05)
        now -= 1
        return "Done"

    await evaluate(suite(model(slow), cases=9), concurrency=3)
    assert most == 3


async def spent():
    return sum([(await ew.get_run(info.id)).usage.usd for info in await ew.runs(limit=1000)])


async def test_the_cap_holds_across_resumes_and_nothing_is_paid_for_twice(tmp_path):
    counted, path = model(), tmp_path / "r.jsonl"
    first = await evaluate(suite(counted, cases=30), max_usd=0.04, out=path)
    assert 0 < first.unfinished < 30 and not first.ok and all(trial.passed for trial in first.trials)
    assert "cap of $0.04" in first.failures[0]
    for cap in (0.04, 0.05):
        assert (await evaluate(suite(counted, cases=30), max_usd=cap, resume=path)).unfinished
        assert cap - 0.02 < await spent() <= cap
    assert (await evaluate(suite(counted, cases=30), resume=path)).ok
    assert len(counted.requests) == 60


async def test_a_flow_that_swallows_the_cap_is_not_scored(tmp_path):
    @ew.flow
    async def careful(text: str) -> str:
        try:
            return await agent(text)
        except ew.LimitExceeded:
            return "Sorry"

    first = await evaluate(suite(model(), flow=careful), max_usd=0.0001, out=tmp_path / "r.jsonl")
    assert first.unfinished == 6
    assert (await evaluate(suite(model(), flow=careful), resume=tmp_path / "r.jsonl")).ok


async def test_an_interrupted_eval_resumes_without_repeating_a_write(tmp_path):
    shop.paid.clear()
    stuck, path = asyncio.Event(), tmp_path / "r.jsonl"

    async def hang(request):
        if len(shop.paid) == 3 and not stuck.is_set():
            stuck.set()
            await asyncio.sleep(60)
        return obey(request)

    cases = suite(model(hang), input="pay a; Done")
    task = asyncio.create_task(evaluate(cases, out=path, concurrency=1))
    await stuck.wait()
    with pytest.raises(ew.RunConflict, match="Another process"):
        await evaluate(cases, resume=path)
    task.cancel()
    await asyncio.wait([task])
    path.write_bytes(path.read_bytes()[:-20])  # as a crash can leave it
    assert (await evaluate(cases, resume=path)).summary.passed == 6 == len(shop.paid)
    assert (await evaluate(cases, resume=path)).ok


def booking(made):
    @ew.tool(undo=lambda: made.append("released"))
    def hold() -> None:
        made.append("held")

    @ew.tool(approval=True)
    def charge() -> None:
        made.append("charged")

    @ew.flow
    async def book() -> None:
        await hold()
        await charge()

    return book


async def test_a_trial_that_ends_waiting_cannot_be_approved_and_undoes_nothing(tmp_path):
    made, path = [], tmp_path / "r.jsonl"
    waits = Suite(flow=booking(made), cases=[Case(id="c", status="waiting", calls=["hold", "charge"])])
    [trial] = (await evaluate(waits, out=path)).trials
    assert trial.passed and await ew.waiting() == []
    with pytest.raises(ew.RunConflict, match="no longer waits"):
        await ew.answer(trial.run, True)
    assert (await ew.resume(trial.run)).status == "cancelled"

    path.write_bytes(path.read_bytes()[:-20])  # as if it had stopped before the score was stored
    assert (await evaluate(waits, resume=path)).trials == [trial]
    _, recording = await record(trial.run, tmp_path / "test_it.py", "app.py:book")
    assert (await replay(waits.flow, recording)).status == "waiting"
    assert made == ["held"]


async def test_a_case_whose_answer_does_not_fit_leaves_no_question():
    with pytest.raises(ew.InvalidAnswer):
        await evaluate(Suite(flow=booking([]), cases=[Case(id="c", answers=["maybe"])]))
    assert await ew.waiting() == []


@pytest.mark.parametrize("setting", ["judge_model", "model"])
async def test_a_resume_notices_another_judge_only_where_one_judges(tmp_path, setting):
    def judged_by(name, **expected):
        judge = model(lambda request: {"reason": "fine", "met": True}, name=name)
        builds = {"clerk": Build(flow=agent, model=model())}
        return Suite(builds=builds, cases=[Case(id="c", input="Done", **expected)], **{setting: judge})

    await evaluate(judged_by("test:a"), out=tmp_path / "plain.jsonl")
    assert (await evaluate(judged_by("test:b"), resume=tmp_path / "plain.jsonl")).ok
    await evaluate(judged_by("test:a", judge="It is polite."), out=tmp_path / "r.jsonl")
    assert (await evaluate(judged_by("test:a", judge="It is polite."), resume=tmp_path / "r.jsonl")).ok
    with pytest.raises(ew.UsageError, match=r"its judge.*has changed"):
        await evaluate(judged_by("test:b", judge="It is polite."), resume=tmp_path / "r.jsonl")


async def test_a_provider_fault_is_not_a_failed_trial(tmp_path):
    down = model(lambda request: ew.Unavailable("It is down.", retryable=False))
    report = await evaluate(suite(down, cases=40), out=tmp_path / "r.jsonl")
    assert (report.trials, report.unfinished) == ([], 40) and "It is down" in report.stopped
    assert len(down.requests) < 20
    assert (await evaluate(suite(model(), cases=40), resume=tmp_path / "r.jsonl")).ok


async def test_a_missing_model_or_a_bad_key_stops_at_once():
    with pytest.raises(ew.UsageError, match="No model is named"):
        await evaluate(suite(None, flow=ew.Agent()))
    with pytest.raises(ew.AccessDenied):
        await evaluate(suite(model(lambda request: ew.AccessDenied("Bad key."))))


async def test_results_are_neither_overwritten_nor_mixed(tmp_path):
    path = tmp_path / "r.jsonl"
    await evaluate(suite(model()), out=path)
    with pytest.raises(ew.UsageError, match="exists"):
        await evaluate(suite(model()), out=path)
    for changed in (suite(model(name="test:other")), suite(model(), input="Done")):
        with pytest.raises(ew.UsageError, match="has changed"):
            await evaluate(changed, resume=path)
    assert len((await evaluate(suite(model(), trials=2), resume=path)).trials) == 12


async def test_a_longer_path_to_the_same_answer_is_a_regression(tmp_path):
    path = tmp_path / "baseline.jsonl"
    await evaluate(suite(model(), trials=2), out=path)
    assert (await evaluate(suite(model(), trials=2), baseline=path)).ok
    longer = await evaluate(suite(model(), input="look a; look b; Done", trials=2), baseline=path)
    assert longer.pass_k[1] == 1
    with pytest.raises(AssertionError, match="model calls per right answer went from 2 to 3"):
        longer.assert_ok()
    assert (await evaluate(suite(model(), input="Done", trials=2), baseline=path)).ok


async def test_assert_ok_names_the_case():
    with pytest.raises(AssertionError, match='0: passed 0 of 1; output: expected "Done", got "No"'):
        (await evaluate(suite(model(), input="No"))).assert_ok()
