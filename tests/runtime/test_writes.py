import asyncio
import threading

import pytest

import edgewise as ew
from edgewise.testing import ScriptedModel


@pytest.mark.parametrize(
    ("verdict", "output", "attempts"), [("retry", 2, 2), ({"result": 7}, 7, 1), ("failed", -1, 1)], ids=str
)
async def test_a_person_settles_a_write_whose_outcome_is_unknown(verdict, output, attempts):
    keys = []

    @ew.tool
    async def charge() -> int:
        keys.append(ew.context().key)
        if len(keys) == 1:
            raise ConnectionError("reset")
        return len(keys)

    @ew.flow
    async def work() -> int:
        try:
            return await charge()
        except ew.ToolFailed:
            return -1

    run = await ew.resume((await work.run()).id)
    assert [(q.kind, q.tool, "reset" in q.reason) for q in run.questions] == [("unknown", "charge", True)]
    for wrong in (True, {"result": "seven"}):
        with pytest.raises(ew.InvalidAnswer):
            await ew.answer(run.id, wrong)
    assert (await ew.answer(run.id, verdict)).output == output
    assert keys == keys[:1] * attempts


async def test_keys_are_unique_per_call_and_stable_across_a_resume():
    keys = []

    @ew.tool(effect="idempotent")
    async def put() -> None:
        keys.append(ew.context().key)
        if len(keys) == 2:
            raise OSError

    @ew.flow
    async def work() -> None:
        await put()
        await put()

    await ew.resume((await work.run()).id)
    await work()
    assert (len(keys), len(set(keys)), keys[1]) == (5, 4, keys[2])


async def test_a_retry_is_refused_while_the_timed_out_write_still_runs():
    release, calls = threading.Event(), []

    @ew.tool(timeout=0.1)
    def slow() -> None:
        calls.append(1)
        release.wait(10)

    run = await slow.run()
    with pytest.raises(ew.RunConflict, match="still running"):
        await ew.answer(run.id, "retry")
    release.set()
    for _ in range(200):
        try:
            run = await ew.answer(run.id, "retry")
            break
        except ew.RunConflict:
            await asyncio.sleep(0.01)
    assert (run.status, calls) == ("done", [1, 1])


@pytest.fixture
def log():
    return []


@pytest.fixture
def trip(log):
    async def unbook(what: str, booking: str) -> None:
        if what == "stuck":
            raise OSError("no refunds")
        log.append(f"undo {booking}")

    @ew.tool(undo=unbook)
    async def book(what: str) -> str:
        if what == "full":
            raise ew.ToolError("sold out")
        log.append(what)
        return what.upper()

    @ew.flow(model=ScriptedModel([ew.Rejected("no"), "ok"]))
    async def trip(items: list[str], then: str = "") -> None:
        for item in items:
            await book(item)
        match then:
            case "raise":
                raise KeyError("bug")
            case "review":
                await ew.review("ok?")
            case "ask":
                await ew.ask("hi")
            case "hang":
                await asyncio.sleep(30)

    return trip.using(id="x")


async def test_an_exception_in_the_flow_undoes_in_reverse_and_for_good(trip, log):
    with pytest.raises(KeyError):
        await trip(["flight", "hotel"], "raise")
    with pytest.raises(ew.Undone):
        await trip(["flight", "hotel"], "raise")
    assert log == ["flight", "hotel", "undo HOTEL", "undo FLIGHT"]


async def test_an_uncaught_refusal_undoes_the_earlier_writes(trip, log):
    with pytest.raises(ew.ToolFailed):
        await trip(["flight", "full"])
    assert log == ["flight", "undo FLIGHT"]


async def test_a_provider_fault_undoes_nothing(trip, log):
    assert (await trip.run(["flight"], "ask")).status == "failed"
    assert (await ew.resume("x")).status == "done"
    assert log == ["flight"]


async def test_cancel_undoes_a_waiting_run(trip, log):
    await trip.run(["flight"], "review")
    assert [(await ew.cancel("x")).status for _ in range(2)] == ["cancelled"] * 2
    with pytest.raises(ew.RunConflict):
        await ew.answer("x", "too late")
    assert (log, await ew.waiting()) == (["flight", "undo FLIGHT"], [])


async def test_cancel_stops_a_live_run(trip, log):
    task = asyncio.create_task(trip(["flight"], "hang"))
    while not log:
        await asyncio.sleep(0.005)
    assert (await ew.cancel("x")).status == "cancelled"
    with pytest.raises(ew.Cancelled):
        await task
    assert log == ["flight", "undo FLIGHT"]


async def test_a_finished_run_is_undone_only_on_request(log):
    book = ew.tool(name="book", undo=lambda what: log.append(f"undo {what}"))(lambda what: log.append(what))
    await book.using(id="x")("flight")
    with pytest.raises(ew.RunConflict):
        await ew.cancel("x")
    assert (await book.cancel("x", even_if_done=True)).status == "cancelled"
    assert log == ["flight", "undo flight"]


async def test_a_failed_undo_is_reported_and_the_others_still_run(trip, log):
    run = await trip.run(["flight", "stuck"], "raise")
    for error in (run.error, (await ew.get_run("x")).error):
        assert isinstance(error, ew.UndoFailed)
        assert "no refunds" in error.failures[0]
        assert "bug" in str(error)
    assert log[-1] == "undo FLIGHT"
