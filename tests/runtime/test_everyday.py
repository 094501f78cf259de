"""Programs that look harmless, and test the edges of a promise."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated, Required, TypedDict

import pytest
from pydantic import AfterValidator, BaseModel

import edgewise as ew
from edgewise.runtime.driving import entries
from edgewise.testing import ScriptedModel


@pytest.mark.parametrize("around", ["the write", "a gather", "a read"])
async def test_a_write_that_an_outer_timeout_cuts_short_waits_for_a_person(around):
    charges = []

    @ew.tool
    async def charge() -> str:
        charges.append(1)
        await asyncio.sleep(30)
        return "never"

    @ew.tool(effect="read", timeout=0.3)
    async def wrapper() -> str:
        return await charge()

    @ew.flow
    async def pay() -> str:
        for _ in range(2):
            try:
                if around == "a read":
                    return await wrapper()
                async with asyncio.timeout(0.3):
                    return await charge() if around == "the write" else (await ew.gather(charge()))[0]
            except (TimeoutError, ew.ToolFailed):
                continue
        return "gave up"

    run = await pay.run()
    assert (run.status, len(charges)) == ("waiting", 1)
    run = await ew.answer(run.id, {"result": "ch_1"})
    assert (run.output, len(charges)) == ("ch_1", 1)


async def test_a_sync_write_whose_caller_was_cancelled_is_not_retried_while_it_runs():
    began, release = threading.Event(), threading.Event()

    @ew.tool
    def charge() -> None:
        began.set()
        release.wait(10)

    task = asyncio.create_task(charge.using(id="r").run())
    await asyncio.to_thread(began.wait)
    task.cancel()
    await asyncio.wait([task])
    try:
        assert (await ew.resume("r")).status == "waiting"
        with pytest.raises(ew.RunConflict, match="still running"):
            await ew.answer("r", "retry", resume=False)
    finally:
        release.set()


async def test_a_failure_that_ended_the_run_through_another_tool_is_tried_again():
    outage = [ConnectionError("down")]

    @ew.tool(effect="read")
    async def fetch() -> int:
        if outage:
            raise outage.pop()
        return 7

    @ew.tool(effect="read")
    async def double() -> int:
        return 2 * await fetch()

    run = await double.run()
    assert run.status == "failed"
    assert (await ew.resume(run.id)).output == 14


def booking(undone):
    async def release(seat: str) -> None:
        undone.append(seat)

    @ew.tool(undo=release, approval=lambda seat: seat == "1A")
    async def reserve(seat: str) -> None: ...

    return reserve


async def test_undo_follows_the_order_in_which_writes_finished():
    reserve = booking(undone := [])

    @ew.flow
    async def book() -> None:
        await ew.gather(reserve("1A"), reserve("9C"))
        raise RuntimeError

    await ew.answer((await book.run()).id, True)
    assert undone == ["1A", "9C"]


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_deps_factory_that_fails_on_resume_undoes_nothing(cancel):
    reserve, settings = booking(undone := []), {"DATABASE_URL": "db"}

    @ew.flow(deps=lambda: settings["DATABASE_URL"])
    async def book() -> str:
        await reserve("9C")
        return await ew.review("Name?")

    id = (await book.run()).id
    settings.clear()
    run = await (ew.cancel(id) if cancel else ew.answer(id, "Ana"))
    assert (run.status, type(run.error), undone) == ("failed", KeyError, [])
    settings["DATABASE_URL"] = "db"
    run = await ew.resume(id)
    assert (run.status, undone) == (("cancelled", ["9C"]) if cancel else ("done", []))


@ew.flow
async def greet() -> str:
    name = await ew.review("Name?")
    return ew.context().deps["greeting"] + name


async def test_a_run_that_was_given_deps_does_not_resume_without_them():
    configured = greet.using(deps=lambda: {"greeting": "Hi "})
    run = await configured.run()
    entries._unfinished.clear()  # as in another process
    with pytest.raises(ew.UsageError, match="deps"):
        await ew.answer(run.id, "Ana")
    assert (await configured.resume(run.id)).output == "Hi Ana"


async def test_a_failing_event_handler_does_not_change_the_run(caplog):
    reserve = booking(undone := [])

    def closed_pipe(event):
        raise BrokenPipeError

    run = await reserve.using(on_event=closed_pipe).run("9C")
    assert (run.status, undone) == ("done", [])
    assert "on_event" in caplog.text


async def test_a_scope_whose_write_outlasted_its_seconds_replays_as_it_ended():
    @ew.tool
    async def slow() -> str:
        await asyncio.sleep(0.4)
        return "sent"

    @ew.flow(limits=ew.Limits(seconds=0.3))
    async def send() -> str:
        return (await ew.gather(slow()))[0]

    @ew.flow
    async def outer() -> str:
        return await send() + await ew.review("And?")

    run = await outer.run()
    assert run.status == "waiting"
    assert (await ew.answer(run.id, "!")).output == "sent!"


@dataclass
class Paid:
    id: str


@dataclass
class Declined:
    id: str


async def test_a_union_that_json_cannot_tell_apart_is_refused_before_anything_runs():
    @ew.tool
    async def charge() -> Paid | Declined:
        return Declined("ch_1")

    with pytest.raises(ew.NotStorable, match="Paid and Declined"):
        await charge()


async def test_a_race_with_an_answer_does_not_replay_on_changed_arguments():
    @ew.tool(effect="read")
    async def colleague() -> None:
        await asyncio.sleep(0.05)
        await ew.answer("r:q1", "ok", resume=False)

    @ew.flow
    async def work(queue: list[str]) -> str:
        await ew.gather(ew.review(first := queue.pop()), colleague())
        return first

    assert await work.using(id="r")(["a", "b"]) == "b"


class Line(TypedDict, total=False):
    sku: Required[str]
    count: int


class Basket(TypedDict):
    lines: list[Line] | None


async def test_the_standard_typeddict_works_on_every_python():
    @ew.flow
    async def fill(basket: Basket) -> Basket:
        return await ew.ask(basket, output=Basket, model=ScriptedModel([{"lines": [{}]}, {"lines": [{"sku": "a"}]}]))

    assert await fill({"lines": None}) == {"lines": [{"sku": "a"}]}


async def test_an_undo_can_be_a_method_and_return_anything():
    class Theatre:
        released = None

        async def release(self, seat: str, booking: int):
            self.released = seat, booking
            return object()

        @ew.tool(undo=release)
        async def reserve(self, seat: str) -> int:
            return 17

    theatre = Theatre()
    run = await theatre.reserve.cancel((await theatre.reserve.run("9C")).id, even_if_done=True)
    assert (run.status, theatre.released) == ("cancelled", ("9C", 17))


async def test_a_reason_for_refusing_does_not_allow_a_call():
    @ew.tool(allow=lambda principal: principal == "ana" or "Only Ana may.")
    async def deploy() -> None: ...

    assert "returned text" in str((await deploy.using(principal="bo").run()).error)


async def test_a_question_is_still_listed_once_its_neighbour_is_answered():
    @ew.flow
    async def both() -> None:
        await ew.gather(ew.review("a"), ew.review("b"))

    await ew.answer((await both.run()).questions[0].id, "ok", resume=False)
    assert [question.subject for question in await ew.waiting()] == ["b"]


async def test_a_validator_that_would_apply_twice_is_refused():
    class Price(BaseModel):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

    @ew.tool(effect="read")
    async def quote() -> Price:
        return Price(cents=5)

    @ew.flow
    async def pay(price: Price) -> int:
        return price.cents

    for work in (quote(), pay(Price(cents=5))):
        with pytest.raises(ew.EdgewiseError, match="A validator changes"):
            await work


async def test_a_parameter_may_be_called_self():
    @ew.flow
    async def link(self: str) -> str:
        return self

    assert await link(self="a") == (await link.run(self="a")).output == "a"


async def test_media_and_messages_can_be_arguments():
    model, image = ScriptedModel(["a cat"]), ew.Media("image/png", b"\x89PNG")

    @ew.flow(model=model)
    async def describe(photo: ew.Media, history: list[ew.Message]) -> str:
        return await ew.ask([await ew.review("Ask what?"), photo], history=history)

    waiting = await describe.run(image, [ew.Message("user", "hi"), {"role": "assistant", "text": "hello"}])
    assert (await ew.answer(waiting.id, "What is it?")).output == "a cat"
    assert [(m.text, m.media) for m in model.requests[0].messages] == [
        ("hi", ()),
        ("hello", ()),
        ("What is it?", (image,)),
    ]
    assert describe.parameters.schema["properties"]["photo"]["type"] == "object"
    with pytest.raises(ew.InvalidArguments, match="photo"):
        await describe("cat.png", [])


async def test_an_endless_duration_is_a_mistake():
    @ew.flow
    async def wait() -> str:
        return await ew.review("?", expires=float("inf"), default="")

    with pytest.raises(ew.UsageError, match="finite"):
        await wait()


async def test_infinity_in_a_model_does_not_become_none():
    class Range(BaseModel):
        low: float | None
        high: float | None

    @ew.tool(effect="read")
    async def widen(given: Range) -> Range:
        return Range(low=given.low, high=given.high * 2)

    unbounded = Range(low=None, high=float("inf"))
    assert await widen(unbounded) == unbounded


async def test_each_limit_error_of_a_fan_out_has_the_trace_up_to_its_own_moment():
    @ew.flow(limits=ew.Limits(calls=1), model=ScriptedModel(["first"]))
    async def fan_out() -> list[int]:
        _, *refused = await ew.map(ew.ask, "abc", concurrency=1, return_exceptions=True)
        return [sum(step.text == "ask" for step in error.trace) for error in refused]

    assert await fan_out() == [2, 3]
