"""Replies in the Chat Completions format, as the many servers that speak it really send them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, ValidationError, convert
from msgspec.json import Decoder

from edgewise.models.provider import Request, answer_name
from edgewise.models.wire.chat.calls import Calls, Fragment, Function
from edgewise.models.wire.endings import leaks_call, stop_of
from edgewise.models.wire.failures import Reported
from edgewise.models.wire.reader import Json, Reader, decode
from edgewise.models.wire.text import mend
from edgewise.types.errors import ReplyLost
from edgewise.types.messages import Message, Reply, Stop, Tokens


class _Delta(Struct, gc=False):
    content: str | list[Json | str] | Json | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Function | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_details: Any = None
    reasoning_opaque: Any = None
    thinking_blocks: Any = None
    extra_content: Any = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    index: Any = None
    finish_reason: str | None = None
    error: Any = None
    # Where a server keeps the true reason, when `finish_reason` is "stop" or missing.
    native_finish_reason: Any = None  # OpenRouter
    provider_specific_fields: Any = None  # LiteLLM
    stop_reason: Any = None  # vLLM
    finish_details: Any = None  # Azure's vision previews


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Groq(Struct, gc=False):
    usage: _Usage | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    x_groq: _Groq | None = None
    message: Any = None  # with `code`, an error that has no wrapper
    code: Any = None


_chunks = Decoder(_Chunk, strict=False)
_NO_DETAILS = _Details()
ECHOED = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "reasoning_opaque",
    "thinking_blocks",
    "extra_content",
)


class ChatReader(Reader):
    ends_at_done = True

    def __init__(self, key: str, request: Request) -> None:
        super().__init__(key, request)
        self._calls = Calls(request.setup.tools)
        self._echoed: dict[str, list[Any]] = {}
        self._refusal = self._finish = ""
        self._reasons: dict[str, None] = {}  # all that were given, in order: a later "stop" takes back no "length"
        self._usage: _Usage | None = None
        self._streamed = True
        self._summary: _Delta | None = None  # the whole message, which some streams send beside or after its pieces
        self._said = False  # a piece has held text or a call

    def body(self, data: bytes) -> None:
        chunk = decode(_chunks, data, _tidy)
        self._streamed = False
        self._take(chunk)
        if not chunk.choices:
            raise ReplyLost(f"the reply has no choices: {data[:200].decode(errors='replace')}")

    def _event(self, data: bytes) -> None:
        chunk = decode(_chunks, data, _tidy)
        if (choices := chunk.choices) and len(choices) == 1 and not (chunk.error or chunk.usage or chunk.x_groq):
            self._choose(choices[0])  # nearly every event
            return
        self._take(chunk)
        if choices is None and chunk.usage is None:
            self.unknown(data)

    def _take(self, chunk: _Chunk) -> None:
        if chunk.error:
            raise Reported({"error": chunk.error, "code": chunk.code})
        if chunk.usage is not None:
            self._usage = chunk.usage
        if chunk.x_groq is not None:
            self._usage = chunk.x_groq.usage or self._usage
            if chunk.x_groq.error:
                raise Reported(chunk.x_groq.error)
        if not chunk.choices:
            if chunk.message and chunk.code:
                raise Reported({"message": chunk.message, "code": chunk.code})
            return
        self._choose(first := chunk.choices[0])
        if len(chunk.choices) > 1 and self._streamed:  # a gateway may put several pieces of one choice in an event
            for choice in chunk.choices[1:]:
                if choice.index == first.index:
                    self._choose(choice)

    def _choose(self, choice: _Choice) -> None:
        if choice.error:
            raise Reported(choice.error)
        if not self._streamed:
            self._add(choice.message or choice.delta or _Delta())
        elif (delta := choice.delta) is not None:
            if delta.content or delta.tool_calls or delta.function_call:
                self._said, self.ended = True, self.closed  # more to say: an earlier finish reason was not the end
            self._add(delta)
            self._summary = choice.message or self._summary
        elif choice.message:
            self._summary = _joined(self._summary, choice.message)
        if (
            choice.native_finish_reason
            or choice.provider_specific_fields
            or choice.stop_reason
            or choice.finish_details
        ):
            self._reasons |= dict.fromkeys(_other_reasons(choice, self.request))
        if choice.finish_reason and choice.finish_reason != "null":
            self._finish, self.ended = choice.finish_reason.lower(), True
            self._reasons[self._finish] = None

    def _add(self, delta: _Delta) -> None:
        if content := delta.content:
            if isinstance(content, str):
                self.text.add(content)
            else:
                self._add_parts(content if isinstance(content, list) else [content])
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._calls.add(fragment, streamed=self._streamed)
        elif delta.function_call:
            self._calls.add(Fragment(function=delta.function_call), streamed=self._streamed)
        if delta.refusal:
            self._refusal += delta.refusal
        if (
            delta.reasoning_content is not None
            or delta.reasoning
            or delta.reasoning_details
            or delta.reasoning_opaque
            or delta.thinking_blocks
            or delta.extra_content
        ):
            for name in ECHOED:
                if (value := getattr(delta, name)) is not None:
                    self._echoed.setdefault(name, []).append(value)

    def _add_parts(self, parts: list[Json | str]) -> None:
        for part in parts:
            if isinstance(part, str):
                self.text.add(part)
            elif part.get("type") == "refusal":
                self._refusal += part.get("refusal") or " "
            elif part.get("type") in ("thinking", "redacted_thinking"):
                self._echoed.setdefault("content", []).append([part])
            elif part.get("type", "text") in ("text", "output_text") and not part.get("thought"):
                text = part.get("text") or ""
                self.text.add(text["value"] if isinstance(text, dict) else text)

    def reply(self) -> Reply:
        if self._summary and not self._said:
            self._streamed = False
            self._add(self._summary)
        text, tokens, setup = self.text.whole(), self._tokens(), self.request.setup
        calls = self._calls.whole(self.key)
        opaque = {self.key: {name: _join(values) for name, values in self._echoed.items()}} if self._echoed else None
        stop = self._stop(Message("assistant", text, calls=tuple(calls), opaque=opaque), tokens)
        if calls and setup.output is not None:
            name = answer_name(setup)
            # An answer given beside other calls was written without their results, so it is dropped.
            if not (others := [call for call in calls if call.name != name]):
                text = calls[-1].arguments or "{}"
            calls = others
        return Reply(Message("assistant", self._refusal or text, calls=tuple(calls), opaque=opaque), tokens, stop)

    def _stop(self, message: Message, tokens: Tokens | None) -> Stop:
        text, calls, finish = message.text, message.calls, self._finish
        if self._refusal:
            return "refused"
        for reason in self._reasons:
            if (stop := stop_of(reason)) != "end":
                return stop
        if self._used_cap(tokens, message if finish in ("stop", "tool_calls") else None):
            return "length"
        if not finish and self._streamed and self._calls.awaits_arguments():
            raise ReplyLost("the reply stopped before a call's arguments.")
        if not calls and self.request.setup.tools and (finish == "tool_calls" or leaks_call(text, self.request.setup)):
            return "malformed"
        return "end"

    def _tokens(self) -> Tokens | None:
        usage = self._usage
        if usage is None or not usage.prompt_tokens or usage.prompt_tokens < 0:
            return None  # some servers send zeros in place of nothing
        input = usage.prompt_tokens
        # Gemini and xAI count reasoning in the total alone.
        output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - input)
        if output <= 0 and usage.completion_tokens != 0:
            return None
        details = usage.prompt_tokens_details or _NO_DETAILS
        reasoning = (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens
        cached = details.cached_tokens or usage.prompt_cache_hit_tokens or 0
        written = details.cache_write_tokens or 0
        if cached + written > input:  # a gateway that counts as Anthropic does, with the cache apart
            input += cached + written
        hidden = output - (usage.completion_tokens or output)
        return Tokens(input, output, cached, written, reasoning or hidden)


def _other_reasons(choice: _Choice, request: Request) -> Iterator[str]:
    given = [choice.native_finish_reason]
    for holder, key in ((choice.provider_specific_fields, "native_finish_reason"), (choice.finish_details, "type")):
        given += [holder.get(key)] if isinstance(holder, dict) else []
    # This may instead be the token or the stop sequence that ended the reply.
    if isinstance(word := choice.stop_reason, str) and word.isidentifier():
        given += [] if word in (request.settings.get("stop") or ()) else [word]
    return (reason for reason in given if isinstance(reason, str))


def _tidy(chunk: Json) -> None:
    """Take out the placeholders that some servers write for nothing, and usage that cannot be read."""
    try:
        convert(chunk.get("usage"), _Usage | None, strict=False)
    except ValidationError:
        del chunk["usage"]  # the call is then charged at its reservation
    if not isinstance(chunk.get("choices"), list):
        return
    chunk["choices"] = [_without_blanks(choice) for choice in chunk["choices"] if choice]
    for choice in chunk["choices"]:
        for name in ("delta", "message") if isinstance(choice, dict) else ():
            said = choice[name] = _without_blanks(choice.get(name))
            for field in ("tool_calls", "content") if isinstance(said, dict) else ():
                if isinstance(parts := said.get(field), list | dict):
                    said[field] = [part for part in (parts if isinstance(parts, list) else [parts]) if part]


def _without_blanks(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return {name: value for name, value in fields.items() if value or name in ("index", *ECHOED)}


def _joined(earlier: _Delta | None, message: _Delta) -> _Delta:
    """A stream with no deltas sends in each message either all the text so far, or the next piece of it."""
    if earlier and isinstance(earlier.content, str) and isinstance(text := message.content or "", str):
        message.content = text if text.startswith(earlier.content) else earlier.content + text
    if earlier and earlier.tool_calls and earlier.tool_calls != message.tool_calls:
        message.tool_calls = earlier.tool_calls + (message.tool_calls or [])
    return message


def _join(values: list[Any]) -> Any:
    """One field's value, from the pieces in which a stream sent it."""
    if len(values) > 1 and all(isinstance(value, list) for value in values):
        return _join_blocks([block for value in values for block in value])
    return mend("".join(values)) if all(isinstance(value, str) for value in values) else values[-1]


def _join_blocks(blocks: list[Any]) -> list[Any]:
    runs: list[list[Any]] = []
    for block in blocks:
        if runs and _continues(runs[-1][-1], block):
            runs[-1].append(block)
        else:
            runs.append([block])
    return [run[0] if len(run) == 1 else _join_run(run) for run in runs]


def _continues(last: Any, block: Any) -> bool:
    if not (isinstance(last, dict) and isinstance(block, dict)) or "data" in block or last.get("signature"):
        return False
    return all(last.get(key) == block.get(key) for key in ("type", "index"))


def _join_run(run: list[Json]) -> Json:
    joined = run[0] | {key: value for block in run for key, value in block.items() if value}
    for key in joined.keys() & {"text", "summary", "thinking"}:
        joined[key] = _join([block[key] for block in run if block.get(key)])
    return joined
