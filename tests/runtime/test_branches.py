import asyncio

import pytest

import edgewise as ew


@pytest.fixture
def log():
    return []


@pytest.fixture
def step(log):
    @ew.tool
    async def step(name: str, delay: float = 0, fail: bool = False) -> str:
        await asyncio.sleep(delay)
        if fail:
            raise ew.ToolError(name)
        log.append(name)
        return name

    return step


async def test_branches_replay_their_own_results_whatever_finished_first(step, log):
    async def pair(name, delay):
        return await step(f"{name}1", delay) + await step(f"{name}2")

    @ew.flow
    async def work() -> list[str]:
        results = await ew.gather(pair("a", 0.05), pair("b", 0))
        await ew.review("ok?", output=bool)
        return results

    assert (await ew.answer((await work.run()).id, True)).output == ["a1a2", "b1b2"]
    assert sorted(log) == ["a1", "a2", "b1", "b2"]


async def test_plain_asyncio_gather_is_refused(step, log):
    @ew.flow
    async def work() -> None:
        await asyncio.gather(step("a"), step("b"))

    with pytest.raises(ew.UsageError, match=r"ew\.gather"):
        await work()
    assert log == []


async def test_a_failure_lets_siblings_finish_but_start_nothing_even_on_replay(step, log):
    async def sibling():
        await step("in flight", 0.1)
        await step("never")

    @ew.flow
    async def work() -> str:
        try:
            await ew.gather(sibling(), step("boom", 0.01, fail=True))
        except ew.ToolFailed as error:
            await ew.review("seen?", output=bool)
            return str(error)
        return "no failure"

    assert (await ew.answer((await work.run()).id, True)).output == "step failed: boom"
    assert log == ["in flight"]


async def test_resume_after_an_uncaught_branch_failure_finishes_every_branch(step, log):
    down = True

    @ew.tool(effect="read")
    async def fetch(n: int) -> int:
        await asyncio.sleep(0.01)
        if down and n in (1, 2):
            raise OSError("down")
        return n

    async def item(n):
        return await step(str(await fetch(n)))

    @ew.flow
    async def work() -> list[str]:
        return await ew.map(item, range(6), concurrency=3)

    assert (await work.using(id="x").run()).status == "failed"
    down = False
    assert await work.using(id="x")() == list("012345")
    assert sorted(log) == list("012345")


async def test_map_bounds_its_items_and_concurrency_and_can_keep_failures():
    active = peak = 0

    @ew.tool(effect="read")
    async def invert(n: int) -> float:
        nonlocal active, peak
        peak = max(peak, active := active + 1)
        await asyncio.sleep(0.005)
        active -= 1
        return 1 / n

    @ew.flow
    async def work(count: int) -> list[str]:
        results = await ew.map(invert, range(count), max_items=8, concurrency=3, return_exceptions=True)
        return [type(result).__name__ for result in results]

    assert await work(0) == []
    assert (await work(8), peak) == (["ToolFailed"] + ["float"] * 7, 3)
    run = await work.run(10**9)
    assert (run.error.limit, run.usage.tool_calls) == ("max_items", 0)


async def test_each_waiting_branch_goes_on_when_its_own_question_is_answered(step, log):
    async def item(name):
        return await step(name + await ew.review(name))

    @ew.flow
    async def work() -> list[str]:
        return await ew.gather(item("a"), item("b"), step("c", 0.02))

    run = await work.run()
    first, second = run.questions
    assert log == ["c"]
    with pytest.raises(ew.RunConflict, match="several"):
        await ew.answer(run.id, "!")
    assert (await ew.answer(second.id, "?")).questions == [first]
    assert log == ["c", "b?"]
    assert (await ew.answer(first.id, "!")).output == ["a!", "b?", "c"]


async def test_outside_a_flow_each_branch_is_its_own_run(step):
    assert await ew.gather(step("a"), step("b")) == ["a", "b"]
    assert len(await ew.runs()) == 2
