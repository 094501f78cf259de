import pytest

import edgewise as ew
from edgewise.check import check, check_flow
from edgewise.runtime.driving.loading import load
from edgewise.testing import FunctionModel
from edgewise.types import defaults
from edgewise.types.messages import Message, Reply, Tokens

SMALL = "ew.Limits(input_tokens=1000, output_tokens=100)"
ONE_CALL = (1000 * 3 + 100 * 15) / 1e6
TOOL = "@ew.tool(effect='read')\ndef look() -> str: ...\n"


def flow(body: str, limits: str = SMALL, before: str = "", parameters: str = "text: str") -> str:
    lines = "\n".join(f"    {line}" for line in body.split("\n"))
    return f"{before}\n@ew.flow(limits={limits})\nasync def main({parameters}):\n{lines}\n"


@pytest.mark.parametrize(
    ("body", "least", "most"),
    [
        ("await ew.ask(text)\nawait ew.ask(text)", 2, 2),
        ("if text:\n    return await ew.ask(text)\nawait ew.gather(ew.ask(text), ew.ask(text))", 1, 2),
        ("for _ in range(3):\n    for _ in 'ab':\n        await ew.ask(text)", 0, 6),
        ("for _ in range(2 * 3):\n    await ew.ask(text)", 6, 6),
        ("n = 0\nwhile n < 5:\n    n += 2\n    await ew.ask(text)", 0, 3),
        ("try:\n    await ew.ask(text)\nexcept ew.ModelError:\n    await ew.ask(text)", 1, 2),
        ("assert text, await ew.ask(text)", 0, 1),
        ("if text:\n    raise ValueError from Exception(await ew.ask(text))", 0, 1),
        ("await ew.map(ew.ask, text.split(), max_items=7)", 0, 7),
        ("for part in await ew.ask(text, Annotated[list[str], Field(max_length=4)]):\n    await ew.ask(part)", 1, 5),
        ("await ew.Agent(tools=[look])(text)", 1, defaults.TURNS),
        ("await ew.Agent(tools=[look], limits=ew.Limits(turns=9)).using(limits=ew.Limits(turns=3))(text)", 1, 3),
        ("await ew.Agent(tools=[look], limits=ew.Limits(turns=9) & ew.Limits(turns=2))(text)", 1, 2),
    ],
)
def test_calls(project, body, least, most):
    bill = project.function(flow(body, before=TOOL)).bill
    assert (bill.least.calls, bill.without_retries.calls, bill.most.calls) == (least, most, most * defaults.ATTEMPTS)
    assert bill.most.usd == pytest.approx(most * defaults.ATTEMPTS * ONE_CALL)
    assert sum(item.usd for item in bill.items) == pytest.approx(bill.most.usd)


def test_the_enclosing_limits_lower_the_bound(project):
    loop = "while await ew.ask(text) != 'done': pass"
    plain = project.function(flow(loop))
    assert (plain.bounded, plain.max_calls, plain.bill.held_by) == (True, 200, ["calls=200 (the default)"])
    assert plain.max_usd == pytest.approx(200 * ONE_CALL)
    assert project.function(flow(loop, "ew.Limits(calls=500)")).max_calls == 500
    assert project.function(flow(loop, "ew.Limits(usd=0.05)"), price=None).max_usd == 0.05


@pytest.mark.parametrize(
    "source",
    [
        flow("while text:\n    await ew.ask(text, limits=ew.Limits(calls=2))"),  # it takes the default's place
        flow("while text:\n    await ew.ask(text)", "ew.Limits(calls=int(os.environ['N']))", "import os"),
        flow("await ew.ask(text)\nawait mystery(text)", before="from elsewhere import mystery"),
        flow("await ew.ask(text)\nawait getattr(steps, text)()", before="import steps"),
        flow("await ew.Agent(tools=TOOLS)(text)", before="from elsewhere import TOOLS"),
        "async def main(rows):\n    for row in rows:\n        await ew.ask(row)",  # each is a run of its own
        "N = 2\ndef tune():\n  global N\n  N = 9\nasync def main():\n  for _ in range(N):\n    await ew.ask('a')",
        "async def main(agent: ew.Agent):\n    await agent('a')",
        "async def main(flow: ew.Flow):\n    await flow.run('a')",
        "class Mine(ew.Agent): ...\nasync def main():\n    await Mine()('a')",
        "async def main(code):\n    exec(code)\n    await ew.ask('a')",
        "from tenacity import retry\n@retry\nasync def main():\n    await ew.ask('a')",
        "async def main():\n    rows = [1]\n    for _ in rows:\n        rows.append(await ew.ask('a'))",
        "async def main(x):\n  n = 0\n  while n < 3:\n    await ew.ask('a')\n    if x: continue\n    n += 1",
        "async def main(more):\n    for _ in range(max(3, 4, *more)):\n        await ew.ask('a')",
        "async def main(x):\n  n = 0\n  while n < 3:\n    n += 1\n    await ew.ask('a')\n    match x:\n     case n: 0",
        "async def main(x):\n  n = 0\n  while n < 3:\n    n += 1\n    with x as n:\n      await ew.ask('a')",
        "async def main(helper: ew.Agent):\n    await ew.Agent(tools=[helper])('a')",
        "async def main(n=3):\n    for _ in range(n):\n        await ew.ask('a')",
    ],
)
def test_what_the_source_does_not_state_is_not_guessed(project, source):
    function = project.function(source)
    assert (function.max_calls, function.max_usd) == (None, None)


def test_decorators_and_context_managers_count(project):
    source = """
        def twice(fn):
            async def wrapper():
                await fn()
                await fn()
            return wrapper
        class Goodbye:
            async def __aenter__(self): ...
            async def __aexit__(self, *error):
                await ew.ask("bye")
        @twice
        async def main():
            async with Goodbye():
                return await ew.ask("hi")
    """
    assert project.function(source).bill.without_retries.calls == 4


def test_what_a_module_defines_only_when_it_is_imported_counts(project):
    source = "if __name__ == '__main__':\n    pass\nelse:\n    async def main():\n        await ew.ask('a')"
    assert project.function(source).max_calls == defaults.ATTEMPTS


def test_a_tool_may_call_code_that_is_not_read(project):
    before = "import payments\n@ew.tool(effect='read')\ndef charges(): return payments.list_all()"
    assert project.function(flow("await ew.ask(await charges())", before=before)).max_calls == 4


def test_a_prompt_of_known_length_is_bounded_by_its_bytes(project):
    parameters = "text: Annotated[str, Field(max_length=100)]"
    first, retries = project.function(flow("await ew.ask(f'Say {text}')", "None", parameters=parameters)).bill.items
    assert 404 < first.input_tokens < 1000
    assert (retries.kind, retries.calls, retries.input_tokens) == ("retry", 3, defaults.INPUT_TOKENS)


def test_a_dearer_fallback_is_itemised(project):
    model = (
        "ew.Model('chat:a', price=ew.Price(1, 5), fallback=[ew.Model('chat:b', price=ew.Price(input=3, output=15))])"
    )
    function = project.function(flow(f"await ew.ask(text, model={model})"), price=None)
    assert function.max_usd == pytest.approx(4 * ONE_CALL)
    assert {(item.kind, item.model) for item in function.bill.items} >= {("call", "chat:a"), ("fallback", "chat:b")}


def test_the_price_comes_from_the_option_then_the_source_then_the_environment(project, monkeypatch):
    def model(setting: str, **options) -> str:
        return project.function(flow(f"await ew.ask(text{setting})"), price=None, **options).bill.items[0].model

    assert project.function(flow("await ew.ask(text)"), price=None).max_usd is None
    monkeypatch.setenv("EDGEWISE_MODEL", "local:small")
    assert model("") == "local:small"
    assert model(", model='openai:gpt-4o'") == "openai:gpt-4o"
    assert model(", model='openai:gpt-4o'", model="local:other") == "local:other"


def test_another_sdk_is_priced_and_is_outside_the_limits(project):
    body = (
        "OpenAI().chat.completions.create(model='gpt-4o', max_tokens=50, messages=[{'role': 'user', 'content': 'hi'}])"
    )
    function = project.function(flow(body, "ew.Limits(calls=0, usd=0)", "from openai import OpenAI"), price=None)
    [item] = function.bill.items
    assert (function.max_calls, item.output_tokens, item.output_price) == (1, 50, 10)
    assert function.max_usd == pytest.approx((item.input_tokens * 2.5 + 500) / 1e6)


def test_800_tickets_of_700_tokens_at_three_dollars(project):
    bill = project.function(flow("await ew.ask(text)"), runs=800, input_tokens=700).bill
    assert bill.typical.input_usd == 1.68
    assert (bill.most.calls, bill.most.usd) == (3200, pytest.approx(3200 * ONE_CALL))


def test_an_agents_estimate_is_a_sum_over_a_growing_context(project):
    source = flow("await ew.Agent(tools=[look], limits=ew.Limits(turns=5))(text)", before=TOOL)
    assert project.function(source, input_tokens=200).bill.typical.total.input_tokens == 200 + 500 + 800 + 1000 + 1000


async def test_recorded_runs_stand_beside_the_bound(project):
    project.check(flow("return await ew.ask(text)"))
    sizes = iter([600] * 9 + [1600])
    model = FunctionModel(
        lambda _: Reply(Message("assistant", "ok"), Tokens(next(sizes), 10), "end"), price=ew.Price(3, 15)
    )
    for _ in range(10):
        await load("app.py:main").using(model=model)("hi")
    namesake = project.write((project.root / "app.py").read_text(), "other.py")
    main, other = (f for f in check("app.py", namesake, runs=800, price=ew.Price(3, 15)).functions if f.name == "main")
    seen = main.recorded.input_tokens
    assert (main.recorded.runs, seen.mean, seen.median, seen.p95, other.recorded) == (10, 700, 600, 1600, None)
    assert main.bill.typical.input_usd == 1.68
    assert "700 / 600 / 1,600" in project.cli("app.py").stdout


def test_check_flow_takes_a_loaded_flow_with_what_using_set(project):
    project.check(flow("await ew.ask(text)"))
    main = load("app.py:main").using(model=ew.Model("chat:a", price=ew.Price(3, 15)), limits=ew.Limits(calls=2))
    assert check_flow(main, runs=10).function.max_usd == pytest.approx(20 * ONE_CALL)
    with pytest.raises(ew.UsageError, match="defines no other"):
        check_flow("app.py:other")


@pytest.mark.parametrize(
    "definition",
    [
        "def later(seen=await ew.ask(text)): return seen",
        "def later(*, seen=await ew.ask(text)): return seen",
        "later = lambda seen=await ew.ask(text): seen",
    ],
)
def test_a_call_in_a_default_is_made_once_at_the_definition(project, definition):
    source = f"""
        @ew.flow
        async def main(text: str):
            {definition}
            for _ in range(3):
                if later() == "yes":
                    await ew.ask(text)
    """
    function = project.function(source)
    assert (function.label, function.bill.least.calls, function.bill.without_retries.calls) == ("router", 1, 4)


def test_a_call_in_a_methods_default_belongs_to_the_module(project):
    source = """
        import asyncio
        class Desk:
            def greet(self, words=asyncio.run(ew.ask("Hello"))): return words
    """
    found = {each.name: each.bill.without_retries.calls for each in project.check(source).functions}
    assert found == {"<module>": 1, "Desk.greet": 0}
