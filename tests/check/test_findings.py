import pytest

from edgewise.check import check
from edgewise.check.findings.flowchart import flowchart


def test_a_loop_that_only_the_runs_limit_ends(project):
    assert project.findings("""
        @ew.flow
        async def main(text: str):
            while await ew.ask(text) != "done":
                text += "!"
    """) == [("uncapped-loop", 'while await ew.ask(text) != "done":')]


def test_fan_outs(project):
    report = project.check("""
        @ew.flow
        async def main(text: str, rows: list[str], cap: int):
            parts = await ew.ask(text, output=list[str])
            await ew.map(ew.ask, parts, max_items=5)
            await ew.map(ew.ask, parts, max_items=cap)
            await ew.map(ew.ask, parts)
            await ew.map(ew.ask, rows)
    """)
    assert [(each.code, each.severity, project.line(each)) for each in report.findings] == [
        ("uncapped-fan-out", "error", "await ew.map(ew.ask, parts)"),
        ("uncapped-fan-out", "warning", "await ew.map(ew.ask, rows)"),
    ]


def test_a_call_with_no_output_cap(project):
    assert project.findings("""
        from openai import OpenAI
        OpenAI().responses.create(model="m", input="a", max_output_tokens=9)
        OpenAI().responses.create(model="m", input="b")
    """) == [("no-output-cap", 'OpenAI().responses.create(model="m", input="b")')]


def test_writes_that_an_agent_can_reach(project):
    findings = project.check("""
        @ew.tool(effect="read")
        def look(): ...
        @ew.tool(approval=True)
        def approved(): ...
        @ew.tool(effect="write", allow=lambda principal: principal == "ann")
        def allowed(): ...
        @ew.tool(effect="write")
        def ruled(): ...
        @ew.tool(effect="idempotent")
        def free(): ...
        @ew.tool(effect="write")
        def inside(): ...
        @ew.flow
        async def nested():
            await inside()
        def plain(): ...
        tools = [look, approved, allowed, ruled, free, nested, plain]
        agent = ew.Agent(tools=tools, rules=[ew.rules.after(ruled, look), ew.rules.must_call(free)])
    """).findings
    writes = [each.message.split("write ")[1].partition(",")[0] for each in findings if each.code == "unguarded-write"]
    assert writes == ["free", "inside", "plain"]
    assert [project.line(each) for each in findings if each.code == "undeclared-effect"] == ["def plain(): ..."]


def test_the_tools_of_an_mcp_server(project):
    report = project.check("""
        from edgewise import mcp
        server = mcp.Client("http://127.0.0.1:8000/mcp", reads=["other"])
        tools = [server.tool("find", effect="read"), server.tool("erase"), server.tool("other")]
        agent = ew.Agent(tools=tools, limits=ew.Limits(turns=2))
    """)
    assert [each.message.partition(",")[0] for each in report.findings] == ["agent can reach the write erase"]
    assert report.functions[-1].max_calls == 8


@pytest.mark.parametrize(
    ("settings", "severities"),
    [
        ('reads=["find"])', ["warning"]),
        ('only=os.environ["TOOLS"].split())', ["warning"]),
        (")  # edgewise: ignore[unguarded-write]", []),
        ('only=["find"], reads=["find"])', []),
        ('only=["find", "erase"], reads=["find"])', ["error"]),
    ],
)
def test_a_whole_mcp_client_is_a_warning_unless_its_tools_are_listed(project, settings, severities):
    findings = project.check(f"""
        import os
        from edgewise import mcp
        server = mcp.Client(["desk"], {settings}
        agent = ew.Agent(tools=[server])
    """).findings
    assert [(each.code, each.severity) for each in findings] == [("unguarded-write", each) for each in severities]


def test_what_breaks_replay(project):
    assert project.findings("""
        import random, time, uuid
        from datetime import datetime
        from pathlib import Path
        import httpx
        def stamp():
            return datetime.now()
        @ew.tool(effect="read")
        def fine():
            return open("a").read(), time.time()
        @ew.flow
        async def main():
            await fine(), await ew.now(), random.Random(await ew.random()).choice("ab"), stamp()
            uuid.uuid4()
            Path("a").read_text()
            async with httpx.AsyncClient() as client:
                await client.get("https://example.com")
    """) == [
        ("breaks-replay", line)
        for line in (
            "return datetime.now()",
            "uuid.uuid4()",
            'Path("a").read_text()',
            'await client.get("https://example.com")',
        )
    ]


@pytest.mark.parametrize(
    ("above", "beside", "count"),
    [
        ("", "# edgewise: ignore[breaks-replay]", 0),
        ("# edgewise: ignore[lock, breaks-replay]", "", 0),
        ("", "# edgewise: ignore", 0),
        ("", "# edgewise: ignore[uncapped-loop]", 1),
    ],
)
def test_silencing(project, above, beside, count):
    assert len(project.findings(f"@ew.flow\nasync def main():\n    {above}\n    open('a')  {beside}")) == count


@pytest.mark.parametrize(
    ("sentence", "rule"),
    [
        ("Always call get_order before refund.", "after(refund, get_order)"),
        ("Before calling `refund`, call `get_order`.", "after(refund, get_order)"),
        ("Call refund only after get_order.", "after(refund, get_order)"),
        ("After get_order, call refund.", "after(refund, get_order)"),
        ("Never call refund before get_order.", "after(refund, get_order)"),
        ("Call get_order, then refund.", "after(refund, get_order)"),
        ("Call refund at most twice.", "at_most(refund, 2)"),
        ("Always call get_order before you answer.", "must_call(get_order)"),
        ("After finding an error, search again.", None),
        ("If the order is late, call refund.", None),
    ],
)
def test_flowchart_sentences_and_their_rules(sentence, rule):
    [found] = flowchart(f"You help customers. {sentence} Be kind.", ["get_order", "refund"])
    assert (found.text, found.rule) == (sentence, rule and f"ew.rules.{rule}")


def test_advice_is_no_flowchart():
    advice = "Rule out alternatives. Think before you answer. Use get_order to see an order. Ask for the first name."
    assert list(flowchart(advice, ["get_order"])) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prompts_are_counted_for_each_agent_and_read_from_files(project, encoding):
    prompt = project.write("", "prompts/desk.md")
    prompt.write_bytes("# Desk\r\n\r\n- Be kind.\r\n- Always call look before pay.\r\n".encode(encoding))
    findings = project.check('''
        from pathlib import Path
        @ew.tool(effect="read")
        def look(): ...
        @ew.tool(approval=True)
        def pay(): ...
        EXTRA = """Be brief.
        Call pay at most once.
        """
        DESK = (Path(__file__).parent / "prompts" / "desk.md").read_text()
        desk = ew.Agent(instructions=DESK + EXTRA, tools=[look, pay])
    ''').findings
    assert [(each.file, each.line, each.fix) for each in findings] == [
        ("app.py", 11, "Enforce it: rules=[ew.rules.at_most(pay, 1)]"),
        ("prompts/desk.md", 4, "Enforce it: rules=[ew.rules.after(pay, look)]"),
    ]
    assert all("of 2)" in each.message for each in findings)
    assert [each.line for each in check(prompt).findings] == [4]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"def broken(:\n", "does not parse"),
        (b"x = 1\x00", "null bytes"),
        (b"\xff\xfe\x00", "not UTF-8"),
        (b"#" * 9_000_000, "bytes"),
        (b"x = " + b"(" * 5000 + b")" * 5000, "nested"),
        (b"x = 1" + b" + x" * 200_000, "nested"),
        (b"x = y" + b".z()" * 9_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_a_finding_and_the_others_are_checked(project, content, reason):
    (project.root / "bad.py").write_bytes(content)
    project.write("import edgewise as ew\nasync def fine():\n    await ew.ask('hi')")
    report = check(".")
    [found] = report.findings
    assert (found.code, found.file, reason in found.message) == ("unreadable", "bad.py", True)
    assert [each.label for each in report.functions] == ["code", "chain"]


def test_long_chains_of_calls_and_branches_stay_quick(project):
    calls = "".join(f"async def f{n}(x):\n    await f{n + 1}(x)\n    await f{n + 1}(x)\n" for n in range(40))
    assert project.function(f"{calls}async def f40(x):\n    await ew.ask(x)", "f0").max_calls == 4 * 2**40
    line = "".join(f"async def f{n}(x):\n    await f{n + 1}(x)\n" for n in range(600))
    assert project.function(f"{line}async def f600(x):\n    await ew.ask(x)", "f0").max_calls == 4
    nested = "".join(f"{' ' * (n + 1)}for _ in range(2):\n" for n in range(18))
    assert project.function(f"async def main():\n{nested}{' ' * 19}await ew.ask('a')").max_calls == 4 * 2**18
