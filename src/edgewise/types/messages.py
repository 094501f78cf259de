"""What is said to a model and what it says back, in no provider's format."""

import mimetypes
import os
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct, convert, json, to_builtins

from edgewise.types.errors import UsageError


class Storable:
    """Lets a struct be an argument or a result of a flow or a tool, which pydantic validates."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            lambda value: convert(value, cls),
            json_schema_input_schema=core_schema.dict_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda value: to_builtins(value), return_schema=core_schema.dict_schema()
            ),
        )


class Media(Struct, Storable, frozen=True, omit_defaults=True):
    """An image or a PDF in a prompt: either `data`, or a `url` that the provider fetches.

    `tokens` is the most that it can be billed as. Set it where the provider states no bound, to use a dollar limit.
    """

    mime: str
    data: bytes = b""
    url: str = ""
    tokens: int | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, tokens: int | None = None) -> Self:
        mime, _ = mimetypes.guess_type(path)
        if mime is None:
            raise UsageError(f"Cannot tell the type of {path} from its name. Use ew.Media(mime, data).")
        return cls(mime, Path(path).read_bytes(), tokens=tokens)


class ToolCall(Struct, omit_defaults=True):
    """A call that a model asks for. `arguments` is text as the model wrote it, and may not be valid JSON."""

    id: str
    name: str
    arguments: str
    opaque: dict[str, Any] | None = None


class Message(Struct, Storable, omit_defaults=True):
    """One turn of a conversation. Instructions are not a message, so no message can claim their role.

    `opaque` maps a wire format's name to what it needs back unchanged, such as reasoning blocks and signatures.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    media: tuple[Media, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    failed: bool = False  # on a tool message: the text describes an error
    opaque: dict[str, Any] | None = None


PER_MESSAGE = 32  # tokens of framing around a message or a call


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def size_of(message: Message) -> int:
    """The most tokens that a message's text can be: no tokenizer makes more than one from a byte."""
    size = PER_MESSAGE + utf8_size(message.text) + len(message.call_id)
    for call in message.calls:
        size += PER_MESSAGE + len(call.id) + utf8_size(call.name) + utf8_size(call.arguments)
    return size + len(json.encode(message.opaque)) if message.opaque else size


class Tokens(Struct, frozen=True, array_like=True, omit_defaults=True):
    """One call's tokens. `input` includes `cached` and `cache_write`; `output` includes `reasoning`."""

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Usage(Struct):
    """What a run has spent. `usd` is None if any call had no known price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    tool_calls: int = 0

    def add(self, tokens: Tokens, usd: float | None) -> None:
        self.calls += 1
        self.input_tokens += tokens.input
        self.output_tokens += tokens.output
        self.cached_tokens += tokens.cached
        self.reasoning_tokens += tokens.reasoning
        self.usd = None if usd is None or self.usd is None else round(self.usd + usd, 12)


class ToolSpec(Struct, frozen=True):
    """A tool as a model sees it. `parameters` is a JSON Schema of type object."""

    name: str
    description: str
    parameters: dict[str, Any]


Stop = Literal["end", "length", "refused", "malformed"]


class Reply(Struct):
    """One generation. Only a reply whose `stop` is "end" may be used as an answer or run as a tool call.

    "length" is a reply cut by the output cap, "refused" one that the model or a filter withheld, and "malformed"
    one that the provider could not parse. `tokens` is None if the provider reported no usage.
    """

    message: Message
    tokens: Tokens | None = None
    stop: Stop = "end"
