"""Each kind of provider fault, met by an agent at default settings, on all three formats."""

import json

import pytest
from pydantic import BaseModel

import edgewise as ew
from edgewise.types import errors
from tests.models.sdk import SIGNATURE, Say
from tests.models.server import Http, Stream, error

ANSWER = "Order A1 is in good standing."
DONE = Say(ANSWER)
A1, CH_12 = '{"order_id": "A1"}', '{"charge_id": "ch_12"}'
LOOK, VOID = Say("", [("a", "get_order", A1)]), Say("", [("a", "void_charge", CH_12)])


@pytest.fixture
def ran():
    return []


@pytest.fixture
def run(ran):
    async def get_order(order_id: str) -> str:
        ran.append(order_id)
        return f"order {order_id} is paid"

    async def void_charge(charge_id: str) -> str:
        ran.append(charge_id)
        return f"charge {charge_id} is void"

    async def ping() -> str:
        ran.append("ping")
        return "up"

    async def run(model, stream=False, **options):
        agent = ew.Agent(model=model, tools=[get_order, void_charge, ping], **options)
        if not stream:
            return await agent("Put order A1 right.")
        return [event async for event in agent.stream("Put order A1 right.")][-1].output

    return run


def get_order(arguments, id="a"):
    return Say("", [(id, "get_order", arguments)])


RECOVERED = {
    "empty arguments": ([Say("", [("a", "ping", "")])], ["ping"]),
    "null arguments": ([Say("", [("a", "ping", "null")])], ["ping"]),
    "double-encoded arguments": ([get_order(json.dumps(A1))], ["A1"]),
    "fenced arguments": ([get_order(f"```json\n{A1}\n```")], ["A1"]),
    "broken arguments": ([get_order('{"order_id": "the "A1" one"}'), LOOK], ["A1"]),
    "cut arguments labelled done": ([Say("", [("a", "void_charge", CH_12[:-3])]), VOID], ["ch_12"]),
    "arguments cut by the cap": ([Say("", [("a", "void_charge", '{"charge_id": "ch_1"}')], "length"), VOID], ["ch_12"]),
    "missing id": ([get_order(A1, id="")], ["A1"]),
    "duplicate ids": ([Say("", [("a", "get_order", A1), ("a", "ping", "{}")])], ["A1", "ping"]),
    "reused id": ([LOOK, VOID], ["A1", "ch_12"]),
    "unknown tool": ([Say("", [("a", "fetch_order", A1)]), LOOK], ["A1"]),
    "empty reply": ([Say("")], []),
    "only reasoning": ([Say("<think>Hmm.</think>")], []),
    "cap spent on reasoning": ([Say("", stop="length", thought="Hmm.")], []),
    "malformed generation": ([error(400, code="tool_use_failed"), LOOK], ["A1"]),
    "error inside 200": ([error(200, code=502)], []),
    "502 after a write": ([VOID, Http("<h1>Bad Gateway</h1>", 502)], ["ch_12"]),
    "429": ([error(429, headers={"retry-after-ms": "10"})] * 5, []),
    "stream cut in a call": ([Stream(VOID, share=0.7), VOID], ["ch_12"]),
    "stream dropped in a call": ([Stream(VOID, "drop", share=0.7), VOID], ["ch_12"]),
    "error in a stream": (
        [Stream(VOID, share=0.5, then=({"type": "error", "error": {"code": 500}},)), VOID],
        ["ch_12"],
    ),
}


@pytest.mark.parametrize(("script", "calls"), RECOVERED.values(), ids=RECOVERED)
async def test_the_run_finishes(server, format, stream, run, ran, script, calls, monkeypatch):
    monkeypatch.setattr("edgewise.models.retry._jitter.uniform", lambda low, high: 0.01)
    assert await run(server.model(format, *script, DONE), stream) == ANSWER
    assert ran == calls
    assert len(server.bodies) == len(script) + 1
    assert server.requests_conform()
    made, answered = call_ids(server.bodies[-1])
    assert sorted(answered) == sorted(set(made)) == sorted(made)


def call_ids(body):
    items = body.get("messages") or body["input"]
    blocks = [block for item in items if isinstance(item.get("content"), list) for block in item["content"]]
    made = [call["id"] for item in items for call in item.get("tool_calls", ())]
    made += [item["call_id"] for item in items if item.get("type") == "function_call"]
    made += [block["id"] for block in blocks if block["type"] == "tool_use"]
    answered = [item[key] for item in items + blocks for key in ("tool_call_id", "tool_use_id") if key in item]
    return made, answered + [item["call_id"] for item in items if item.get("type") == "function_call_output"]


PERMANENT = {
    "filtered": (Say("", [("a", "void_charge", CH_12)], "refused"), errors.Refused, 1),
    "always cut": (Say("Order A1 is ", stop="length"), errors.Truncated, 4),
    "spent quota": (error(429, code="insufficient_quota"), errors.AccessDenied, 1),
    "bad key": (error(401), errors.AccessDenied, 1),
    "retired model": (error(400, code="model_decommissioned"), errors.AccessDenied, 1),
    "a day's wait": (error(429, headers={"Retry-After": "86400"}), errors.RateLimited, 1),
    "context overflow": (error(400, code="context_length_exceeded"), errors.ContextOverflow, 2),
    "always down": (error(503, headers={"Retry-After": "0"}), errors.Unavailable, 4),
}


@pytest.mark.parametrize(("reply", "kind", "most"), PERMANENT.values(), ids=PERMANENT)
async def test_the_run_fails_with_a_typed_error(server, format, run, ran, reply, kind, most):
    with pytest.raises(kind):
        await run(server.model(format, reply))
    assert len(server.bodies) <= most
    assert ran == []


@pytest.mark.parametrize("end", ["close", "drop", "hang"])
async def test_half_a_sentence_is_never_a_success(server, format, run, end):
    with pytest.raises(errors.ReplyLost):
        await run(server.model(format, Stream(DONE, end, share=0.6), DONE, idle_timeout=0.3), stream=True)
    assert len(server.bodies) == 1


async def test_a_malformed_generation_is_never_sent_again_unchanged(server, format, run):
    with pytest.raises(errors.ModelError):
        await run(server.model(format, error(400, code="tool_use_failed")))
    assert len({json.dumps(body) for body in server.bodies}) == len(server.bodies)


async def test_retry_after_is_honoured(server, format, run):
    assert await run(server.model(format, error(429, headers={"retry-after-ms": "700"}), DONE)) == ANSWER
    assert server.times[1] - server.times[0] >= 0.7


async def test_a_fallback_in_another_format_takes_over_mid_conversation(server, format, run, ran):
    spare = server.model("anthropic" if format != "anthropic" else "openai")
    first = Say("", VOID.calls, thought="Void it.")
    assert await run(server.model(format, first, error(402), DONE, fallback=[spare])) == ANSWER
    assert ran == ["ch_12"]
    assert server.urls[2] != server.urls[1]
    assert SIGNATURE not in json.dumps(server.bodies[2])


async def test_reasoning_goes_back_unchanged_after_a_resume(server, format, ran):
    async def void_charge(charge_id: str) -> str:
        ran.append(charge_id)
        return "void"

    model = server.model(format, Say("", VOID.calls, thought="Void it."), error(402), DONE)
    agent = ew.Agent(model=model, tools=[void_charge]).using(id=model.name.replace(":", "-"))
    with pytest.raises(errors.AccessDenied):
        await agent("Put it right.")
    assert await agent("Put it right.") == ANSWER
    assert ran == ["ch_12"]
    assert server.bodies[2] == server.bodies[1]
    assert "Void it." in json.dumps(server.bodies[2])


class Verdict(BaseModel):
    order_id: str
    note: str = ""


async def test_a_structured_answer_after_a_tool_call(server, format, stream, run):
    answer = Say("", [("b", "final_answer", A1)]) if format == "chat" else Say(A1)
    assert await run(server.model(format, LOOK, answer), stream, output=Verdict) == Verdict(order_id="A1")
    assert server.requests_conform()
