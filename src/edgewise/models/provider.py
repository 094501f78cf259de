"""The one method that a provider implements, and the request that it is given."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct, field

from edgewise.types.messages import Message, Reply, ToolSpec


class Setup(Struct, frozen=True, dict=True, eq=False):
    """The part of a request that is the same on every turn, and on every call of one agent.

    `output` is a JSON Schema of type object for the final answer, or None for text.
    """

    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    output: dict[str, Any] | None = None


def answer_name(setup: Setup) -> str:
    """The name of the tool that carries the answer, for a model that can give it in no other way."""
    name = "final_answer"
    while any(tool.name == name for tool in setup.tools):
        name += "_"
    return name


class Request(Struct):
    """One model call. An agent keeps one request for all its turns, and appends to `messages`.

    A provider may keep what it has encoded in `memo`, which is emptied if an earlier message changes, and in
    `vars(setup)`. With `on_text` set it streams, and passes on each piece of visible text as it arrives.
    """

    setup: Setup
    messages: list[Message]
    model: str = ""  # without the provider's prefix
    max_tokens: int = 0
    input_bound: int = 0  # the most input tokens that this request can be
    settings: Mapping[str, Any] = field(default_factory=dict)
    answer_now: bool = False  # the model may call no tool on this turn
    on_text: Callable[[str], None] | None = None
    memo: dict[Any, Any] = field(default_factory=dict)


class Provider(Protocol):
    async def complete(self, request: Request) -> Reply:
        """Make exactly one attempt. Raise a `ModelError` if it fails: the runtime owns retries and the budget."""
        ...
