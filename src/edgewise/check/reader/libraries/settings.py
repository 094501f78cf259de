"""Read the limits, models and rules that edgewise's flows and agents are given."""

from __future__ import annotations

from itertools import product

from edgewise.check.reader import calls, containers
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import ANY, NONE, Args, Native, Obj, Value
from edgewise.check.steps import UNKNOWN, ModelName

LIMITS = ("usd", "calls", "turns", "tool_calls", "input_tokens", "output_tokens")
ANY_TOOL = "*"
MAX_OPTIONS = 8  # combinations of limits and models for one scope
Limits = dict[str, float]
_UNKNOWN_LIMITS: Limits = dict.fromkeys(LIMITS, UNKNOWN)  # each may be set, so no default can be counted on
_UNKNOWN_MODEL = ModelName(None)


def options(f: Frame, native: Native) -> list[tuple[Limits, ModelName | None, ModelName | None]]:
    """Each combination of limits, declared model and overriding model that a call may run under."""
    limits = _limits(_given(native.settings, "limits"))
    overrides: list[ModelName | None] = [None]
    for args in native.using:
        limits = [_tighter(a, b) for a, b in product(limits, _limits(_given(args, "limits")))][: MAX_OPTIONS + 1]
        chosen = _models(f, _given(args, "model"))
        overrides = [*filter(None, chosen), *(overrides if None in chosen else [])]
    found = list(product(limits, _models(f, _given(native.settings, "model")), overrides))
    return found if len(found) <= MAX_OPTIONS else [(_UNKNOWN_LIMITS, None, _UNKNOWN_MODEL)]


def _given(args: Args, key: str) -> Value:
    return args.get(key) or (ANY if args.spread else NONE)


def _tighter(a: Limits, b: Limits) -> Limits:
    return {key: min(a.get(key, UNKNOWN), b.get(key, UNKNOWN)) for key in (*a, *b)}


def _made_by(obj: object, name: str) -> Args | None:
    """The arguments, if `obj` was made by calling edgewise's class `name` and has not been changed since."""
    if isinstance(obj, Obj) and obj.path.startswith("edgewise.") and obj.path.endswith(f".{name}"):
        return obj.args if obj.args and not obj.args.spread else None
    return None


def _limits(value: Value) -> list[Limits]:
    found: list[Limits] = [{}] if None in value.consts else []
    for ref in value.refs:
        if args := _made_by(ref, "Limits"):
            found.append({key: v.most for key, v in args.named.items() if key in LIMITS and v.const is not None})
        elif isinstance(ref, Obj) and ref.path == "<both>" and ref.args:
            found += [_tighter(a, b) for a, b in product(*map(_limits, ref.args.positional))]
        else:
            return [_UNKNOWN_LIMITS]
    return [_UNKNOWN_LIMITS] if value.open or not found else found


def both(f: Frame, args: Args) -> Obj | None:
    """`limits & other`."""
    if any(obj.path == "<both>" or _made_by(obj, "Limits") for obj in args.positional[0].objects):
        return Obj("library", f.program.tick(), "<both>", args=args)
    return None


def _models(f: Frame, value: Value) -> list[ModelName | None]:
    if value.open:
        return [_UNKNOWN_MODEL]
    found = [ModelName(const) if isinstance(const, str) else None for const in value.consts]
    return found + [_model(f, _made_by(ref, "Model")) for ref in value.refs] or [_UNKNOWN_MODEL]


def _model(f: Frame, args: Args | None) -> ModelName:
    if args is None:
        return _UNKNOWN_MODEL
    name, spares = (args.get("name", 0) or ANY).string, args.get("fallback") or NONE
    listed = containers.members(f, spares) if any(obj.kind == "list" for obj in spares.objects) else [spares]
    fallbacks = tuple(model for spare in listed for model in _models(f, spare) if model)
    price = args.get("price") or NONE
    if price.const is not None:
        return ModelName(name, _price(price), fallbacks)
    # Each of these can take the price away from the list's.
    unlisted = args.named.keys() & {"provider", "extra_body"}
    return ModelName(name, (UNKNOWN, UNKNOWN) if unlisted else None, fallbacks)


def _price(value: Value) -> tuple[float, float]:
    """The dearest rates for input and for output."""
    args = _made_by(value.refs[0], "Price") if len(value.refs) == 1 and not value.open else None
    if args is None or "tiers" in args.named:
        return UNKNOWN, UNKNOWN
    rates = dict(zip(("input", "output", "cached", "cache_write", "reasoning"), args.positional, strict=False))
    most = {key: rate.most for key, rate in (rates | args.named).items() if rate.const is not None}
    reading = max(most.get("input", UNKNOWN), most.get("cached", 0), most.get("cache_write", 0))
    return reading, max(most.get("output", UNKNOWN), most.get("reasoning", 0))


def ruled_tools(f: Frame, rules: Value | None) -> frozenset[str]:
    """The tools whose calls some rule stands before."""
    named: list[Value | None] = []
    for rule in containers.members(f, rules or NONE):
        made = [obj for obj in rule.objects if obj.args and obj.path.startswith("edgewise.")]
        if not made:
            return frozenset({ANY_TOOL})
        for obj in made:
            assert obj.args
            kind = obj.path.rpartition(".")[2]
            if kind in ("after", "at_most", "sourced", "Rule"):
                named.append(obj.args.get("tool", int(kind == "Rule")))
            named.append(obj.args.get("before"))
    titles = [calls.title(ref).rpartition(".")[2] for value in named if value for ref in value.refs]
    return frozenset(titles + [value.string for value in named if value and value.string])
