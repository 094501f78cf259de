"""Reads a trace file: runs recorded by any framework, one a line, as Chat Completions messages.

{"case": str, "passed": bool or null, "messages": [...]}
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import DecodeError, Meta, Struct, json

from edgewise.evals.lines import BadLine, FilePath, read_lines

_Amount = Annotated[float, Meta(ge=0)]
_Count = Annotated[int, Meta(ge=0)]


class Call(Struct):
    """A tool call with its result. `result` is None if the run recorded none."""

    name: str
    arguments: str  # as the model wrote them
    result: str | None = None

    @property
    def args(self) -> dict[str, Any] | None:
        """The arguments, or None if the model did not write a JSON object."""
        args = parsed(self.arguments.strip() or "{}")
        return args if isinstance(args, dict) else None


class Turn(Struct):
    """One message. An "assistant" turn is one model call. Tool messages are folded into the calls that they answer."""

    role: Literal["system", "user", "assistant"]
    text: str
    calls: tuple[Call, ...] = ()


class Trace(Struct):
    """One recorded run. The fields from `usd` on are None unless the line states them."""

    line: int
    case: str
    passed: bool | None
    turns: list[Turn]
    usd: float | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    model: str | None = None

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn.calls]


def read_traces(path: FilePath, bad: list[BadLine] | None = None) -> Iterator[Trace]:
    """Yield the file's runs one at a time. Bad lines go to `bad`, or without it raise a `UsageError` at the end."""
    return read_lines(path, _trace, bad)


def parsed(text: str) -> Any:
    """The JSON value that `text` holds, or else the text itself."""
    try:
        return json.decode(text)
    except (DecodeError, RecursionError):
        return text


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _ToolCall(Struct):
    function: _Function
    id: str | int | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    tool_call_id: str | int | None = None


class _Line(Struct):
    case: str | int
    messages: list[_Message]
    passed: bool | None = None
    usd: _Amount | None = None
    seconds: _Amount | None = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    model: str | None = None


_decode = json.Decoder(_Line).decode


def _trace(text: str, number: int) -> Trace:
    line = _decode(text)
    turns = _turns(line.messages)
    spent = line.usd, line.seconds, line.input_tokens, line.output_tokens
    return Trace(number, str(line.case), line.passed, turns, *spent, line.model)


def _turns(messages: list[_Message]) -> list[Turn]:
    turns = []
    # Models reuse ids, so a result answers a call of the latest turn that made any, unless it names an earlier one.
    waiting: list[tuple[str | int | None, Call]] = []
    earlier: dict[str | int | None, Call] = {}
    for index, message in enumerate(messages):
        text = _text(message.content)
        match message.role:
            case "tool" | "function":
                at = next((at for at, (id, _) in enumerate(waiting) if id == message.tool_call_id), None)
                if at is None and message.tool_call_id in earlier:
                    earlier.pop(message.tool_call_id).result = text
                elif waiting:
                    waiting.pop(at or 0)[1].result = text
                else:
                    raise ValueError(f"A tool result answers no call - at `$.messages[{index}]`")
            case "assistant":
                _refuse_calls_in(message.content, index)
                asked = message.tool_calls or ([_ToolCall(message.function_call)] if message.function_call else [])
                made = [(call.id, Call(call.function.name, _text(call.function.arguments))) for call in asked]
                turns.append(Turn("assistant", text, tuple(call for _, call in made)))
                if made:
                    earlier.update(waiting)
                    waiting = made
            case "user":
                turns.append(Turn("user", text))
            case _:
                turns.append(Turn("system", text))
    return turns


def _refuse_calls_in(content: Any, index: int) -> None:
    """Other formats put a call among the content's parts, where no check would see it."""
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and (part.get("type") in ("tool_use", "tool-call") or "toolUse" in part):
            raise ValueError(
                f"A call must be in `tool_calls`, as in Chat Completions - at `$.messages[{index}].content`"
            )


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(_is_part(part) for part in content):
        return "".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return json.encode(content).decode()


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "image_url", "input_audio", "file", "refusal")
