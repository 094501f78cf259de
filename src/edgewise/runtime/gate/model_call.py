"""One model call through the gate: replay it, or reserve, send, retry, fall back and record."""

import asyncio
from collections.abc import Callable

from msgspec import Raw, Struct

from edgewise.journal import records as r
from edgewise.journal.history import Recorded
from edgewise.journal.trace import usage_of
from edgewise.models.model import Model
from edgewise.models.provider import Request
from edgewise.models.retry import backoff
from edgewise.runtime import observers
from edgewise.runtime.failures import describe, to_failure
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.budget import Reservation, exhausted, require_prices, reserve
from edgewise.runtime.gate.state import Sink
from edgewise.types import defaults
from edgewise.types.errors import ContextOverflow, EdgewiseError, LimitExceeded, ModelError, ReplyLost, UsageError
from edgewise.types.events import ModelCalled, Note, Reset, Text
from edgewise.types.messages import Reply

PATIENCE = 5.0  # seconds; a longer wait is not worth it while a fallback is at hand


class Turn(Struct):
    """What the calls of one turn share. Text goes out as it arrives if there is a `sink`."""

    sink: Sink | None = None
    attempts: int = 0
    streamed: str | None = None  # the key under which text has gone out
    model: str = ""  # the one that replied last

    def may_try_again(self) -> bool:
        """Whether another reply can be asked for. If so, the caller is told to discard the text that it has."""
        if self.attempts >= defaults.ATTEMPTS:
            return False
        if self.sink and self.streamed is not None:
            if not self.sink.resets:
                return False
            self.sink.emit(Reset(self.streamed))
            self.streamed = None
        return True

    def speaker(self, key: str) -> Callable[[str], None] | None:
        if not self.sink:
            return None
        emit = self.sink.emit

        def speak(text: str) -> None:
            self.streamed = key
            emit(Text(key, text))

        return speak


async def call_model(
    branch: Branch, model: Model, request: Request, input: str, bound: Callable[[Model], int], turn: Turn
) -> r.Replied:
    """`input` identifies what is asked, and `bound` gives the most input tokens that it is on a model."""
    run, identity = branch.run, f'"{input}"'.encode()
    key, step = branch.take("model", "", identity)
    if step:
        turn.attempts += step.billed
        if isinstance(step.outcome, r.Failed):
            raise branch.replayed(step.outcome)
        if isinstance(replied := step.outcome, r.Replied):
            turn.model = step.name
            if turn.sink and replied.message.text and replied.stop == "end":
                turn.sink.emit(Text(key, replied.message.text))
            return replied
    if run.about_to_call:
        run.about_to_call(branch.scope, model, request)
    if branch.scope.usd:
        require_prices(model)
    request.on_text = turn.speaker(key)
    fallbacks, tries = model.fallback, 0
    try:
        if turn.attempts >= defaults.ATTEMPTS:
            raise ReplyLost(
                "The process stopped during the last attempt that this turn may make. Resume the run again."
            )
        while True:
            try:
                return await _attempt(branch, key, model, request, input, bound(model), turn)
            except ModelError as error:
                tries += 1
                wait = backoff(error, tries)
                if wait is not None and run.loop.time() + wait > branch.scope.deadline:
                    wait = None
                spare = defaults.ATTEMPTS - turn.attempts > len(fallbacks)
                move_on = bool(fallbacks) and (wait is None or wait > PATIENCE or tries > 1 or not spare)
                if isinstance(error, ContextOverflow) or (wait is None and not move_on) or not turn.may_try_again():
                    raise
                if branch.scope.sink:
                    branch.scope.sink.emit(Note(key, "retry", str(error)))
            if move_on:
                model, fallbacks, tries = fallbacks[0], fallbacks[1:], 0
            else:
                await asyncio.sleep(wait or 0)
    except (ModelError, LimitExceeded) as error:
        run.log(r.Failed(key, r.now(), "model", to_failure(error), args=Raw(identity)))
        await run.commit()
        run.blame(error, key)
        raise


def recorded_call(branch: Branch, key: str, input: str) -> Recorded | None:
    """What the journal has for a call with `input` at `key`. Calls that it replaced do not count."""
    while (step := branch.run.history.steps.get(key)) and step.args != f'"{input}"'.encode():
        key += "'"
    return step


async def give_up(branch: Branch, input: str, error: EdgewiseError, replies: list[str]) -> EdgewiseError:
    """Record that no further reply is asked for. If that ends the run, a resume asks anew in place of `replies`."""
    identity = f'"{input}"'.encode()
    key, step = branch.take("model", "", identity)
    if not (step and step.outcome):
        branch.run.log(r.Failed(key, r.now(), "model", to_failure(error), args=Raw(identity)))
        await branch.run.commit()
    branch.run.blame(error, *replies, key)
    return error


async def _attempt(
    branch: Branch, key: str, model: Model, request: Request, input: str, input_bound: int, turn: Turn
) -> r.Replied:
    run = branch.run
    held = await reserve(branch, model, input_bound)
    request.input_bound, request.max_tokens = input_bound, held.tokens.output
    sent = r.Sent(key, r.now(), input, model.name, held.tokens, held.usd)
    run.log(sent)
    try:
        await run.commit()
        work = model.complete(request)
        reply = await (observers.active.model(key, model, request, work) if observers.active else work)
        replied = _price(key, reply, model)
        run.log(replied)
    except BaseException as error:
        billable = error.billable if isinstance(error, ModelError) else not isinstance(error, UsageError)
        _charge(branch, held, sent if billable else None, turn)
        run.log(r.Faulted(key, r.now(), describe(error), billable))
        if isinstance(error, Exception):
            await run.commit()
        raise
    charged = replied if reply.tokens else sent
    _charge(branch, held, charged, turn)
    turn.model = model.name
    await run.commit()
    if branch.scope.sink:
        branch.scope.sink.emit(ModelCalled(key, model.name, usage_of(charged), (replied.at - sent.at) / 1000))
    if reply.stop == "length" and held.shrunk_by:
        raise exhausted(branch, held.shrunk_by, f"the reply needed more than the {held.tokens.output} tokens left")
    return replied


def _price(key: str, reply: Reply, model: Model) -> r.Replied:
    usd = round(model.price.cost(reply.tokens), 12) if reply.tokens and model.price else None
    return r.Replied(key, r.now(), reply.message, reply.tokens, usd, reply.stop)


def _charge(branch: Branch, held: Reservation, bill: r.Sent | r.Replied | None, turn: Turn) -> None:
    if bill and bill.tokens:
        held.settle(1, bill.usd)
        branch.run.usage.add(bill.tokens, bill.usd)
        turn.attempts += 1
    else:
        held.settle(0, 0)
