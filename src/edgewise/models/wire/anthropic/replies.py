"""Replies in Anthropic's Messages format."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from edgewise.models.provider import Request
from edgewise.models.wire.anthropic.parameters import as_declared
from edgewise.models.wire.endings import leaks_call, stop_of
from edgewise.models.wire.failures import Reported
from edgewise.models.wire.reader import Json, Reader, as_text, counted, decode
from edgewise.models.wire.text import mend
from edgewise.types.errors import ReplyLost
from edgewise.types.messages import Message, Reply, Tokens, ToolCall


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


_events, _bodies = Decoder(_Event), Decoder(Json)


class AnthropicReader(Reader):
    def __init__(self, key: str, request: Request) -> None:
        super().__init__(key, request)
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
                name, tools = start.get("name") or "", self.request.setup.tools
                arguments = as_declared(streamed or mend(as_text(start.get("input"))), name, tools)
                calls.append(ToolCall(start.get("id") or "", name, arguments))
                layout.append({"call": True})
            elif start.get("type") == "thinking":
                layout.append(start | {"thinking": (start.get("thinking") or "") + streamed})
            else:
                layout.append(start | {"input": decode(_bodies, streamed.encode())} if streamed else start)
        opaque = {self.key: layout} if any("type" in block for block in layout) else None
        text, tokens, stop = self.text.whole(), self._tokens(), stop_of(self._stop or "")
        message = Message("assistant", text, calls=tuple(calls), opaque=opaque)
        if stop == "end" and self._used_cap(tokens, message if self._stop else None):
            stop = "length"
        elif not self._stop and self._unclosed:  # a gateway closed the message when its own source broke off
            raise ReplyLost("the reply stopped inside a block.")
        elif stop == "end" and not calls and (self._stop == "tool_use" or leaks_call(text, self.request.setup)):
            stop = "malformed"
        return Reply(message, tokens, stop)

    def _tokens(self) -> Tokens | None:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        thinking = (self._usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
        said = counted(*[self._usage.get(name) or 0 for name in names], thinking)
        if not (self._counted and said and (input := said.input + said.cached + said.cache_write)):
            return None
        return Tokens(input, said.output, said.cached, said.cache_write, said.reasoning)
