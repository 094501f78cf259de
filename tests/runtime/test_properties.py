"""Random programs, nested and parallel, against a hostile model."""

import asyncio
import random
from collections import Counter

import pytest

import edgewise as ew
from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.models import retry
from edgewise.runtime.gate import model_call
from edgewise.testing import FunctionModel, call

PRICE = ew.Price(input=3, output=15, cache_write=3.75)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("EDGEWISE_STORE", "memory")
    monkeypatch.setattr(model_call, "backoff", lambda error, tries: None if retry.backoff(error, tries) is None else 0)


def generate(rng, path="p", depth=3):
    kinds = ["ask", "agent", "write", "read"] + ["sequence", "gather", "flow", "try", "map"] * (2 * depth)
    kind = "sequence" if depth == 3 else rng.choice(kinds)
    if kind in ("ask", "agent", "write", "read"):
        return kind, path, None, []
    limits = ew.Limits(usd=rng.choice([None, 0.004, 0.03]), calls=rng.choice([None, 2, 6]))
    return kind, path, limits, [generate(rng, f"{path}/{n}/", depth - 1) for n in range(rng.randint(1, 3))]


def scopes(node):
    return [node] * (node[0] == "flow") + [scope for child in node[3] for scope in scopes(child)]


class World:
    """The model's reply depends only on what it is asked, as it must for two runs to be compared."""

    def __init__(self, seed, faults):
        self.seed, self.faults, self.noise = seed, faults, random.Random(seed)
        self.bills, self.effects = [], []
        self.model = FunctionModel(self.respond, price=PRICE)
        self.read = ew.tool(effect="read", name="read")(self.act)
        self.write = ew.tool(effect="idempotent", name="write")(self.act)

    async def jitter(self):
        for _ in range(self.noise.randint(0, 6)):
            await asyncio.sleep(0)

    async def act(self, what: str) -> str:
        await self.jitter()
        self.effects.append(what)
        if random.Random(f"{self.seed}{what}").random() < 0.15:
            raise ew.ToolError(f"no {what}")
        return what * 20

    async def respond(self, request):
        await self.jitter()
        path, turn = request.messages[0].text, len(request.messages)
        rng = random.Random(f"{self.seed}{path}{turn}")
        if self.faults and self.noise.random() < 0.1:
            raise ew.RateLimited("slow down")
        output = self.noise.choice([1, request.max_tokens]) if self.faults else 5
        tokens = ew.Tokens(request.input_bound, output, cache_write=request.input_bound)
        self.bills.append((path, PRICE.cost(tokens)))
        self.effects.append(f"model {path} {turn}")
        if self.faults and self.noise.random() < 0.15:
            raise ew.ReplyLost("gone")
        if request.setup.tools and rng.random() < 0.6:
            calls = [
                call(rng.choice(["read", "write", "nope"]), what=f"{path}{turn}.{n}") for n in range(rng.randint(1, 3))
            ]
            return ew.Reply(ew.Message("assistant", calls=tuple(calls)), tokens)
        text, stop = rng.choice([("7", "end"), ("8", "end"), ("junk", "end"), ("", "end"), ("9", "length")])
        if not self.faults and sum(message.role == "user" for message in request.messages) > 2:
            text, stop = "6", rng.choice(["end", "refused"])  # a call lost in a crash uses up the fourth attempt
        return ew.Reply(ew.Message("assistant", text), None if self.faults and rng.random() < 0.2 else tokens, stop)

    async def run(self, node):
        kind, path, limits, children = node
        match kind:
            case "ask":
                return await ew.ask(path, output=int)
            case "agent":
                return await ew.Agent(tools=[self.read, self.write], output=int, limits=ew.Limits(turns=3))(path)
            case "read" | "write":
                return await getattr(self, kind)(path)
            case "sequence":
                return [await self.run(child) for child in children]
            case "gather":
                results = await ew.gather(*map(self.run, children), return_exceptions=not self.faults)
                return [type(each).__name__ if isinstance(each, Exception) else each for each in results]
            case "map":
                return await ew.map(self.attempt, children, concurrency=2)
            case "try":
                return [await self.attempt(child) for child in children]

        @ew.flow(limits=limits if self.faults else None)
        async def nested():
            return [await self.run(child) for child in children]

        return await nested()

    async def attempt(self, node):
        try:
            return await self.run(node)
        except ew.EdgewiseError as error:
            return type(error).__name__

    def flow(self, program, limits=None):
        @ew.flow(limits=limits, model=self.model)
        async def main():
            return [await self.attempt(child) for child in program[3]] if limits is None else await self.run(program)

        return main


@pytest.mark.parametrize("seeds", [range(n, n + 60) for n in (0, 60, 120)], ids=str)
async def test_spend_never_passes_a_limit(seeds):
    limited = 0
    for seed in seeds:
        rng = random.Random(seed)
        program, world = generate(rng), World(seed, faults=True)
        limits = ew.Limits(usd=rng.choice([0.002, 0.05, 0.3]), calls=12, output_tokens=rng.choice([None, 200]))
        main = world.flow(program, limits).using(id=f"run{seed}")
        for _ in range(3):  # resuming after a failure must not give a fresh budget
            run = await main.run()
        assert run.error is None or isinstance(run.error, ew.LimitExceeded | ew.ModelError | ew.ToolFailed), seed
        limited += isinstance(run.error, ew.LimitExceeded)
        for _, path, held, _ in [("", "p", limits, []), *scopes(program)]:
            bills = [usd for billed, usd in world.bills if billed.startswith(path)]
            assert sum(bills) <= (held.usd or 1) + 1e-12, seed
            assert len(bills) <= (held.calls or 12), seed
        assert sum(usd for _, usd in world.bills) <= run.usage.usd + 1e-12 <= limits.usd + 2e-12, seed
        assert (await ew.get_run(run.id)).usage == run.usage, seed
    assert limited > 5


@pytest.mark.parametrize("seed", range(25))
async def test_cut_at_any_record_a_run_resumes_to_the_same_result_and_repeats_nothing(seed):
    program, whole = generate(random.Random(seed)), World(seed, faults=False)
    original = await whole.flow(program).run()
    assert original.status == "done"
    records, store = list(original.records), open_store()
    for cut in sorted(random.Random(seed).sample(range(1, len(records)), min(25, len(records) - 1))):
        lease = await store.create(f"cut{cut}", "main", None, records[0])
        for record in records[1:cut]:
            lease.append(record)
        await lease.release("paused", ew.Usage())
        world = World(seed, faults=False)
        world.noise.seed(cut)
        resumed = await world.flow(program).resume(f"cut{cut}")
        in_flight = sum(isinstance(each, r.Sent) - isinstance(each, r.Replied) for each in records[:cut])
        outcomes = [step.outcome for step in History(records[:cut]).steps.values() if step.kind != "scope"]
        finished = sum(isinstance(each, r.Replied | r.Returned) or getattr(each, "ran", False) for each in outcomes)
        assert (resumed.output, resumed.error) == (original.output, None), cut
        assert len(world.effects) == len(whole.effects) - finished, cut
        assert Counter(world.effects) <= Counter(whole.effects), cut
        assert resumed.usage.calls == original.usage.calls + in_flight, cut
