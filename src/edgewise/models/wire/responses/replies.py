"""Replies in OpenAI's Responses format."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from edgewise.models.provider import Request
from edgewise.models.wire.endings import leaks_call
from edgewise.models.wire.failures import Reported
from edgewise.models.wire.reader import Json, Reader, as_text, counted, decode
from edgewise.models.wire.text import Text, mend
from edgewise.types.errors import ReplyLost
from edgewise.types.messages import Message, Reply, Stop, Tokens, ToolCall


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
    def __init__(self, key: str, request: Request) -> None:
        super().__init__(key, request)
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
                    layout[at] = as_item(block, run[1])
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


def as_item(block: Json, text: str) -> Json:
    """A run of the assistant's text, as a later request gives it back."""
    item: Json = {"role": "assistant", "content": text}
    if "id" in block:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "id": block["id"], "status": "completed", "content": content}
    return item | {"phase": block["phase"]} if "phase" in block else item
