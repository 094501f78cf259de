"""What the wire formats share in reading a reply, whether it comes whole or as events."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec.json import Decoder

from edgewise.models.provider import Request
from edgewise.models.wire.failures import Reported
from edgewise.models.wire.text import Text
from edgewise.types.errors import ReplyLost
from edgewise.types.messages import Message, Reply, Tokens, size_of

T = TypeVar("T")
Json = dict[str, Any]
_TROUBLE = re.compile(
    rb'(error|exception)(?!\w*": ?(null|false|0|""|\[]|{}))|(failed|timeout)(?!\w*":)|timed out|"detail"', re.IGNORECASE
)


class Reader(ABC):
    """Builds one reply, from a whole body or from the events of a stream."""

    begun = False  # the model may have written something, which is billed
    ended = False  # the model has stopped, though usage may follow
    closed = False  # nothing more will come
    ends_at_done: ClassVar[bool] = False

    def __init__(self, key: str, request: Request) -> None:
        """What the provider wants back is kept under `key`, in a message's `opaque`."""
        self.key, self.request = key, request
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

    def _used_cap(self, tokens: Tokens | None, finished: Message | None = None) -> bool:
        """Whether the usage shows a cut. vLLM and LiteLLM may say that such a message is `finished`.

        That word is believed of one that ran past the cap, or is too short to have filled it, since then the cap is
        not what stopped it. Some models' caps leave out their reasoning.
        """
        if tokens is None or not (cap := self.request.max_tokens):
            return False
        if finished is None:
            return cap <= tokens.output
        shown = tokens.output - tokens.reasoning
        return cap in (tokens.output, shown) and (bool(finished.opaque) or shown <= size_of(finished))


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
