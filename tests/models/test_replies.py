"""How irregular replies and errors are read."""

import asyncio
import json
import random
import time
from email.utils import formatdate

import pytest

from edgewise.models.model import Model
from edgewise.models.wire.endpoint import MAX_BYTES
from edgewise.models.wire.sse import Events
from edgewise.models.wire.text import Text
from edgewise.types import errors
from edgewise.types.messages import Tokens
from tests.models.sdk import Say
from tests.models.server import KEY, Http, Stream, error, request, sse

A1, B2 = '{"order_id": "A1"}', '{"order_id": "B2"}'
RICH = Say("Zoë’s order 注文\u2028is paid 🎉", [("a", "get_order", '{"order_id": "注文"}')], thought="Hmm ✓")  # noqa: RUF001


def chunks(*deltas, finish="stop"):
    return [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [{"finish_reason": finish}]}, "[DONE]"]


def cut(data, rng):
    edges = sorted(rng.sample(range(1, len(data)), rng.choice([1, 5, len(data) // 3, len(data) - 1])))
    return [data[start:end] for start, end in zip([0, *edges], [*edges, len(data)], strict=True)]


def in_any_legal_form(events, rng):
    lines = ["\ufeff"[: rng.randrange(2)] + ": hello", ""]
    for event in events:
        text = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False, indent=rng.choice([None, 1]))
        lines += rng.sample([":", ": ping", "id: 7", "retry: 10", "event: message"], rng.randrange(3))
        lines += [f"data:{rng.choice(['', ' '])}{line}" for line in text.split("\n")]
        lines += ["", *rng.choice([[], [""], ["data", ""], ["data: : keepalive", ""], ['data: {"type":"ping"}', ""]])]
    ending = rng.choice(["\n", "\r\n", "\r"])
    return "".join(line + ending for line in lines).encode()


def read(format, pieces):
    shown = []
    wire = Model(f"{format}:m")._format
    reader, events = wire.reader(wire.prefix, request(on_text=shown.append)), Events()
    for piece in pieces:
        for event in events.feed(piece):
            reader.event(event)
    return reader, shown


def test_a_stream_reads_the_same_in_any_form_and_cut_at_any_bytes(format):
    events = RICH.render(Model(f"{format}:m")._format.path.rpartition("/")[2], True)
    expected = read(format, map(sse, events))[0].reply()
    assert (expected.message.text, expected.message.calls[0].arguments) == (RICH.text, RICH.calls[0][2])
    rng = random.Random(4)
    for _ in range(150):
        reader, shown = read(format, cut(in_any_legal_form(events, rng), rng))
        assert (reader.closed, reader.reply(), "".join(shown)) == (True, expected, RICH.text)


async def test_a_stream_that_ends_anywhere_gives_the_whole_reply_or_none(server, format):
    path = Model(f"{format}:m")._format.path.rpartition("/")[2]
    data, rng, lost = b"".join(map(sse, RICH.render(path, True))), random.Random(5), 0
    for end in [*rng.sample(range(len(data)), 30), *range(len(data) - 3, len(data))]:
        model = server.model(
            format, Stream([data[:end]], rng.choice(["close", "drop"]) if end < len(data) - 3 else "close")
        )
        try:
            message = (await model.complete(request(stream=True))).message
            assert (message.text, message.calls[0].arguments) == (RICH.text, RICH.calls[0][2])
        except errors.ReplyLost:
            lost += 1
    assert 20 < lost < 33


async def test_the_first_token_is_not_held_back(server, format):
    shown = asyncio.Queue()
    model = server.model(format, Stream(Say("Hello there, how are you today?"), "hang", share=0.4))
    call = asyncio.create_task(model.complete(request(on_text=shown.put_nowait)))
    assert await asyncio.wait_for(shown.get(), 10) == "Hello"
    call.cancel()


@pytest.mark.parametrize(
    ("written", "visible"),
    [
        ("<think>a <b> </thin k</think>\n\nPaid.", "Paid."),
        ("\n<thinking>a</thinking> [THINK]b[/THINK]Paid.", "Paid."),
        ("<think>never closed", ""),
        ("  <b>Paid</b> <think>quoted</think>", "  <b>Paid</b> <think>quoted</think>"),
        ("[1] Paid.", "[1] Paid."),
        ("<", "<"),
        ("Write `</think>` to end it.", "Write `</think>` to end it."),
        ("Paid \ud83c\udf89!", "Paid 🎉!"),
    ],
)
def test_reasoning_in_tags_is_never_shown(written, visible):
    for size in range(1, len(written) + 1):
        shown = []
        text = Text(shown.append)
        for at in range(0, len(written), size):
            text.add(written[at : at + size].replace("\ud83c\udf89", "🎉"))
        assert text.whole() == "".join(shown) == visible


async def test_reasoning_whose_tag_the_template_opened_is_not_the_answer(server, format):
    assert (await server.model(format, Say("Hmm.\n</think>\n\nPaid.")).complete(request())).message.text == "Paid."


async def test_a_character_split_between_two_events_is_joined(server):
    halves = [b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % half for half in (rb"a\ud83c", rb"\udf89b")]
    reply = await server.model("chat", Stream([*halves, *chunks()])).complete(request(stream=True))
    assert reply.message.text == "a🎉b"


def piece(arguments=None, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


ONE, TWO = [("get_order", A1)], [("get_order", A1), ("get_order", B2)]
FRAGMENTS = {
    "no index": ([piece(A1[:5], "get_order", id="a"), piece(A1[5:]), piece(B2, "get_order", id="b")], TWO),
    "no index and no id": ([piece(A1, "get_order"), piece(B2, "get_order")], TWO),
    "always index 0": ([piece(A1, "get_order", id="a", index=0), piece(B2, "get_order", id="b", index=0)], TWO),
    "one id for both": ([piece(A1, "get_order", id="a", index=0), piece(B2, "get_order", id="a", index=1)], TWO),
    "one id and one index": ([piece(A1, "get_order", id="a", index=0), piece(B2, "get_order", id="a", index=0)], TWO),
    "opened twice alike": (
        [piece("", "get_order", index=0), piece(A1), piece("", "get_order", index=0), piece(B2)],
        TWO,
    ),
    "index from 1": ([piece("", "get_order", id="a", index=1), piece(A1, index=1)], ONE),
    "rising index": ([piece("", "get_order", id="a", index=0), piece(A1[:5], index=1), piece(A1[5:], index=2)], ONE),
    "negative index": ([piece("", "get_order", id="a", index=-1), piece(A1, index=0)], ONE),
    "name repeated": ([piece(part, "get_order", id="a", index=0) for part in ("", A1[:5], A1[5:], "")], ONE),
    "name in pieces": ([piece("", "get_", id="a", index=0), piece("", "order", index=0), piece(A1, index=0)], ONE),
    "name last": ([piece(A1, id="a", index=0), piece("", "get_order", index=0)], ONE),
    "blank id and name": ([piece("", "get_order", id="a", index=0), piece(A1, "", id="", index=0)], ONE),
    "a new id each time": ([piece(p, "get_order", id=f"i{len(p)}", index=0) for p in ("", A1[:5], A1[5:])], ONE),
    "opens with {}": ([piece("{}", "get_order", id="a", index=0), piece(A1[0], index=0), piece(A1[1:], index=0)], ONE),
    "sent again whole": ([piece(part, "get_order", id="a", index=0) for part in (A1[:5], A1[5:], A1)], ONE),
    "growing snapshots": ([piece(part, "get_order", id="a", index=0) for part in (A1[:5], A1[:9], A1)], ONE),
    "an object": ([piece({"order_id": "A1"}, "get_order", id=7, index=0)], ONE),
    "nested, name repeated": (
        [piece(part, "get_order", id="a", index=0) for part in ('{"a":', '{"a":', "1}", "}")],
        [("get_order", '{"a":{"a":1}}')],
    ),
    "interleaved by id": (
        [piece("", "get_order", id="a"), piece("", "get_order", id="b"), piece(A1, id="a"), piece(B2, id="b")],
        TWO,
    ),
    "old function_call": ([{"function_call": {"name": "get_order"}}, {"function_call": {"arguments": A1}}], ONE),
}


@pytest.mark.parametrize(("deltas", "expected"), FRAGMENTS.values(), ids=FRAGMENTS)
async def test_call_fragments(server, deltas, expected):
    calls = (await server.model("chat", Stream(chunks(*deltas))).complete(request(stream=True))).message.calls
    assert [(call.name, call.arguments) for call in calls] == expected
    assert len({call.id for call in calls if call.id}) == len(expected)


@pytest.mark.parametrize(
    ("message", "finish", "text", "stop"),
    [
        ({"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]}, None, "Hi", "end"),
        ({"content": "Hi", "tool_calls": []}, "eos", "Hi", "end"),
        ({"content": None, "refusal": "I cannot."}, "stop", "I cannot.", "refused"),
        ({"content": "Hi"}, "SAFETY", "Hi", "refused"),
        ({"content": "Hi"}, "model_length", "Hi", "length"),
        ({}, "function_call_filter: MALFORMED_FUNCTION_CALL", "", "malformed"),
        ({"content": "Let me look."}, "tool_calls", "Let me look.", "malformed"),
        ({"content": "<tool_call>{}</tool_call>"}, "stop", "<tool_call>{}</tool_call>", "malformed"),
    ],
)
async def test_how_a_chat_reply_ended(server, stream, message, finish, text, stop):
    whole = Http({"choices": [{"message": message, "finish_reason": finish}]})
    for sent in (whole, Stream(chunks(message, finish=finish))):  # whichever was asked for
        reply = await server.model("chat", sent).complete(request(stream=stream))
        assert (reply.message.text, reply.stop, reply.tokens) == (text, stop, None)


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}, Tokens(10, 105, reasoning=100)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 8}, Tokens(10, 5, cached=8)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 80}, Tokens(90, 5, cached=80)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 10, "completion_tokens": None}, None),
    ],
)
async def test_usage(server, usage, tokens):
    sent = Http({"choices": [{"message": {"content": "Hi"}}], "usage": usage})
    assert (await server.model("chat", sent).complete(request())).tokens == tokens


ERRORS = [
    (error(429), errors.RateLimited),
    (error(429, code="insufficient_quota"), errors.AccessDenied),
    (error(429, "You exceeded your current quota. Please retry in 3s."), errors.RateLimited),
    (error(429, "Request too large for this model: limit 30000"), errors.ContextOverflow),
    (error(400, "Your credit balance is too low."), errors.AccessDenied),
    (error(402), errors.AccessDenied),
    (error(401, f"Incorrect API key provided: {KEY}"), errors.AccessDenied),
    (Http([{"error": {"message": "API key not valid."}}], 400), errors.AccessDenied),
    (Http({"detail": "Not Found"}, 404), errors.AccessDenied),
    (error(400, code="model_decommissioned"), errors.AccessDenied),
    (Http("", 307, {"Location": "/elsewhere"}), errors.AccessDenied),
    (error(400, "prompt is too long: 9 tokens > 8 maximum"), errors.ContextOverflow),
    (error(500, "the request exceeds the available context size"), errors.ContextOverflow),
    (error(400, code="content_filter"), errors.Refused),
    (error(422, f"{'x' * 490} {KEY}"), errors.Rejected),
    (error(529, type="overloaded_error"), errors.Unavailable),
    (Http("<html><h1>502 Bad Gateway</h1></html>", 502), errors.Unavailable),
    (error(200, code=429), errors.RateLimited),
    (error(200, code=401), errors.AccessDenied),
    (Http({"error": "Something broke."}), errors.Unavailable),
    (Stream([b"event: error\ndata: Something broke.\n\n"]), errors.Unavailable),
    (Stream([{"type": "error", "error": {"type": "rate_limit_error"}}]), errors.RateLimited),
    (Http("<html>Sign in</html>"), errors.ReplyLost),
    (Http(""), errors.ReplyLost),
    (Http({}), errors.ReplyLost),
    (Http('{"choices": [{"mess'), errors.ReplyLost),
    (Http('{"a":' * 100_000), errors.InvalidOutput),
]


async def test_each_error_gets_its_type_and_hides_the_key(server, format):
    for number, (sent, kind) in enumerate(ERRORS, 1):
        model = server.model(format, sent)
        with pytest.raises(errors.ModelError) as raised:
            await model.complete(request())
        failure = raised.value
        assert type(failure) is kind, sent
        assert failure.billable is (failure.status is None or failure.status >= 500), sent
        assert str(failure).startswith(model.name)
        assert KEY[:8] not in f"{failure!r} {failure.__cause__!r} {failure.__context__!r}"
        assert len(server.bodies) == number


async def test_retry_after_in_every_form(server):
    past = time.time() - 3600  # the server's clock is an hour slow
    forms = [
        {"Retry-After": "30"},
        {"Retry-After": "30.0"},
        {"retry-after-ms": "30000", "Retry-After": "1"},
        {"Retry-After": formatdate(past + 30, usegmt=True), "Date": formatdate(past, usegmt=True)},
        {"Retry-After": "soon", "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "0m30s"},
        {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int((time.time() + 30) * 1000))},
    ]
    advice = [error(429, "Please try again in 29s1000ms."), error(429, details=[{"retryDelay": "30s"}])]
    for sent in [*(error(429, headers=headers) for headers in forms), *advice]:
        with pytest.raises(errors.RateLimited) as raised:
            await server.model("chat", sent).complete(request())
        assert 20 < raised.value.retry_after <= 30, sent


async def test_an_oversized_reply_is_refused_before_it_ends(server, format):
    model = server.model(format, Stream([b"data: ", *[b"x" * 2**20] * (MAX_BYTES // 2**20 + 1)], "hang"))
    with pytest.raises(errors.InvalidOutput, match="16 MiB"):
        await model.complete(request(stream=True))


async def test_nesting_is_capped_but_brackets_in_strings_are_not(server, format):
    deep, flat = '{"a":' + "[" * 100 + "]" * 100 + "}", json.dumps({"a": '"[' * 200})
    model = server.model(format, Say("", [("a", "get_order", flat)]), Say("", [("a", "get_order", deep)]))
    assert (await model.complete(request())).message.calls[0].arguments == flat
    with pytest.raises(errors.InvalidOutput, match="100 levels"):
        await model.complete(request())


async def test_a_stall_ends_at_the_idle_limit_or_the_total(server, format):
    stalled = Stream(Say("Order A1 is in good standing."), "hang", share=0.5)
    for option in ("idle_timeout", "timeout"):
        with pytest.raises(errors.ReplyLost, match=f"raise {option}="):
            await server.model(format, stalled, **{option: 0.1}).complete(request(stream=True))


@pytest.mark.parametrize("end", ["hang", "drop"])
async def test_a_fault_after_the_end_loses_nothing(server, format, end):
    assert (
        await server.model(format, Stream(Say("Paid."), end)).complete(request(stream=True))
    ).message.text == "Paid."
