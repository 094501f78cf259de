"""Ordinary programs whose loops are longer than they first look, and source in a later Python's syntax."""

from pathlib import Path
from textwrap import indent

import pytest

import edgewise as ew
from edgewise.check import check_flow
from edgewise.runtime.driving.loading import load
from edgewise.testing import FunctionModel
from edgewise.types.messages import Message, Reply, Tokens

# Each is "TITLE: the calls that a run can make", a flow's body, and after "---" what stands above the flow.
CASES = dict(
    case.split("\n", 1) for case in Path(__file__).with_name("everyday_cases.txt").read_text().split("### ")[1:]
)


@pytest.mark.parametrize("title", CASES)
def test_a_bound_is_unknown_or_covers_the_run(project, title):
    body, _, before = CASES[title].partition("---\n")
    function = project.function(f"{before}\n@ew.flow\nasync def main(text: str):\n{indent(body, '    ')}")
    most = function.bill.without_retries.calls
    assert most is None or most >= int(title.rpartition(": ")[2])


def test_a_module_that_is_imported_for_what_it_registers(project):
    project.write("TOOLS = []", "registry.py")
    project.write("from registry import TOOLS\ndef look(): ...\nTOOLS.append(look)", "plugins.py")
    source = """
        import plugins
        from registry import TOOLS
        @ew.flow(limits=ew.Limits(turns=3))
        async def main(text: str):
            await ew.Agent(tools=TOOLS)(text)
    """
    function = project.function(source)
    assert (function.label, function.max_calls) == ("agent", None)


def test_a_helper_that_only_reads_an_object_leaves_its_numbers(project):
    source = """
        class Plan:
            def __init__(self):
                self.rounds, self.seen = 2, False
        def one(plan): two(plan)
        def two(plan): three(plan)
        def three(plan): four(plan)
        def four(plan): plan.seen = plan.rounds > 0
        @ew.flow
        async def main(text: str):
            plan = Plan()
            one(plan)
            for _ in range(plan.rounds):
                await ew.ask(text)
    """
    assert project.function(source).bill.without_retries.calls == 2


@pytest.mark.parametrize("setting", ["prefetch=lambda seen: [('look', {})]", "input_guard=lambda text: text * 9000"])
async def test_a_first_request_may_be_longer_than_its_prompt(project, monkeypatch, setting):
    monkeypatch.setenv("EDGEWISE_STORE", "memory")
    name = f"{setting.partition('=')[0]}_app.py"
    source = f"""
        import edgewise as ew
        @ew.tool(effect="read")
        async def look() -> str:
            return "x" * 9000
        @ew.flow
        async def main():
            return await ew.Agent(tools=[look], {setting}, limits=ew.Limits(turns=1))("a")
    """
    target = f"{project.write(source, name)}:main"
    model = FunctionModel(
        lambda request: Reply(Message("assistant", "ok"), Tokens(request.input_bound, 1), "end"), price=ew.Price(3, 15)
    )
    run = await load(target).using(model=model).run()
    assert 8000 < run.usage.input_tokens <= check_flow(target, model=model).function.bill.without_retries.input_tokens


def test_a_flows_reason_names_the_call(project):
    source = """
        @ew.flow
        async def main(text: str):
            await ew.ask("first")
            wanted = await ew.ask(text, output=bool)
            if wanted:
                await ew.ask("more")
    """
    assert [each.source for each in project.function(source).reasons] == [
        "wanted = await ew.ask(text, output=bool)",
        "if wanted:",
    ]


def test_a_flow_that_calls_a_servers_tools(project):
    source = """
        from edgewise.mcp import Client
        git = Client(["git-server"], reads=["status"], only=["status", "commit", "push"])
        git.tool("push", approval=True)
        @ew.flow
        async def main(repo: str):
            async with Client(["other-server"]) as other:
                await other.tool("find")(name=repo)
            return await ew.Agent(tools=[git], limits=ew.Limits(turns=2))(await git.tool("status")(repo=repo))
    """
    report = project.check(source)
    assert [each.message.partition(",")[0] for each in report.findings] == ["agent can reach the write commit"]
    assert report.functions[-1].max_calls == 8


def test_the_syntax_of_later_pythons(project):
    source = """
        type Few[T] = Annotated[list[str], Field(max_length=3)]
        type Kind = Literal["a", "b"]
        class Box[
            T: (int, str),
        ]: ...
        def first[T, *Rest](items: list[T]) -> T:
            try:
                return t"{items["a"]}"
            except KeyError, IndexError:
                return f"{"\\n".join(f"{item["é"]!r:>{9}}" for item in items)=}"
        @ew.flow
        async def main(text: str):
            for part in await ew.ask(text, Few):
                print(f"{
                    part  # a comment
                } and {await ew.ask(f"{part + "?"}")}")
            if await ew.ask(text, Kind) == "a":
                await ew.ask("again")
    """
    function = project.function(source)
    assert (function.label, function.bill.without_retries.calls) == ("router", 6)
    assert sorted({project.line(item)[:9] for item in function.bill.items}) == [
        "await ew.",
        "for part ",
        "if await ",
        "} and {aw",
    ]


@pytest.mark.parametrize("broken", ["x = = 1", 'x = f"{a["b"] +}"'])
def test_a_fault_beside_later_syntax_is_reported_at_its_own_line(project, broken):
    assert project.findings(f"type A = int\n{broken}\n") == [("unreadable", broken)]
