"""The agent loop. `ew.ask` is the same loop with no tools and one turn."""

import hashlib
from typing import TYPE_CHECKING, Any

from edgewise.agent import progress
from edgewise.agent.actions import Actions
from edgewise.agent.answers import Answer, failure_of, judge
from edgewise.agent.prefetcher import Prefetcher
from edgewise.agent.referee import Referee
from edgewise.agent.window import Window
from edgewise.journal import records as r
from edgewise.journal.transcript import Opening, is_usable
from edgewise.models.model import Model
from edgewise.models.provider import Setup
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.model_call import Turn, call_model, give_up, recorded_call
from edgewise.runtime.gate.scope import BY_DEFAULT, over
from edgewise.types import defaults, errors
from edgewise.types.events import Text
from edgewise.types.messages import Message

if TYPE_CHECKING:
    from edgewise.agent.agent import Agent

LAST_TURN = "You have no more turns. Answer now from what you have found, and say what remains unverified."
REFILL = 0.6  # an eviction frees room down to this share of the limit, so the prefix then stays cached for a while


class Loop:
    def __init__(self, agent: "Agent[Any]", branch: Branch, model: Model, setup: Setup, opening: Opening) -> None:
        self.agent, self.branch, self.model = agent, branch, model
        scope = branch.scope
        self.turns = defaults.TURNS if scope.turns is None else scope.turns
        self.input_tokens = scope.input_tokens or defaults.INPUT_TOKENS
        self.window = Window(setup, opening.history, opening.prompt, priced=bool(scope.usd))
        self.referee = Referee(branch, "\n".join(m.text for m in self.window.messages if m.role == "user"))
        self.actions = Actions(branch, agent.tools, self.referee, agent.input_guard)
        # Every later message follows from recorded steps, so the opening identifies the input of every turn.
        self.input = hashlib.sha256(r.encode(self.window.messages)).hexdigest()[:16]
        self.sink = scope.sink if scope.sink and scope.sink.text and agent.output.is_text else None
        # Text that could yet be refused or masked is held back until it is accepted.
        self.live = not (agent.check or agent.output_guard or None in agent.tools.rules)

    async def run(self) -> Any:
        number = 0
        # A run that read ahead replays those reads even if the function has since been taken out.
        prefetcher = Prefetcher(self) if self.agent.prefetch or self.branch.run.history.notes else None
        while True:
            if prefetcher:
                await prefetcher.run()
            try:
                self._admit_turn(number := number + 1)
            except (errors.LimitExceeded, errors.RuleBroken) as error:
                raise await give_up(self.branch, self.input, error, []) from None
            match await self._turn():
                case Answer(value):
                    return value
                case r.Replied() as replied:
                    await self.act(replied)

    async def act(self, replied: r.Replied) -> None:
        room = min(self.agent.result_chars, self.input_tokens // (3 * len(replied.message.calls)))
        for result in await self.actions.perform(replied, room, closed=self.window.request.answer_now):
            self.window.add(result)

    async def _turn(self) -> Answer | r.Replied | None:
        """Ask until the model calls tools or answers well. None means that a rule has sent it back to work."""
        turn, replies = Turn(self.sink if self.live else None), []
        while True:
            replied = await self._call(turn)
            replies.append(replied.key)
            message = replied.message
            if replied.stop == "refused":
                refusal = errors.Refused(f"{turn.model} refused, or a filter withheld its reply. {message.text[:300]}")
                raise await give_up(self.branch, self.input, refusal, replies)
            if is_usable(replied):
                self.window.add(message, replied.tokens.reasoning if replied.tokens and message.opaque else 0)
                if message.calls and self.agent.kind == "ask":  # it has no tools, and no second turn
                    await self.act(replied)
                    if turn.may_try_again():
                        continue
                    error = errors.InvalidOutput(f"{turn.model} kept calling tools, where it was given none.")
                    raise await give_up(self.branch, self.input, error, replies)
                if message.calls:
                    return replied
            verdict = await judge(self.agent, self.branch, self.referee, replied)
            if isinstance(verdict, Answer):
                if self.sink and not self.live:
                    self.sink.emit(Text(replied.key, verdict.value))
                return verdict
            self.window.add(Message("user", verdict.text))
            if verdict.cause == "rule":
                self.referee.count(verdict)
                return None
            if not turn.may_try_again():
                cap = self.branch.scope.output_tokens or defaults.OUTPUT_TOKENS
                raise await give_up(self.branch, self.input, failure_of(replied, verdict, turn.model, cap), replies)

    async def _call(self, turn: Turn) -> r.Replied:
        window = self.window
        self._make_room(self.input_tokens)
        try:
            replied = await call_model(self.branch, self.model, window.request, self.input, window.bound, turn)
        except errors.ContextOverflow:
            if not (turn.may_try_again() and self._make_room(window.bound(self.model) - 1)):
                raise
            replied = await call_model(self.branch, self.model, window.request, self.input, window.bound, turn)
        if replied.tokens and replied.tokens.input:
            window.counted(turn.model, replied.tokens.input)
        return replied

    def _make_room(self, limit: int) -> bool:
        branch, window = self.branch, self.window
        if recorded := branch.run.history.notes and branch.run.history.notes.get((branch.peek(), "evicted")):
            window.move(*recorded.data)
            window.refresh()
            return True
        if (before := window.bound(self.model)) <= limit or not window.shrink(self.model, int(limit * REFILL)):
            return False
        text = f"Old results were evicted: the input went from at most {before} tokens to {window.bound(self.model)}."
        branch.note(branch.peek(), "evicted", text, [window.upto, window.dropped])
        return True

    def _admit_turn(self, number: int) -> None:
        """Stop the agent, or warn it. A turn that is already recorded replays whatever the limits are now."""
        branch, state, notes = self.branch, self.actions.progress, self.branch.run.history.notes
        key = branch.peek()
        step = recorded_call(branch, key, self.input) if key in branch.run.history.steps else None
        if step:  # if the agent was stopped here, a resume has given it another try
            self.referee.forgive()
            state.stale = 0 if self._is_stalled() else state.stale
        is_new = not (step and step.outcome)
        if is_new:
            self._enforce(number)
        if (key, "best_effort") in notes or (is_new and self.agent.best_effort and self._is_last(number)):
            self.window.request.answer_now = True
            self._tell(key, "best_effort", LAST_TURN)
        elif state.stale == progress.WARN_AFTER:
            self._tell(key, "warning", progress.WARNING)

    def _is_last(self, number: int) -> bool:
        return number > 1 and (number == self.turns or self.actions.progress.stale >= progress.STOP_AFTER)

    def _is_stalled(self) -> bool:
        return self.actions.progress.stale >= progress.STOP_AFTER + self.agent.best_effort

    def _enforce(self, number: int) -> None:
        branch, state, hint = self.branch, self.actions.progress, self.actions.hint
        self.referee.enforce()
        if self._is_stalled():
            last = f" It was last told: {state.last}" if state.last else ""
            message = f"{self.agent.name} learned nothing new in {state.stale} turns, despite a warning.{last} {hint}"
            raise branch.run.with_spend(errors.Stalled(message.strip(), limit="progress", scope=branch.key))
        if number > self.turns:
            owner = BY_DEFAULT if branch.scope.turns is None else "as set"
            raise over(branch, "turns", self.turns, owner, branch.key, f"{self.agent.name} has no answer yet")

    def _tell(self, key: str, kind: str, text: str) -> None:
        self.branch.note(key, kind, text)
        self.window.add(Message("user", text))
