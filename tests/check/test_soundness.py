"""Generated flows are run against a hostile model, and must never spend more than `check` says."""

import os
import random
from itertools import count

import pytest

import edgewise as ew
from edgewise.agent.window import setup_size
from edgewise.check import check_flow
from edgewise.runtime.driving.loading import load
from edgewise.testing import FunctionModel
from edgewise.types.messages import Message, Reply, Tokens, ToolCall, size_of

PRICE = ew.Price(3, 15)
SEEDS = range(int(os.environ.get("SOUNDNESS_SEEDS", "80")))
HEAD = '''
from typing import Annotated, Literal
from pydantic import Field
import edgewise as ew

@ew.tool(effect="read")
async def look(n: int) -> str:
    """Look something up."""
    return f"{n}" + "x" * 2000
'''


class Generator:
    """Writes a random flow. A `greedy` one has only paths that a model can take to their end."""

    def __init__(self, seed: int, greedy: bool = False) -> None:
        self.random, self.greedy = random.Random(seed), greedy
        self.definitions: list[str] = []
        self.names = count()
        self.window = self.random.choice([12000, 16000])

    def source(self) -> str:
        limits = self.limits(input_tokens=self.window, output_tokens=self.random.choice([60, 200]))
        body = self.block(3)
        text = "str" if self.greedy else "Annotated[str, Field(max_length=40)]"
        return "\n".join([HEAD, *self.definitions, self.function("main", body, f"@ew.flow(limits={limits})", text)])

    def limits(self, **given: int) -> str:
        options = {"turns": [1, 2, 4], "calls": [3, 9, 300], "usd": [0.02, 0.3], "output_tokens": [40, 500]}
        for name, values in options.items():
            if name == "turns" or (not self.greedy and self.random.random() < 0.2):
                given[name] = self.random.choice(values[self.greedy :])
        return f"ew.Limits({', '.join(f'{name}={value}' for name, value in given.items())})"

    def function(self, name: str, body: list[str], decorator: str, text: str = "str") -> str:
        return "\n".join([decorator, f"async def {name}(text: {text}) -> str:", *indented(body), "    return 'done'\n"])

    def define(self, depth: int, decorator: str) -> str:
        name = f"part{next(self.names)}"
        self.definitions.append(self.function(name, self.block(depth), decorator))
        return name

    def block(self, depth: int) -> list[str]:
        return [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth - 1)]

    def statement(self, depth: int) -> list[str]:
        kinds = ["ask", "typed", "agent"]
        if depth > 0:
            kinds += ["branch", "range", "counted", "helper", "flow", "map", "gather", "written"]
            kinds += [] if self.greedy else ["try", "try", "gate", "open", "delegate", "judged", "retry", "rows"]
        n, name = self.random.randint(1, 3), f"value{next(self.names)}"
        yes = "await ew.ask(text, output=Literal['yes', 'no']) == 'yes'"
        match self.random.choice(kinds):
            case "ask":
                return ["await ew.ask(text, instructions='Answer ' + 'at length. ' * 3)"]
            case "typed":
                return [f"await ew.ask([text, {{'n': {n}}}], output=Literal['yes', 'no'], limits={self.limits()})"]
            case "agent":
                self.definitions.append(f"{name} = ew.Agent(tools=[look], best_effort=True, limits={self.limits()})")
                return [f"await {name}(text)"]
            case "delegate":
                inner = self.define(depth, self.random.choice(["@ew.flow", "@ew.tool(effect='read')"]))
                self.definitions.append(f"{name} = ew.Agent(tools=[{inner}], limits={self.limits(tool_calls=n)})")
                return [f"await {name}(text)"]
            case "branch":
                other = ["pass"] if self.greedy else self.block(depth)
                return [f"if {yes}:", *indented(self.block(depth)), "else:", *indented(other)]
            case "gate":
                return [f"if {yes}:", *indented([*self.block(depth), "return 'early'"])]
            case "range":
                return [f"for _ in range({n}):", *indented([*self.block(depth), f"if not ({yes}):", "    break"])]
            case "counted":
                return [
                    f"{name} = 0",
                    f"while {name} < {n} and {yes}:",
                    *indented([f"{name} += 1", *self.block(depth)]),
                ]
            case "open":
                return [f"while {yes}:", *indented(self.block(depth))]
            case "rows":
                return [f"{name} = [1]", f"{name}.append(2)", f"for _ in {name}:", *indented(self.block(depth))]
            case "try":
                return ["try:", *indented(self.block(depth)), "except ew.EdgewiseError:", *indented(self.block(depth))]
            case "retry":
                body = ["try:", *indented([*self.block(depth), "break"]), "except ew.EdgewiseError:", "    continue"]
                return [f"for _ in range({n}):", *indented(body)]
            case "helper":
                return [f"await {self.define(depth, '')}(text)"]
            case "flow":
                return [f"await {self.define(depth, f'@ew.flow(limits={self.limits()})')}(text)"]
            case "judged":
                return [f"await ew.ask(text, check={self.define(depth, '')})"]
            case "map":
                return [f"await ew.map({self.define(depth, '')}, [text] * {n}, max_items={n}, return_exceptions=True)"]
            case "gather":
                return [f"await ew.gather({self.define(depth, '')}(text), ew.ask(text))"]
            case _:
                listed = f"await ew.ask(text, output=Annotated[list[int], Field(max_length={n})])"
                return [f"for _ in {listed}:", *indented(self.block(depth))]


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Hostile:
    """Is billed every token that it may be, takes every turn, and with `faults` wastes attempts as well."""

    def __init__(self, seed: int, faults: bool) -> None:
        self.random, self.faults = random.Random(seed), faults
        self.numbers = count()
        self.wasted = 0

    def __call__(self, request: ew.Request):
        size = setup_size(request.setup) + sum(map(size_of, request.messages))
        tokens = Tokens(min(size, request.input_bound), request.max_tokens)
        if self.faults and self.wasted < 3 and self.random.random() < 0.9:
            self.wasted += 1
            if self.random.random() < 0.2:
                return ew.ReplyLost("lost", retry_after=0)
            return Reply(Message("assistant", "x" * request.max_tokens), tokens, "length")
        self.wasted = 0
        return Reply(self.message(request), tokens, "end")

    def message(self, request: ew.Request) -> Message:
        if request.setup.tools and not request.answer_now:
            tool = request.setup.tools[0].name
            form = '{{"n": {}}}' if tool == "look" else '{{"text": "{}"}}'
            calls = [ToolCall("", tool, form.format(next(self.numbers))) for _ in range(2)]
            return Message("assistant", calls=tuple(calls))
        value = (request.setup.output or {}).get("properties", {}).get("value", {})
        if "maxItems" in value:
            return Message("assistant", f'{{"value": {[1] * value["maxItems"]}}}')
        return Message("assistant", "no" if self.faults and self.random.random() < 0.15 else "yes")


async def spend(project, seed: int, greedy: bool):
    """The static bill of one generated flow, and what a run of it used."""
    generator = Generator(seed, greedy)
    source = generator.source()
    path = project.write(source, f"generated_{seed}_{greedy}.py")
    model = FunctionModel(Hostile(seed, faults=not greedy), price=PRICE)
    bill = check_flow(f"{path}:main", model=model).function.bill
    run = (
        await load(f"{path}:main")
        .using(model=model)
        .run("x" * (generator.window // 2) if greedy else "\N{GRINNING FACE}" * 40)
    )
    assert run.status == "done" or isinstance(run.error, ew.LimitExceeded | ew.ModelError), (run.error, source)
    return bill, run


@pytest.fixture(autouse=True)
def _in_memory(monkeypatch):
    monkeypatch.setenv("EDGEWISE_STORE", "memory")
    monkeypatch.setattr("edgewise.runtime.gate.model_call.backoff", lambda error, tries: 0)


async def test_the_bound_is_never_passed(project):
    reached = 0
    for seed in SEEDS:
        bill, run = await spend(project, seed, greedy=False)
        for unit in ("calls", "input_tokens", "output_tokens", "usd"):
            most = getattr(bill.most, unit)
            if most is None:  # a scope with a limit of its own, in a loop with none
                assert "while await" in Generator(seed).source() or ".append" in Generator(seed).source()
            else:
                assert getattr(run.usage, unit) <= most + 1e-9, (seed, unit)
        assert run.status != "done" or run.usage.calls >= bill.least.calls, seed
        reached += run.usage.calls == bill.most.calls
    assert reached >= 5  # so a bound that was one too low would be caught


async def test_the_bound_is_within_five_times_what_a_greedy_model_spends(project):
    ratios = []
    for seed in SEEDS:
        bill, run = await spend(project, seed, greedy=True)
        assert run.status == "done", (seed, run.error)
        ratios.append(bill.without_retries.usd / run.usage.usd)
    print(f"bound / spend: median {sorted(ratios)[len(ratios) // 2]:.2f}, most {max(ratios):.2f}")
    assert 1 <= min(ratios) <= max(ratios) <= 5
