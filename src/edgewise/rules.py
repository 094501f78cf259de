"""Rules that code enforces on an agent. A tool is given as the tool itself or by name.

A call or an answer that breaks a rule is refused, and the model is told why. The fourth breach of one rule raises
`RuleBroken`. The same objects are assertions in an eval.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from edgewise.agent.rule import Evidence, Named, Rule, name_of
from edgewise.runtime.callbacks import arity
from edgewise.runtime.gate.state import ToolUse
from edgewise.runtime.typed.shapes import shape_of
from edgewise.types.errors import UsageError
from edgewise.types.wording import plural

__all__ = ["Rule", "ToolUse", "after", "at_most", "cites", "mentions", "must_call", "require", "sourced"]


def after(tool: Named, first: Named) -> Rule:
    """`tool` may be called only once a call of `first` has succeeded."""
    name, earlier = name_of(tool), name_of(first)

    def test(_: Any, seen: Evidence) -> str | None:
        return None if _succeeded(seen.calls, earlier) else f"Call {earlier} before {name}."

    return Rule(f"after({name}, {earlier})", name, test)


def at_most(tool: Named, n: int) -> Rule:
    """`tool` may run `n` times in one agent call."""
    name = name_of(tool)

    def test(_: Any, seen: Evidence) -> str | None:
        count = sum(call.name == name for call in seen.own)
        return None if count < n else f"{name} may be called at most {plural(n, 'time')}. Go on without it."

    return Rule(f"at_most({name}, {n})", name, test)


def must_call(tool: Named, when: Callable[[Any], bool] | None = None) -> Rule:
    """The agent may answer only once it has called `tool`. `when`, given the draft answer, says if that applies."""
    name = name_of(tool)
    _refuse_async(when)

    def test(answer: Any, seen: Evidence) -> str | None:
        if _succeeded(seen.own, name) or (when and not when(answer)):
            return None
        return f"Call {name} before you give this answer."

    return Rule(f"must_call({name}{', when=...' if when else ''})", None, test, (name,))


def sourced(
    tool: Named, argument: str, *, from_: Named | Sequence[Named] = (), field: str | None = None, prompt: bool = False
) -> Rule:
    """The `argument` of `tool` must equal a whole value that `from_` returned, or that of its `field`.

    Text that merely contains the value is no source, so an id planted in a ticket cannot steer a write.
    With `prompt`, a whole word of the prompt is one too.
    """
    name, sources = name_of(tool), _names(from_)
    if not (sources or prompt):
        raise UsageError(f"sourced({name}, {argument!r}) needs a source: from_=, or prompt=True.")
    where = " or ".join([*sources, *(["the request"] if prompt else [])])

    def test(args: dict[str, Any], seen: Evidence) -> str | None:
        known = _returned(seen, sources, field)
        for value in _values(args, argument):
            if value not in known and not (prompt and has_word(seen.prompt, value)):
                return (
                    f"{argument} must be a value{f' of {field}' if field else ''} from {where}, and {value!r} is not."
                )
        return None

    return Rule(f"sourced({name}, {argument!r}, from_={where})", name, test, argument=argument)


def cites(
    answer_field: str | None = None,
    *,
    from_: Named | Sequence[Named],
    field: str | None = None,
    pattern: str | None = None,
) -> Rule:
    """Every source that the answer names must have been returned by `from_`, in its `field` if one is given.

    The sources are the values of `answer_field`, or the matches of `pattern` in the answer's text.
    """
    sources = _names(from_)
    if (answer_field is None and pattern is None) or not sources:
        raise UsageError("cites needs from_=, and the answer's field that names sources or a pattern= that finds them.")

    def test(answer: Any, seen: Evidence) -> str | None:
        data = _data(answer)
        if answer_field and isinstance(data, dict) and not any(_under(data, answer_field.split(".")[0])):
            raise UsageError(f"cites({answer_field!r}): the answer has no such field, only {', '.join(data)}.")
        named = list(_values(data, answer_field))
        if pattern:
            named = [found[found.lastindex or 0] for text in named for found in re.finditer(pattern, text)]
        known = _returned(seen, sources, field)
        unknown = [n for n in named if n not in known and (field or not any(has_word(text, n) for text in known))]
        if not unknown:
            return None
        return (
            f"{' or '.join(sources)} has not returned {', '.join(map(repr, unknown))}. Look it up, or do not cite it."
        )

    return Rule(f"cites({answer_field or pattern!r}, from_={' or '.join(sources)})", None, test)


def mentions(pattern: str, *, needs: Named) -> Rule:
    """An answer whose text matches `pattern`, such as "per the runbook", needs a result from `needs`."""
    name, phrase = name_of(needs), re.compile(pattern, re.IGNORECASE)

    def test(answer: Any, seen: Evidence) -> str | None:
        found = next(filter(None, map(phrase.search, _values(_data(answer), None))), None)
        if not found or any(_returned(seen, (name,), None)):
            return None
        return f"The answer says {found[0]!r}, but {name} has returned nothing. Call it, or drop the claim."

    return Rule(f"mentions({pattern!r}, needs={name})", None, test)


def require(predicate: Callable[..., bool], feedback: str, *, before: Named | None = None) -> Rule:
    """`predicate` must hold before each call of the tool `before`, or else before the answer.

    It is given the run's tool calls so far. If it takes a second parameter, that is the arguments or the answer.
    """
    _refuse_async(predicate)
    wanted = arity(predicate)

    def test(subject: Any, seen: Evidence) -> str | None:
        return None if predicate(*(seen.calls, subject)[:wanted]) else feedback

    return Rule(f"require({feedback!r})", None if before is None else name_of(before), test)


def _refuse_async(predicate: Callable[..., Any] | None) -> None:
    if inspect.iscoroutinefunction(predicate):
        raise UsageError(f"A rule cannot await, and {predicate!r} is async. Use a plain def, or check= or allow=.")


def _names(tools: Named | Sequence[Named]) -> tuple[str, ...]:
    return (name_of(tools),) if isinstance(tools, str) or callable(tools) else tuple(map(name_of, tools))


def _succeeded(calls: Sequence[ToolUse], name: str) -> bool:
    return any(call.ok and call.name == name for call in calls)


def _data(answer: Any) -> Any:
    shape = shape_of(Any, "the answer")
    return answer if isinstance(answer, str) else shape.load(shape.dump(answer))


def _returned(seen: Evidence, names: Sequence[str], field: str | None) -> set[str]:
    return {value for call in seen.calls if call.ok and call.name in names for value in _values(call.result, field)}


def _under(data: Any, name: str) -> Iterator[tuple[Any]]:
    """The outermost values called `name`. One nested beside it, say in a customer's metadata, does not count."""
    if isinstance(data, dict) and name in data:
        yield (data[name],)
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _under(part, name)


def _values(data: Any, path: str | None) -> Iterator[str]:
    """Every scalar at a dotted `path` in JSON data, as text."""
    if path:
        name, _, rest = path.partition(".")
        for (part,) in _under(data, name):
            yield from _values(part, rest)
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _values(part, None)
    elif data is not None:
        yield str(int(data) if isinstance(data, float) and data.is_integer() else data)


def has_word(text: str, word: str) -> bool:
    # "12" is no word of "AB-12", "12.50" or "12@shop", but it is one of "Refund 12."
    return bool(word and re.search(rf"(?<!\w)(?<!\w[-.@/:]){re.escape(word)}(?![-.@/:]?\w)", text))
