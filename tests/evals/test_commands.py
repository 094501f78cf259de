import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from edgewise.evals import load_suite, record, replay
from tests.evals import shop
from tests.evals.traces import trace

FLOW = "tests.evals.shop:agent"
SUITE = f"""
flow: {FLOW}
trials: 2
expect:
  rules:
    - after: [pay, look]
    - sourced: {{tool: pay, argument: order, from: look, field: id}}
cases:
  - id: good
    input: look a; pay a; Done
    calls: [look, {{tool: pay, args: {{order: a}}}}]
    order: exact
  - id: careless
    input: pay a; Done
"""


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def test_a_yaml_suite(cli):
    ran = cli("eval", write("s.yaml", SUITE), "--json")
    assert (ran.code, ran.json["pass_k"]) == (1, {"1": 0.5, "2": 0.5})
    assert "Call look before pay" in cli("eval", "s.yaml").out
    assert cli("eval", "s.yaml", "--case", "good").code == 0
    assert cli("eval", "s.yaml", "--min-pass", "0.5").code == 0
    assert cli("eval", "s.yaml", "--baseline", ran.json["results"]).code == 0


def test_python_and_json_lines_suites(cli):
    write(
        "s.py",
        "from edgewise.evals import *\nprint('noise')\nsuite = Suite(cases=[Case(id='a', input='No', output='No')])",
    )
    write("s.jsonl", '{"input": "No", "output": "No"}\r\n\r\n{"input": "No", "output": "Yes"}', "utf-8-sig")
    assert cli("eval", "s.py", "--flow", FLOW, "--json").json["ok"]
    assert [each["case"] for each in cli("eval", "s.jsonl", "--flow", FLOW, "--json").json["by_case"]] == ["1", "3"]
    assert "--flow" in cli("eval", "s.jsonl").err


def test_yaml_keeps_text_as_text(cli):
    [case] = load_suite(write("s.yml", "- input: [no, 14:03, 007, 2026-03-02, 1e3, 7, true, null]", "utf-16")).cases
    assert case.input == ["no", "14:03", "007", "2026-03-02", 1000.0, 7, True, None]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- {id: a, ouptut: 1}", "Case 'a' is not valid: ouptut"),
        ("- id: a\n  calls: x\n  calls: y", "line 3: 'calls' is given twice"),
        ("- {id: a}\n- {id: a}", "two cases have the id 'a'"),
        ("- {rules: [{before: [a, b]}]}", "is no rule"),
        ("- {rules: [{after: [a]}]}", "after takes (tool, first)"),
        ("- {check: nowhere.py:f}", "no file"),
        ("- [", "line"),
        ("[" * 100_000, "nest"),
        ("- !!python/object/apply:os.getcwd []", "constructor"),
        ("just words", "must be a mapping"),
        ("", "no cases"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_suite_is_wrong_use(cli, text, said):
    ran = cli("eval", write("s.yaml", text), "--flow", FLOW)
    assert ran.code == 2 and said in ran.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_traces_by_their_own_verdicts(cli, encoding):
    lines = [trace("a", True, usd=0.5), trace("a", True), trace("b", True), trace("b", False), trace("c", None)]
    ran = cli("eval", "--traces", write("t.jsonl", "\r\n".join(lines), encoding), "--json")
    assert (ran.code, ran.json["pass_k"], ran.json["unscored"]) == (0, {"1": 0.75, "2": 0.5}, 1)
    assert (ran.json["cost"]["n"], ran.json["latency"]) == (1, None)


def test_traces_against_a_suite(cli):
    found, paid = ("look", '{"id": "a"}'), ("pay", "paid")
    runs = [(None, found, paid), (True, paid), (True, ("look", "Error: down"), paid), (False, found, paid)]
    write(
        "t.jsonl",
        "\n".join(trace(str(n), *run) for n, run in enumerate(runs)) + "\n" + trace("good", None, found, paid),
    )
    ran = cli("eval", write("s.yaml", SUITE), "--traces", "t.jsonl", "--json")
    assert [each["passed"] for each in ran.json["by_case"]] == [1, 0, 0, 0, 1]


def test_bad_lines_are_reported_by_number(cli):
    lines = [
        trace("a", True),
        "{oops",
        "",
        '{"case": "a"}',
        trace("a", "yes"),
        trace("é", True).replace("\\u00e9", "é"),
    ]
    write("t.jsonl", "\n".join(lines), "latin-1")
    ran = cli("eval", "--traces", "t.jsonl")
    assert ran.code == 2 and all(f"line {number}:" in ran.err for number in (2, 4, 5, 6))
    ran = cli("eval", "--traces", "t.jsonl", "--skip-bad-lines", "--json")
    assert ran.json["trials"] == 1 and [each["line"] for each in ran.json["bad_lines"]] == [2, 4, 5, 6]


def test_text_from_a_trace_cannot_drive_the_terminal(cli):
    assert "\x1b" not in cli("eval", "--traces", write("t.jsonl", trace("\x1b[2J", False, model="\x1b[2J"))).out


def test_compare_flows_and_trace_files(cli):
    write("b.py", "import edgewise as ew\n@ew.flow\nasync def mute(text: str) -> str:\n    return ''")
    ran = cli("compare", write("s.yaml", SUITE), "b.py:mute", FLOW, "--html", "r.html", "--json")
    assert ran.code == 0 and list(ran.json["builds"]) == ["mute", "agent"] and Path("r.html").exists()
    assert "agent vs mute" in cli("compare", "--results", ran.json["results"]).out
    for name in ("old", "new"):
        write(f"{name}.jsonl", "\n".join(trace(str(n), name == "new") for n in range(6)))
    [paired] = cli("compare", "--traces", "old.jsonl", "--traces", "new.jsonl", "--json").json["paired"]
    assert (paired["wins"], paired["p"]) == (6, 1 / 32)
    assert cli("compare", "s.yaml").code == 2


APP = """
import pathlib
import edgewise as ew
from edgewise.testing import ScriptedModel

def refund(order: str) -> None:
    pathlib.Path("touched").touch()

@ew.tool(undo=refund)
def charge(order: str) -> int:
    pathlib.Path("touched").touch()
    return 49

@ew.flow(model=ScriptedModel(["Thanks"]))
async def buy(order: str) -> str:
    amount = await charge(order)
    words = await ew.ask(f"Thank for {amount}")
    assert order != "bad"
    return f"{words}!"
"""


def recorded(cli, order="a"):
    cli("run", f"{write('app.py', APP)}:buy", order, "--id", "r1")
    del sys.modules["app"]
    Path("touched").unlink()
    return cli("eval", "--record", "r1", "--json").json


def test_a_recorded_run_is_a_pytest_test(cli):
    test = recorded(cli)["test"]
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", test], capture_output=True, text=True
    )
    assert "1 passed" in ran.stdout and not Path("touched").exists()
    assert cli("eval", "--record", "r1").code == 2


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("charge(order)", "charge(order.upper())", 'now there is a call to charge with {"order":"A"}'),
        ("Thank for", "Thank them for", "a model call with another prompt"),
        ("    return f", "    await charge(order)\n    return f", "not in the recording: a call to charge"),
        ("{words}!", "{words}.", '"Thanks!"'),
        ('await ew.ask(f"Thank for {amount}")', '"Thanks"', "no longer happens"),
        ('order != "bad"', "False", '"status":"failed"'),
    ],
)
def test_a_replay_catches_a_change_and_touches_nothing(cli, old, new, said):
    recording = recorded(cli)["recording"]
    with pytest.raises(AssertionError) as caught:
        asyncio.run(replay(f"{write('edited.py', APP.replace(old, new))}:buy", recording))
    assert said in str(caught.value) and not Path("touched").exists()


def test_a_run_that_failed_and_was_undone_replays(cli):
    recording = recorded(cli, "bad")["recording"]
    assert asyncio.run(replay("app.py:buy", recording)).status == "failed"
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    "prompt", ["look missing; look a; pay a; Done", "look a; void a", "look a; look a; look a; look a; look a; look a"]
)
async def test_an_agents_run_replays(tmp_path, prompt):
    run = await shop.agent.run(prompt)
    _, recording = await record(run.id, tmp_path / "test_it.py", FLOW)
    assert (await replay(shop.agent, recording)).status == run.status


def test_the_same_command_resumes_when_resume_is_added(cli):
    write("s.yaml", SUITE)
    cli("eval", "s.yaml", "--out", "r.jsonl")
    assert cli("eval", "s.yaml", "--out", "r.jsonl", "--resume", "r.jsonl", "--json").json["trials"] == 4
    assert cli("eval", "s.yaml", "--out", "other.jsonl", "--resume", "r.jsonl").code == 2


def test_a_phrase_that_yaml_read_as_a_fraction_asks_for_quotes(cli):
    write("s.yaml", "- {input: x, contains: 49.50}")
    assert "put the number 49.5 in quotes" in cli("eval", "s.yaml").err


def test_results_of_a_trace_find_their_calls_across_messages(cli):
    asked = [{"role": "assistant", "tool_calls": [{"id": id, "function": {"name": id}}]} for id in ("look", "pay")]
    results = {"look": "Found", "pay": '{"success": false, "error": "Declined"}'}
    answered = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()]
    write("t.jsonl", json.dumps({"case": "a", "passed": None, "messages": asked + answered}))
    write("s.yaml", "- {id: a, calls: [look, {tool: pay, fails: true}]}")
    assert cli("eval", "s.yaml", "--traces", "t.jsonl", "--json").json["pass_k"] == {"1": 1}
