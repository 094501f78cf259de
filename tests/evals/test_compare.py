import re

import pytest

import edgewise as ew
from edgewise.evals import Build, Case, Comparison, Suite, Trial, compare, compare_recorded, write_html
from edgewise.testing import call
from tests.evals.shop import agent, look, model, pay


def side(build, usd, foreseen, unforeseen, answered=False):
    """Each case's verdict is a digit."""
    marks = [(False, mark) for mark in foreseen] + [(True, mark) for mark in unforeseen]
    return [
        Trial(
            build=build,
            case=str(n),
            trial=1,
            passed=mark == "1",
            answered=answered or mark == "1",
            usd=usd,
            unforeseen=kind,
        )
        for n, (kind, mark) in enumerate(marks)
    ]


def test_an_agent_at_four_times_the_cost_pays_above_three_quarters():
    found = Comparison("t", {"chain": side("chain", 1, "1" * 8, "0" * 8), "agent": side("agent", 4, "1" * 8, "1" * 8)})
    [crossing], [contrast] = found.crossovers, found.contrasts
    assert (crossing.share, crossing.until, crossing.found) == (pytest.approx(0.75), 1, 1)
    assert (contrast.wins, contrast.losses, contrast.p, contrast.break_even) == (8, 0, 2 / 256, 6)
    assert found.standings["chain"].no_answer == [str(n) for n in range(8, 16)]
    fallback, routed = found.handovers
    assert (fallback.share, fallback.standing.per_right, routed.standing.per_right) == (0.5, 3, 2.5)


def test_a_silent_wrong_answer_is_not_handed_over():
    found = Comparison("t", {"code": side("code", 0, "11", "00", answered=True), "agent": side("agent", 1, "11", "11")})
    assert found.standings["code"].wrong == ["2", "3"]
    assert found.handovers[0].standing.summary.pass_k[1].value == 0.5


def test_free_code_has_no_crossover_until_a_miss_costs_something():
    trials = {"code": side("code", 0, "1111", "0000"), "agent": side("agent", 1, "1111", "1111")}
    assert Comparison("t", trials).crossovers[0].share is None
    assert Comparison("t", trials, miss_usd=4).crossovers[0].share == pytest.approx(0.2)


@ew.flow
async def code(text: str) -> str:
    return {"Done": "Done", "look a; Done": "unknown"}[text]


CASES = [Case(id=n, input=text, output="Done") for n, text in enumerate(["Done", "look a; Done", "look b; Done"])]


async def test_builds_on_the_same_cases(tmp_path):
    builds = {"code": Build(flow=code, declines=lambda text: text == "unknown"), "agent": agent}
    found = await compare(Suite(builds=builds, cases=CASES, trials=2), out=tmp_path / "r.jsonl")
    document = found.to_json()
    assert document["builds"]["code"]["cannot_handle"] == {"no_answer": ["1", "2"], "wrong": []}
    assert document["code_first"][0]["standing"]["pass_k"]["1"] == 1
    assert document["unforeseen"] == {"labelled": False, "cases": ["1", "2"]}
    again = await compare_recorded(results=[tmp_path / "r.jsonl"], price=ew.Price(20, 20))
    assert again.standings["agent"].cost == pytest.approx(2 * found.standings["agent"].cost)


async def test_models():
    found = await compare(
        Suite(flow=agent, cases=CASES), models=[model(name="a:good"), model(lambda _: "No", name="a:bad")]
    )
    assert {name: each.summary.passed for name, each in found.standings.items()} == {"a:good": 3, "a:bad": 0}
    assert found.standings["a:bad"].per_right is None


async def test_dropping_each_rule_shows_which_earn_their_place():
    def lazy(request):
        last = request.messages[-1]
        return call(look, order="a") if "Call look" in last.text else "Sure" if last.role == "tool" else "Guess"

    @ew.flow
    async def desk(text: str) -> str:
        rules = [ew.rules.must_call(look), ew.rules.at_most(look, 3)]
        return await ew.Agent(tools=[look, pay], rules=rules)(text)

    cases = [Case(id=n, input="?", output="Sure") for n in range(8)]
    found = await compare(Suite(flow=desk, cases=cases, model=model(lazy)), drop_rules=True)
    verdicts = {each.rule: each.verdict for each in found.rules}
    assert verdicts == {"must_call(look)": "earns its place", "at_most(look, 3)": "never refused"}
    assert await desk.using(model=model(lazy))("?") == "Sure"


async def test_the_page_stands_alone_and_shows_text_as_text(tmp_path):
    hostile = "<script>alert(1)</script>"
    cases = [*CASES, Case(id=hostile, input=hostile, output="Done")]
    found = await compare(Suite(name=hostile, builds={hostile: code, "agent": agent}, cases=cases, trials=2))
    write_html(found, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<svg") == 4 and "&lt;script&gt;" in page
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
