import asyncio

import pytest
from pydantic import BaseModel, field_validator

import edgewise as ew
from edgewise.testing import ScriptedModel, call


class Refund(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def whole_dollars(cls, cents):
        assert cents % 100 == 0, "whole dollars only"
        return cents


@pytest.fixture
def voided():
    return []


@pytest.fixture
def void(voided):
    @ew.tool(approval=True)
    async def void(charge: str) -> str:
        voided.append(charge)
        return charge

    return void


@ew.flow
async def decide() -> Refund:
    return await ew.review({"order": "A1"}, output=Refund)


async def test_a_review_is_listed_validated_and_signed():
    with pytest.raises(ew.Waiting) as caught:
        await decide()
    [question] = caught.value.questions
    assert (await ew.waiting(), question.subject) == ([question], {"order": "A1"})
    for wrong, problem in [({"cents": "lots"}, "cents"), ({"cents": 150}, "whole dollars")]:
        with pytest.raises(ew.InvalidAnswer, match=problem):
            await ew.answer(question.run_id, wrong)
    run = await ew.answer(question.run_id, Refund(cents=200), by="ana")
    assert (run.output, await ew.waiting()) == (Refund(cents=200), [])
    assert [step.by for step in run.trace if step.kind == "question"] == ["ana"]


async def test_suspension_holds_no_task_and_cannot_be_swallowed(void, voided):
    effects = []
    effect = ew.tool(lambda name: effects.append(name))

    @ew.flow
    async def work() -> str:
        try:
            return await void("a")
        except Exception:
            return await effect("except")
        finally:
            await effect("finally")

    @ew.flow
    async def stubborn() -> str:
        try:
            return await work()
        except BaseException:
            return "swallowed"

    run = await stubborn.run()
    assert (run.status, effects, len(asyncio.all_tasks())) == ("waiting", [], 1)
    assert (await ew.answer(run.id, True)).output == "a"
    assert (effects, voided) == (["finally"], ["a"])


async def test_twenty_answers_apply_once_and_never_to_the_next_write(void, voided):
    @ew.flow
    async def work() -> None:
        await void("a")
        await void("b")

    run = await work.run()
    ids = [run.id, run.questions[0].id] * 10
    outcomes = await asyncio.gather(*(ew.answer(id, True) for id in ids), return_exceptions=True)
    assert sum(isinstance(outcome, ew.RunConflict) for outcome in outcomes) == 19
    for id in ids[:2]:
        with pytest.raises(ew.RunConflict):
            await ew.answer(id, True)
    assert voided == ["a"]
    assert [question.subject for question in await ew.waiting()] == [{"charge": "b"}]


async def test_an_answer_given_while_the_run_is_busy_is_not_lost(void):
    answered = asyncio.Event()

    @ew.flow
    async def work() -> list:
        return await ew.gather(void("a"), answered.wait())

    task = asyncio.create_task(work.using(id="x").run())
    while not (await ew.runs() and (await ew.get_run("x")).questions):
        await asyncio.sleep(0.005)
    await ew.answer("x", True, resume=False)
    answered.set()
    assert (await task).output == ["a", True]


async def test_an_approval_is_bound_to_its_arguments(void, voided):
    charges = iter("ab")

    @ew.flow
    async def work() -> str:
        return await void(next(charges))

    run = await ew.answer((await work.run()).id, True)
    assert (type(run.error), voided) == (ew.ReplayMismatch, [])


async def test_an_edit_cannot_drop_an_answer():
    async def without() -> Refund:
        return Refund(cents=0)

    run = await decide.run()
    await ew.answer(run.id, {"cents": 100}, resume=False)
    assert isinstance((await ew.flow(without).resume(run.id)).error, ew.ReplayMismatch)
    assert isinstance((await ew.flow(without).resume(run.id)).error, ew.ReplayMismatch)
    assert (await decide.resume(run.id)).output == Refund(cents=100)


async def test_a_denial_goes_back_to_the_model_and_is_not_asked_again(void, voided):
    model = ScriptedModel([call(void, charge="a"), call(void, charge="a"), "I could not void it."])
    run = await ew.Agent(tools=[void], model=model).run("void it")
    run = await ew.answer(run.id, False, note="already refunded")
    assert (run.output, voided) == ("I could not void it.", [])
    assert "already refunded" in model.requests[1].messages[-1].text


async def test_an_approval_can_depend_on_the_arguments():
    @ew.tool(approval=lambda cents: cents > 100)
    async def refund(order: str, cents: int) -> int:
        return cents

    assert [(await refund.run("A1", cents)).status for cents in (100, 101)] == ["done", "waiting"]


async def test_questions_expire_to_their_default():
    @ew.tool(approval=ew.Approval(expires=0))
    async def wipe() -> None: ...

    @ew.flow
    async def work() -> str:
        try:
            await wipe()
        except ew.Denied as error:
            return f"{error} {await ew.review('why?', expires=0, default='nobody said')}"
        return "wiped"

    run = await work.run()
    with pytest.raises(ew.AlreadyAnswered, match="expired"):
        await ew.answer(run.id, True)
    await ew.resume(run.id)
    assert (await ew.resume(run.id)).output == "wipe did not run. It was not approved in time. nobody said"


async def test_allow_is_checked_again_after_an_approval():
    admins, seen = {"ana"}, []

    def allow(principal, charge):
        seen.append((principal, principal.roles, charge))
        return principal in admins

    @ew.tool(approval=True, allow=allow)
    async def void(charge: str) -> None:
        raise AssertionError("it ran")

    assert isinstance((await void.using(principal=ew.Principal("eve")).run("a")).error, ew.Denied)
    run = await void.using(principal=ew.Principal("ana", ["billing"])).run("a")
    admins.clear()
    assert isinstance((await ew.answer(run.id, True)).error, ew.Denied)
    assert seen[-1] == ("ana", {"billing"}, "a")


async def test_the_model_can_neither_see_nor_set_the_principal():
    @ew.tool(allow=lambda principal: principal == "admin")
    async def grant(principal: str) -> str:
        return "granted"

    model = ScriptedModel([call(grant, principal="admin"), "refused"])
    await ew.Agent(tools=[grant], model=model).using(principal="user-4711")("go")
    assert "not allowed" in model.requests[1].messages[-1].text
    assert "user-4711" not in repr(model.requests)
