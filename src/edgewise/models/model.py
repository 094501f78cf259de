"""A model: where it is, what it costs, and how one attempt at it is made."""

import asyncio
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgewise.models.limiter import Limiter, Ticket
from edgewise.models.presets import PRESETS, locate
from edgewise.models.prices import Price, lookup
from edgewise.models.provider import Provider, Request, Setup
from edgewise.models.replies import normalise
from edgewise.types.errors import EdgewiseError, ModelError, ReplyLost, UsageError
from edgewise.types.messages import Media, Reply, Tokens

if TYPE_CHECKING:
    from pydantic import SecretStr

    from edgewise.models.wire.endpoint import Endpoint
    from edgewise.models.wire.format import Format

IDLE_TIMEOUT = 120.0  # seconds of silence in a stream
CUSTOM_TIMEOUT = 300.0
LOCAL_TIMEOUT = 24 * 3600.0  # the first call may download the model, and calls queue

_CHOICES = (
    "Name one as provider:name, such as local:HuggingFaceTB/SmolLM3-3B (embedded, no key), openai:gpt-5-mini or "
    f"anthropic:claude-haiku-4-5. The providers are local, {', '.join(PRESETS)}."
)
# Limits and replay depend on these request fields.
_RESERVED = re.compile(
    r"model|messages|input|system|instructions|tools|stream|n|best_of|max_(completion_|output_)?tokens"
    r"|background|conversation|previous_response_id"
)
# Models and hosts that bill reasoning or searches beyond the output cap, and request fields that ask for such.
_UNCAPPED = re.compile(
    r"grok|perplexity|sonar|:online|-search|deep-research|groq/compound|openrouter:qwen/|api\.x\.ai|dashscope"
)
_UNCAPPED_FIELDS = {"web_search_options", "plugins", "prediction", "models", "prompt"}
# Request fields that change the price in ways that the price list is not asked about.
_REPRICING_FIELDS = {"cache_control", "prompt_cache_options", "inference_geo", "modalities"}

_bans: list[object] = []


@contextmanager
def forbid_live_calls() -> Iterator[None]:
    """Make every built-in provider raise `UsageError`, in the whole process. Provider objects still work."""
    _bans.append(object())
    try:
        yield
    finally:
        _bans.pop()


class Model:
    """A model named "provider:name". Nothing is read from the environment, or connected to, until its first call.

    `reasoning` is an effort such as "low", or a number of thinking tokens. `extra_body` is merged into each
    request. `timeout` is for a whole attempt and `idle_timeout` for a silence in a stream, both in seconds.
    `rpm` and `tpm` are requests and tokens a minute. `provider` is any object with a `complete` method.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: "str | SecretStr | None" = None,
        price: Price | None = None,
        provider: Provider | None = None,
        fallback: Sequence["Model | str"] = (),
        timeout: float | None = None,
        idle_timeout: float = IDLE_TIMEOUT,
        rpm: float | None = None,
        tpm: float | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        reasoning: str | int | None = None,
        cache: bool = True,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._prefix, self._model = _split(name, custom=provider is not None)
        self._preset = None if provider is not None else PRESETS.get(self._prefix)
        self._custom = provider
        self._base_url, self._headers = base_url, dict(headers or {})
        self._key = api_key if api_key is None or isinstance(api_key, str) else api_key.get_secret_value()
        self._price, self._idle_timeout, self._rpm, self._tpm = price, idle_timeout, rpm, tpm
        self._extra = dict(extra_body or {})
        given: dict[str, Any] = {"temperature": temperature, "top_p": top_p, "seed": seed, "reasoning": reasoning}
        given["cache"] = None if cache else False
        self._options = {key: value for key, value in given.items() if value is not None}
        self.settings: Mapping[str, Any] = self._options | self._extra
        spares = [fallback] if isinstance(fallback, str | Model) else fallback
        self.fallback = tuple(spare if isinstance(spare, Model) else Model(spare) for spare in spares)
        usual = self._preset.timeout if self._preset else LOCAL_TIMEOUT if provider is None else CUSTOM_TIMEOUT
        self.timeout = usual if timeout is None else timeout
        options = (base_url, api_key, price, provider, timeout, rpm, tpm, headers)
        self.portable = all(option is None for option in options) and not (
            self.settings or self.fallback or idle_timeout != IDLE_TIMEOUT
        )
        self._validate()

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @cached_property
    def price(self) -> Price | None:
        if self._price is not None or self._custom is not None or not _REPRICING_FIELDS.isdisjoint(self._extra):
            return self._price
        return lookup(self.name, {key: value for key, value in self._extra.items() if isinstance(value, str)})

    @cached_property
    def capped(self) -> bool:
        """Whether the output cap covers all that the provider bills for output."""
        if self._preset is None:
            return bool(getattr(self._custom, "capped", True))
        url = self._base_url or os.environ.get(self._preset.url_variable, "")
        return not _UNCAPPED.search(f"{self.name} {url}".lower()) and _UNCAPPED_FIELDS.isdisjoint(self._extra)

    @property
    def address(self) -> tuple[str | None, int | None] | None:
        """The host and the port of the model's server, once it has been called."""
        endpoint: Endpoint | None = vars(self).get("_endpoint")
        return endpoint.address if endpoint else None

    def overhead(self, setup: Setup) -> int:
        """The most input tokens billed beyond the bytes of the setup and the messages, and 32 for each message."""
        if self._preset is not None:
            return self._format.overhead(setup)
        if self._custom is None:
            return PRESETS["chat"].template_tokens + PRESETS["chat"].preamble_tokens * bool(setup.tools or setup.output)
        return int(getattr(self._custom, "overhead", 0))

    def media_tokens(self, media: Media) -> int | None:
        """The most input tokens that `media` can be billed as, or None if that is unknown."""
        if media.tokens is not None or self._preset is None or not media.mime.startswith("image/"):
            return media.tokens
        # This one model counts 2,833 tokens for an image and 5,667 for each of up to eight tiles.
        return 48_169 if "gpt-4o-mini" in self._model else self._preset.image_tokens

    async def complete(self, request: Request) -> Reply:
        """Make one attempt, once the rate limits allow it. A mistake in the settings is a `UsageError`."""
        if _bans and self._custom is None:
            raise UsageError(f"{self.name} was called while live calls are forbidden. Use a scripted model here.")
        request.model, request.settings = self._model, self.settings
        endpoint, limiter = self._endpoint, self._limiter
        outcome: Tokens | ModelError | None = None
        try:
            if endpoint and endpoint.breaker.failures:
                endpoint.breaker.check(patient=not self.fallback)
            ticket = limiter.admit(request) or await limiter.wait(request)
            try:
                reply = await self._attempt(request, endpoint, ticket)
                outcome = reply.tokens
            except ModelError as error:
                outcome = error
                if endpoint:
                    endpoint.breaker.record(error)
                raise
            finally:
                limiter.settle(ticket, request, outcome)
        except ModelError as error:
            self._sign(error)
            raise
        return reply

    async def _attempt(self, request: Request, endpoint: "Endpoint | None", ticket: Ticket) -> Reply:
        try:
            async with asyncio.timeout(self.timeout):
                reply = await (endpoint.send(request, ticket) if endpoint else self._provider.complete(request))
            return normalise(reply, request)
        except EdgewiseError:
            raise
        except TimeoutError:
            raise ReplyLost(f"no whole reply in {self.timeout:g} s. If it needs longer, raise timeout=.") from None
        except Exception as error:
            kind = ReplyLost if isinstance(error, ConnectionError) else ModelError
            cause = error if self._scrub(repr(error)) == repr(error) else None
            raise kind(f"the provider raised {type(error).__name__}: {error}", billable=True) from cause

    def _sign(self, error: ModelError) -> None:
        text = self._scrub(str(error))
        error.args = (text if text.startswith(self.name) else f"{self.name}: {text}",)

    def _scrub(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 8 else text

    @cached_property
    def _format(self) -> "Format":
        assert self._preset is not None
        module = import_module(f"edgewise.models.wire.{self._preset.format}.requests")
        kind: type[Format] = getattr(module, self._preset.format.title())
        return kind(self._prefix, self._model, self._options | {"extra_body": self._extra})

    @cached_property
    def _endpoint(self) -> "Endpoint | None":
        if self._preset is None:
            return None
        url, key = locate(self.name, self._preset, self._base_url, self._key)
        from edgewise.models.wire.endpoint import Endpoint

        return Endpoint(self._format, url, key, self._headers, self._idle_timeout)

    @cached_property
    def _limiter(self) -> Limiter:
        limiter = self._endpoint.limiter if self._endpoint else Limiter(cold=False)
        limiter.state(self._rpm, self._tpm)
        limiter.name = f"{self.name} {self.address}"
        return limiter

    @cached_property
    def _provider(self) -> Provider:
        if self._custom is not None:
            return self._custom
        embedded: Provider = import_module("edgewise.models.local").LocalProvider(self._model)
        return embedded

    def _validate(self) -> None:
        numbers = {"timeout": self.timeout, "idle_timeout": self._idle_timeout, "rpm": self._rpm, "tpm": self._tpm}
        for option, value in numbers.items():
            if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
                raise UsageError(f"{self!r}: {option}= must be a number above 0, not {value!r}.")
        if self._price is not None and not isinstance(self._price, Price):
            raise UsageError(f"{self!r}: price= must be an ew.Price(input=, output=), in USD per million tokens.")
        if self._custom is not None and not callable(getattr(self._custom, "complete", None)):
            raise UsageError(f"{self!r}: provider= must be an object with an `async def complete(request)` method.")
        for header, text in self._headers.items():
            if not (isinstance(text, str) and text.isprintable()):
                raise UsageError(f"{self!r}: in headers=, {header} must be one line of text.")
        for field in filter(_RESERVED.fullmatch, self._extra):
            raise UsageError(f"{self!r}: extra_body= cannot set {field!r}. To cap output, use Limits(output_tokens=).")


def as_model(model: "Model | str | None") -> Model:
    """The model that a `model=` argument names. None stands for EDGEWISE_MODEL."""
    if isinstance(model, Model):
        return model
    name = os.environ.get("EDGEWISE_MODEL", "").strip() if model is None else model
    if not name:
        raise UsageError(f"No model is named. Pass model=, or set EDGEWISE_MODEL. {_CHOICES}")
    preset = PRESETS.get(_split(name, custom=False)[0])
    variables = (preset.url_variable, preset.key_variable) if preset else ()
    return _named(name, *[os.environ.get(variable) for variable in variables if variable])


@lru_cache(maxsize=256)
def _named(name: str, *environment: str | None) -> Model:
    return Model(name)


def _split(name: object, *, custom: bool) -> tuple[str, str]:
    if not isinstance(name, str):
        raise UsageError(f"A model is a name or an ew.Model, not a {type(name).__name__}. {_CHOICES}")
    prefix, colon, model = name.partition(":")
    if custom:
        return (prefix, model) if colon else ("", name)
    if not model or (prefix != "local" and prefix not in PRESETS):
        raise UsageError(f"{name!r} does not name a model. {_CHOICES}")
    return prefix, model
