"""Replies built from the official SDKs' response types, and a check of requests against their request types."""

import json
import types
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Required, Union, get_args, get_origin

import anthropic.types as claude
from openai.types import chat, responses
from pydantic import TypeAdapter
from typing_extensions import get_type_hints, is_typeddict

FORMATS = ["chat", "openai", "anthropic"]
REQUESTS = {
    "completions": chat.CompletionCreateParams,
    "responses": responses.ResponseCreateParams,
    "messages": claude.MessageCreateParams,
}
SIGNATURE = "c2lnbmF0dXJl"


def conforms(value, hint):
    """Stricter than pydantic, which skips unknown keys and does not look inside an Iterable."""
    origin, args = get_origin(hint), get_args(hint)
    if hint in (Any, object):
        return True
    if is_typeddict(hint):
        fields, required = _fields(hint)
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(conforms(item, fields[key]) for key, item in value.items())
    if origin in (Union, types.UnionType):
        return any(conforms(value, arg) for arg in args)
    if origin is Literal:
        return value in args
    if origin is dict:
        return isinstance(value, dict) and all(conforms(item, args[1]) for item in value.values())
    if origin in (list, Iterable, Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr":
        return isinstance(value, list) and all(conforms(item, args[0]) for item in value)
    return isinstance(value, (int, float) if hint is float else origin or hint)


@cache
def _fields(hint):
    marked = get_type_hints(hint, include_extras=True)
    return get_type_hints(hint), {key for key, field in marked.items() if get_origin(field) is Required}


@cache
def _adapter(kind):
    return TypeAdapter(kind)


def built(kind, **fields):
    return _adapter(kind).validate_python(fields).model_dump(mode="json", by_alias=True, exclude_unset=True)


def pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


@dataclass
class Say:
    """What a model generates. Each of `calls` is `(id, name, arguments)`, and `stop` is as in `Reply`."""

    text: str = ""
    calls: Sequence = ()
    stop: str = "end"
    thought: str = ""

    def render(self, path, stream):
        return {"completions": self._chat, "responses": self._responses, "messages": self._messages}[path](stream)

    def _chat(self, stream):
        finish = {"length": "length", "refused": "content_filter"}.get(
            self.stop, "tool_calls" if self.calls else "stop"
        )
        head = {"id": "c", "created": 1, "model": "m"}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        usage["prompt_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 30}
        usage["completion_tokens_details"] = {"reasoning_tokens": 5}
        if not stream:
            calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in self.calls]
            message = {"role": "assistant", "content": self.text or None, "tool_calls": calls or None}
            message |= {"reasoning_content": self.thought} if self.thought else {}
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            return built(chat.ChatCompletion, **head, object="chat.completion", choices=choices, usage=usage)
        deltas = [{"role": "assistant", "content": ""}, *({"reasoning_content": p} for p in pieces(self.thought))]
        deltas += [{"content": piece} for piece in pieces(self.text)]
        for index, (id, name, arguments) in enumerate(self.calls):
            deltas.append({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": ""}}]})
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces(arguments)]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
        return [
            *(built(chat.ChatCompletionChunk, **head, object="chat.completion.chunk", **c) for c in chunks),
            "[DONE]",
        ]

    def _responses(self, stream):
        items = []
        if self.thought:
            summary = [{"type": "summary_text", "text": self.thought}]
            items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
        if self.text:
            content = [{"type": "output_text", "text": self.text, "annotations": []}]
            items.append(
                {"type": "message", "id": "m_1", "role": "assistant", "status": "completed", "content": content}
            )
        for at, (id, name, arguments) in enumerate(self.calls):
            items.append(
                {"type": "function_call", "id": f"fc_{at}", "call_id": id, "name": name, "arguments": arguments}
            )
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 30}
        usage["output_tokens_details"] = {"reasoning_tokens": 5}
        reason = {"length": "max_output_tokens", "refused": "content_filter"}.get(self.stop)
        head = {"id": "r", "object": "response", "created_at": 1, "model": "m", "tools": [], "tool_choice": "auto"}
        head["parallel_tool_calls"] = True
        whole = head | {"output": items, "usage": usage, "status": "incomplete" if reason else "completed"}
        whole["incomplete_details"] = reason and {"reason": reason}
        if not stream:
            return built(responses.Response, **whole)
        events = [("created", {"response": head | {"output": [], "status": "in_progress"}})]
        for index, item in enumerate(items):
            where = {"output_index": index, "item_id": item["id"]}
            events.append(("output_item.added", {"output_index": index, "item": item}))
            if item["type"] == "message":
                where |= {"content_index": 0, "logprobs": []}
                events += [("output_text.delta", where | {"delta": piece}) for piece in pieces(self.text)]
            for piece in pieces(item.get("arguments", "")):
                events.append(("function_call_arguments.delta", where | {"delta": piece}))
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append((whole["status"], {"response": whole}))
        return [
            built(responses.ResponseStreamEvent, type=f"response.{kind}", sequence_number=number, **fields)
            for number, (kind, fields) in enumerate(events)
        ]

    def _messages(self, stream):
        stop = {"length": "max_tokens", "refused": "refusal"}.get(self.stop, "tool_use" if self.calls else "end_turn")
        usage = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
        output = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
        head = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
        blocks = []  # each as it starts, and its deltas
        if self.thought:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(self.thought)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if self.text:
            blocks.append(
                ({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(self.text)])
            )
        for id, name, arguments in self.calls:
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments)]
            blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
        if not stream:
            filled = {"thinking": self.thought, "signature": SIGNATURE, "text": self.text}
            content = [{key: filled.get(key, value) for key, value in start.items()} for start, _ in blocks]
            whole = built(claude.Message, **head, content=content, stop_reason=stop, usage=usage | output)
            uses = [block for block in whole["content"] if block["type"] == "tool_use"]
            for block, (_, _, arguments) in zip(uses, self.calls, strict=True):
                try:
                    block["input"] = json.loads(arguments)
                except ValueError:
                    block["input"] = arguments  # as a gateway passes on what it could not parse
            return whole
        events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
        for index, (start, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": output}, {"type": "message_stop"}]
        return [built(claude.RawMessageStreamEvent, **event) for event in events]
