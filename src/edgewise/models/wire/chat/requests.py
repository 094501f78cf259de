"""Requests in the Chat Completions format."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.json import encode

from edgewise.models.provider import Request, Setup, answer_name
from edgewise.models.wire import schemas
from edgewise.models.wire.chat.replies import ECHOED, ChatReader
from edgewise.models.wire.format import Format, described, is_image, media_url, sendable, with_schema
from edgewise.models.wire.reader import Json
from edgewise.types.messages import Media, Message, ToolCall, ToolSpec

_UNWANTED = re.compile(r"unsupported|not (supported|permitted|allowed)|unknown (field|param)|unrecognized|extra_forb")


class Chat(Format):
    path = "/chat/completions"
    reader = ChatReader

    def __init__(self, prefix: str, model: str, settings: Mapping[str, Any]) -> None:
        super().__init__(prefix, model, settings)
        self._cap_field = self.preset.cap_field.encode()
        self._stream_usage = self.preset.stream_usage
        self._bridges = prefix == "mistral" or "stral" in model.lower()  # their templates need a turn after a result
        self._unwanted: set[str] = set()  # fields that the server writes, but will not read

    def fields(self, setup: Setup, answer_now: bool, prompted: bool) -> Json:
        fields = self._options()
        instructions, tools, output = setup.instructions, described(setup.tools, _tool), setup.output
        native = self.preset.output == "native" and not prompted
        if output is not None and tools and not answer_now and not native:
            name = answer_name(setup)
            tools.append(_tool(ToolSpec(name, "Give your final answer. Call it alone, and last.", output)))
            instructions = f"{instructions}\n\nWhen you are done, give your answer by calling {name}.".lstrip()
        elif output is not None:
            if not native:  # most servers constrain the output without showing the model the schema
                instructions = with_schema(instructions, output)
            if not prompted:
                fields["response_format"] = self._response_format(output)
        if tools:
            fields["tools"] = tools
            if answer_now:
                fields["tool_choice"] = "none"
        return fields | {"messages": [{"role": "system", "content": instructions}] if instructions else []}

    def append(self, encoded: bytearray, message: Message, previous: Message | None) -> None:
        item: Json = {"role": message.role, "content": message.text}
        if self._bridges and message.role == "user" and previous and previous.role == "tool":
            encoded += b',{"role":"assistant","content":"OK."}'
        if message.role == "tool":
            item["tool_call_id"] = self.call_id(message.call_id)
        elif message.role == "assistant":
            if message.calls:
                item["content"] = message.text or None
                item["tool_calls"] = [self._call(call) for call in message.calls]
            elif not message.text:
                item["content"] = "(empty)"  # some servers refuse an empty turn, and others two user turns in a row
            if kept := self.opaque(message):
                item |= {name: value for name, value in kept.items() if name not in self._unwanted}
                if "content" in kept and message.text:
                    item["content"] = [*kept["content"], {"type": "text", "text": message.text}]
        elif message.media:
            text = [{"type": "text", "text": message.text}] if message.text else []
            item["content"] = [*map(self._media, message.media), *text]
        encoded += b"," + encode(item)

    def tail(self, request: Request) -> bytes:
        tail = b',"%b":%d' % (self._cap_field, request.max_tokens) if request.max_tokens else b""
        if request.on_text is None:
            return tail
        return tail + b',"stream":true' + (b',"stream_options":{"include_usage":true}' if self._stream_usage else b"")

    def adapt(self, request: Request, complaint: str) -> None:
        if "max_completion_tokens" in complaint and "instead" in complaint:
            self._cap_field = b"max_completion_tokens"
        elif "stream_options" in complaint:
            self._stream_usage = False
        elif "role 'user' after role 'tool'" in complaint:
            self._bridges = True
            request.memo.pop(self._key, None)
        elif _UNWANTED.search(complaint) and (named := set(re.findall(r"\w+", complaint)).intersection(ECHOED)):
            self._unwanted |= named
            request.memo.pop(self._key, None)
        else:
            super().adapt(request, complaint)

    def _options(self) -> Json:
        options = self.sampling("temperature", "top_p", "seed")
        if self.prefix == "mistral" and "seed" in options:
            options["random_seed"] = options.pop("seed")
        if self.prefix != "openrouter":
            return options | ({"reasoning_effort": effort} if (effort := self.effort()) else {})
        if (reasoning := self.settings.get("reasoning")) is not None:
            options["reasoning"] = {"max_tokens" if isinstance(reasoning, int) else "effort": reasoning}
        if self.model.startswith("anthropic/") and self.settings.get("cache", True):
            options["cache_control"] = {"type": "ephemeral"}
        return options

    def _response_format(self, output: Json) -> Json:
        if self.preset.output == "json":
            return {"type": "json_object"}
        return {"type": "json_schema", "json_schema": schemas.for_openai(output)}

    def _call(self, call: ToolCall) -> Json:
        function = {"name": call.name or "unnamed", "arguments": sendable(call.arguments)}
        item = {"id": self.call_id(call.id), "type": "function", "function": function}
        kept = self.opaque(call) or self.preset.unsigned_call
        return item | kept if kept else item

    def _media(self, media: Media) -> Json:
        if is_image(media):
            detail = {"detail": "high"} if self.preset.image_tokens else {}  # "auto" has no bound on some models
            return {"type": "image_url", "image_url": {"url": media_url(media), **detail}}
        if self.prefix == "mistral":
            return {"type": "document_url", "document_url": media_url(media)}
        if self.prefix == "gemini":
            return {"type": "image_url", "image_url": {"url": media_url(media)}}
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": media_url(media)}}


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": schemas.for_tool(tool.parameters)}
    return {"type": "function", "function": function}
