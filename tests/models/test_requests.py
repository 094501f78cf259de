"""What goes out, checked against the official SDKs' request types."""

import json
import re
from typing import Literal

import jsonschema
import msgspec
import pytest
from pydantic import BaseModel, Field

from edgewise.models.presets import PRESETS
from edgewise.models.provider import Request, Setup
from edgewise.models.wire import schemas
from edgewise.types.errors import Rejected, UsageError
from edgewise.types.messages import Media, Message, Tokens, ToolCall, ToolSpec
from tests.models.sdk import REQUESTS, SIGNATURE, Say, conforms
from tests.models.server import KEY, ORDER, Http, Stream, error, request

A1 = '{"order_id": "A1"}'
CALLS = [("a", "get_order", A1), ("b", "list_charges", A1)]


def stored(message):
    """The message as a resumed run reads it back."""
    return msgspec.json.decode(msgspec.json.encode(message), type=Message)


async def two_turns(model, asked):
    reply = await model.complete(asked)
    asked.messages += [stored(reply.message), *(Message("tool", "paid", call_id=c.id) for c in reply.message.calls)]
    return reply, await model.complete(asked)


@pytest.mark.parametrize("path", REQUESTS)
def test_the_check_of_requests_can_fail(path):
    field = "input" if path == "responses" else "messages"
    good = {"model": "m", field: [{"role": "user", "content": "hi"}]} | ({} if field == "input" else {"max_tokens": 1})
    assert conforms(good, REQUESTS[path])
    assert not conforms(good | {"unknown": 1}, REQUESTS[path])
    assert not conforms(good | {field: [{"role": "user", "content": [{"type": "nothing"}]}]}, REQUESTS[path])


@pytest.mark.parametrize("prefix", [name for name in PRESETS if name != "gemini"])
async def test_a_tool_conversation_fits_the_sdk_types(server, prefix, stream):
    model = server.model(prefix, Say("Looking.", CALLS), Say("Paid."))
    asked = request(stream=stream, output=ORDER)
    first, second = await two_turns(model, asked)
    asked.answer_now = True
    await model.complete(asked)
    assert [(call.name, json.loads(call.arguments)) for call in first.message.calls] == [
        (name, json.loads(arguments)) for _, name, arguments in CALLS
    ]
    assert (first.message.text, second.message.text, second.stop) == ("Looking.", "Paid.", "end")
    assert second.tokens == Tokens(input=100, output=20, cached=60, cache_write=30, reasoning=5)
    assert server.bodies[2]["tool_choice"] in ("none", {"type": "none"})
    assert server.requests_conform()
    assert server.headers[0][PRESETS[prefix].key_header].endswith(KEY)


async def test_images_and_pdfs_fit_the_sdk_types(server, format):
    media = (Media("image/png", b"png"), Media("application/pdf", b"pdf"), Media("image/png", url="https://a.test/b"))
    await server.model(format, Say("A cat.")).complete(
        Request(Setup(), [Message("user", "What?", media)], max_tokens=99)
    )
    assert server.requests_conform()
    assert all(part in json.dumps(server.bodies[0]) for part in ("cG5n", "cGRm", "https://a.test/b", "What?"))


async def test_other_media_is_refused_before_it_is_sent(server, format):
    with pytest.raises(Rejected, match="cannot send text/csv"):
        await server.model(format).complete(Request(Setup(), [Message("user", media=(Media("text/csv", b"a"),))]))
    assert not server.bodies


async def test_reasoning_goes_back_as_it_came(server, format, stream):
    thought = "I need the order first."
    first, _ = await two_turns(
        server.model(format, Say("", CALLS, thought=thought), Say("Paid.")), request(stream=stream)
    )
    assert first.message.text == ""
    body = server.bodies[1]
    if format == "chat":
        assert body["messages"][2]["reasoning_content"] == thought
        return
    assert server.requests_conform()
    if format == "openai":
        summary = [{"type": "summary_text", "text": thought}]
        assert body["input"][1] == {
            "type": "reasoning",
            "id": "rs_1",
            "summary": summary,
            "encrypted_content": SIGNATURE,
        }
        assert (body["input"][2]["id"], body["store"]) == ("fc_0", False)
    else:
        _, said, results = body["messages"]
        assert said["content"][0] == {"type": "thinking", "thinking": thought, "signature": SIGNATURE}
        assert [block["tool_use_id"] for block in results["content"]] == ["a", "b"]


async def test_interleaved_blocks_keep_their_order(server):
    content = [
        {"type": "redacted_thinking", "data": "abc"},
        {"type": "text", "text": "First, "},
        {"type": "tool_use", "id": "a", "name": "get_order", "input": {"order_id": "A1"}},
        {"type": "thinking", "thinking": "", "signature": SIGNATURE},
        {"type": "text", "text": "then this."},
        {"type": "tool_use", "id": "b", "name": "list_charges", "input": {"order_id": "A1"}},
    ]
    await two_turns(server.model("anthropic", Http({"content": content}), Say("Paid.")), request())
    assert server.bodies[1]["messages"][1]["content"] == content


async def test_commentary_is_sent_back_but_is_not_the_answer(server):
    said = Say("x").render("responses", False)
    item = said["output"][0]
    said["output"] = [
        item | {"phase": phase, "content": [item["content"][0] | {"text": text}]}
        for phase, text in (("commentary", "Let me see."), ("final_answer", A1))
    ]
    first, _ = await two_turns(server.model("openai", Http(said)), request())
    assert first.message.text == A1
    assert server.bodies[1]["input"][1:] == said["output"]


async def test_streamed_reasoning_details_are_joined_and_signatures_stay_on_their_call(server):
    text, signed = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": SIGNATURE}}
    call = {"id": "a", "function": {"name": "get_order", "arguments": A1}, "extra_content": signed}
    deltas = [{"reasoning_details": [text | part]} for part in ({"text": "I "}, {"text": "see"}, {"signature": "s"})]
    events = [{"choices": [{"delta": delta}]} for delta in [*deltas, {"tool_calls": [call]}]]
    await two_turns(server.model("openrouter", Stream([*events, "[DONE]"]), Say("Paid.")), request(stream=True))
    said = server.bodies[1]["messages"][2]
    assert said["reasoning_details"] == [text | {"text": "I see", "signature": "s"}]
    assert said["tool_calls"][0]["extra_content"] == signed


@pytest.mark.parametrize("spare", ["groq", "azure", "mistral", "anthropic"])
async def test_another_providers_history_is_made_acceptable(server, spare):
    asked = request()
    first = Say("", [("functions.get_order:0", "get_order", '{"order_id": "A')], thought="Private.")
    await two_turns(server.model("deepseek", first, Say("Paid.")), asked)
    await server.model(spare).complete(asked)
    sent = json.dumps(server.bodies[-1])
    assert conforms(server.bodies[-1], REQUESTS[server.urls[-1].name])
    assert "Private." not in sent
    made, answered = re.findall(r'"(?:id|call_id|tool_call_id|tool_use_id)": "(.*?)"', sent)
    assert made == answered
    assert re.fullmatch(PRESETS[spare].call_ids, made)
    assert '"arguments": "{}"' in sent or '"input": {}' in sent


async def test_gemini_is_told_that_a_foreign_call_has_no_signature(server):
    asked = request()
    asked.messages += [Message("assistant", calls=(ToolCall(*CALLS[0]),)), Message("tool", "paid", call_id="a")]
    await server.model("gemini", Say("Paid.")).complete(asked)
    assert "thought_signature" in server.bodies[0]["messages"][2]["tool_calls"][0]["extra_content"]["google"]


@pytest.mark.parametrize(
    ("prefix", "options", "sent"),
    [
        ("chat", {"temperature": 0, "seed": 1, "reasoning": "low"}, {"temperature": 0, "reasoning_effort": "low"}),
        ("mistral", {"seed": 1}, {"random_seed": 1}),
        ("openrouter", {"reasoning": 500}, {"reasoning": {"max_tokens": 500}}),
        ("anthropic", {"reasoning": "low"}, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}),
        ("anthropic", {"reasoning": 900}, {"thinking": {"type": "enabled", "budget_tokens": 900}}),
        (
            "openai",
            {"reasoning": "low", "extra_body": {"reasoning": {"summary": "auto"}}},
            {"reasoning": {"effort": "low", "summary": "auto"}, "max_output_tokens": 1000},
        ),
    ],
)
async def test_settings(server, prefix, options, sent):
    await server.model(prefix, Say("Hi."), **options).complete(request())
    assert server.bodies[0].items() >= sent.items()


async def test_a_thinking_budget_is_refused_where_only_an_effort_is_taken(server):
    with pytest.raises(UsageError, match="as an effort"):
        await server.model("openai", reasoning=500).complete(request())


@pytest.mark.parametrize(("options", "tools", "marks"), [({}, True, 2), ({}, False, 1), ({"cache": False}, True, 0)])
async def test_anthropic_caches_what_will_be_read_again(server, options, tools, marks):
    await server.model("anthropic", Say("Hi."), **options).complete(request() if tools else request(tools=()))
    assert json.dumps(server.bodies[0]).count("cache_control") == marks


async def test_beside_tools_a_generic_server_answers_through_a_tool(server, stream):
    early = Say("", [CALLS[0], ("c", "final_answer", A1)])
    model = server.model("chat", early, Say("Done.", [("d", "final_answer", A1)]))
    first, second = await two_turns(model, request(output=ORDER, stream=stream))
    assert "response_format" not in server.bodies[0]
    assert [call.name for call in first.message.calls] == ["get_order"]
    assert (second.message.text, second.message.calls) == (A1, ())


async def test_a_server_that_refuses_the_schema_is_asked_in_the_prompt(server, format):
    model = server.model(format, error(400, "json_schema is not supported"), Say(f"```json\n{A1}\n```"))
    asked = request(tools=(), output=ORDER)
    with pytest.raises(Rejected) as refused:
        await model.complete(asked)
    assert (refused.value.retryable, refused.value.billable) == (True, False)
    assert (await model.complete(asked)).message.text == A1
    assert ["json_schema" in json.dumps(body) for body in server.bodies] == [True, False]
    assert "order_id" in json.dumps(server.bodies[1])


@pytest.mark.parametrize(
    ("complaint", "field"),
    [("Use 'max_completion_tokens' instead.", "max_tokens"), ("Unknown field stream_options", "stream_options")],
)
async def test_a_field_that_the_server_refuses_is_changed_once(server, complaint, field):
    model = server.model("chat", error(400, complaint))
    for retryable in (True, False):
        with pytest.raises(Rejected) as refused:
            await model.complete(request(stream=True))
        assert refused.value.retryable is retryable
    assert [field in body for body in server.bodies] == [True, False]


async def test_overhead_covers_all_that_is_added_to_the_prompt(server, format):
    tools = tuple(ToolSpec(f"t{n}", "", {}) for n in range(100))
    model, asked = server.model(format, Say(A1)), request(tools=tools, output=ORDER)
    await model.complete(asked)
    counted = len("Be brief.hello") + 32 + len(json.dumps(ORDER)) + sum(len(tool.name) + 2 for tool in tools)
    sent = len(msgspec.json.encode(server.bodies[0]))
    assert sent - 200 <= counted + model.overhead(asked.setup) <= sent + 2000


def test_loose_tool_schemas_become_standard():
    fields = {"type": {"type": "float"}, "any": {"type": "any"}, "pair": {"type": "tuple"}}
    fitted = schemas.standard({"type": "dict", "properties": {"o": {"type": "dict", "properties": fields}}})
    jsonschema.Draft202012Validator.check_schema(fitted)
    inner = {"type": {"type": "number"}, "any": {}, "pair": {"type": "array", "items": {}}}
    assert fitted == {"type": "object", "properties": {"o": {"type": "object", "properties": inner}}}


class Line(BaseModel):
    count: int = Field(ge=1)
    kind: Literal["a", "b"] = "a"


class Invoice(BaseModel):
    first: Line = Field(description="The first line.")
    rest: list[Line] = Field(default_factory=list)


def test_a_strict_schema_closes_objects_and_keeps_constraints_as_hints():
    original = Invoice.model_json_schema()
    fitted = schemas.strict(original, all_required=True)
    line = fitted["$defs"]["Line"]
    assert (line["required"], line["additionalProperties"]) == (["count", "kind"], False)
    assert line["properties"]["count"] == {"title": "Count", "type": "integer", "description": '{"minimum": 1}'}
    assert fitted["properties"]["first"] == {"description": "The first line.", "anyOf": [{"$ref": "#/$defs/Line"}]}
    assert original == Invoice.model_json_schema()


@pytest.mark.parametrize(
    "field", [{"type": "object", "additionalProperties": {"type": "string"}}, {}, {"type": "array"}]
)
def test_a_schema_that_strict_mode_would_narrow_goes_as_it_is(field):
    schema = {"type": "object", "properties": {"x": field}, "required": ["x"]}
    assert schemas.for_openai(schema) == {"name": "answer", "schema": schema, "strict": False}
