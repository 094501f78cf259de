"""The command, on trace files and on the journal."""

import json
import re
import runpy
import subprocess
import sys

import pytest

import edgewise as ew
from edgewise.evals import Case, Suite, evaluate
from edgewise.evals.shrink import shrink
from edgewise.runtime.driving.loading import load
from edgewise.testing import FunctionModel, call
from tests.shrink.traces import desk, library, line, write


def run(*args):
    command = [sys.executable, "-m", "edgewise", "shrink", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


@ew.tool(effect="read", name="members.profile")
async def profile(id: str) -> dict:
    return {"loans": [f"L{id[2:]}{n}" for n in range(1 + int(id[-1]) % 3)]}


@ew.tool(effect="read")
async def loan(ref: str) -> dict:
    return {"due": ref[::-1]}


@ew.tool
async def get_receipt(id: str) -> str:
    return "printed"


def clerk(request):
    """Makes whichever of its routine calls it has not seen, and then answers from the results."""
    id = re.findall(r"M-\d+", "".join(m.text for m in request.messages if m.role == "user"))[-1]
    calls = [each for message in request.messages for each in message.calls]
    texts = [message.text for message in request.messages if message.role == "tool"]
    results = {(c.name, *json.loads(c.arguments).values()): text for c, text in zip(calls, texts, strict=True)}
    if ("members_profile", id) not in results:
        return call("members_profile", id=id)
    refs = json.loads(results["members_profile", id])["loans"]
    if missing := [ref for ref in refs if ("loan", ref) not in results]:
        return call(loan, ref=missing[0])
    return " ".join(results["loan", r] for r in refs) if ("get_receipt", id) in results else call(get_receipt, id=id)


def agent(**settings):
    return ew.Agent(tools=[profile, loan, get_receipt], model=FunctionModel(clerk), **settings)


async def test_record_shrink_and_put_the_file_in(tmp_path):
    for number in range(1000, 1020):
        await agent()(f"I am M-{number}.")
    held_out = [f"I am M-{number}." for number in range(2000, 2010)]
    before = [await agent().run(prompt) for prompt in held_out]
    report = json.loads(run("--out", tmp_path / "ahead.py", "--json").stdout)
    effects = {tool["name"]: tool["effect"] for tool in report["tools"]}
    assert effects == {"get_receipt": "write", "loan": "read", "members_profile": "read"}
    assert report["model_calls"] - report["model_calls_saved"] == 2 * report["test_runs"]

    shrunk = agent(prefetch=runpy.run_path(tmp_path / "ahead.py")["prefetch"])
    after = [await shrunk.run(prompt) for prompt in held_out]
    assert [each.output for each in after] == [each.output for each in before]
    assert [each.usage.tool_calls for each in after] == [each.usage.tool_calls for each in before]
    assert {each.usage.calls for each in after} == {2}
    assert "10 runs in which code already read ahead were left out." in (await shrink()).notes
    with pytest.raises(ew.UsageError, match="declared a write"):
        await shrink(reads=["get_receipt"])


async def test_runs_that_the_model_never_answered_say_nothing_of_the_agent():
    down = FunctionModel(lambda _: ew.Unavailable("It is down.", retryable=False))
    for number in range(4):
        await agent().using(model=down).run(f"I am M-{number}.")
    with pytest.raises(ew.UsageError, match="no finished run"):
        await shrink()
    for number in range(4, 8):
        await agent()(f"I am M-{number}.")
    report = await shrink()
    assert (report.train_runs, report.test_runs) == (2, 2)


async def test_a_conversations_history_is_not_counted_again():
    calls = 0
    for number in range(8):
        for turn in range(2):
            calls += (await agent().run(f"I am M-1{number}{turn}0.", conversation=str(number))).usage.calls
    report = await shrink()
    assert (report.train_runs, report.test_runs, report.model_calls) == (8, 8, calls / 2)


async def test_several_agents_must_be_told_apart():
    @ew.flow
    async def both(id: str) -> str:
        return await agent(name="first")(id) + await agent(name="second")(id) + await ew.ask(id, model=answering)

    answering = FunctionModel(lambda _: "ok")
    with pytest.raises(ew.UsageError, match="no finished run"):
        await shrink()
    for number in range(6):
        await both(f"M-{number}")
    with pytest.raises(ew.UsageError, match=r"--agent first +\(6 runs\)"):
        await shrink()
    assert (await shrink(agent="second")).model_calls_saved > 0


async def test_eval_trials_are_not_traffic():
    async def runs_read(**settings):
        report = await shrink(**settings)
        return report.train_runs + report.test_runs

    suite = Suite(flow=agent(), cases=[Case(id=number, input=f"I am M-{number}.") for number in range(6)])
    await evaluate(suite)
    with pytest.raises(ew.UsageError, match="only with --eval-trials"):
        await shrink()
    for number in range(4):
        await agent().using(id=f"eval-{number}")(f"I am M-{number}.")
    await evaluate(suite)
    assert (await runs_read(), await runs_read(limit=3), await runs_read(eval_trials=True)) == (4, 3, 12)


DESK = """
import edgewise as ew
from tests.shrink.test_command import agent

helper, other = agent(instructions="Help with {0}."), agent(instructions="Check {0}.")

@ew.flow
async def handle(id: str) -> str:
    return await helper(id)
"""


async def test_a_flow_or_an_agent_is_named_by_its_file(tmp_path, monkeypatch):
    async def runs_read(flow):
        report = await shrink(flow=f"{tmp_path}/{flow}")
        return report.train_runs + report.test_runs

    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("loans", "fines"):
        (tmp_path / f"{name}.py").write_text(DESK.format(name))
    as_a_script = runpy.run_path(str(tmp_path / "loans.py"))
    for number in range(2):
        for name in ("helper", "other"):
            await as_a_script[name](f"M-{number}")
    for number in range(4):
        await load(f"{tmp_path}/loans.py:handle")(f"M-{number}")
    assert (await runs_read("loans.py:handle"), await runs_read("loans.py:helper")) == (4, 6)
    with pytest.raises(ew.UsageError, match="no finished run"):
        await runs_read("fines.py:handle")
    with pytest.raises(ew.UsageError, match="has no flow called handel"):
        await runs_read("loans.py:handel")


def test_the_file_is_what_was_counted_and_edits_are_never_lost(tmp_path):
    train, test, out = write(tmp_path / "a", desk), write(tmp_path / "b", desk, seed=1), tmp_path / "new" / "ahead.py"
    first = json.loads(run(train, "--test", test, "--out", out, "--json").stdout)
    again = json.loads(run(train, "--test", test, "--count", out, "--json").stdout)
    assert first["model_calls_saved"] == again["model_calls_saved"] > 0
    assert first["extra_reads"] == again["extra_reads"] == 0
    assert "Verdict: shrink it." in run(train, "--out", out).stdout
    out.write_text(edited := out.read_text().replace("[:10]", "[:2]"))
    refused = run(train, "--out", out)
    assert (refused.returncode, out.read_text()) == (2, edited)
    assert "--force" in refused.stderr


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "no run with a model call"),
        (line(1, ["Hi", None]) + "\n{oops", {}, "line 2"),
        (line(1, ["Hi", None]), {}, "two different cases"),
        (None, {"reads_per_turn": 0}, "above 0"),
        (None, {"flow": "x"}, "do not go with a trace file"),
        (None, {"reads": ["get_loan"], "writes": ["get_loan"]}, "both"),
        (None, {"code": "x = 1"}, "no function called prefetch"),
        (None, {"code": "def prefetch(:"}, "SyntaxError"),
        (None, {"code": "def prefetch(seen):\n    yield seen.nothing"}, "line 2.*AttributeError"),
    ],
)
async def test_bad_input_is_named(tmp_path, text, settings, message):
    path = write(tmp_path / "runs.jsonl", library, 4)
    if text is not None:
        path.write_text(text)
    with pytest.raises(ew.UsageError, match=message):
        await shrink(path, **settings)


async def test_counting_on_the_cases_that_were_learned_from_is_pointed_out(tmp_path):
    path = write(tmp_path / "runs.jsonl", library)
    assert "overstated" in (await shrink(path, path)).notes[0]
