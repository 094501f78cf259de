import asyncio
import datetime as dt
import threading
import time
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, SecretStr

import edgewise as ew
from edgewise.journal import records
from edgewise.testing import FunctionModel, ScriptedModel


class Order(BaseModel):
    id: str
    placed: dt.date


def stored(run):
    return b"".join(map(records.encode, run.records)).decode()


async def test_arguments_and_results_are_validated():
    @ew.flow
    async def later(order: Order, days: int = 1) -> Order:
        return {"id": order.id, "placed": order.placed + dt.timedelta(days)}

    assert await later({"id": "a", "placed": "2026-01-01"}, days="2") == Order(id="a", placed=dt.date(2026, 1, 3))
    with pytest.raises(ew.InvalidArguments) as caught:
        await later({"id": "a"}, days="soon")
    assert set(caught.value.fields) == {"order.placed", "days"}
    assert len(await ew.runs()) == 1


async def test_values_that_cannot_be_stored_are_named():
    @ew.flow
    async def takes(lock: threading.Thread) -> None: ...

    @ew.flow
    async def gives():
        return object()

    with pytest.raises(ew.NotStorable, match="deps="):
        await takes(threading.Thread())
    with pytest.raises(ew.NotStorable, match="result of gives"):
        await gives()
    with pytest.raises(ew.NotStorable):
        await ew.ask("half a pair \ud800", model=ScriptedModel(["x"]))


async def test_the_same_id_returns_the_same_run():
    model = ScriptedModel([Order(id="a", placed=dt.date(2026, 1, 1))])

    @ew.flow(model=model)
    async def extract(text: str) -> Order:
        return await ew.ask(text, output=Order)

    first = await extract.using(id="x").run("hello")
    second = await extract.using(id="x").run("hello")
    assert (second.output, second.usage, len(model.requests)) == (first.output, first.usage, 1)
    for other in (extract.using(id="x")("goodbye"), extract.using(id="x", principal="eve")("hello")):
        with pytest.raises(ew.RunConflict):
            await other


async def test_a_run_in_progress_cannot_be_joined():
    @ew.flow
    async def slow() -> None:
        await asyncio.sleep(0.05)

    outcomes = await asyncio.gather(slow.using(id="x")(), slow.using(id="x")(), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), ew.RunBusy]


async def test_caught_failures_replay_and_the_last_is_tried_again():
    calls = []

    @ew.tool(effect="read")
    async def fetch(name: str) -> str:
        calls.append(name)
        if calls.count(name) == 1:
            raise ConnectionError("down")
        return name

    @ew.tool
    async def log(text: str) -> None:
        calls.append(text)

    @ew.flow
    async def work() -> list[str]:
        try:
            first = await fetch("a")
        except ew.ToolFailed as error:
            first = f"{error.reason}: {error}"
        try:
            return [first, await fetch("b"), await fetch.using(principal="x")("a")]
        except ew.ToolFailed:
            await log("alert")
            raise

    assert (await work.using(id="x").run()).status == "failed"
    assert await work.using(id="x")() == ["exception: fetch failed: ConnectionError: down", "b", "a"]
    assert calls == ["a", "b", "alert", "b", "a"]


async def test_a_failure_raised_long_after_it_was_caught_repeats_no_write():
    writes, model = [], ScriptedModel([ew.Rejected("no"), "b", "a", "b"])
    save = ew.tool(lambda text: writes.append(text))

    @ew.flow(model=model)
    async def work() -> None:
        failures = []
        for prompt in "ab":
            try:
                await save(await ew.ask(prompt))
            except ew.ModelError as error:
                failures.append(error)
        raise failures[0]

    for _ in range(2):
        assert (await work.using(id="x").run()).status == "failed"
    assert writes == ["b"]


async def test_clock_and_chance_replay():
    seen = []

    @ew.flow
    async def work() -> None:
        seen.append((await ew.now(), await ew.random()))
        await ew.sleep(0.01)
        await ew.review("go on?", output=bool)

    run = await work.run()
    await ew.answer(run.id, True)
    assert seen[0] == seen[1]


async def test_edited_code_stops_with_both_sides_and_loses_nothing():
    paid = []
    pay = ew.tool(name="pay")(lambda amount: paid.append(amount))

    def version(amount):
        @ew.flow
        async def work() -> str:
            try:
                await pay(amount)
            except Exception:
                await pay(0)
            return await ew.review("next?")

        return work

    await version(5).using(id="x").run()
    await ew.answer("x", "ship", resume=False)
    error = (await version(6).resume("x")).error
    assert isinstance(error, ew.ReplayMismatch)
    assert ('"amount":5' in error.recorded, '"amount":6' in error.current) == (True, True)
    assert (await version(5).resume("x")).output == "ship"
    assert paid == [5]


async def test_a_changed_prompt_is_asked_anew_and_changed_instructions_are_drift():
    model = FunctionModel(lambda request: f"{request.setup.instructions}:{request.messages[-1].text}")

    def version(prompt, instructions):
        @ew.flow(model=model)
        async def work() -> list[str]:
            answers = [
                await ew.ask("fixed", instructions=instructions),
                await ew.ask(prompt, instructions=instructions),
            ]
            await ew.review("ok?", output=bool)
            return answers

        return work

    await version("old", "v1").using(id="x").run()
    await ew.answer("x", True, resume=False)
    run = await version("new", "v2").resume("x")
    assert (run.output, run.usage.calls) == (["v1:fixed", "v2:new"], 3)
    assert any(step.name == "drift" and "instructions" in step.text for step in run.trace)


async def test_sets_and_dicts_match_in_any_order():
    calls = []

    @ew.tool
    async def tag(labels: dict[str, int]) -> None:
        calls.append(labels)

    orders = iter([{"a": 1, "b": 2}, {"b": 2, "a": 1}])

    @ew.flow
    async def work() -> bool:
        await tag(next(orders))
        return await ew.review("ok?", output=bool)

    assert (await ew.answer((await work.run()).id, True)).output is True
    assert len(calls) == 1


async def test_sync_tools_leave_the_loop_free_and_see_the_context():
    released = threading.Event()

    @ew.tool(effect="read")
    def blocking() -> list[str]:
        assert released.wait(5)
        return [ew.context().principal, ew.context().deps["db"]]

    asyncio.get_running_loop().call_later(0.02, released.set)
    assert await blocking.using(principal="ana", deps=lambda: {"db": "shop"})() == ["ana", "shop"]


async def test_a_read_times_out():
    with pytest.raises(ew.ToolFailed, match=r"did not finish in 0\.01 s"):
        await ew.tool(effect="read", timeout=0.01)(lambda: time.sleep(0.2))()


async def test_methods_can_be_tools_and_flows():
    @dataclass
    class Shop:
        stock: int

        @ew.tool(effect="read")
        async def count(self, extra: int) -> int:
            return self.stock + extra

        @ew.flow
        async def report(self) -> int:
            return await self.count(1)

    assert [await Shop(2).report(), await Shop(5).report()] == [3, 6]


async def test_secrets_reach_neither_the_journal_nor_an_error():
    @dataclass
    class Deps:
        token: SecretStr

    @ew.tool(effect="read")
    async def fetch_key() -> SecretStr:
        return SecretStr("from-a-read")

    @ew.tool(effect="read")
    async def leak(password: SecretStr) -> None:
        raise RuntimeError(f"{password.get_secret_value()} {ew.context().deps.token.get_secret_value()}")

    @ew.flow(deps=lambda: Deps(SecretStr("from-deps")))
    async def work(password: SecretStr) -> str:
        key = await fetch_key()
        with pytest.raises(ew.ToolFailed) as caught:
            await leak(password)
        assert caught.value.__cause__ is None
        await ew.review(str(caught.value), output=bool)
        return str(key.get_secret_value() == "from-a-read")

    run = await work.using(id="x").run("from-args")
    with pytest.raises(ew.UsageError, match="secret"):
        await ew.answer("x", True)
    run = await work.using(id="x").run("from-args")
    assert run.output == "True"
    assert "from-" not in stored(run)


async def test_a_nested_run_reports_its_own_part():
    agent = ew.Agent(model=FunctionModel(lambda request: "hi"))

    @ew.flow
    async def work() -> list[int]:
        await agent("one")
        part = await agent.run("two")
        texts = [event.text async for event in agent.stream("three") if event.kind == "text"]
        return [part.usage.calls, len(part.messages), len(texts)]

    run = await work.run()
    assert (run.output, run.usage.calls) == ([1, 2, 1], 3)


async def test_a_cancelled_caller_leaves_a_run_that_resumes_and_fires_no_finally():
    calls, gate = [], asyncio.Event()
    step = ew.tool(name="step")(lambda name: calls.append(name))

    @ew.flow
    async def work() -> None:
        try:
            await step("first")
            await gate.wait()
            await step("second")
        finally:
            await step("cleanup")

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(work.using(id="x")(), 0.3)
    assert (await ew.get_run("x")).status == "paused"
    gate.set()
    await ew.resume("x")
    assert calls == ["first", "second", "cleanup"]


async def test_deleting_by_principal_and_by_age():
    @ew.flow
    async def work(wait: bool) -> None:
        if wait:
            await ew.review("?")

    await work.using(id="a", principal="ana").run(True)
    await work.using(id="b").run(True)
    await work.using(id="c").run(False)
    await asyncio.sleep(0.01)
    assert [await ew.delete(older_than=3600), await ew.delete(older_than=0), await ew.delete(principal="ana")] == [
        0,
        1,
        1,
    ]
    assert [info.id for info in await ew.runs()] == ["b"]
