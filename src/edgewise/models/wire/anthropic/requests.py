"""Requests in Anthropic's Messages format."""

from base64 import b64encode
from typing import ClassVar

from msgspec.json import encode

from edgewise.models.provider import Request, Setup
from edgewise.models.wire import schemas
from edgewise.models.wire.anthropic.parameters import as_sent, input_schema
from edgewise.models.wire.anthropic.replies import AnthropicReader
from edgewise.models.wire.format import Format, arrange, described, is_image, with_schema
from edgewise.models.wire.reader import Json
from edgewise.types import defaults
from edgewise.types.errors import Rejected
from edgewise.types.messages import Media, Message, ToolCall, ToolSpec

_CACHED = {"cache_control": {"type": "ephemeral"}}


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
                blocks.append({"type": "tool_use", **call, "input": as_sent(filling.arguments)})
            elif filling is not None:
                blocks.append({"type": "text", "text": filling})
            elif block.get("type") != "thinking" or block.get("signature"):  # cut thinking has none, and is refused
                blocks.append(block)
        return blocks


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": input_schema(tool.parameters)}


def _media(media: Media) -> Json:
    source = {"type": "url", "url": media.url}
    if not media.url:
        source = {"type": "base64", "media_type": media.mime, "data": b64encode(media.data).decode()}
    return {"type": "image" if is_image(media) else "document", "source": source}
