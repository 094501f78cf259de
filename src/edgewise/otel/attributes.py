"""edgewise's models and messages, in the names and shapes of OpenTelemetry's GenAI conventions."""

import json
from collections.abc import Iterable
from typing import Any

from edgewise.models.model import Model
from edgewise.models.provider import Request
from edgewise.types.messages import Media, Message, Reply

Attributes = dict[str, Any]

# The prefixes for which the conventions have another name. Any other is passed on as it is.
PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
}
FINISH_REASONS = {"end": "stop", "length": "length", "refused": "content_filter", "malformed": "error"}


def of_model(model: str) -> Attributes:
    prefix, colon, name = model.partition(":")
    provider = PROVIDERS.get(prefix, prefix) if colon else "custom"
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": name or prefix}


def of_request(model: Model, request: Request) -> Attributes:
    sampling = {name: model.settings.get(name) for name in ("temperature", "top_p", "seed")}
    return {
        **of_model(model.name),
        **{f"gen_ai.request.{name}": value for name, value in sampling.items()},
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.stream": True if request.on_text else None,
        "gen_ai.output.type": "json" if request.setup.output else "text",
    }


def of_reply(model: Model, reply: Reply) -> Attributes:
    found: Attributes = {"gen_ai.response.finish_reasons": [finish_reason(reply)]}
    if tokens := reply.tokens:
        found |= {
            "gen_ai.usage.input_tokens": tokens.input,
            "gen_ai.usage.output_tokens": tokens.output,
            "gen_ai.usage.cache_read.input_tokens": tokens.cached or None,
            "gen_ai.usage.cache_creation.input_tokens": tokens.cache_write or None,
            "gen_ai.usage.reasoning.output_tokens": tokens.reasoning or None,
            "edgewise.cost.usd": round(model.price.cost(tokens), 12) if model.price else None,
        }
    return found


def finish_reason(reply: Reply) -> str:
    return "tool_call" if reply.stop == "end" and reply.message.calls else FINISH_REASONS[reply.stop]


def request_content(request: Request) -> Attributes:
    setup = request.setup
    tools = [
        {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in setup.tools
    ]
    return {
        "gen_ai.system_instructions": _dumps([_text(setup.instructions)]) if setup.instructions else None,
        "gen_ai.tool.definitions": _dumps(tools) if tools else None,
        **input_content(request.messages),
    }


def input_content(messages: Iterable[Message]) -> Attributes:
    return {"gen_ai.input.messages": _dumps([_message(message) for message in messages])}


def output_content(message: Message, reason: str = "stop") -> Attributes:
    return {"gen_ai.output.messages": _dumps([_message(message) | {"finish_reason": reason}])}


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _text(content: str) -> dict[str, str]:
    return {"type": "text", "content": content}


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]]
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = [_text(message.text)] if message.text else []
    parts += map(_media, message.media)
    for call in message.calls:
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            arguments = call.arguments
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments})
    return {"role": message.role, "parts": parts}


def _media(media: Media) -> dict[str, Any]:
    kind = {"mime_type": media.mime, "modality": "image" if media.mime.startswith("image/") else "document"}
    # The bytes are left out: a few megabytes on every turn would make a collector drop the whole batch.
    return {"type": "uri", "uri": media.url, **kind} if media.url else {"type": "blob", "content": "", **kind}
