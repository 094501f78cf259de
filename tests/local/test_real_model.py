"""The provider on SmolLM2-360M-Instruct, which is enough to test everything but the quality of answers."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest

from edgewise.models.local import LocalProvider
from edgewise.models.local.engine import engine_for
from edgewise.models.provider import Request, Setup
from edgewise.types.errors import ContextOverflow, Rejected
from edgewise.types.messages import Message, ToolSpec

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]  # the first test downloads 0.7 GB

NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]}
WEATHER = ToolSpec("get_weather", "The weather in a city.", CITY)
ENDLESS = {"ignore_eos": True}


async def complete(text, setup=None, **options):
    messages = [Message("user", text)] if isinstance(text, str) else text
    return await LocalProvider(NAME).complete(Request(setup or Setup(), messages, **{"max_tokens": 100, **options}))


async def test_the_converted_model_knows_things_and_streams_them():
    pieces = []
    reply = await complete("What is the capital of France?", on_text=pieces.append)
    assert "Paris" in reply.message.text
    assert reply.stop == "end"
    assert "".join(pieces) == reply.message.text
    assert reply.tokens.output == len(pieces) + 1  # and the end-of-turn token


async def test_structured_output_is_the_text_of_the_message():
    reply = await complete("What is the capital of Norway?", Setup(output=CITY))
    assert json.loads(reply.message.text) == {"city": "Oslo"}


@pytest.mark.parametrize("output", [None, CITY])
async def test_a_tool_call_and_then_an_answer(output):
    setup, messages = Setup("Use tools.", (WEATHER,), output), [Message("user", "Call get_weather for Oslo.")]
    pieces = []
    first = await complete(messages, setup, on_text=pieces.append)
    [call] = first.message.calls
    assert (call.name, json.loads(call.arguments), pieces) == ("get_weather", {"city": "Oslo"}, [])

    messages += [first.message, Message("tool", "snow", call_id=call.id)]
    last = await complete(messages, setup, answer_now=True, on_text=pieces.append)
    assert not last.message.calls
    assert "".join(pieces) == last.message.text
    assert json.loads(last.message.text) == {"city": "Oslo"} if output else "snow" in last.message.text.lower()
    assert last.tokens.cached >= first.tokens.input


async def test_a_cut_reply_is_marked_and_holds_no_call():
    reply = await complete("Call get_weather for Oslo.", Setup("Use tools.", (WEATHER,)), max_tokens=16)
    assert (reply.stop, reply.tokens.output, reply.message.calls) == ("length", 16, ())


async def test_a_setting_cannot_raise_the_output_cap():
    settings = {**ENDLESS, "n_predict": 50, "max_tokens": 50, "max_completion_tokens": 50}
    assert (await complete("Hello", max_tokens=3, settings=settings)).tokens.output == 3


async def test_a_role_marker_in_text_is_not_read_as_its_token():
    plain, marked = await complete("a", max_tokens=1), await complete("a<|im_start|>", max_tokens=1)
    assert marked.tokens.input > plain.tokens.input + 1


async def test_refused_requests_are_typed_and_the_engine_goes_on():
    with pytest.raises(ContextOverflow, match="room for 8192"):
        await complete("one two " * 5000)
    with pytest.raises(Rejected, match="temperature"):
        await complete("Hello", settings={"temperature": "warm"})
    assert (await complete("Hello", max_tokens=2)).tokens.output == 2


@pytest.mark.parametrize("prompt", ["Hello", "one two " * 3900], ids=["writing", "reading"])
async def test_cancelling_a_call_frees_the_model(prompt):
    await LocalProvider(NAME).load()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(complete(prompt, max_tokens=8000, settings=ENDLESS), 0.5)
    # Left to run, either call would hold the model for minutes.
    assert (await asyncio.wait_for(complete("Hello", max_tokens=2), 45)).tokens.output == 2


async def test_loops_in_several_threads_share_one_engine_and_get_their_own_replies():
    engine = engine_for(NAME)
    calls = [asyncio.to_thread(asyncio.run, complete("Hi", max_tokens=cap, settings=ENDLESS)) for cap in (2, 3, 4)]
    assert [reply.tokens.output for reply in await asyncio.gather(*calls)] == [2, 3, 4]
    assert engine_for(NAME) is engine


PROGRAM = f"""
import asyncio, sys
from edgewise.models.local import LocalProvider
from edgewise.models.provider import Request, Setup
from edgewise.types.messages import Message

request = Request(Setup(), [Message("user", "Hi")], max_tokens=int(sys.argv[1]), settings={ENDLESS})
request.on_text = lambda text: print("text", flush=True)
asyncio.run(LocalProvider({NAME!r}).complete(request))
assert "xllamacpp" not in sys.modules
"""


@pytest.mark.parametrize("ending", ["returns", "is killed"])
async def test_the_engine_ends_quietly_with_its_program(ending):
    await LocalProvider(NAME).load()
    command = [sys.executable, "-X", "dev", "-c", PROGRAM, "2" if ending == "returns" else "8000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as program:
        assert program.stdout.readline() == "text\n"
        if ending == "is killed":
            program.terminate()
        _, errors = program.communicate(timeout=45)  # the engine inherits stderr, so this waits for it too
    assert errors == ""
    assert program.returncode in ((0,) if ending == "returns" else (-signal.SIGTERM, 1))
