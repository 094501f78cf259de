import asyncio

import pytest

import edgewise as ew
from edgewise.testing import FunctionModel, ScriptedModel
from edgewise.types import defaults

PRICE = ew.Price(input=3, output=15)


def greedy(delay=0.0):
    """Bills every token that it is allowed."""

    async def respond(request):
        await asyncio.sleep(delay)
        return ew.Reply(ew.Message("assistant", "ok"), ew.Tokens(request.input_bound, request.max_tokens))

    return FunctionModel(respond, price=PRICE)


@pytest.mark.parametrize("shape", ["sequence", "branches"])
async def test_a_dollar_limit_holds(shape):
    @ew.flow(limits=ew.Limits(usd=0.05, output_tokens=1000), model=greedy(0.001))
    async def work() -> None:
        await ew.map(ew.ask, "abcdefghij", concurrency=1 if shape == "sequence" else 10)

    with pytest.raises(ew.LimitExceeded) as caught:
        await work()
    error = caught.value
    assert (error.limit, error.usage.calls) == ("usd", 3)
    assert 0.045 < error.usage.usd <= 0.05
    assert sum(step.kind == "model" for step in error.trace) == 3


async def test_a_call_that_does_not_fit_waits_for_those_in_flight():
    @ew.flow(limits=ew.Limits(usd=0.02, output_tokens=1000))
    async def work() -> list[str]:
        return await ew.map(ew.ask, "abcdefghij", concurrency=10)

    async def frugal(request):
        await asyncio.sleep(0.001)
        return "ok"

    assert await work.using(model=FunctionModel(frugal, price=PRICE))() == ["ok"] * 10


async def test_the_default_output_cap_shrinks_to_the_budget():
    model = greedy()
    run = await ew.Agent(model=model, limits=ew.Limits(usd=0.01)).run("hi")
    assert 600 < model.requests[0].max_tokens < 667
    assert run.status == "done"
    assert run.usage.usd <= 0.01
    with pytest.raises(ew.LimitExceeded, match="tokens left"):
        await ew.ask("hi", model=ScriptedModel(["long " * 1000], price=PRICE), limits=ew.Limits(usd=0.01))


async def test_a_dollar_limit_needs_a_price_and_a_bound_on_media():
    unpriced, limits = ScriptedModel(["ok"], price=None), ew.Limits(usd=1)
    with pytest.raises(ew.UsageError, match=r"ew\.Price"):
        await ew.ask("hi", model=FunctionModel(lambda _: "ok", fallback=[unpriced]), limits=limits)
    with pytest.raises(ew.UsageError, match="tokens="):
        await ew.ask(ew.Media("application/pdf", b"%PDF"), model=greedy(), limits=limits)
    assert await ew.ask(ew.Media("application/pdf", b"%PDF", tokens=900), model=greedy(), limits=limits) == "ok"
    assert unpriced.requests == []


async def test_a_rejection_is_free_and_a_lost_reply_stays_charged():
    cached = ew.Reply(ew.Message("assistant", "ok"), ew.Tokens(100, 10, cached=80, reasoning=4))
    price = ew.Price(input=3, output=15, cached=0.3)
    model = ScriptedModel([ew.RateLimited("slow", retry_after=0.01), ew.ReplyLost("gone"), cached], price=price)
    run = await ew.Agent(model=model, limits=ew.Limits(output_tokens=1000)).run("hi")
    reserved = (model.requests[0].input_bound * 3 + 1000 * 15) / 1e6
    assert (run.usage.calls, run.usage.reasoning_tokens) == (2, 4)
    assert run.usage.usd == pytest.approx(reserved + (20 * 3 + 80 * 0.3 + 10 * 15) / 1e6)
    assert (await ew.get_run(run.id)).usage == run.usage


async def test_repairs_retries_and_fallbacks_share_four_attempts():
    spare = FunctionModel(lambda _: "not a number", name="test:spare")
    model = FunctionModel(lambda _: ew.Unavailable("502", billable=True, retry_after=0), fallback=[spare])
    run = await ew.Agent(model=model, output=int).run("count")
    assert isinstance(run.error, ew.ModelError)
    assert run.usage.calls == len(model.requests) + len(spare.requests) == 4
    assert spare.requests


async def test_spend_survives_a_resume_and_a_raised_limit_goes_on():
    model = greedy()

    def version(calls):
        @ew.flow(limits=ew.Limits(calls=calls), model=model)
        async def work() -> list[str]:
            return [await ew.ask(prompt) for prompt in "abc"]

        return work.using(id="x")

    assert [(await version(calls).run()).status for calls in (2, 2, 3)] == ["failed", "failed", "done"]
    assert len(model.requests) == 3


async def test_defaults_apply_only_where_no_scope_sets_the_limit(monkeypatch):
    monkeypatch.setattr(defaults, "CALLS", 2)

    @ew.flow(limits=ew.Limits(calls=5))
    async def inner() -> None:
        await ew.map(ew.ask, "abcde")

    @ew.flow(model=greedy())
    async def outer() -> None:
        await inner()
        await ew.map(ew.ask, "abc", concurrency=1)

    run = await outer.run()
    assert (run.error.limit, run.usage.calls) == ("calls", 7)


async def test_tool_calls_are_limited():
    read = ew.tool(effect="read")(lambda n: n)

    @ew.flow(limits=ew.Limits(tool_calls=3))
    async def work() -> None:
        await ew.map(read, range(5))

    run = await work.run()
    assert (run.error.limit, run.usage.tool_calls) == ("tool_calls", 3)


async def test_seconds_cut_waiting_but_never_a_write():
    log = []

    @ew.tool
    async def slow_write() -> None:
        await asyncio.sleep(0.4)
        log.append("written")

    @ew.flow(limits=ew.Limits(seconds=0.2))
    async def inner() -> None:
        await ew.gather(slow_write(), asyncio.sleep(30), ew.ask("hi", model=greedy(30)))

    @ew.flow
    async def outer() -> str:
        try:
            await inner()
        except ew.LimitExceeded as error:
            return error.limit + await ew.review("late")
        return "in time"

    assert (await ew.answer((await outer.run()).id, "!")).output == "seconds!"
    assert log == ["written"]


async def test_seconds_exclude_suspension():
    @ew.flow(limits=ew.Limits(seconds=0.5), model=greedy())
    async def work() -> str:
        return await ew.ask(await ew.review("what?"))

    run = await work.run()
    await asyncio.sleep(0.6)
    assert (await ew.answer(run.id, "hi")).output == "ok"


async def test_the_default_deadline_ends_a_run(monkeypatch):
    monkeypatch.setattr(defaults, "SECONDS", 0.05)
    with pytest.raises(ew.LimitExceeded, match="seconds"):
        await ew.ask("hi", model=greedy(30))


@pytest.mark.parametrize("bad", [{"usd": -1}, {"usd": float("nan")}, {"turns": 1.5}, {"output_tokens": 0}])
def test_limits_are_validated(bad):
    with pytest.raises(ew.UsageError):
        ew.Limits(**bad)
