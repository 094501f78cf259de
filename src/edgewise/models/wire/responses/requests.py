"""Requests in OpenAI's Responses format. Each carries the whole conversation, and the server keeps no state."""

import re

from msgspec.json import encode

from edgewise.models.provider import Request, Setup
from edgewise.models.wire import schemas
from edgewise.models.wire.format import Format, arrange, described, is_image, media_url, sendable, with_schema
from edgewise.models.wire.reader import Json
from edgewise.models.wire.responses.replies import ResponsesReader, as_item
from edgewise.types.errors import Rejected
from edgewise.types.messages import Media, Message, ToolCall, ToolSpec

SMALLEST_CAP = 16  # output tokens; the API refuses less

_NO_REASONING = re.compile(r"(ft:)?(gpt-[34]|chatgpt-4)")  # these refuse a request for encrypted reasoning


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
                items.append(block if filling is None else as_item(block, filling))
        while items and items[-1].get("type") == "reasoning":  # refused without the item that it led to
            items.pop()
        return items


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
