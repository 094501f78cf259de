"""One model call on the embedded engine."""

import json
import secrets
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from edgewise.models.local.engine import Engine, engine_for
from edgewise.models.local.prompt import OPAQUE, answer_tool, chat, reply_schema
from edgewise.models.provider import Request, Setup
from edgewise.types.errors import ContextOverflow, Rejected, ReplyLost
from edgewise.types.messages import Message, Reply, Stop, Tokens, ToolCall

# Options of llguidance, which compiles the schema. One layout saves tokens, and rules out endless white space.
_GUIDANCE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,  # skip a keyword that it cannot enforce
}


class LocalProvider:
    """A model on this machine. `name` is a GGUF file, `owner/repo/file.gguf` on the hub, or a publisher's repo."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def load(self) -> None:
        """Download, convert and load the model now. Otherwise the first call does."""
        await engine_for(self.name).run(None, lambda chunk: None)

    async def complete(self, request: Request) -> Reply:
        body = _body(request)
        engine = engine_for(self.name)
        generation = _Generation(request, engine)
        await engine.run(body, generation.take)
        return generation.reply()


def _body(request: Request) -> dict[str, Any]:
    body = {
        "temperature": 0,
        "chat_template_kwargs": {"enable_thinking": False},
        **request.settings,
        "messages": chat(request),
        "max_tokens": request.max_tokens or -1,
        "n_predict": request.max_tokens or -1,  # llama.cpp's own name for the cap, which a setting must not raise
        "n": 1,
        # Always streamed, and with progress while it reads the prompt: a chunk is the only chance to cancel.
        "stream": True,
        "return_progress": True,
        "stream_options": {"include_usage": True},
    }
    if schema := reply_schema(request):
        body["grammar"] = "%llguidance {}\nstart: %json " + json.dumps({**schema, "x-guidance": _GUIDANCE})
    return body


class _Generation:
    """Gathers the chunks of one reply, and passes on its visible text."""

    def __init__(self, request: Request, engine: Engine) -> None:
        self._request, self._engine = request, engine
        self._text = ""
        self._shown = 0
        self._finish: str | None = None
        self._tokens: Tokens | None = None

    def take(self, chunk: dict[str, Any]) -> None:
        if "error" in chunk or "choices" not in chunk:
            raise self._error(chunk.get("error", chunk))
        if usage := chunk.get("usage"):
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            self._tokens = Tokens(usage["prompt_tokens"], usage["completion_tokens"], cached)
        for choice in chunk["choices"]:
            self._finish = choice.get("finish_reason") or self._finish
            if piece := choice["delta"].get("content"):
                self._text = (self._text + piece).lstrip("\n")  # left over from the template's empty thinking block
                if self._request.on_text:
                    self._show(self._visible())

    def reply(self) -> Reply:
        if self._finish is None:
            raise ReplyLost(f"local:{self._engine.name} stopped before the end of its reply.")
        stop: Stop = "length" if self._finish == "length" else "end"
        message = Message("assistant", self._visible())
        if self._request.setup.tools and stop == "end":
            if action := _action(self._text, self._request.setup):
                message = action
                self._show(message.text)
            else:
                stop = "malformed"
        return Reply(message, self._tokens, stop)

    def _visible(self) -> str:
        """The answer so far. Inside an action, text is decoded as it arrives and JSON waits until it is whole."""
        setup = self._request.setup
        if not setup.tools:
            return self._text
        with suppress(ValueError):
            match from_json(self._text, allow_partial="trailing-strings"):
                case {"name": name, "arguments": {"text": str(text)}} if not setup.output:
                    return text if name == answer_tool(setup).name else ""
        return ""

    def _show(self, text: str) -> None:
        if self._request.on_text and len(text) > self._shown:
            self._request.on_text(text[self._shown :])
            self._shown = len(text)

    def _error(self, error: dict[str, Any]) -> Rejected:
        name = f"local:{self._engine.name}"
        if error.get("type") == "exceed_context_size_error":
            return ContextOverflow(
                f"The prompt is {error['n_prompt_tokens']} tokens, and {name} has room for {error['n_ctx']}. "
                "Send less, or raise EDGEWISE_LOCAL_CONTEXT if the model was trained for more."
            )
        return Rejected(f"{name} refused the request: {error.get('message', error)}")


def _action(text: str, setup: Setup) -> Message | None:
    """The message that a whole action stands for. None only if the grammar could not be compiled."""
    try:
        action = json.loads(text)
        opaque, arguments = {OPAQUE: action["thought"]}, json.dumps(action["arguments"], ensure_ascii=False)
        if action["name"] == answer_tool(setup).name:
            return Message("assistant", arguments if setup.output else str(action["arguments"]["text"]), opaque=opaque)
        call = ToolCall(f"call_{secrets.token_hex(4)}", str(action["name"]), arguments)
    except (ValueError, KeyError, TypeError):
        return None
    return Message("assistant", calls=(call,), opaque=opaque)
