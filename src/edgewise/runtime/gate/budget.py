"""Reserves a model call's worst case before it is sent, and settles it afterwards."""

import math
from collections.abc import Callable

from msgspec import Struct

from edgewise.models.model import Model
from edgewise.runtime.gate.branch import Branch
from edgewise.runtime.gate.scope import BY_DEFAULT, Scope, over
from edgewise.runtime.limits import Meter
from edgewise.types import defaults
from edgewise.types.errors import LimitExceeded, StoreError, UsageError
from edgewise.types.messages import Tokens

SMALLEST_CAP = 16  # tokens; some providers refuse a lower output cap


class Reservation(Struct):
    tokens: Tokens
    usd: float | None
    scope: Scope
    shrunk_by: Meter | None = None
    pooled: Callable[[float], None] | None = None

    def settle(self, calls: int, usd: float | None) -> None:
        for meter in self.scope.calls:
            meter.settle(1, calls)
        for meter in self.scope.usd:
            meter.settle(self.usd or 0, usd or 0)
        if self.pooled:
            self.pooled(usd or 0)


def exhausted(branch: Branch, meter: Meter, detail: str) -> LimitExceeded:
    return over(branch, meter.name, meter.limit, meter.owner, meter.scope, detail)


def require_prices(model: Model) -> None:
    """A dollar limit can only hold if every call has a worst price."""
    for each in (model, *model.fallback):
        if each.price is None:
            raise UsageError(
                f"A dollar limit needs the price of {each.name}, which is unknown. "
                f'Give it: ew.Model("{each.name}", price=ew.Price(input=..., output=...)), in USD per million tokens.'
            )
        if not each.capped:
            raise UsageError(f"A dollar limit cannot hold on {each.name}: it bills tokens beyond its output cap.")


async def reserve(branch: Branch, model: Model, input_bound: int) -> Reservation:
    """Hold room for one call. One that does not fit waits for the calls in flight, and fails when none is left."""
    rest: tuple[Meter, ...] = ()
    while True:
        branch.admit()
        held = _try_to_reserve(branch, model, input_bound, rest)
        if isinstance(held, Meter):
            await branch.run.commit()
            await held.settled()
            continue
        pool = next((meter.pool for meter in held.scope.usd if meter.pool), None) if held.scope.usd else None
        if not pool:
            return held
        try:
            outcome = await pool.hold(held.usd or 0)
            if not isinstance(outcome, Meter):
                held.pooled = outcome
                branch.admit()
                return held
        except BaseException as error:
            held.settle(0, 0)
            raise branch.run.abort(error) if isinstance(error, StoreError) else error from None
        held.settle(0, 0)
        rest = (outcome,)


def _try_to_reserve(branch: Branch, model: Model, input_bound: int, rest: tuple[Meter, ...]) -> Reservation | Meter:
    """A reservation that also fits the `rest` of a pool, or the meter on which calls in flight must settle first."""
    scope = branch.scope
    most = scope.input_tokens or defaults.INPUT_TOKENS
    if input_bound > most:
        detail = f"this request could be {input_bound} tokens, counting one for each byte not yet sent"
        raise over(branch, "input_tokens", most, "as set" if scope.input_tokens else BY_DEFAULT, branch.key, detail)
    for meter in scope.calls:
        if meter.room < 1:
            if meter.flying:
                return meter
            raise exhausted(branch, meter, f"{meter.used:g} model calls have been made")
    cap = scope.output_tokens or defaults.OUTPUT_TOKENS
    usd, shrunk_by = None, None
    if price := model.price:
        per_input, per_output = price.worst(input_bound)
        usd = input_bound * per_input + cap * per_output
        for meter in scope.usd + rest:
            if round(usd - meter.room, 12) <= 0:
                continue
            if meter.flying:
                return meter
            affordable = math.floor((meter.room - input_bound * per_input) / per_output) if per_output else 0
            if scope.output_tokens or affordable < SMALLEST_CAP:
                least = usd if scope.output_tokens else input_bound * per_input + SMALLEST_CAP * per_output
                raise exhausted(branch, meter, f"${meter.used:.6f} is spent, and the next call could cost ${least:.6f}")
            cap, shrunk_by = affordable, meter
            usd = input_bound * per_input + cap * per_output
        usd = round(usd, 12)
        for meter in scope.usd:
            meter.hold(usd)
    for meter in scope.calls:
        meter.hold(1)
    return Reservation(Tokens(input_bound, cap), usd, scope, shrunk_by)


def count_tool_call(branch: Branch) -> None:
    meters = branch.scope.tool_calls
    for meter in meters:
        if meter.used >= meter.limit:
            raise exhausted(branch, meter, f"{meter.used:g} tool calls have been made")
    for meter in meters:
        meter.used += 1
    branch.run.usage.tool_calls += 1
