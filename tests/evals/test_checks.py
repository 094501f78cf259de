import pytest
from pydantic import BaseModel

import edgewise as ew
from edgewise.evals import Called, Case, Expect, Suite, evaluate
from tests.evals.shop import agent, look, model, pay


async def problems(input, flow=agent, **expected):
    report = await evaluate(Suite(flow=flow, cases=[Case(id="c", input=input, **expected)]))
    return [f"{each.kind}: {each.text}" for each in report.trials[0].problems]


RUN = "look a; look b; pay b; Paid $49, as kb-7 says"


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        ({"output": "Paid $49, as kb-7 says"}, {"output": "Paid"}, 'output: expected "Paid"'),
        ({"contains": ["PAID", 49]}, {"contains": "refund"}, '"refund" is not in'),
        ({"excludes": "sorry"}, {"excludes": "paid"}, '"paid" is in'),
        ({"matches": r"\$\d+"}, {"matches": r"^\d"}, "nothing matches"),
        ({"cites": "kb-7"}, {"cites": "kb"}, "does not cite"),
        ({"cites": "kb-7"}, {"cites": "says"}, "which no tool returned"),
        ({"calls": [pay, look]}, {"calls": [look, look, look]}, "did not call look"),
        (
            {"calls": ["look", Called(tool=look, args={"order": "a"})]},
            {"calls": Called(tool=pay, args={"order": "a"})},
            'were {"order":"b"}',
        ),
        ({"calls": [look, pay], "order": "in_order"}, {"calls": [pay, look], "order": "in_order"}, "expected in order"),
        ({"calls": [look, look, pay], "order": "exact"}, {"calls": [look, pay], "order": "exact"}, "expected exactly"),
        ({"forbidden": Called(tool=pay, args={"order": "a"})}, {"forbidden": pay}, "forbidden"),
        ({"max_calls": 4}, {"max_calls": 3}, "max_calls is 3, and the run took 4"),
        ({"max_tool_calls": 3}, {"max_tool_calls": 2}, "max_tool_calls"),
        ({"max_tokens": 9000}, {"max_tokens": 10}, "max_tokens"),
        ({"max_usd": 1}, {"max_usd": 0.0001}, "max_usd"),
        ({"rules": ew.rules.after(pay, look)}, {"rules": ew.rules.after(look, pay)}, "rule: after(look, pay)"),
        (
            {"rules": ew.rules.sourced(pay, "order", from_=look, field="id")},
            {"rules": ew.rules.must_call("void")},
            "Call void",
        ),
        ({"check": lambda text: "49" in text}, {"check": lambda text, run: len(run.calls) == 1}, "is false"),
        ({"status": "done"}, {"status": "waiting"}, "the run is done, not waiting"),
    ],
)
async def test_each_expectation_can_pass_and_fail(good, bad, said):
    assert await problems(RUN, **good) == []
    [problem] = await problems(RUN, **bad)
    assert said in problem


async def test_a_call_that_failed_is_not_the_call_that_was_expected():
    assert "(failed)" in (await problems("look missing; Done", calls=look))[0]
    assert await problems("look missing; Done", calls=Called(tool=look, fails=True)) == []


async def test_text_that_looks_the_same_is_the_same():
    assert await problems("Cafe\u0301\xa049", output="Café 49", contains="CAFÉ 4") == []


async def test_an_agent_is_not_sent_a_missing_input():
    assert "has no input" in (await problems(None))[0]


async def test_approvals():
    assert await problems("void a; Done") == ["status: the run is waiting, not done"]
    assert await problems("void a; Done", status="waiting", calls=Called(tool="void", args={"order": "a"})) == []
    assert await problems("void a; void b; Done", approve=True, calls=["void", "void"]) == []
    assert await problems("void a; Done", approve=False, calls="void") == ["path: did not call void"]
    assert await problems("void a; Done", approve=False, forbidden="void") == ["path: called void, which is forbidden"]


async def test_reviews_are_answered_in_turn():
    @ew.flow
    async def twice() -> int:
        return 10 * await ew.review("tens", output=int) + await ew.review("ones", output=int)

    assert await problems(None, twice, answers=[4, 2], output=42) == []
    assert await problems(None, twice, answers=[4]) == ["status: the run is waiting, not done"]


class Total(BaseModel):
    amount: float
    paid: bool


@ew.flow
async def total(a: float, b: float) -> Total:
    return Total(amount=a / b, paid=True)


async def test_typed_outputs_match_by_the_fields_that_are_named():
    assert await problems({"a": 0.3, "b": 0.1}, total, output={"amount": 3}) == []
    assert await problems([1, 2], total, output=Total(amount=0.5, paid=True), check=lambda t: t.paid) == []
    assert await problems([1, 2], total, output={"paid": 1})
    assert await problems([1, 2], total, output=None)


async def test_a_crash_or_a_rejected_input_fails_the_trial_and_can_be_expected():
    assert "ZeroDivisionError" in (await problems([1, 0], total))[0]
    assert await problems([1, 0], total, status="failed", contains="ZeroDivision") == []
    assert "Invalid arguments" in (await problems(["x", 1], total))[0]
    assert await problems(["x", 1], total, status="failed", contains="Invalid arguments") == []


async def test_an_unknown_price_does_not_pass_a_dollar_check():
    unpriced = agent.using(model=ew.Model("test:x", provider=model()._custom))
    assert "cannot be checked" in (await problems("Done", unpriced, max_usd=1))[0]


async def test_a_bug_in_a_check_stops_the_eval():
    with pytest.raises(ew.UsageError, match="raised AttributeError"):
        await problems("Done", check=lambda text: text.nothing)


async def test_a_judge_is_marked_and_only_sees_runs_that_pass_the_rest():
    judge = model(lambda request: {"reason": "curt", "met": "please" in request.messages[0].text})
    cases = [Case(id=text, input=text, excludes="!") for text in ("please", "no", "no!")]
    report = await evaluate(Suite(flow=agent, cases=cases, expect=Expect(judge="It is polite."), judge_model=judge))
    assert [(trial.passed, trial.judged) for trial in report.trials] == [(True, True), (False, True), (False, False)]
    assert report.summary.cases[1].problems == ["model judge: curt"]
    assert len(judge.requests) == 2 and report.summary.judge_usd > 0


@pytest.mark.parametrize("fields", [{"forbiden": "pay"}, {"max_calls": -1}, {"matches": "("}, {"rules": ["after"]}])
def test_a_mistake_in_a_case_is_refused(fields):
    with pytest.raises(ew.UsageError, match=f"Case 'c' is not valid: {next(iter(fields))}"):
        Case(id="c", **fields)
