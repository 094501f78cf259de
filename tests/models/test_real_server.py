"""All three formats against llama.cpp's HTTP server, running a small real model."""

import json
import secrets
import subprocess
import sys

import pytest

from edgewise.models.model import Model
from edgewise.types import errors
from edgewise.types.messages import Message, ToolCall
from tests.models.server import request

pytest.importorskip("xllamacpp")
pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]

KEY = secrets.token_hex(16)
SERVE = """
import sys, xllamacpp
from edgewise.models.local.weights import locate

params = xllamacpp.CommonParams()
params.model.path = str(locate("HuggingFaceTB/SmolLM2-360M-Instruct"))
params.n_ctx, params.api_keys, params.verbosity, params.warmup = 1024, [input()], 1, False
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen(
        [sys.executable, "-c", SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as up:
        print(KEY, file=up.stdin, flush=True)
        yield f"{up.stdout.readline().strip()}/v1"
        up.kill()


@pytest.fixture
def model(url, format):
    return Model(f"{format}:small", base_url=url, api_key=KEY, temperature=0)


async def test_an_answer_from_a_tool_result(model, stream):
    shown = []
    asked = request("What is the capital of France?", tools=(), max_tokens=40, on_text=shown.append if stream else None)
    asked.messages += [Message("assistant", calls=(ToolCall("a", "find", "{"),)), Message("tool", "Paris", call_id="a")]
    reply = await model.complete(asked)
    assert "Paris" in reply.message.text
    assert "".join(shown) == (reply.message.text if stream else "")
    assert reply.tokens.input > 10
    assert 0 < reply.tokens.output <= 40


async def test_a_reply_cut_by_the_cap_says_so(model, stream):
    asked = request("Tell a long story about a fox, in ten chapters.", tools=(), stream=stream, max_tokens=16)
    assert (await model.complete(asked)).stop == "length"


async def test_structured_output(url):
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
    }
    model = Model("chat:small", base_url=url, api_key=KEY, temperature=0)
    reply = await model.complete(request("What is the capital of France?", tools=(), output=schema, max_tokens=40))
    assert json.loads(reply.message.text) == {"city": "Paris"}


async def test_overflow_and_a_wrong_key(model, url, stream):
    with pytest.raises(errors.ContextOverflow):
        await model.complete(request("word " * 2000, tools=(), stream=stream))
    with pytest.raises(errors.AccessDenied, match="API key"):
        await Model(model.name, base_url=url, api_key="wrong").complete(request(stream=stream))
