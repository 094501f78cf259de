"""An agent decides the same after a resume as before it, and repeats no write on the way."""

import os
import subprocess
import sys
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

import edgewise as ew
from edgewise.testing import FunctionModel, ScriptedModel, call


@ew.tool(effect="read")
async def list_charges() -> list[dict]:
    return [{"id": "ch_2"}]


@ew.tool(approval=True)
async def void(charge_id: str) -> str:
    return "voided"


async def test_rules_still_see_the_calls_inside_a_replayed_tool():
    @ew.flow
    async def investigate() -> int:
        return len(await list_charges())

    model = ScriptedModel([call(investigate), call(void, charge_id="ch_2"), "Done."])
    rule = ew.rules.sourced(void, "charge_id", from_=list_charges, field="id")
    run = await ew.Agent(tools=[investigate, void], rules=[rule], model=model).run("Go.")
    await ew.answer(run.id, True)
    assert model.requests[-1].messages[-1].text == "voided"


async def test_a_repeated_write_that_reads_inside_runs_once():
    sent = []

    async def send() -> str:
        sent.append(await list_charges())
        return "sent"

    await ew.Agent(tools=[send], model=ScriptedModel([call(send), call(send), "Done."]))("Go.")
    assert len(sent) == 1


async def test_a_flow_that_wrote_and_then_failed_is_not_run_again_for_the_asking():
    sent = []

    @ew.tool
    async def send() -> None:
        sent.append(1)

    @ew.flow
    async def notify() -> None:
        await send()
        raise KeyError("template")

    await ew.Agent(tools=[notify], model=ScriptedModel([call(notify), call(notify), "Sorry."]))("Go.")
    assert len(sent) == 1


async def test_a_model_retries_a_lost_idempotent_write_with_the_same_key():
    keys = []

    @ew.tool(effect="idempotent", approval=True)
    async def charge(cents: int) -> str:
        keys.append(ew.context().key)
        if len(keys) < 3:
            raise ConnectionResetError
        return "charged"

    model = ScriptedModel([*[call(charge, cents=5)] * 3, call(charge, cents=6), call(charge, cents=5), "Done."])
    run = await ew.Agent(tools=[charge], model=model).run("Go.")
    while run.status == "waiting":
        run = await ew.answer(run.questions[0].id, True)
    assert [keys.index(key) for key in keys] == [0, 0, 0, 3, 4]


async def test_a_turn_limit_that_the_flow_caught_replays_after_it_is_raised():
    model, turns = ScriptedModel([call(list_charges), "Refunded."]), 1

    @ew.flow
    async def handle() -> str:
        try:
            return await ew.Agent(tools=[list_charges], model=model, limits=ew.Limits(turns=turns))("Go.")
        except ew.LimitExceeded as error:
            return await ew.review(f"The agent ran out of {error.limit}.")

    run, turns = await handle.run(), 5
    assert (await ew.answer(run.id, "Handled.")).output == "Handled."
    assert len(model.requests) == 1


@pytest.mark.parametrize("failure", [ew.RuleBroken, ew.Stalled])
async def test_an_agent_that_was_stopped_gets_another_try_on_resume(failure):
    stuck = FunctionModel(lambda _: "No need." if failure is ew.RuleBroken else call("nothing"))
    agent = ew.Agent(tools=[list_charges, void], rules=[ew.rules.must_call(list_charges)])
    run = await agent.using(model=stuck).run("Go.")
    assert type(run.error) is failure
    better = ScriptedModel([call(list_charges), call(void, charge_id="ch_2"), "Done."])
    run = await agent.using(model=better).resume(run.id)
    assert (await ew.answer(run.id, True)).output == "Done."


def test_an_async_predicate_is_refused_since_it_would_always_hold():
    async def never(calls):
        return False

    with pytest.raises(ew.UsageError, match="async"):
        ew.rules.require(never, "No.")


TAGGED = """
import asyncio, sys
from pydantic import BaseModel
import edgewise as ew
from edgewise.testing import FunctionModel

class Ticket(BaseModel):
    tags: set[str]

@ew.flow(model=FunctionModel(lambda request: "A summary."))
async def triage(ticket: Ticket) -> str:
    return await ew.review([ticket, await ew.ask(["Summarise.", ticket])])

run = asyncio.run(ew.answer("r", "ok") if sys.argv[1] == "2" else triage.using(id="r").run({"tags": list("abcdefg")}))
print(run.status, run.usage.calls)
"""


def test_a_set_in_a_prompt_or_a_review_replays_in_another_process(tmp_path):
    (tmp_path / "app.py").write_text(TAGGED)
    for seed, expected in ("1", "waiting 1"), ("2", "done 1"):
        env = os.environ | {"PYTHONHASHSEED": seed, "EDGEWISE_STORE": "runs.db"}
        ran = subprocess.run([sys.executable, "app.py", seed], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert ran.stdout.strip() == expected, ran.stderr


class Ticket(BaseModel):
    title: str
    id: UUID = Field(default_factory=uuid4)


async def test_defaults_that_are_drawn_for_a_model_replay_as_they_were_shown():
    opened = []

    @ew.tool(approval=True)
    async def open_ticket(ticket: Ticket) -> None:
        opened.append(str(ticket.id))

    @ew.flow(model=ScriptedModel([call(open_ticket, ticket={"title": "a"}), {"title": "b"}]))
    async def handle() -> Ticket:
        await ew.review(ticket := await ew.Agent(tools=[open_ticket], output=Ticket)("Go."))
        return ticket

    (approval,) = (await handle.run()).questions
    (review,) = (await ew.answer(approval.id, True)).questions
    run = await ew.answer(review.id, "ok")
    assert (opened, str(run.output.id)) == ([approval.subject["ticket"]["id"]], review.subject["id"])


async def test_an_undo_gets_the_deps_of_a_flow_that_was_used_as_a_tool():
    released = []

    @ew.tool(undo=lambda: released.append(ew.context().deps))
    async def reserve() -> None: ...

    @ew.flow(deps=lambda: "seats")
    async def book() -> None:
        await reserve()

    model = ScriptedModel([call(book), call(void, charge_id="ch_2")])
    run = await ew.Agent(tools=[book, void], model=model).run("Go.")
    assert ((await ew.cancel(run.id)).status, released) == ("cancelled", ["seats"])
