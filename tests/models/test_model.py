"""Names, keys, prices, custom providers, the breaker and the limiter."""

import asyncio
import socket
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from pydantic import SecretStr

from edgewise.models import breaker, limiter
from edgewise.models.model import Model, as_model, forbid_live_calls
from edgewise.models.presets import PRESETS, locate
from edgewise.models.prices import Price, lookup
from edgewise.models.retry import backoff
from edgewise.types import errors
from edgewise.types.errors import UsageError
from edgewise.types.messages import Media, Message, Reply, Tokens, ToolCall
from tests.models.sdk import Say
from tests.models.server import KEY, Http, error, request
from tests.models.simulation import Allowance, simulate


class Fixed:
    def __init__(self, outcome):
        self.outcome = outcome

    async def complete(self, request):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def test_making_a_model_and_pricing_it_loads_no_http_client():
    code = """
import sys
from edgewise.models.model import Model
model = Model("openai:gpt-5-mini")
assert not {"aiohttp", "genai_prices"} & sys.modules.keys()
assert model.price and "aiohttp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", [None, "gpt-5", "opnai:gpt-5", "chat:", 7])
def test_a_bad_name_lists_the_choices(name):
    with pytest.raises(UsageError, match="anthropic, gemini"):
        as_model(name)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"tpm": "9"},
        {"price": (1, 2)},
        {"provider": print},
        {"extra_body": {"max_tokens": 9}},
        {"headers": {"X-Key": None}},
        {"headers": {"X-Key": "a\n"}},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Model("chat:m", **options)


def test_a_named_model_is_shared_until_its_environment_changes(monkeypatch):
    monkeypatch.setenv("EDGEWISE_MODEL", "chat:m")
    first = as_model(None)
    assert first is as_model("chat:m")
    monkeypatch.setenv("EDGEWISE_BASE_URL", "http://127.0.0.1:1")
    assert first is not as_model("chat:m")
    assert first.portable
    assert not Model("chat:m", temperature=0).portable


@pytest.mark.parametrize(("prefix", "variable"), [("openai", "OPENAI_API_KEY"), ("chat", "EDGEWISE_BASE_URL")])
def test_a_missing_variable_is_named(prefix, variable):
    with pytest.raises(UsageError, match=f"Set {variable}"):
        locate("m", PRESETS[prefix], None, None)


@pytest.mark.parametrize(
    ("prefix", "home", "url", "sent"),
    [
        ("openai", None, None, True),
        ("openai", None, "https://API.openai.com:443/v1/", True),
        ("openai", None, "http://api.openai.com/v1", False),
        ("openai", None, "https://api.openai.com.example.test/v1", False),
        ("openai", None, "https://api.openai.com@example.test/v1", False),
        ("azure", None, "https://mine.openai.azure.com", True),
        ("azure", None, "https://example.test", False),
        ("azure", "https://mine.openai.azure.com", "https://theirs.openai.azure.com", False),
        ("chat", None, "https://example.test/v1", True),
        ("chat", "https://mine.test/v1", "https://example.test/v1", False),
    ],
)
def test_a_key_from_the_environment_goes_only_to_its_own_host(monkeypatch, prefix, home, url, sent):
    preset = PRESETS[prefix]
    monkeypatch.setenv(preset.key_variable, f"{KEY}\n")
    if home:
        monkeypatch.setenv(preset.url_variable, home)
    assert locate("m", preset, url, None)[1] == (KEY if sent else "")


@pytest.mark.parametrize("suffix", ["", "/", "/chat/completions", "?api-version=1"])
async def test_a_base_url_as_people_write_it(server, suffix):
    model = server.model("chat", Say("Hi"), base_url=server.url + suffix, api_key=SecretStr(KEY), headers={"X-A": "b"})
    await model.complete(request())
    assert (server.urls[0].path, bool(server.urls[0].query)) == ("/v1/chat/completions", "?" in suffix)
    assert (server.headers[0]["Authorization"], server.headers[0]["X-A"]) == (f"Bearer {KEY}", "b")
    assert KEY not in repr(model)


async def test_a_url_without_a_scheme_says_what_one_looks_like():
    with pytest.raises(UsageError, match="should look like http://"):
        await Model("chat:m", base_url="localhost/v1").complete(request())


async def test_the_proxy_in_the_environment_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "other.test")
    await server.model("chat", Say("Hi"), base_url="http://model.test/v1").complete(request())
    assert server.urls[0].host == "model.test"


async def test_no_connection_is_not_billable_and_is_soon_given_up():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(errors.Unavailable, match="cannot connect") as raised:
            await Model("chat:m", base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}").complete(request())
    assert not raised.value.billable
    assert backoff(raised.value, 1) + backoff(raised.value, 2) < 2
    assert backoff(raised.value, 3) is None


def test_backoff():
    assert backoff(errors.AccessDenied(), 1) is None
    assert backoff(errors.RateLimited(retry_after=86400), 1) is None
    assert 3 <= backoff(errors.RateLimited(retry_after=3), 9) <= 4
    assert backoff(errors.RateLimited(), 6) > backoff(errors.RateLimited(), 2)
    assert len({backoff(errors.ReplyLost(), 1) for _ in range(5)}) == 5


async def test_forbidding_live_calls_leaves_provider_objects_working(server):
    model = server.model("chat", Say("Hi"))
    with forbid_live_calls():
        for live in (model, Model("local:nothing.gguf")):
            with pytest.raises(UsageError, match="forbidden"):
                await live.complete(request())
        assert await Model("mine", provider=Fixed(Reply(Message("assistant", "Hi")))).complete(request())
    assert not server.bodies
    assert await model.complete(request())


async def test_a_custom_providers_reply_is_normalised_and_its_errors_are_typed():
    calls = (ToolCall("", "ping", "null"), ToolCall("", "ping", ""))
    reply = await Model("mine", provider=Fixed(Reply(Message("assistant", calls=calls)))).complete(request())
    assert [(call.id, call.arguments) for call in reply.message.calls] == [("call00001", "{}"), ("call00002", "{}")]
    for outcome in (KeyError(KEY), "not a reply", Reply(Message("assistant", None))):
        with pytest.raises(errors.ModelError, match=r"^mine: ") as raised:
            await Model("mine", api_key=KEY, provider=Fixed(outcome)).complete(request())
        assert KEY not in f"{raised.value} {raised.value.__cause__}"


@pytest.mark.parametrize("name", ["openai:gpt-5.4", "anthropic:claude-sonnet-4-5", "gemini:gemini-2.5-pro"])
@pytest.mark.parametrize("size", [1000, 200_000, 300_000])
def test_costs_agree_with_the_price_data_and_never_pass_the_worst_case(name, size):
    prefix, _, model = name.partition(":")
    price, tokens = lookup(name), Tokens(size, 500, cached=100, cache_write=size - 200)
    usage = genai_prices.Usage(
        input_tokens=size, output_tokens=500, cache_read_tokens=100, cache_write_tokens=size - 200
    )
    listed = genai_prices.calc_price(usage, model, provider_id=PRESETS[prefix].prices)
    assert price.cost(tokens) == pytest.approx(float(listed.total_price))
    per_input, per_output = price.worst(size)
    assert price.cost(tokens) <= size * per_input + 500 * per_output


def test_a_price_that_follows_the_clock_counts_at_its_dearest():
    usage = genai_prices.Usage(output_tokens=1_000_000)
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    day = [
        genai_prices.calc_price(usage, "deepseek-v4-pro", provider_id="deepseek", genai_request_timestamp=hour)
        for hour in hours
    ]
    assert lookup("deepseek:deepseek-v4-pro").output >= max(float(listed.total_price) for listed in day)


def test_what_is_known_about_a_models_bill():
    assert [lookup(name) for name in ("chat:gpt-5", "openai:unheard-of", "local:x")] == [None, None, Price(0, 0)]
    assert Model("openai:gpt-5", provider=Fixed(None)).price is None
    assert Model("openai:gpt-5.4", extra_body={"service_tier": "priority"}).price.input > lookup("openai:gpt-5.4").input
    assert Model("openai:gpt-5").capped
    assert not Model("openrouter:x-ai/grok-4").capped
    assert not Model("openrouter:a/b", extra_body={"plugins": [{"id": "web"}]}).capped
    media = [Media("image/png"), Media("application/pdf"), Media("application/pdf", tokens=9)]
    assert [Model("anthropic:m").media_tokens(item) for item in media] == [4800, None, 9]
    assert Model("chat:m").media_tokens(media[0]) is None
    with pytest.raises(UsageError, match="input=-1"):
        Price(input=-1, output=1)


async def test_the_breaker_opens_for_every_model_on_the_endpoint_and_closes_again(server, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(breaker, "monotonic", lambda: now[0])
    model = server.model("chat", *[error(503)] * (breaker.FAILURES + 1), Say("Hi"), name="breaking")

    async def failure(model):
        with pytest.raises(errors.Unavailable) as raised:
            await model.complete(request())
        return raised.value.billable, raised.value.retryable, raised.value.retry_after

    for _ in range(breaker.FAILURES):
        await failure(model)
    assert await failure(model) == (False, True, 2)
    assert await failure(server.model("chat", name="breaking", fallback=["chat:spare"])) == (False, False, 2)
    assert len(server.bodies) == breaker.FAILURES
    now[0] += 2
    assert [await failure(model), await failure(model)] == [(True, True, None), (False, True, 4)]
    now[0] += 4
    assert await model.complete(request())


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(limiter, "monotonic", lambda: now[0])
    return now


def admitted(gate):
    """How many requests of about 100 tokens it lets through at once."""
    return len(list(iter(lambda: gate.admit(request(tools=(), max_tokens=55)), None)))


def test_a_stated_limit_refills_evenly(clock):
    gate = limiter.Limiter(cold=False)
    gate.state(100, None)
    assert admitted(gate) == 97
    clock[0] += 30.1
    assert admitted(gate) == 50


def test_room_is_kept_for_estimates_that_prove_too_low(clock):
    gate = limiter.Limiter(cold=False)
    gate.state(None, 10_000)
    assert 60 < admitted(gate) < 70


@pytest.mark.parametrize("window", ["bucket", "fixed", "sliding"])
@pytest.mark.parametrize(
    ("told", "charge", "limit"), [("headers", "usage", 60_000), ("headers", "cap", 900_000), ("tpm", "usage", 60_000)]
)
def test_200_runs_fill_a_token_limit_and_are_seldom_refused(monkeypatch, window, told, charge, limit):
    finished, used, rejected = simulate(monkeypatch, Allowance(limit, window), told, charge)
    assert finished == 200 and used >= 0.9 and rejected < 0.02


@pytest.mark.parametrize("window", ["bucket", "fixed", "sliding"])
def test_200_runs_finish_under_a_limit_that_nothing_states(monkeypatch, window):
    finished, _, rejected = simulate(monkeypatch, Allowance(90_000, window), "nothing")
    assert finished == 200 and rejected < 0.05


@pytest.mark.parametrize(
    "headers",
    [
        {"x-ratelimit-limit-requests": "100", "x-ratelimit-remaining-requests": "20"},
        {"anthropic-ratelimit-requests-limit": "100", "anthropic-ratelimit-requests-remaining": "20"},
    ],
)
def test_a_limit_is_learned_from_headers_less_what_has_gone_out_since(clock, headers):
    gate, asked = limiter.Limiter(cold=True), request()
    first = gate.admit(asked)
    assert admitted(gate) == 6
    first.headers = headers
    gate.settle(first, asked, Tokens(50, 50))
    assert admitted(gate) == 20 - 3 - 6


async def test_a_429_holds_back_every_caller_of_that_model(server, clock):
    model = server.model("chat", error(429, headers={"Retry-After": "20"}), Say("Hi"), name="busy")
    with pytest.raises(errors.RateLimited):
        await model.complete(request())
    waiting = asyncio.create_task(server.model("chat", name="busy").complete(request()))
    await server.model("chat").complete(request())
    await asyncio.sleep(0.1)
    assert (waiting.done(), len(server.bodies)) == (False, 2)
    clock[0] += 20
    assert await waiting


@pytest.mark.parametrize(("left", "limit"), [("0", "0"), ("-1", "-1"), ("many", "9"), ("9" * 400, "9" * 400)])
async def test_nonsense_in_rate_limit_headers_is_ignored(server, left, limit):
    headers = {"x-ratelimit-remaining-tokens": left, "x-ratelimit-limit-tokens": limit}
    model = server.model("chat", Http(Say("Hi").render("completions", False), 200, headers))
    assert [(await model.complete(request())).message.text for _ in range(2)] == ["Hi", "Hi"]


def test_the_pace_comes_back_soon_after_a_spell_in_which_everything_is_refused(clock):
    gate, asked = limiter.Limiter(cold=False), request()
    refused = errors.RateLimited("No.")

    def serve(seconds, outcome):
        served = 0
        for _ in range(seconds * 100):
            clock[0] += 0.01
            if ticket := gate.admit(asked):
                gate.settle(ticket, asked, outcome)
                served += 1
        return served

    for _ in range(limiter.CROWD):  # still in flight
        gate.admit(asked)
    usual = serve(5, Tokens(10, 10))
    serve(20, refused)
    serve(20, Tokens(10, 10))
    assert serve(5, Tokens(10, 10)) > usual / 3
