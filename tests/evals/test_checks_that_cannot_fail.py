"""A mistake in a suite must never read as a pass."""

# ruff: noqa: RET503 (functions that end without a return are what is tested)

import re
from pathlib import Path

import pytest

import edgewise as ew
from edgewise.evals import Called, Case, Expect, Suite, compare, compare_recorded, evaluate, score_traces
from edgewise.runtime.tool import ToolSource
from tests.evals import shop
from tests.evals.shop import agent, look, model, pay
from tests.evals.traces import trace


def suite(flow=agent, tools=(), **expected):
    return Suite(flow=flow, tools=tools, cases=[Case(id="c", input="pay a; Done", **expected)])


MISSPELT = [
    ({"forbidden": "pya"}, "Did you mean pay"),
    ({"forbidden": "Pay"}, "Did you mean pay"),
    ({"rules": ew.rules.after("payy", look)}, "Did you mean pay"),
    ({"rules": ew.rules.at_most("payy", 0)}, "Did you mean pay"),
    ({"rules": ew.rules.require(lambda calls: False, "No", before="payy")}, "Did you mean pay"),
    ({"rules": ew.rules.sourced(pay, "ordr", from_=look)}, "argument ordr of pay.* order"),
    ({"forbidden": Called(tool=pay, args={"ordre": "a"})}, "argument ordre of pay.* order"),
]


@pytest.mark.parametrize(("expected", "said"), [*MISSPELT, ({"forbidden": "charge"}, "It has look, pay, void")])
async def test_a_misspelt_name_is_refused_before_anything_runs(expected, said):
    with pytest.raises(ew.UsageError, match=said):
        await evaluate(suite(**expected))
    with pytest.raises(ew.UsageError, match=said):
        await compare(suite(**expected), drop_rules=True)
    assert await ew.runs() == []


@pytest.mark.parametrize(("expected", "said"), MISSPELT)
async def test_a_misspelt_name_is_refused_for_traces(tmp_path, expected, said):
    (path := tmp_path / "t.jsonl").write_text(trace("c", None, ("pay", "paid")))
    with pytest.raises(ew.UsageError, match=said):
        await score_traces(path, suite(None, **expected))


class Desk:
    @ew.tool(name="desk.close")
    def close(self, order: str) -> None: ...


class Server(ToolSource):
    async def load(self):
        return [ew.tool(name="served")(lambda: "ok")]


@ew.flow
async def chain(text: str) -> str:
    def nested() -> None: ...

    return await ew.Agent(tools=[nested, shop.pay], model=model())(text)


@pytest.mark.parametrize("name", ["void", "nested", "desk.close"])
async def test_a_tool_that_the_build_never_calls_can_be_forbidden(name):
    assert (await evaluate(suite(chain, forbidden=name))).ok


async def test_a_renamed_tool_goes_by_its_name():
    with pytest.raises(ew.UsageError, match="no such tool"):
        await evaluate(suite(chain, forbidden="close"))


async def test_a_server_is_asked_for_its_tools_and_the_suite_can_name_more():
    served = ew.Agent(tools=[pay, Server()], model=model())
    assert (await evaluate(suite(served, forbidden="served"))).ok
    assert (await evaluate(suite(tools="pays", forbidden="pays"))).ok


async def test_a_tool_that_no_trace_calls_passes_and_is_pointed_out(tmp_path):
    (path := tmp_path / "t.jsonl").write_text(trace("c", None, ("pay", "paid")))
    report = await score_traces(path, suite(None, tools="pays", forbidden=["pays", "void"]))
    assert report.ok and report.to_json()["never_called"] == ["void"]
    assert (await score_traces(path, suite(forbidden="void"))).never_called == []


async def test_a_case_with_no_run_in_a_trace_file_is_reported(tmp_path):
    paths = [tmp_path / "old.jsonl", tmp_path / "new.jsonl"]
    for path in paths:
        path.write_text(trace("a", True))
    both = Suite(cases=[Case(id="a"), Case(id="b")])
    assert (await score_traces(paths[0], both)).failures == ["The file has no run of 1 of the suite's cases: b."]
    assert (await compare_recorded(traces=paths, suite=both)).left_out == 1


def test_a_trace_that_breaks_the_suite_fails_the_command(cli):
    Path("t.jsonl").write_text(trace("a", True, ("pay", "paid")))
    Path("s.yaml").write_text("expect: {forbidden: [pay, void]}")
    ran = cli("eval", "s.yaml", "--traces", "t.jsonl")
    assert ran.code == 1 and "No run calls void" in ran.out
    assert cli("eval", "s.yaml", "--traces", "t.jsonl", "--min-pass", "0").code == 0


async def test_calls_in_another_format_are_not_overlooked(tmp_path):
    said = '{"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "pay", "input": {}}]}'
    (path := tmp_path / "t.jsonl").write_text(f'{{"case": "c", "messages": [{said}]}}')
    with pytest.raises(ew.UsageError, match="line 1: A call must be in `tool_calls`"):
        await score_traces(path, Suite(expect=Expect(forbidden="pay")))


@pytest.mark.parametrize("name", ["s.json", "s.jsonl"])
def test_a_repeated_key_in_json_is_refused(cli, name):
    case = '{"input": "a", "forbidden": "pay", "forbidden": "void"}'
    Path(name).write_text(case if name.endswith("l") else f"[{case}]")
    assert "'forbidden' is given twice" in cli("eval", name).err


PAID = re.compile("paid")


def falls_off(text):
    if text.startswith("Paid"):
        return True


def forgets(text):
    text == "Paid"  # noqa: B015


@pytest.mark.parametrize(
    "check",
    [
        lambda text: re.search("paid", text),
        lambda text: PAID.match(text),
        PAID.search,
        falls_off,
        forgets,
    ],
)
def test_a_check_that_says_no_with_none_is_refused(check):
    with pytest.raises(ew.UsageError, match="can never fail"):
        Case(id="c", check=check)


def asserts(text):
    assert text == "Done"


def delegates(text):
    if text:
        asserts(text)
        return True


def complains(text):
    if text != "Done":
        return "It is not done."


@pytest.mark.parametrize("check", [asserts, delegates, complains, lambda text: bool(re.search("Done", text))])
async def test_none_is_no_complaint_as_for_an_agent(check):
    cases = [Case(id=text, input=text, check=check) for text in ("Done", "No")]
    assert [trial.passed for trial in (await evaluate(Suite(flow=agent, cases=cases))).trials] == [True, False]


@pytest.mark.parametrize("verdict", [["wrong total"], [], 0, PAID.search("paid")])
async def test_a_verdict_that_could_mean_either_is_refused(verdict):
    with pytest.raises(ew.UsageError, match="could mean either"):
        await evaluate(suite(check=lambda text: verdict))
