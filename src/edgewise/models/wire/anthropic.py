"""Anthropic's Messages format."""

import hashlib
import re
from base64 import b64encode
from typing import Any, ClassVar

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from edgewise.models.provider import Request, Setup
from edgewise.models.replies import clear_json, is_object
from edgewise.models.wire import schemas
from edgewise.models.wire.endings import leaks_call, stop_of
from edgewise.models.wire.failures import Reported
from edgewise.models.wire.format import (
    Format,
    Json,
    Reader,
    arrange,
    as_text,
    counted,
    decode,
    described,
    is_image,
    sendable,
    with_schema,
)
from edgewise.models.wire.text import mend
from edgewise.types import defaults
from edgewise.types.errors import Rejected, ReplyLost
from edgewise.types.messages import Media, Message, Reply, Tokens, ToolCall, ToolSpec

_LEGAL_KEY = re.compile(r"[\w.-]{1,64}", re.ASCII)  # of a tool's parameter
_RENAMED = re.compile(r'-[0-9a-f]{4}\\?"')
_CACHED = {"cache_control": {"type": "ephemeral"}}


class _Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None
    error: Any = None


class _Block(Struct):
    start: Json
    pieces: list[str]


_events, _bodies, _fields = Decoder(_Event), Decoder(Json), Decoder(dict[str, Raw])


class AnthropicReader(Reader):
    def __init__(self, format: Format, request: Request) -> None:
        super().__init__(format, request)
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._usage: Json = {}
        self._counted = False  # the usage is the final one
        self._stop: str | None = None
        self._unclosed = False  # the stream is inside a block

    def body(self, data: bytes) -> None:
        message = decode(_bodies, data)
        if message.get("error"):
            raise Reported(message["error"])
        if not isinstance(message.get("content"), list):
            raise ReplyLost(f"the reply has no content: {data[:200].decode(errors='replace')}")
        for index, block in enumerate(message["content"]):
            self._open(index, block)
        self._stop, self._usage, self._counted = message.get("stop_reason"), message.get("usage") or {}, True

    def _event(self, data: bytes) -> None:
        event = decode(_events, data)
        if event.type == "content_block_delta" and event.delta:
            self._unclosed = True
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._unclosed = True
            self._open(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self._unclosed = False
        elif event.type == "message_start":
            if self._blocks:  # a gateway tried again, and joined the second reply to the first
                raise ReplyLost("the stream began a second message.")
            self._usage = dict((event.message or {}).get("usage") or {})
        elif event.type == "message_delta":
            self._usage |= {key: count for key, count in (event.usage or {}).items() if count}
            self._counted |= bool(event.usage)
            if event.delta and event.delta.stop_reason:
                self._stop, self.ended = event.delta.stop_reason, True
        elif event.type == "message_stop":
            self.ended = self.closed = True
        elif event.type == "error" or event.error:
            raise Reported(event.error or event.message)
        elif not event.type:
            self.unknown(data)

    def _open(self, index: int | None, start: Json) -> _Block:
        self._by_index[index] = block = _Block(start, [])
        self._blocks.append(block)
        if start.get("type") == "text" and (text := start.get("text")):
            block.pieces.append(text)
            self.text.add(text)
        return block

    def _extend(self, index: int | None, delta: _Delta) -> None:
        block = self._by_index.get(index) or (self._blocks[-1] if self._blocks else None)
        if delta.text:
            if block is None or block.start.get("type") != "text":
                block = self._open(index, {"type": "text"})
            block.pieces.append(delta.text)
            self.text.add(delta.text)
        elif piece := delta.partial_json or delta.thinking:
            fits = ("thinking",) if delta.thinking else ("tool_use",)
            if block is None or not block.start.get("type", "").endswith(fits):  # its index is wrong
                block = self._blocks[-1] if self._blocks else None
            if block is None or not block.start.get("type", "").endswith(fits):
                raise ReplyLost("the stream continued a block that it never began.")
            block.pieces.append(piece)
        elif delta.signature and block:
            block.start["signature"] = (block.start.get("signature") or "") + delta.signature

    def reply(self) -> Reply:
        layout: list[Json] = []
        calls = []
        for block in self._blocks:
            start, streamed = block.start, mend("".join(block.pieces))
            if start.get("type") == "text":
                layout.append({"chars": len(streamed)})
            elif start.get("type") == "tool_use":
                arguments = streamed or mend(as_text(start.get("input")))
                name = start.get("name") or ""
                calls.append(ToolCall(start.get("id") or "", name, self._as_declared(name, arguments)))
                layout.append({"call": True})
            elif start.get("type") == "thinking":
                layout.append(start | {"thinking": (start.get("thinking") or "") + streamed})
            else:
                layout.append(start | {"input": decode(_bodies, streamed.encode())} if streamed else start)
        opaque = {self.key: layout} if any("type" in block for block in layout) else None
        text, tokens, stop = self.text.whole(), self._tokens(), stop_of(self._stop or "")
        if stop == "end" and self._used_cap(tokens, finished=bool(self._stop)):
            stop = "length"
        elif not self._stop and self._unclosed:  # a gateway closed the message when its own source broke off
            raise ReplyLost("the reply stopped inside a block.")
        elif stop == "end" and not calls and (self._stop == "tool_use" or leaks_call(text, self.request.setup)):
            stop = "malformed"
        return Reply(Message("assistant", text, calls=tuple(calls), opaque=opaque), tokens, stop)

    def _as_declared(self, name: str, arguments: str) -> str:
        """Arguments under the names that the tool gave them, not those that the API was sent."""
        if _RENAMED.search(arguments) and is_object(arguments := clear_json(arguments)):
            tools = [tool for tool in self.request.setup.tools if tool.name == name]
            declared = {_key(key): key for tool in tools for key in schemas.for_tool(tool.parameters)["properties"]}
            return encode({declared.get(key, key): value for key, value in _fields.decode(arguments).items()}).decode()
        return arguments

    def _tokens(self) -> Tokens | None:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        thinking = (self._usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
        said = counted(*[self._usage.get(name) or 0 for name in names], thinking)
        if not (self._counted and said and (input := said.input + said.cached + said.cache_write)):
            return None
        return Tokens(input, said.output, said.cached, said.cache_write, said.reasoning)


class Anthropic(Format):
    path = "/messages"
    headers: ClassVar = {"anthropic-version": "2023-06-01"}
    reader = AnthropicReader

    def fields(self, setup: Setup, answer_now: bool, prompted: bool) -> Json:
        fields = self.sampling("temperature", "top_p")
        config: Json = {}
        match self.settings.get("reasoning"):
            case "none" | 0:
                fields["thinking"] = {"type": "disabled"}
            case int(budget):
                fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
            case str(effort):
                fields["thinking"], config["effort"] = {"type": "adaptive"}, effort
        instructions = setup.instructions
        if setup.output is not None:
            if not prompted and (fitted := schemas.strict(setup.output, all_required=False)):
                config["format"] = {"type": "json_schema", "schema": fitted}
            else:
                instructions = with_schema(instructions, setup.output)
        if config:
            fields["output_config"] = config
        if setup.tools:
            fields["tools"] = described(setup.tools, _tool)
            if answer_now:
                fields["tool_choice"] = {"type": "none"}
        if instructions.strip():
            fields["system"] = [{"type": "text", "text": instructions}]
        if self.settings.get("cache", True) and (shared := fields.get("system") or fields.get("tools")):
            shared[-1] = shared[-1] | _CACHED  # the prefix that every run of this agent shares
        return fields | {"messages": []}

    def append(self, encoded: bytearray, message: Message, previous: Message | None) -> None:
        blocks = encode(self._blocks(message) or [{"type": "text", "text": "(empty)"}])
        role = "assistant" if message.role == "assistant" else "user"
        if previous and (previous.role == "assistant") == (role == "assistant"):
            encoded[-2:] = b",%b}" % blocks[1:]  # the results of one turn's calls belong in one message
        else:
            encoded += b',{"role":"%b","content":%b}' % (role.encode(), blocks)

    def tail(self, request: Request) -> bytes:
        cap = request.max_tokens or defaults.OUTPUT_TOKENS
        if isinstance(budget := self.settings.get("reasoning"), int) and budget >= cap:
            raise Rejected(f"reasoning={budget} leaves no room in a cap of {cap}. Raise Limits(output_tokens=).")
        tail = b',"max_tokens":%d' % cap
        # A cache write costs extra, so the messages are cached only where another turn is likely to read them.
        if (request.setup.tools or len(request.messages) > 1) and self._caches:
            tail += b',"cache_control":{"type":"ephemeral"}'
        return tail if request.on_text is None else tail + b',"stream":true'

    @property
    def _caches(self) -> bool:
        return self.settings.get("cache", True) and "cache_control" not in self.settings.get("extra_body", ())

    def _blocks(self, message: Message) -> list[Json]:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": self.call_id(message.call_id), "content": message.text}
            return [{**result, "is_error": True} if message.failed and message.text else result]
        blocks = [_media(media) for media in message.media]
        for block, filling in arrange(self.opaque(message) or [], message):
            if isinstance(filling, ToolCall):
                call = {"id": self.call_id(filling.id), "name": filling.name or "unnamed"}
                blocks.append({"type": "tool_use", **call, "input": _input(filling.arguments)})
            elif filling is not None:
                blocks.append({"type": "text", "text": filling})
            elif block.get("type") != "thinking" or block.get("signature"):  # cut thinking has none, and is refused
                blocks.append(block)
        return blocks


def _key(name: str) -> str:
    """A parameter's name as the API takes it. It refuses the whole request over one such as "año" or "$filter"."""
    if _LEGAL_KEY.fullmatch(name):
        return name
    plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    return f"{plain[:59]}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": _input_schema(tool.parameters)}


def _input_schema(parameters: Json) -> Json:
    schema = schemas.for_tool(parameters)
    schema["properties"] = {_key(name): field for name, field in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [_key(name) for name in schema["required"]]
    return schema


def _input(arguments: str) -> dict[str, Raw]:
    return {_key(name): value for name, value in _fields.decode(sendable(arguments)).items()}


def _media(media: Media) -> Json:
    source = {"type": "url", "url": media.url}
    if not media.url:
        source = {"type": "base64", "media_type": media.mime, "data": b64encode(media.data).decode()}
    return {"type": "image" if is_image(media) else "document", "source": source}
