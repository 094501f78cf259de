"""What the wire formats share in writing a request: a body that is encoded once, piece by piece."""

import hashlib
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from msgspec.json import encode

from edgewise.models.presets import PRESETS
from edgewise.models.provider import Request, Setup
from edgewise.models.replies import is_object
from edgewise.models.wire.reader import Json, Reader
from edgewise.types.errors import Rejected, UsageError
from edgewise.types.messages import Media, Message, ToolCall, ToolSpec

_ABOUT_SCHEMA = re.compile(r"response_format|json_schema|output_config|text\.format|structured output|grammar|schema")


class _Known(msgspec.Struct):
    """What has been worked out about one setup on one model."""

    heads: dict[bool, bytes] = msgspec.field(default_factory=dict)  # by `answer_now`
    overhead: int | None = None
    prompted: bool = False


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
