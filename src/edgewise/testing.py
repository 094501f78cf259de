"""Models for tests: one that follows a script, one that is a function, and a switch that forbids the real ones."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from msgspec import structs

from edgewise.agent.rule import Named, name_of
from edgewise.agent.window import setup_size
from edgewise.models.model import Model, forbid_live_calls
from edgewise.models.prices import FREE
from edgewise.models.provider import Request
from edgewise.runtime.callbacks import resolved
from edgewise.runtime.typed.shapes import shape_of
from edgewise.types.errors import UsageError
from edgewise.types.messages import Message, Reply, Tokens, ToolCall, size_of

__all__ = ["FunctionModel", "Request", "ScriptedModel", "call", "forbid_live_calls"]


def _json(value: Any) -> str:
    return shape_of(Any, "a scripted reply").dump(value).decode()


def call(tool: Named, /, **arguments: Any) -> ToolCall:
    """A tool call for a model to make. Put several in a list to make them in one reply."""
    return ToolCall("", name_of(tool), _json(arguments))


class FunctionModel(Model):
    """Replies with what `respond(request)` returns, and keeps each request in `requests`.

    That may be text, a `call(...)` or a list of them, any other value as the typed answer, an `ew.Reply` for full
    control, or an exception to raise. Usage is counted at four bytes a token.
    """

    def __init__(
        self, respond: Callable[[Request], Any | Awaitable[Any]], *, name: str = "test:function", **settings: Any
    ) -> None:
        self.requests: list[Request] = []
        super().__init__(name, provider=_Responder(respond, self.requests), **{"price": FREE, **settings})


class ScriptedModel(FunctionModel):
    """Gives `replies` in order, in the forms that `FunctionModel` takes."""

    def __init__(self, replies: Iterable[Any], *, name: str = "test:script", **settings: Any) -> None:
        if isinstance(replies, str):
            raise UsageError(f"ScriptedModel takes a list of replies, such as [{replies!r}].")
        script = iter(replies)

        def respond(request: Request) -> Any:
            used_up = UsageError(
                f"The script has no reply for call {len(self.requests)}: {request.messages[-1].text!r}"
            )
            return next(script, used_up)

        super().__init__(respond, name=name, **settings)


class _Responder:
    def __init__(self, respond: Callable[[Request], Any], requests: list[Request]) -> None:
        self._respond, self._requests = respond, requests

    async def complete(self, request: Request) -> Reply:
        self._requests.append(structs.replace(request, messages=list(request.messages)))
        given = await resolved(self._respond(self._requests[-1]))
        if isinstance(given, BaseException):
            raise given
        reply = given if isinstance(given, Reply) else _reply(given, request)
        if request.on_text:
            for word in re.findall(r"\s*\S+\s*", reply.message.text):
                request.on_text(word)
        return reply


def _reply(given: Any, request: Request) -> Reply:
    calls = given if isinstance(given, list | tuple) else [given]
    if calls and all(isinstance(each, ToolCall) for each in calls):
        message = Message("assistant", calls=tuple(structs.replace(each) for each in calls))
    else:
        message = Message("assistant", given if isinstance(given, str) else _json(given))
    read = (setup_size(request.setup) + sum(map(size_of, request.messages))) // 4
    written = size_of(message) // 4
    stop: Any = "length" if written > request.max_tokens else "end"
    return Reply(message, Tokens(read, min(written, request.max_tokens)), stop)
