"""What the wire formats share: a request body that is encoded once, piece by piece, and the reading of a reply."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec.json import Decoder, encode

from edgewise.models.presets import PRESETS
from edgewise.models.provider import Request, Setup
from edgewise.models.replies import is_object
from edgewise.models.wire.failures import Reported
from edgewise.models.wire.text import Text
from edgewise.types.errors import Rejected, ReplyLost, UsageError
from edgewise.types.messages import Media, Message, Reply, Tokens, ToolCall, ToolSpec

T = TypeVar("T")
Json = dict[str, Any]

_ABOUT_SCHEMA = re.compile(r"response_format|json_schema|output_config|text\.format|structured output|grammar|schema")
_TROUBLE = re.compile(
    rb'(error|exception)(?!\w*": ?(null|false|0|""|\[]|{}))|(failed|timeout)(?!\w*":)|timed out|"detail"', re.IGNORECASE
)


class _Known(msgspec.Struct):
    """What has been worked out about one setup on one model."""

    heads: dict[bool, bytes] = msgspec.field(default_factory=dict)  # by `answer_now`
    overhead: int | None = None
    prompted: bool = False


class Reader(ABC):
    """Builds one reply, from a whole body or from the events of a stream."""

    begun = False  # the model may have written something, which is billed
    ended = False  # the model has stopped, though usage may follow
    closed = False  # nothing more will come
    ends_at_done: ClassVar[bool] = False

    def __init__(self, format: "Format", request: Request) -> None:
        self.key, self.request = format.prefix, request
        self.text = Text(request.on_text, request)

    @abstractmethod
    def body(self, data: bytes) -> None: ...

    def event(self, data: bytes) -> None:
        """Take one event's data."""
        if data[:1] == b"{" or (data := data.strip())[:1] == b"{":
            try:
                self._event(data)
            except ReplyLost:
                lines = data.split(b"\n")
                if len(lines) < 2 or not all(line.startswith((b"{", b"[DONE]")) for line in lines):
                    raise
                for line in lines:  # events with no blank line between them
                    self.event(line)
            self.begun = True
        elif data.startswith(b"data:"):  # a proxy has wrapped it again
            self.event(data[5:])
        elif data == b"[DONE]" and self.ends_at_done:
            self.ended = self.closed = True
        else:
            self.unknown(data)
            if data.endswith(b"}") and not data.startswith(b":") and b'"delta"' in data:
                raise ReplyLost("part of the stream is garbled.")

    def unknown(self, data: bytes) -> None:
        """Pass over an event that is not of this format, unless it is a gateway's own way to report a failure."""
        if not self.ended and _TROUBLE.search(data, 0, 2000):
            raise Reported(data[:2000].decode(errors="replace"))

    @abstractmethod
    def _event(self, data: bytes) -> None: ...

    @abstractmethod
    def reply(self) -> Reply: ...

    def _used_cap(self, tokens: Tokens | None, *, finished: bool = False) -> bool:
        """Whether the usage shows a cut. vLLM and LiteLLM may say that such a reply `finished`.

        That word is believed of a reply that ran past the cap, since then the cap is not what stopped it. Some
        models' caps leave out their reasoning.
        """
        if tokens is None or not (cap := self.request.max_tokens):
            return False
        return cap in (tokens.output, tokens.output - tokens.reasoning) if finished else cap <= tokens.output


class Format(ABC):
    """One model's requests and replies. It holds no key and does no I/O."""

    path: ClassVar[str]
    headers: ClassVar[Mapping[str, str]] = {}
    reader: ClassVar[type[Reader]]

    def __init__(self, prefix: str, model: str, settings: Mapping[str, Any]) -> None:
        self.prefix, self.model, self.settings = prefix, model, settings
        self.preset = PRESETS[prefix]
        self._legal_id = re.compile(self.preset.call_ids, re.ASCII).fullmatch
        # Caches are keyed by value, so that a Model made for each run adds nothing to a long-lived Setup.
        self._key = f"{prefix}:{model} {settings!r}"

    @abstractmethod
    def fields(self, setup: Setup, answer_now: bool, prompted: bool) -> Json:
        """All of the body but the cap and the messages. With `prompted`, the server has refused the output schema."""

    @abstractmethod
    def append(self, encoded: bytearray, message: Message, previous: Message | None) -> None:
        """Add a message to the JSON array's items in `encoded`, each of which has a comma before it."""

    @abstractmethod
    def tail(self, request: Request) -> bytes:
        """The fields that change from one request to the next, each with a comma before it."""

    def body(self, request: Request) -> bytes:
        known, answer_now = self._known(request.setup), request.answer_now
        if (head := known.heads.get(answer_now)) is None:
            head = known.heads[answer_now] = self._head(request.setup, answer_now, known.prompted)
        count, earlier = request.memo.get(self._key) or (0, b"")
        encoded = bytearray(b",") + earlier if earlier else bytearray()
        for at in range(count, len(messages := request.messages)):
            self.append(encoded, messages[at], messages[at - 1] if at else None)
        items = memoryview(encoded)[1:] if head[-1] == ord("[") else encoded
        body = b"".join((head, items, b"]", self.tail(request), b"}"))
        # The messages so far are kept as a part of the body, so that a call in flight holds them only once.
        end = len(head) + len(items)
        request.memo[self._key] = len(messages), memoryview(body)[end - len(encoded) + 1 : end]
        return body

    def overhead(self, setup: Setup) -> int:
        known = self._known(setup)
        if known.overhead is None:
            found = self.preset.template_tokens
            if setup.tools or setup.output:
                ways = (False, True) if setup.output else (False,)
                sent = max(len(self._head(setup, now, prompted)) for now in ways for prompted in ways)
                counted = len(self._head(Setup(setup.instructions), False, False))
                counted += len(encode(setup.output or {})) + sum(len(encode(tool.parameters)) for tool in setup.tools)
                counted += sum(len(f"{tool.name}{tool.description}".encode()) for tool in setup.tools)
                found += max(0, sent - counted) + self.preset.preamble_tokens * (bool(setup.tools) + bool(setup.output))
            known.overhead = found
        return known.overhead

    def adapt(self, request: Request, complaint: str) -> None:
        """Stop sending what a server says it does not take, where there is another way to ask."""
        if request.setup.output is not None and _ABOUT_SCHEMA.search(complaint):
            vars(request.setup)[self._key] = _Known(prompted=True)

    def call_id(self, id: str) -> str:
        """An id that this provider takes, for a call that another may have made."""
        return id if self._legal_id(id) else hashlib.sha256(id.encode()).hexdigest()[:9]

    def opaque(self, holder: Message | ToolCall) -> Any:
        """What this provider asked to have back. Another provider's signatures would be refused."""
        return holder.opaque.get(self.prefix) if holder.opaque else None

    def sampling(self, *names: str) -> Json:
        return {name: self.settings[name] for name in names if name in self.settings}

    def effort(self) -> str | None:
        if isinstance(effort := self.settings.get("reasoning"), int):
            raise UsageError(f'{self.prefix}:{self.model} takes reasoning= as an effort such as "low", not a number.')
        return effort

    def _known(self, setup: Setup) -> _Known:
        known: _Known = vars(setup).get(self._key) or vars(setup).setdefault(self._key, _Known())
        return known

    def _head(self, setup: Setup, answer_now: bool, prompted: bool) -> bytes:
        """The body up to the inside of its array of messages, which `fields` gives last."""
        fields = self.fields(setup, answer_now, prompted)
        name, opening = fields.popitem()
        return encode({"model": self.model, **_merge(fields, self.settings.get("extra_body", {})), name: opening})[:-2]


def _merge(fields: Json, extra: Mapping[str, Any]) -> Json:
    for key, value in extra.items():
        nested = isinstance(value, Mapping) and isinstance(fields.get(key), dict)
        fields[key] = _merge(dict(fields[key]), value) if nested else value
    return fields


def described(tools: tuple[ToolSpec, ...], describe: Callable[[ToolSpec], Json]) -> list[Json]:
    """Each tool as a format sends it. The items are shared, and must not be changed.

    They are kept by the tuple's identity, since an agent whose instructions vary has a new `Setup` for each run.
    """
    kept = _kept_for(id(tools), describe)
    if not kept:
        kept.append((tools, [*map(describe, tools)]))  # holding the tuple keeps its id from being used again
    return list(kept[0][1])


@lru_cache(maxsize=64)
def _kept_for(*key: object) -> list[tuple[object, list[Json]]]:
    return []


def with_schema(instructions: str, schema: Json) -> str:
    ask = (
        f"Give your final answer as one JSON object that fits this schema, and nothing else:\n{encode(schema).decode()}"
    )
    return f"{instructions}\n\n{ask}".lstrip()


def sendable(arguments: str) -> str:
    """Servers refuse a history that holds the broken JSON that their own model wrote."""
    return arguments if is_object(arguments) else "{}"


def is_image(media: Media) -> bool:
    if not media.mime.startswith("image/") and media.mime != "application/pdf":
        raise Rejected(f"cannot send {media.mime}. Media is an image or a PDF; pass anything else as text.")
    return media.mime != "application/pdf"


def media_url(media: Media) -> str:
    return media.url or f"data:{media.mime};base64,{b64encode(media.data).decode()}"


def as_text(arguments: Any) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def counted(*counts: Any) -> Tokens | None:
    """None unless each is a count, so that the call is charged at its reservation. Some servers send -1."""
    try:
        numbers = [*map(int, counts)]
    except (TypeError, ValueError, OverflowError):
        return None
    return Tokens(*numbers) if min(numbers) >= 0 else None


def decode(decoder: Decoder[T], data: bytes, tidy: Callable[[Json], None] | None = None) -> T:
    """`tidy` may put right, in place, an object that did not fit."""
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        pass
    try:  # msgspec refuses half a surrogate pair, NaN and a raw tab, all of which servers send
        loose = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
        if tidy and isinstance(loose, dict):
            tidy(loose)
        converted: T = msgspec.convert(loose, decoder.type, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise ReplyLost(f"the reply is cut short or is not in this API's format ({error}).") from None
    return converted


def arrange(layout: list[Json], message: Message) -> Iterator[tuple[Json, str | ToolCall | None]]:
    """Put a message's text and calls back among its opaque blocks, in the order in which they came.

    In `layout`, `{"chars": n}` stands for a run of the text and `{"call": true}` for the next call, so that neither
    is stored twice. Each block comes with what fills it, or with None if it goes back as it is.
    """
    text, calls = message.text, iter(message.calls)
    runs = sum("chars" in block for block in layout)
    if not runs:
        layout, runs = [*layout, {"chars": 0}], 1
    for block in layout:
        if "chars" in block:
            runs -= 1
            size = block["chars"] if runs else len(text)
            if text[:size].strip():
                yield block, text[:size]
            text = text[size:]
        elif "call" not in block:
            yield block, None
        elif call := next(calls, None):
            yield block, call
    for call in calls:
        yield {}, call
