"""OpenAI's Responses format, used without state on the server: each request carries the whole conversation."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder, encode

from edgewise.models.provider import Request, Setup
from edgewise.models.wire import schemas
from edgewise.models.wire.endings import leaks_call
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
    media_url,
    sendable,
    with_schema,
)
from edgewise.models.wire.text import Text, mend
from edgewise.types.errors import Rejected, ReplyLost
from edgewise.types.messages import Media, Message, Reply, Stop, Tokens, ToolCall, ToolSpec

SMALLEST_CAP = 16  # output tokens; the API refuses less

_NO_REASONING = re.compile(r"(ft:)?(gpt-[34]|chatgpt-4)")  # these refuse a request for encrypted reasoning


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    item_id: Any = None
    response: Json | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_events, _bodies = Decoder(_Event), Decoder(Json)


class ResponsesReader(Reader):
    def __init__(self, format: Format, request: Request) -> None:
        super().__init__(format, request)
        self._response: Json = {}
        self._items: list[Json] = []
        self._opened = 0  # items that a stream has begun
        self._streamed: list[str] = []
        self._refusal: list[str] = []  # as streamed
        self._arguments: dict[Any, list[str]] = {}  # as streamed, by item

    def body(self, data: bytes) -> None:
        self._end(decode(_bodies, data))

    def _event(self, data: bytes) -> None:
        event = decode(_events, data)
        if event.type == "response.output_text.delta":
            self._streamed.append(piece := event.delta or "")
            self.text.add(piece)
        elif event.type == "response.function_call_arguments.delta":
            self._arguments.setdefault(event.item_id, []).append(event.delta or "")
        elif event.type == "response.refusal.delta":
            self._refusal.append(event.delta or " ")
        elif event.type == "response.output_item.added":
            self._opened += 1
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in ("response.completed", "response.incomplete", "response.failed"):
            self._end({"status": event.type.removeprefix("response."), **(event.response or {})})
        elif event.type == "response.done" and event.response:  # OpenRouter's name for any of the three
            self._end(event.response)
        elif event.type in ("error", "response.error") or event.error:
            raise Reported(event.error or {"code": event.code, "message": event.message})
        elif not event.type:
            self.unknown(data)

    def _end(self, response: Json) -> None:
        if response.get("error"):
            raise Reported(response["error"])
        status = "incomplete" if (response.get("incomplete_details") or {}).get("reason") else response.get("status")
        status = status or ("completed" if "output" in response else None)
        if status not in ("completed", "incomplete"):
            raise ReplyLost(f"the response is not finished: its status is {status}.")
        self._response = response | {"status": status}
        # Some gateways leave the output out of a stream's last event.
        self._items = response.get("output") or self._items
        self.ended = self.closed = True

    def reply(self) -> Reply:
        layout: list[Json] = []
        calls, texts, refusals = [], [], []
        for item in self._items:
            kind = item.get("type")
            if kind == "function_call":
                arguments = mend(as_text(item.get("arguments")) or "".join(self._arguments.get(item.get("id"), ())))
                opaque = {self.key: {"id": item["id"]}} if item.get("id") else None
                calls.append(ToolCall(item.get("call_id") or "", item.get("name") or "", arguments, opaque))
                layout.append({"call": True})
            elif kind == "message":
                parts = item.get("content") or ()
                parts = [{"type": "output_text", "text": parts}] if isinstance(parts, str) else parts
                refusals += [part.get("refusal") or " " for part in parts if part.get("type") == "refusal"]
                text = "".join(part.get("text") or "" for part in parts if part.get("type") in ("output_text", "text"))
                texts.append((item.get("phase"), text))
                layout.append({"chars": len(text), **{key: item[key] for key in ("id", "phase") if item.get(key)}})
            elif kind != "reasoning" or item.get("encrypted_content") or item.get("content"):
                layout.append(item)  # reasoning with neither refers to a stored item, and nothing was stored
        text, refusals = self._text(texts, layout, answer=not calls), refusals or self._refusal
        plain = all(block.keys() <= {"chars", "call", "id"} for block in layout)
        message = Message("assistant", "".join(refusals) or text, calls=tuple(calls))
        message.opaque = None if plain else {self.key: layout}
        tokens = _tokens(self._response.get("usage"))
        stop = "refused" if refusals else self._stop(tokens)
        missed = stop == "end" and not calls and leaks_call(text, self.request.setup)
        return Reply(message, tokens, "malformed" if missed else stop)

    def _text(self, texts: list[tuple[str | None, str]], layout: list[Json], *, answer: bool) -> str:
        if answer and any(phase == "final_answer" for phase, _ in texts):
            # Commentary ahead of the answer is not part of it, so it is kept as an opaque item.
            runs = iter(texts)
            for at, block in enumerate(layout):
                if "chars" in block and (run := next(runs))[0] == "commentary":
                    layout[at] = _said(block, run[1])
            texts = [run for run in texts if run[0] != "commentary"]
        streamed = self.text.whole()
        if self._streamed and not texts:
            return streamed
        final = Text(None if self._streamed else self.request.on_text, self.request)
        final.add(mend("".join(text for _, text in texts)))
        return final.whole()

    def _stop(self, tokens: Tokens | None) -> Stop:
        if self._response.get("status") == "incomplete":
            reason = (self._response.get("incomplete_details") or {}).get("reason")
            return "refused" if reason == "content_filter" else "length"
        if any(item.get("status") == "incomplete" for item in self._items):
            return "length"
        if self._used_cap(tokens):  # llama.cpp calls such a reply completed
            return "length"
        if self._opened > len(self._items) and (self._items or not self._streamed):
            raise ReplyLost("the stream began an item that it never finished.")
        return "end"


def _tokens(usage: Json | None) -> Tokens | None:
    if not usage or not usage.get("input_tokens") or usage.get("output_tokens") is None:
        return None
    details = usage.get("input_tokens_details") or {}
    reasoning = (usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0
    cached, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    return counted(usage["input_tokens"], usage["output_tokens"], cached, written, reasoning)


class Responses(Format):
    path = "/responses"
    reader = ResponsesReader

    def fields(self, setup: Setup, answer_now: bool, prompted: bool) -> Json:
        fields = {"store": False, **self.sampling("temperature", "top_p")}
        if not _NO_REASONING.match(self.model):
            fields["include"] = ["reasoning.encrypted_content"]
        if effort := self.effort():
            fields["reasoning"] = {"effort": effort}
        instructions = setup.instructions
        if setup.output is not None and prompted:
            instructions = with_schema(instructions, setup.output)
        elif setup.output is not None:
            fields["text"] = {"format": {"type": "json_schema", **schemas.for_openai(setup.output)}}
        if instructions:
            fields["instructions"] = instructions
        if setup.tools:
            fields["tools"] = described(setup.tools, _tool)
            if answer_now:
                fields["tool_choice"] = "none"
        return fields | {"input": []}

    def append(self, encoded: bytearray, message: Message, previous: Message | None) -> None:
        items: list[Json]
        if message.role == "tool":
            items = [{"type": "function_call_output", "call_id": self.call_id(message.call_id), "output": message.text}]
        elif message.role == "user":
            parts = [*map(_media, message.media), {"type": "input_text", "text": message.text}]
            items = [{"role": "user", "content": parts if message.media else message.text}]
        else:
            items = self._turn(message)
        for item in items:
            encoded += b"," + encode(item)

    def tail(self, request: Request) -> bytes:
        if 0 < request.max_tokens < SMALLEST_CAP:
            raise Rejected(f"the limits leave {request.max_tokens} output tokens, and it needs {SMALLEST_CAP}.")
        cap = b',"max_output_tokens":%d' % request.max_tokens if request.max_tokens else b""
        return cap if request.on_text is None else cap + b',"stream":true'

    def _turn(self, message: Message) -> list[Json]:
        layout = self.opaque(message) or []
        items = []
        for block, filling in arrange(layout, message):
            if isinstance(filling, ToolCall):
                call = {"call_id": self.call_id(filling.id), "name": filling.name or "unnamed"}
                # An item's id ties it to the reasoning before it, and is refused without that.
                kept = (self.opaque(filling) if layout else None) or {}
                items.append({"type": "function_call", **call, "arguments": sendable(filling.arguments), **kept})
            else:
                items.append(block if filling is None else _said(block, filling))
        while items and items[-1].get("type") == "reasoning":  # refused without the item that it led to
            items.pop()
        return items


def _said(block: Json, text: str) -> Json:
    item: Json = {"role": "assistant", "content": text}
    if "id" in block:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "id": block["id"], "status": "completed", "content": content}
    return item | {"phase": block["phase"]} if "phase" in block else item


def _tool(tool: ToolSpec) -> Json:
    # Left out, `strict` is on, and the model would have to fill every optional argument.
    described = {"name": tool.name, "description": tool.description, "parameters": schemas.for_tool(tool.parameters)}
    return {"type": "function", **described, "strict": False}


def _media(media: Media) -> Json:
    if is_image(media):
        return {"type": "input_image", "image_url": media_url(media), "detail": "high"}
    if media.url:
        return {"type": "input_file", "file_url": media.url}
    return {"type": "input_file", "filename": "document.pdf", "file_data": media_url(media)}
