import asyncio
import itertools

import pytest
from pydantic import BaseModel

import edgewise as ew
from edgewise.testing import FunctionModel, ScriptedModel, call


class Order(BaseModel):
    id: str


@ew.tool(effect="read")
async def find(query: str, limit: int = 5) -> list[Order]:
    """Find orders.

    Args:
        query: Words to look for.
    """
    match query:
        case "crash":
            raise OSError("disk on fire")
        case "refuse":
            raise ew.ToolError("Try another query.")
        case "wrong type":
            return [{"number": 1}]
    return [Order(id=query)] if query.startswith("AB") else []


def results(model):
    return [message for message in model.requests[-1].messages if message.role == "tool"]


async def test_the_schema_comes_from_annotations_and_the_docstring():
    model = ScriptedModel(["ok"])
    await ew.Agent(tools=[find], model=model)("q")
    [spec] = model.requests[0].setup.tools
    assert (spec.name, spec.description, spec.parameters["required"]) == ("find", "Find orders.", ["query"])
    assert spec.parameters["properties"]["query"] == {"type": "string", "description": "Words to look for."}


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        (call(find, query="AB", limit="many"), "limit"),
        (call(find, query="AB", invented=1), "invented"),
        (ew.ToolCall("", "find", '{"query": "AB'), "JSON"),
        (call("search"), "The tools are: find"),
        (call(find, query="crash"), "OSError: disk on fire"),
        (call(find, query="refuse"), "Try another query."),
        (call(find, query="wrong type"), "find failed"),
    ],
)
async def test_a_call_that_goes_wrong_is_an_observation_a_bounded_number_of_times(asked, told):
    model = FunctionModel(lambda request: asked)
    with pytest.raises((ew.Stalled, ew.InvalidOutput)):
        await ew.Agent(tools=[find], model=model)("q")
    assert len(model.requests) == 4
    assert any(told in message.text for message in model.requests[1].messages[1:])
    assert all(result.failed and "Traceback" not in result.text for result in results(model))


async def test_an_empty_result_is_marked():
    model = ScriptedModel([call(find, query="nothing"), "none"])
    await ew.Agent(tools=[find], model=model)("q")
    assert "empty" in results(model)[0].text.lower()


async def test_reads_run_together_and_writes_in_order():
    both, log = asyncio.Barrier(2), []

    @ew.tool(effect="read", timeout=5)
    async def read(n: int) -> int:
        await both.wait()
        return n

    async def write(n: int) -> None:
        log.append(f"start {n}")
        await asyncio.sleep(0.01)
        log.append(f"end {n}")

    model = ScriptedModel([[call(read, n=1), call(read, n=2), call(write, n=1), call(write, n=2)], "ok"])
    await ew.Agent(tools=[read, write], model=model)("q")
    assert [result.text for result in results(model)[:2]] == ["1", "2"]
    assert log == ["start 1", "end 1", "start 2", "end 2"]


@pytest.mark.parametrize(
    "queries",
    [itertools.repeat("AB1"), itertools.cycle(["AB1", "AB2"]), (f"nothing {n}" for n in itertools.count())],
    ids=["repeat", "ping-pong", "always empty"],
)
async def test_an_agent_that_learns_nothing_is_warned_and_then_stopped(queries):
    model = FunctionModel(lambda request: call(find, query=next(queries)))
    with pytest.raises(ew.Stalled) as stalled:
        await ew.Agent(tools=[find], model=model)("q")
    assert stalled.value.usage.calls <= 6
    assert any("nothing new" in message.text for message in model.requests[-2].messages)


async def test_a_stall_does_not_blame_a_failure_that_the_agent_got_past():
    queries = itertools.chain(["refuse"], itertools.repeat("AB1"))
    with pytest.raises(ew.Stalled) as stalled:
        await ew.Agent(tools=[find], model=FunctionModel(lambda request: call(find, query=next(queries))))("q")
    assert "Try another query" not in str(stalled.value)


async def test_a_poll_with_new_results_goes_on_to_the_turn_limit_or_a_best_effort():
    progress = itertools.count()

    @ew.tool(effect="read")
    def status() -> int:
        return next(progress)

    model = FunctionModel(lambda request: "probably fine" if request.answer_now else call(status))
    with pytest.raises(ew.LimitExceeded) as over:
        await ew.Agent(tools=[status], model=model, limits=ew.Limits(turns=9))("q")
    assert (over.value.limit, over.value.usage.calls, over.value.trace[-1].name) == ("turns", 9, "status")
    run = await ew.Agent(tools=[status], model=model, limits=ew.Limits(turns=9), best_effort=True).run("q")
    assert (run.output, run.best_effort, run.usage.calls) == ("probably fine", True, 9)


async def test_a_repeated_write_runs_again_only_after_another_write():
    sent = []

    def send(text: str) -> int:
        sent.append(text)
        return len(sent)

    model = ScriptedModel([*(call(send, text=text) for text in "aaba"), *[call(send, text="a")] * 9])
    run = await ew.Agent(tools=[send], model=model).run("q")
    assert sent == ["a", "b", "a"]
    assert "earlier result: 1" in results(model)[1].text
    assert 'effect="read"' in str(run.error)
    assert any('effect="read"' in step.text for step in run.trace)


async def test_an_agent_as_a_tool_is_a_scope_within_the_callers_limits():
    endless = FunctionModel(lambda request: call(find, query=f"AB{len(request.messages)}"))
    inner = ew.Agent(name="digger", description="Digs.", tools=[find], model=endless, limits=ew.Limits(turns=2))
    model = FunctionModel(lambda request: "gave up" if len(request.messages) > 1 else call("digger", prompt="dig"))
    run = await ew.Agent(tools=[inner], model=model).run("q")
    assert (run.output, run.usage.calls, results(model)[0].failed) == ("gave up", 4, True)
    with pytest.raises(ew.LimitExceeded, match="calls=2"):
        await ew.Agent(tools=[inner], model=model, limits=ew.Limits(calls=2))("q")


async def test_a_waiting_agent_resumes_with_edited_instructions_and_pays_nothing_again():
    voided = []

    @ew.tool(approval=True)
    def void(charge: str) -> None:
        voided.append(charge)

    model = ScriptedModel([call(find, query="AB1"), call(void, charge="ch_1"), "Voided."])
    waiting = await ew.Agent(instructions="Old.", tools=[find, void], model=model).run("q")
    await ew.answer(waiting.id, True, resume=False)
    run = await ew.Agent(instructions=lambda: "New.", tools=[find, void], model=model).resume(waiting.id)
    assert (run.output, voided) == ("Voided.", ["ch_1"])
    assert [request.setup.instructions for request in model.requests] == ["Old.", "Old.", "New."]
    assert [step.name for step in run.trace if step.kind == "note"] == ["drift"]
