"""Faults that gateways and self-hosted servers add, and requests that strict providers refuse."""

import json
from contextlib import suppress

import pytest

import edgewise as ew
from edgewise.models.provider import Request, Setup
from edgewise.types import errors
from edgewise.types.messages import Message, ToolCall, ToolSpec
from tests.models.sdk import Say
from tests.models.server import TOOLS, Http, Stream, error, request

ANSWER, A1 = "Order A1 is in good standing.", '{"order_id": "A1"}'
DONE, LOOK = Say(ANSWER), Say("", [("a", "get_order", A1)])
CLOSING = {"chat": ["[DONE]"], "openai": ["[DONE]"], "anthropic": [{"type": "message_stop"}]}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


@pytest.mark.parametrize(
    "event",
    [
        "[ERROR] upstream closed",
        "Gateway Timeout",
        '[{"error": {"code": 503}}]',
        {"detail": "Internal"},
        {"error_code": 7, "error_msg": "busy"},
        {"type": "error", "message": "busy"},
        {"exception": "Overloaded"},
    ],
    ids=str,
)
async def test_a_failure_in_a_gateways_own_words_is_not_closed_into_a_success(server, format, event):
    with pytest.raises(errors.Unavailable):
        await server.model(format, Stream(DONE, share=0.5, then=(event, *CLOSING[format]))).complete(request())


@pytest.mark.parametrize(
    "event", ["ping", {"error": None}, {"errors": [], "timeout": 30}, {"failed_tries": 0}], ids=str
)
async def test_other_foreign_events_are_passed_over(server, format, event):
    path = {"chat": "completions", "openai": "responses", "anthropic": "messages"}[format]
    first, *rest = DONE.render(path, True)
    assert (await server.model(format, Stream([first, event, *rest])).complete(request())).message.text == ANSWER


@pytest.mark.parametrize(
    "written",
    [
        f'<tool_call>\n{{"name": "get_order", "arguments": {A1}}}\n</tool_call>',
        f'{{"name": "get_order", "parameters": {A1}}}',
        f"<think>Look.</think>[TOOL_CALLS]get_order{A1}",
    ],
)
async def test_a_call_left_in_the_text_is_asked_for_again_and_never_shown(server, format, written):
    ran = []

    def get_order(order_id: str) -> None:
        ran.append(order_id)

    agent = ew.Agent(model=server.model(format, Say(written), LOOK, DONE), tools=[get_order])
    assert "".join([event.text async for event in agent.stream("Go.") if event.kind == "text"]) == ANSWER
    assert ran == ["A1"]


@pytest.mark.parametrize("written", ['{"name": "Ana", "arguments": 2}', "{", "<to", "<b>Bold</b>", "[1] A source"])
async def test_text_that_only_looks_like_a_call_is_shown(server, format, written):
    shown = []
    reply = await server.model(format, Say(written)).complete(request(on_text=shown.append))
    assert ("".join(shown), reply.message.text, reply.stop) == (written, written, "end")


@pytest.mark.parametrize(("prompt", "kept"), [("Hi", False), ("Explain in <reasoning> tags.", True)])
async def test_a_reasoning_tag_stays_if_the_prompt_asked_for_it(server, format, prompt, kept):
    written = "<reasoning>Hmm.</reasoning>Yes."
    reply = await server.model(format, Say(written)).complete(request(prompt, stream=True))
    assert reply.message.text == (written if kept else "Yes.")


@pytest.mark.parametrize(
    "events",
    [
        [delta(content="Hel"), delta(content="lo"), {"choices": [{"message": {"content": "Hello"}}]}],
        [{"choices": [{"delta": {}, "message": {"content": "Hello"}}]}],
        [{"choices": [{"message": {"content": text}}]} for text in ("Hel", "Hello")],
        [{"choices": [{"message": {"content": text}}]} for text in ("Hel", "lo")],
    ],
)
async def test_a_whole_message_in_a_stream_counts_once(server, events):
    shown = []
    model = server.model("chat", Stream([*events, delta("stop"), "[DONE]"]))
    assert (await model.complete(request(on_text=shown.append))).message.text == "".join(shown) == "Hello"


async def test_a_finish_reason_that_more_text_follows_was_not_the_end(server):
    with pytest.raises(errors.ReplyLost):
        await server.model("chat", Stream([delta("stop", content=""), delta(content="Order A1 is")])).complete(
            request()
        )


@pytest.mark.parametrize(("reason", "stop"), [("length", "length"), ("content_filter", "refused"), ("stop", "end")])
async def test_another_providers_stop_reason_in_the_messages_format(server, reason, stop):
    body = {"content": [{"type": "text", "text": "Order"}], "stop_reason": reason}
    assert (await server.model("anthropic", Http(body)).complete(request())).stop == stop


@pytest.mark.parametrize("said", [DONE, LOOK])
async def test_a_message_that_is_closed_or_begun_again_inside_a_block_is_lost(server, said):
    events = said.render("messages", True)
    for cut in range(2, len(events) - 3):
        for then in (CLOSING["anthropic"], events):
            with pytest.raises(errors.ReplyLost):
                await server.model("anthropic", Stream([*events[:cut], *then])).complete(request())


async def test_arguments_under_the_index_of_another_block(server):
    events = Say("Looking.", LOOK.calls, thought="Hmm.").render("messages", True)
    events = [event | {"index": 0} if "partial_json" in event.get("delta", ()) else event for event in events]
    message = (await server.model("anthropic", Stream(events)).complete(request())).message
    assert (message.calls[0].arguments, message.opaque["anthropic"][0]["thinking"]) == (A1, "Hmm.")


async def test_arguments_that_only_the_deltas_of_a_response_hold(server):
    events = json.loads(json.dumps(LOOK.render("responses", True)).replace(json.dumps(A1), '""'))
    assert (await server.model("openai", Stream(events)).complete(request())).message.calls[0].arguments == A1


async def test_a_completed_response_that_says_why_it_is_incomplete(server):
    body = DONE.render("responses", False) | {"incomplete_details": {"reason": "max_output_tokens"}}
    assert (await server.model("openai", Http(body)).complete(request())).stop == "length"


async def test_a_field_that_the_server_writes_but_will_not_read_is_left_out(server):
    refusal = error(400, "messages.1: property 'reasoning_content' is unsupported")
    model = server.model("chat", Say("", LOOK.calls, thought="Hmm."), refusal, DONE)
    assert await ew.Agent(model=model, tools=[ew.tool(name="get_order")(lambda order_id: "paid")])("Go.") == ANSWER
    assert ["Hmm." in json.dumps(body) for body in server.bodies] == [False, True, False]


async def test_mistral_gets_a_turn_between_a_result_and_a_user(server):
    asked = Message("assistant", calls=(ToolCall("a", "get_order", A1),))
    history = [Message("user", "Go."), asked, Message("tool", "paid", call_id="a")]
    refusal = error(400, "Unexpected role 'user' after role 'tool'")
    await ew.ask("And?", history=history, model=server.model("mistral", DONE))
    await ew.ask("And?", history=history, model=server.model("chat", refusal, DONE))
    assert [body["messages"][-2]["role"] for body in server.bodies] == ["assistant", "tool", "assistant"]


def offered(body):
    tool = body["tools"][0]
    return tool.get("input_schema") or tool.get("function", tool)["parameters"]


async def test_a_union_at_the_top_of_a_tools_schema_becomes_one_object(server, format):
    by_id = {"properties": {"by": {"const": "id"}, "id": {"type": "int"}}, "required": ["id"]}
    union = {"oneOf": [{"$ref": "#/$defs/ById"}, {"properties": {"by": {"const": "all"}}}], "$defs": {"ById": by_id}}
    await server.model(format, DONE).complete(request(tools=(ToolSpec("find", "", union),)))
    schema = offered(server.bodies[0])
    assert schema["properties"] == {"by": {"anyOf": [{"const": "all"}, {"const": "id"}]}, "id": {"type": "integer"}}
    assert "oneOf" not in schema and "oneOf" in schema["description"]


async def test_a_parameter_name_that_anthropic_forbids_is_changed_on_the_wire_alone(server, stream):
    tool = ToolSpec("quote", "", {"properties": {"año": {"type": "integer"}, "a_o": {}}, "required": ["año"]})
    asking = Request(Setup("", (tool, *TOOLS)), [Message("user", "Go.")], on_text=print if stream else None)
    model = server.model("anthropic", Say(""))
    await model.complete(asking)
    (sent,) = offered(server.bodies[0])["required"]
    assert sent.isascii() and list(offered(server.bodies[0])["properties"]) == [sent, "a_o"]

    server.script = [Say("", [("a", "quote", json.dumps({sent: 2020, "a_o": 1}))])]
    message = (await model.complete(asking)).message
    assert json.loads(message.calls[0].arguments) == {"año": 2020, "a_o": 1}
    asking.messages += [message, Message("tool", "5", call_id="a")]
    await model.complete(asking)
    assert server.bodies[-1]["messages"][1]["content"][0]["input"] == {sent: 2020, "a_o": 1}


def whole(finish="stop", usage=None, **message):
    return Http({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


def called(name="get_order", arguments=A1):
    return {"id": "a", "function": {"name": name, "arguments": arguments}}


def line(event, prefix=b"data: "):
    return prefix + json.dumps(event).encode() + b"\n"


CALLED, ENDED = delta(tool_calls=[called()]), [delta("stop"), "[DONE]"]
CLEAR_CALLS = {
    "one call, in no list": whole(tool_calls=called()),
    "no function around it": whole(tool_calls=[{"name": "get_order", "arguments": A1}]),
    "placeholders": whole(0, [], tool_calls=[None, called()], refusal=False),
    "unreadable usage": whole(usage={"prompt_tokens": 12, "prompt_tokens_details": 0}, tool_calls=[called()]),
    "a namespace": whole(tool_calls=[called(" functions.get_order")]),
    "a control token": whole(tool_calls=[called("get_order<|channel|>commentary")]),
    "an empty object first": whole(tool_calls=[called(arguments="{}" + A1)]),
    "another fence": whole(tool_calls=[called(arguments=f"```javascript\n{A1}\n```")]),
    "blank deltas": Stream([{"choices": [{"delta": ""}]}, {"choices": [None]}, CALLED, *ENDED]),
    "no blank lines": Stream([line(CALLED), line(ENDED[0]), b"data: [DONE]\n"]),
    "wrapped twice": Stream([line(CALLED, b"data: data: ") + b"\n", *ENDED]),
}


@pytest.mark.parametrize("sent", CLEAR_CALLS.values(), ids=CLEAR_CALLS)
async def test_a_call_whose_meaning_is_clear(server, sent):
    reply = await server.model("chat", sent).complete(request())
    assert ([(call.name, call.arguments) for call in reply.message.calls], reply.stop) == ([("get_order", A1)], "end")


START, REST = delta(content=ANSWER[:5]), delta(content=ANSWER[5:])
NEVER_PART = {
    "text in an object": whole(content=[None, {"type": "text", "text": {"value": ANSWER}}]),
    "an event with no field name": Stream([START, line(REST, b"") + b"\n", *ENDED]),
    "an event that lost its start": Stream([START, b"data: " + line(REST, b"")[5:] + b"\n", *ENDED]),
    "two pieces in one event": Stream([{"choices": START["choices"] + REST["choices"]}, *ENDED]),
    "a cut after another word for a stop": Stream([delta("eos", content="Order"), delta("length"), "[DONE]"]),
}


@pytest.mark.parametrize("sent", NEVER_PART.values(), ids=NEVER_PART)
async def test_the_answer_is_whole(server, sent):
    assert await ew.ask("Go.", model=server.model("chat", sent, DONE)) == ANSWER


def ended(stream, **fields):
    if stream:
        return Stream([delta(content="Order"), {"choices": [{"delta": {}, **fields}]}, "[DONE]"])
    return Http({"choices": [{"message": {"content": "Order"}, **fields}]})


@pytest.mark.parametrize("finish", ["stop", None])
@pytest.mark.parametrize(
    "fields",
    [
        {"native_finish_reason": "MAX_TOKENS"},
        {"native_finish_reason": "MALFORMED_FUNCTION_CALL"},
        {"provider_specific_fields": {"native_finish_reason": "MALFORMED_FUNCTION_CALL"}},
        {"provider_specific_fields": {"native_finish_reason": "aborted"}},
        {"stop_reason": "repetition_detected"},
        {"stop_reason": "max_tokens"},
        {"finish_details": {"type": "max_tokens"}},
    ],
    ids=str,
)
async def test_trouble_that_is_told_under_another_key_is_not_an_answer(server, stream, finish, fields):
    model = server.model("chat", ended(stream, finish_reason=finish, **fields))
    with suppress(errors.ReplyLost):
        assert (await model.complete(request())).stop in ("length", "malformed")
    assert len(server.bodies) == 1


@pytest.mark.parametrize("matched", [128009, "<|end_of_block|>", "ERROR", "end_turn"])
async def test_the_stop_sequence_that_vllm_matched_is_not_a_reason(server, stream, matched):
    sent = ended(stream, finish_reason="stop", stop_reason=matched)
    assert (await server.model("chat", sent, extra_body={"stop": ["ERROR"]}).complete(request())).stop == "end"


@pytest.mark.parametrize("said", [DONE, LOOK], ids=["text", "call"])
async def test_a_reply_that_ends_exactly_at_its_cap_was_cut_whatever_it_is_called(server, format, stream, said):
    model = server.model(format, said)  # 20 output tokens
    assert [(await model.complete(request(stream=stream, max_tokens=cap))).stop for cap in (20, 21)] == [
        "length",
        "end",
    ]


async def test_a_server_that_bills_the_whole_cap_for_a_short_reply_has_not_cut_it(server):
    reply = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
    billed = Http(reply | {"usage": {"prompt_tokens": 5, "completion_tokens": 300}})
    assert (await server.model("chat", billed).complete(request(max_tokens=300))).stop == "end"


@pytest.mark.parametrize(("cap", "stop"), [(15, "length"), (16, "end"), (10, "end")])
async def test_a_server_that_reasons_beyond_its_cap_or_ignores_it_can_still_finish(server, cap, stop):
    assert (await server.model("chat", DONE).complete(request(max_tokens=cap))).stop == stop  # 5 of 20 are reasoning


def piece(index, id=None, name=None, arguments=None):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


B2, WHOLE = '{"order_id": "B2"}', piece(0, "a", "get_order", A1)


@pytest.mark.parametrize(
    ("pieces", "meant"),
    [
        ([WHOLE, piece(0, "a", "get_order", "{}")], [A1]),
        ([WHOLE, piece(0, arguments="{}")], [A1]),
        ([WHOLE, piece(1, arguments=A1)], [A1]),
        ([piece(0, "a", "get_order", "null"), piece(0, arguments=A1)], [A1]),
        ([piece(n, "a", "get_order", part) for n, part in enumerate(["", A1[:9], A1[9:]])], [A1]),
        ([WHOLE, piece(1, arguments=B2), piece(1, "b", "get_order")], [A1, B2]),
        ([WHOLE, piece(1, "b", "get_order", "{}")], [A1, "{}"]),
        ([piece(0, "a", "get_order", '{"filter": '), piece(0, arguments="{}")], ['{"filter": {}']),
    ],
)
async def test_a_stray_fragment_makes_no_call_that_the_model_did_not(server, pieces, meant):
    reply = await server.model("chat", Stream([*pieces, delta("tool_calls"), "[DONE]"])).complete(request())
    assert [(call.name, call.arguments) for call in reply.message.calls] == [("get_order", each) for each in meant]


@pytest.mark.parametrize(
    "reasoning",
    [
        "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel>thought\nLook.<channel|>",
    ],
)
async def test_reasoning_in_a_channel_is_never_shown(server, reasoning):
    shown = []
    events = [*(delta(content=letter) for letter in reasoning + ANSWER), delta("stop")]
    reply = await server.model("chat", Stream(events)).complete(request(on_text=shown.append))
    assert "".join(shown) == reply.message.text == ANSWER


@pytest.mark.parametrize("count", [-1, "n/a", [3]])
@pytest.mark.parametrize(("prefix", "path"), [("openai", "responses"), ("anthropic", "messages")])
async def test_usage_that_is_no_count_neither_refunds_nor_loses_the_reply(server, prefix, path, count):
    body = DONE.render(path, False) | {"usage": {"input_tokens": 9, "output_tokens": count}}
    reply = await server.model(prefix, Http(body)).complete(request())
    assert (reply.message.text, reply.tokens) == (ANSWER, None)


async def test_a_refusal_that_only_the_deltas_of_a_response_hold(server):
    events = [
        {"type": "response.output_text.delta", "delta": "First, take the"},
        {"type": "response.refusal.delta", "delta": "No."},
        {"type": "response.completed", "response": {"output": []}},
    ]
    assert (await server.model("openai", Stream(events)).complete(request())).stop == "refused"


async def test_setups_that_share_their_tools_leave_no_mark_on_each_other(server, format):
    model, output = server.model(format, DONE), {"type": "object", "properties": {"a": {"type": "string"}}}
    for setup in (Setup("Hi.", TOOLS), Setup("", TOOLS, output), Setup("Hi.", TOOLS), Setup("Hi.", TOOLS[:1])):
        await model.complete(Request(setup, [Message("user", "Go.")]))
    first, _, again, fewer = (body["tools"] for body in server.bodies)
    assert (again, fewer) == (first, first[:1])
