import json
from pathlib import Path

import pytest

import edgewise as ew
from edgewise.check import check, check_flow, mermaid
from edgewise.check.text import lines

ROUTER = """\
from typing import Literal
import edgewise as ew

@ew.tool(effect="read")
def look() -> str: ...

helper = ew.Agent(tools=[look], limits=ew.Limits(turns=3))

@ew.flow
async def route(text: str) -> str:
    kind = await ew.ask(text, output=Literal["easy", "unclear"])
    if kind == "unclear":
        return await ew.review(text)
    return await ew.ask(text)
"""


def test_json(project):
    project.write(ROUTER)
    done = project.cli("app.py", "--json", "--price", "3,15", "--runs", "10")
    document = json.loads(done.stdout)
    route = document["functions"][-1]
    assert (done.returncode, document["findings"]) == (0, [])
    wanted = {"file": "app.py", "name": "route", "line": 10, "label": "router", "bounded": True, "max_calls": 80}
    assert route.items() >= wanted.items()
    assert route["max_usd"] == pytest.approx(80 * (128_000 * 3 + 4096 * 15) / 1e6)
    assert not (project.root / "runs.db").exists()


def test_one_edge_back_fails_the_lock(project):
    project.write(ROUTER)
    assert project.cli("--write-lock", "--price", "3,15").returncode == 0
    assert project.cli().returncode == 0
    project.write(ROUTER.replace("await ew.review(text)", "await route(text + '?')"))
    done = project.cli("app.py")
    assert done.returncode == 1
    assert "app.py:13: error [lock] route was a router and is now an agent" in done.stdout


def test_the_lock_follows_bounds_and_not_lines(project, monkeypatch):
    def messages(source: str, **options) -> list[str]:
        return [each.message for each in check(project.write(source), **options).findings]

    check(project.write(ROUTER), write_lock=True, price=ew.Price(3, 15))
    written = (project.root / "edges.lock").read_text()
    monkeypatch.setenv("EDGEWISE_MODEL", "openai:gpt-4o")
    assert messages("\n\n" + ROUTER, write_lock=True) == []
    assert (project.root / "edges.lock").read_text() == written
    assert messages(ROUTER, runs=50, price=ew.Price(30, 150)) == []
    assert messages(ROUTER.replace("turns=3", "turns=2")) == []
    assert "calls from 12 to 16" in messages(ROUTER.replace("turns=3", "turns=4"))[0]
    assert "more is a chain, and is not in edges.lock" in messages(ROUTER + "async def more(): await ew.ask('a')")[0]


def test_writing_part_of_a_lock_keeps_the_rest(project):
    first, second = project.write(ROUTER, "a.py"), project.write(ROUTER, "sub/b.py")
    check(".", write_lock=True)
    check(second, write_lock=True)
    assert '"a.py:route"' in (project.root / "edges.lock").read_text()
    with pytest.raises(ew.UsageError, match="another model or price"):
        check(second, write_lock=True, price=ew.Price(1, 1))
    first.unlink()
    check(second, write_lock=True)
    assert "a.py" not in (project.root / "edges.lock").read_text()


def test_the_graph_marks_who_owns_each_edge(project):
    graph = check_flow(f"{project.write(ROUTER)}:route").graph
    nodes = {node.id: node for node in graph.nodes}
    assert [(nodes[e.end].title, nodes[e.end].line, e.title) for e in graph.edges if e.owner == "model"] == [
        ("review", 13, "yes"),
        ("ask", 14, "no"),
    ]
    chart = mermaid(graph)
    assert (chart.count("-.->"), chart.count("-->"), chart.count("linkStyle")) == (2, 4, 2)
    assert chart in project.cli("--graph").stdout


def test_source_text_stays_text(project):
    project.write(ROUTER.replace('kind == "unclear"', 'kind == "\x1b[2J<b>\\"]`"'))
    chart = project.cli("--graph").stdout.split("```mermaid")[-1].removesuffix("```\n")
    assert not set(chart) & set("<`\x1b")
    assert "\x1b" not in project.cli().stdout


@pytest.mark.parametrize(
    ("top", "counted"),
    [
        ("run = asyncio.run(route.run('a'))\nprint(run.error or run.output)", "1 router"),
        ("asyncio.run(ew.ask(asyncio.run(route('a'))))", "2 router"),
        ("while asyncio.run(route('a')) != 'done': pass", "2 agent"),
    ],
)
def test_the_text_leaves_out_a_module_that_only_starts_its_flow(project, top, counted):
    path = project.write(f"import asyncio\n{ROUTER}\n{top}")
    report = check(path, write_lock=True)
    text = "\n".join(lines(report))
    assert counted in text and ("<module>" in text) != top.startswith("run =")
    assert report.functions[0].name == "<module>" and "<module>" in (project.root / "edges.lock").read_text()


def test_with_no_price_a_dollar_limit_is_only_the_worst_case(project):
    path = project.write(ROUTER.replace("@ew.flow", "@ew.flow(limits=ew.Limits(usd=0.01))"))
    report = check(path, model="chat:mock", input_tokens=100)
    totals = dict(line.strip().split(": ", 1) for line in lines(report) if "tokens in" in line)
    assert report.functions[-1].max_usd == 0.01 and totals["at most"].endswith("$0.0100")
    assert totals["at most, with no retries"].endswith("$?") and totals["typical"].endswith("$?, of which $? is input")


def test_warnings_fail_only_when_strict(project):
    project.write("import edgewise as ew\n@ew.tool\ndef send(): ...")
    assert (project.cli().returncode, project.cli("--strict").returncode) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["missing.py"], "no file or folder"),
        (["--price", "3"], "IN,OUT"),
        (["--price", "-1,nan"], "0 or more"),
        (["--model", "gpt"], "provider:name"),
        (["--lock", "app.py"], "Cannot read app.py"),
    ],
)
def test_wrong_use(project, arguments, hint):
    project.write(ROUTER)
    done = project.cli(*arguments)
    assert (done.returncode, hint in done.stderr) == (2, True), done.stderr


def test_a_large_project_gives_the_same_labels_in_several_processes(project):
    for number in range(3):
        project.write(ROUTER + "\n" * 5000, f"near{number}.py")
    project.write("from near0 import route\nasync def outer(): await route('a')", "importer.py")
    project.write("class Far:\n    def method(self, given): given()\n" + "\n" * 5000, "far.py")
    report = check(".", processes=3)
    assert report == check(".")
    found = {each.name: (each.label, each.max_calls) for each in report.functions}
    assert (found["outer"], found["Far.method"]) == (("router", 8), ("code", None))


def test_the_examples_keep_to_their_lock():
    report = check(Path(__file__).parents[2] / "examples")
    assert report.lock.endswith("examples/edges.lock")
    assert [each for each in report.findings if each.severity == "error"] == []
