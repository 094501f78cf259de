"""`ew.Agent` and `ew.ask`."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack, overload

from msgspec import json
from typing_extensions import TypeForm, TypeVar

from edgewise.agent.conversation import Conversation, take_turn
from edgewise.agent.guards import Guard, guard_messages
from edgewise.agent.loop import Loop
from edgewise.agent.output import Output
from edgewise.agent.prefetcher import checked
from edgewise.agent.prompt import as_recorded, to_history, to_message
from edgewise.agent.rule import Rule
from edgewise.agent.toolbox import Toolbox
from edgewise.journal import records as r
from edgewise.journal.transcript import Opening
from edgewise.models.model import Model
from edgewise.models.provider import Setup
from edgewise.prefetch import Prefetch
from edgewise.runtime.callbacks import resolved
from edgewise.runtime.gate.branch import CURRENT, Branch
from edgewise.runtime.gate.scope import announce
from edgewise.runtime.limits import Limits, as_limits, to_seconds
from edgewise.runtime.run import Run
from edgewise.runtime.runnable import Options, Runnable
from edgewise.runtime.tool import ToolSource
from edgewise.runtime.typed.shapes import Shape, shape_of
from edgewise.types import defaults
from edgewise.types.errors import EdgewiseError, UsageError
from edgewise.types.events import Event
from edgewise.types.messages import Message, ToolSpec

T = TypeVar("T", default=str)
Instructions = str | Callable[[], str | Awaitable[str]]
Verdict = bool | str | None


class Memory(TypedDict, total=False):
    """What came before the prompt: messages that the caller keeps, or a conversation that the store keeps."""

    history: Iterable[Message | Mapping[str, Any]] | None
    conversation: str | Conversation | None


class Agent(Runnable[..., T], Generic[T]):
    """A model that picks its own next step, inside limits and rules that code enforces.

    Args:
        instructions: Text, or a function that gives it for each call. It may read `ew.context()`.
        tools: Tools, plain functions (which count as writes), flows, agents and MCP clients.
        output: The type of the answer.
        check: Given a valid answer, it returns a complaint or False, or raises `ValueError`, to have it repaired.
        rules: From `ew.rules`.
        prefetch: Names reads for code to make before each model call. `edgewise shrink` writes such a function.
        input_guard: Masks or blocks the prompt, the history and each tool result before the model sees them.
        output_guard: Masks or blocks each string of the answer. Streamed text is held until it has passed.
        best_effort: Spend the last turn on an answer from what is known, which sets `Run.best_effort`.
        result_chars: How much of one tool result the model is shown.
        name: What traces call it, and what another agent calls it as a tool.
        description: What another agent is told about it.
    """

    kind = "agent"

    def __init__(
        self,
        *,
        instructions: Instructions = "",
        tools: Sequence[Callable[..., Any] | ToolSource] = (),
        output: TypeForm[T] = str,  # type: ignore[assignment]
        check: Callable[[T], Verdict | Awaitable[Verdict]] | None = None,
        rules: Sequence[Rule] = (),
        prefetch: Prefetch | None = None,
        model: Model | str | None = None,
        limits: Limits | None = None,
        deps: Callable[[], Any] | None = None,
        input_guard: Guard | None = None,
        output_guard: Guard | None = None,
        best_effort: bool = False,
        result_chars: int = defaults.RESULT_CHARS,
        name: str | None = None,
        description: str = "",
    ) -> None:
        self.name, self.description = name or self.kind, description
        self.instructions, self.check, self.tools = instructions, check, Toolbox(tools, rules)
        self.input_guard, self.output_guard = input_guard, output_guard
        self.best_effort, self.result_chars = best_effort, result_chars
        self.options = Options(limits=as_limits(limits), declared_model=model, deps=deps)
        self.prefetch = checked(prefetch)
        self._annotation = output
        self._setups: dict[str, Setup] = {}  # shared with the copies that `using` makes

    @cached_property
    def result(self) -> Shape:  # type: ignore[override]
        return shape_of(self._annotation, "the model's answer")

    @cached_property
    def output(self) -> Output:
        return _output_of(self.result)

    if TYPE_CHECKING:

        async def __call__(self, prompt: Any, **memory: Unpack[Memory]) -> T: ...
        async def run(self, prompt: Any, **memory: Unpack[Memory]) -> Run[T]: ...
        def stream(self, prompt: Any, **memory: Unpack[Memory]) -> AsyncIterator[Event[T]]: ...

    async def prepare(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Opening:
        opening = _opening(*args, **kwargs)
        if (branch := CURRENT.get()) and (seen := branch.run.history.prompts) and (old := seen.get(branch.peek())):
            opening.prompt = (as_recorded(args[0] if args else kwargs["prompt"], opening.prompt[0], old.prompt[0]),)
        if guard := self.input_guard:  # before the run starts, so that what it masks is never stored
            opening.prompt = await guard_messages(guard, opening.prompt)
            opening.history = await guard_messages(guard, opening.history)
        return opening

    def dump_input(self, given: Opening) -> bytes:
        return r.encode(given)

    def load_input(self, data: bytes) -> Opening:
        return json.decode(data, type=Opening)

    async def execute(self, branch: Branch, given: Opening) -> T:
        if given.conversation is None:
            return await self._converse(branch, given)
        async with take_turn(branch, given.conversation, given) as opening:
            return await self._converse(branch, opening)

    async def _converse(self, branch: Branch, opening: Opening) -> T:
        run, model = branch.run, branch.scope.model
        text = self.instructions if isinstance(self.instructions, str) else await resolved(self.instructions())
        if not self.tools.loaded:
            await self.tools.load()
        setup = self._setup(text)
        config = vars(setup)["id"]
        if config not in run.history.configs:
            run.history.configs[config] = r.Configured("", r.now(), config, text, setup.tools, setup.output)
            run.log(run.history.configs[config])
        announce(branch, "ask" if self.kind == "ask" else "agent", self.name, model.name, config)
        old = run.history.prompts.get(branch.key)
        if (branch.key or opening.conversation) and not (
            old and (old.history, old.prompt) == (opening.history, opening.prompt)
        ):
            run.log(r.Prompted(branch.key, r.now(), opening.history, opening.prompt))
        loop = Loop(self, branch, model, setup, opening)
        try:
            answer: T = await loop.run()
        except EdgewiseError as error:
            if (hint := loop.actions.hint) not in str(error):
                error.args = (f"{error} {hint}",)
            raise
        return answer

    def _setup(self, instructions: str) -> Setup:
        if not isinstance(instructions, str):
            raise UsageError(f"The instructions of {self.name} must be text, not a {type(instructions).__name__}.")
        if not self.tools.offered:
            return _plain_setup(instructions, self.output)
        if instructions not in self._setups:
            specs = self._setups.popitem()[1].tools if self._setups else self.tools.specs()
            self._setups[instructions] = _new_setup(instructions, specs, self.output)
        return self._setups[instructions]


def _new_setup(instructions: str, tools: tuple[ToolSpec, ...], output: Output) -> Setup:
    setup = Setup(instructions, tools, output.schema)
    vars(setup)["id"] = hashlib.sha256(r.encode(setup)).hexdigest()[:12]
    return setup


@lru_cache(maxsize=256)
def _plain_setup(instructions: str, output: Output) -> Setup:
    return _new_setup(instructions, (), output)


@lru_cache(maxsize=256)
def _output_of(shape: Shape) -> Output:
    return Output(shape)


def _opening(
    prompt: Any,
    *,
    history: Iterable[Message | Mapping[str, Any]] | None = None,
    conversation: str | Conversation | None = None,
) -> Opening:
    opening = Opening((to_message(prompt),), to_history(history or ()))
    if conversation is not None:
        stored = conversation if isinstance(conversation, Conversation) else Conversation(conversation)
        if opening.history or not (stored.id and isinstance(stored.id, str)):
            raise UsageError("conversation= takes an id that is not empty, and cannot be combined with history=.")
        opening.conversation = stored.id
        opening.ttl = None if stored.expires is None else round(to_seconds(stored.expires) * 1000)
    return opening


class _Ask(Agent[T]):
    kind = "ask"


class AskSettings(Memory, total=False):
    instructions: Instructions
    model: Model | str | None
    limits: Limits | None
    input_guard: Guard | None
    output_guard: Guard | None
    name: str | None


_ASK_TAKES = AskSettings.__optional_keys__ | {"check"}


@overload
async def ask(
    prompt: Any, *, check: Callable[[str], Verdict | Awaitable[Verdict]] | None = None, **settings: Unpack[AskSettings]
) -> str: ...
@overload
async def ask(
    prompt: Any,
    output: TypeForm[T],
    *,
    check: Callable[[T], Verdict | Awaitable[Verdict]] | None = None,
    **settings: Unpack[AskSettings],
) -> T: ...
async def ask(prompt: Any, output: Any = str, *, history: Any = None, conversation: Any = None, **settings: Any) -> Any:
    """One model call with a typed result. An answer that fails validation or `check` is repaired, three times at most.

    `prompt` is text, data, `ew.Media`, or a list of them. The other arguments are as for `Agent`.
    """
    for wrong in settings.keys() - _ASK_TAKES:
        raise UsageError(
            f"ew.ask takes no {wrong}=. It takes output, {', '.join(sorted(_ASK_TAKES))}. "
            "Tools and rules go on an ew.Agent, and settings such as temperature= on an ew.Model."
        )
    return await _Ask(output=output, **settings)(prompt, history=history, conversation=conversation)
