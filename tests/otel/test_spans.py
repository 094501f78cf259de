import asyncio
import json
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode
from pydantic import SecretStr

import edgewise as ew
from edgewise import otel
from edgewise.testing import FunctionModel, ScriptedModel, call
from tests.ui.shop import lookup, refund

CONVENTIONS = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
PRIVATE = "my card is 4111"


class Recorder:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("app")

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None):
        """Names, nested as the spans are."""
        below = [span for span in self.spans if (span.parent and span.parent.span_id) == parent]
        return [{span.name: inner} if (inner := self.tree(span.context.span_id)) else span.name for span in below]

    def everything(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.delenv(otel.CONTENT_VARIABLE, raising=False)
    recorder = Recorder()
    otel.instrument(recorder.provider)
    yield recorder
    otel.uninstrument()


def clerk(*replies, **settings):
    model = ScriptedModel(replies, name="gemini:flash", price=ew.Price(input=1, output=2), temperature=0.5)
    return ew.Agent(name="clerk", instructions="Be kind.", tools=[lookup, refund], model=model, **settings)


async def test_spans_nest_under_the_callers_and_a_tools_own_nest_under_it(seen):
    @ew.tool(effect="read")
    def query() -> int:  # it runs in a thread
        with seen.tracer.start_as_current_span("SELECT"):
            return 1

    agent = clerk(call(lookup, order="A"), "done")

    @ew.flow
    async def handle() -> str:
        await query()
        await ew.ask("hi", model=ScriptedModel(["hello"]))
        return await agent("go")

    with seen.tracer.start_as_current_span("POST /tickets"):
        await handle()
    steps = [
        {"execute_tool query": ["SELECT"]},
        "chat script",
        {"invoke_agent clerk": ["chat flash", "execute_tool lookup", "chat flash"]},
    ]
    assert seen.tree() == [{"POST /tickets": [{"invoke_workflow handle": steps}]}]


async def test_attributes_are_the_conventions_and_agree_with_the_journal(seen):
    run = await clerk([call(lookup, order="A"), call(lookup, order="B")], "done").run("go", conversation="c1")
    (agent,), chats = seen.named("invoke_agent clerk"), seen.named("chat flash")
    used = {name for span in seen.spans for name in span.attributes if not name.startswith("edgewise.")}
    assert used <= CONVENTIONS
    assert [span.kind for span in (agent, chats[0])] == [SpanKind.INTERNAL, SpanKind.CLIENT]
    assert agent.attributes["gen_ai.provider.name"] == chats[0].attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert chats[0].attributes["gen_ai.request.temperature"] == 0.5
    assert [span.attributes["gen_ai.response.finish_reasons"] for span in chats] == [("tool_call",), ("stop",)]
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in seen.spans) == run.usage.input_tokens
    assert sum(span.attributes["edgewise.cost.usd"] for span in chats) == pytest.approx(run.usage.usd)
    assert {(s.attributes["edgewise.run.id"], s.attributes["gen_ai.conversation.id"]) for s in seen.spans} == {
        (run.id, "c1")
    }
    ids = [span.attributes["gen_ai.tool.call.id"] for span in seen.named("execute_tool lookup")]
    assert ids == [each.id for each in run.messages[1].calls] and len(set(ids)) == 2


async def test_parallel_branches_keep_their_own_parents(seen):
    async def slowly(request):
        await asyncio.sleep(0.01)
        return "ok"

    @ew.flow
    async def one(order: str) -> str:
        await ew.ask(order, model=FunctionModel(slowly))
        return await lookup(order)

    @ew.flow
    async def both() -> None:
        await ew.map(one, "AB")

    await both()
    assert seen.tree() == [
        {"invoke_workflow both": [{"invoke_workflow one": ["chat function", "execute_tool lookup"]}] * 2}
    ]


async def test_replay_repeats_no_span(seen):
    first, second = clerk("early"), clerk(call(lookup, order="A"), call(refund, order="A"), "done")

    @ew.flow
    async def handle() -> str:
        await first("one")
        return await second("two")

    run = await handle.using(id="r").run()
    before = {"invoke_agent clerk": ["chat flash", "execute_tool lookup", "chat flash"]}
    assert seen.tree() == [{"invoke_workflow handle": [{"invoke_agent clerk": ["chat flash"]}, before]}]
    assert seen.spans[0].attributes["edgewise.status"] == "waiting"
    assert all(span.status.is_ok for span in seen.spans)
    assert [event.name for span in seen.spans for event in span.events] == ["edgewise.question"]

    seen.exporter.clear()
    await ew.answer(run.questions[0].id, True)
    assert seen.tree() == [{"invoke_workflow handle": [{"invoke_agent clerk": ["execute_tool refund", "chat flash"]}]}]
    assert seen.spans[0].attributes["edgewise.run.resumed"] is True
    assert seen.spans[1].attributes["gen_ai.request.model"] == "flash"
    assert not any(span.events for span in seen.spans)

    seen.exporter.clear()
    assert await handle.using(id="r")() == "done"
    assert seen.spans == []


async def leaky_run():
    @ew.tool(effect="read")
    async def broken(text: str) -> str:
        raise ValueError(text)

    rule = ew.rules.sourced(refund, "order", from_=lookup)
    replies = [call(lookup, order=PRIVATE), call(refund, order=PRIVATE), call(broken, text=PRIVATE), PRIVATE]
    agent = ew.Agent(instructions=PRIVATE, tools=[lookup, refund, broken], rules=[rule], model=ScriptedModel(replies))

    @ew.flow
    async def handle(message: str) -> str:
        raise RuntimeError(await agent(message))

    assert (await handle.run(PRIVATE)).status == "failed"


async def test_no_content_leaves_by_default_not_even_in_errors(seen):
    await leaky_run()
    assert "4111" not in seen.everything()
    failed = {s.name: s.attributes["error.type"] for s in seen.spans if s.status.status_code is StatusCode.ERROR}
    assert failed == {"invoke_workflow handle": "RuntimeError", "execute_tool broken": "ToolFailed"}
    event = seen.named("invoke_agent agent")[0].events[0]
    assert (event.name, event.attributes["edgewise.cause"]) == ("edgewise.refused", "rule")


@pytest.mark.parametrize("by_variable", [False, True])
async def test_content_on_request(seen, monkeypatch, by_variable):
    monkeypatch.setenv(otel.CONTENT_VARIABLE, "true" if by_variable else "false")
    otel.instrument(seen.provider, content=None if by_variable else True)
    await leaky_run()
    chat = seen.named("chat script")[1].attributes
    user, assistant, tool = json.loads(chat["gen_ai.input.messages"])
    assert user == {"role": "user", "parts": [{"type": "text", "content": PRIVATE}]}
    assert assistant["parts"][0]["arguments"] == {"order": PRIVATE}
    assert tool["parts"] == [
        {"type": "tool_call_response", "id": assistant["parts"][0]["id"], "response": f"found {PRIVATE}"}
    ]
    assert json.loads(chat["gen_ai.output.messages"])[0]["finish_reason"] == "tool_call"
    assert json.loads(chat["gen_ai.system_instructions"]) == [{"type": "text", "content": PRIVATE}]
    assert json.loads(seen.named("execute_tool lookup")[0].attributes["gen_ai.tool.call.result"]) == f"found {PRIVATE}"
    assert PRIVATE in seen.spans[0].status.description
    assert {name for span in seen.spans for name in span.attributes if name.startswith("gen_ai.")} <= CONVENTIONS


async def test_secrets_stay_out_even_with_content(seen):
    otel.instrument(seen.provider, content=True)

    @ew.flow
    async def inner(key: SecretStr) -> None:
        raise RuntimeError(key.get_secret_value())

    @ew.flow
    async def outer(key: SecretStr) -> None:
        await inner(key)

    await outer.run(SecretStr("hunter2"))
    assert len(seen.spans) == 2 and "hunter2" not in seen.everything()


async def test_each_attempt_is_a_span_and_a_limit_is_named(seen):
    model = ScriptedModel([ew.AccessDenied("no")], fallback=[ScriptedModel([call(lookup, order="A")], name="x:spare")])
    await ew.Agent(tools=[lookup], model=model, limits=ew.Limits(turns=1)).run("go")
    assert seen.tree() == [{"invoke_agent agent": ["chat script", "chat spare", "execute_tool lookup"]}]
    assert [span.attributes.get("error.type") for span in seen.spans] == ["LimitExceeded", "AccessDenied", None, None]
    assert seen.spans[0].attributes["edgewise.limit"] == "turns"


async def test_a_write_of_unknown_outcome_is_an_error(seen):
    @ew.tool
    async def charge() -> None:
        raise ConnectionError

    assert (await charge.run()).status == "waiting"
    assert seen.named("execute_tool charge")[0].attributes["error.type"] == "OutcomeUnknown"


async def test_a_stream_nests_and_a_cancelled_run_ends_its_spans(seen):
    with seen.tracer.start_as_current_span("caller"):
        assert [event.kind async for event in clerk("a b").stream("go")][-1] == "done"
    assert seen.tree() == [{"caller": [{"invoke_agent clerk": ["chat flash"]}]}]
    assert seen.spans[-1].attributes["gen_ai.request.stream"] is True

    seen.exporter.clear()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ew.ask("go", model=FunctionModel(lambda _: asyncio.sleep(9))), 0.3)
    assert [span.attributes["edgewise.status"] for span in seen.spans] == ["interrupted"] * 2


async def test_off_means_no_span_and_no_import(seen):
    otel.uninstrument()
    await clerk("hi")("go")
    assert seen.spans == []
    program = (
        "import asyncio, sys, edgewise as ew, edgewise.cli, edgewise.testing as t\n"
        "asyncio.run(ew.ask('hi', model=t.ScriptedModel(['ok'])))\n"
        "sys.exit('opentelemetry' in sys.modules)"
    )
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", program)).wait() == 0
