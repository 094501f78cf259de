"""Holds a trajectory to what is expected of it."""

import math
import re
import unicodedata
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct, json
from pydantic_core import to_jsonable_python

from edgewise import rules
from edgewise.evals.scoring.trajectory import Trajectory
from edgewise.evals.suites.cases import Called, Expect
from edgewise.evals.traces import parsed
from edgewise.runtime.callbacks import arity, is_complaint, resolved
from edgewise.runtime.gate.state import ToolUse
from edgewise.types.errors import UsageError

Kind = Literal["status", "output", "path", "cost", "rule", "check", "judge", "recorded"]


class Problem(Struct, frozen=True, array_like=True):
    """One reason why a trial failed. A "judge" problem is a model's opinion; the others are facts."""

    kind: Kind
    text: str


async def problems(run: Trajectory, expectations: Sequence[Expect]) -> list[Problem]:
    """All but the judge's. A later expectation's `status` overrides an earlier one's."""
    found = []
    status = next((expect.status for expect in reversed(expectations) if expect.status), "done")
    if run.status != status:
        found.append(Problem("status", run.error or f"the run is {run.status}, not {status}"))
    for expect in expectations:
        found += [Problem("path", text) for text in _path(run, expect)]
        found += [Problem("cost", text) for text in _cost(run, expect)]
        for rule in expect.rules:
            if rule.tool or run.status == "done":
                broken = rule.violations([*run.calls, *run.pending], run.output, run.prompt)
                found += [Problem("rule", f"{rule.description}: {text}") for text in broken[:1]]
        if run.status == status:
            found += [Problem("output", text) for text in _output(run, expect)]
            found += [Problem("check", text) async for text in _custom(run, expect)]
    return found


def fits(actual: Any, expected: Any) -> bool:
    """Whether JSON data is as expected. An object may have keys beyond those expected, at any depth."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(key in actual and fits(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return isinstance(actual, list) and len(actual) == len(expected) and all(map(fits, actual, expected))
    if isinstance(actual, str) and isinstance(expected, str):
        return _plain(actual).strip() == _plain(expected).strip()
    if type(actual) is float and type(expected) in (int, float):
        return math.isclose(actual, expected)
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)


def _plain(text: str) -> str:
    """Without the differences that nobody can see: no-break spaces, and how an accent is composed."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


def _has(text: str, phrase: str) -> bool:
    return _plain(phrase).casefold() in _plain(text).casefold()


def shown(value: Any, width: int = 160) -> str:
    text = json.encode(value).decode()
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _output(run: Trajectory, expect: Expect) -> Iterator[str]:
    if "output" in expect.model_fields_set:
        wanted = to_jsonable_python(expect.output, by_alias=True)
        as_data = parsed(run.data) if isinstance(run.data, str) and not isinstance(wanted, str) else run.data
        if not fits(as_data, wanted):
            yield f"expected {shown(wanted)}, got {shown(run.data)}"
    text = run.text if run.status == "done" else run.error or ""
    for phrase in expect.contains:
        if not _has(text, phrase):
            yield f"{shown(phrase)} is not in {shown(text)}"
    for phrase in expect.excludes:
        if _has(text, phrase):
            yield f"{shown(phrase)} is in {shown(text)}"
    for pattern in expect.matches:
        if not pattern.search(text):
            yield f"nothing matches /{pattern.pattern}/ in {shown(text)}"
    tools = sorted({call.name for call in run.calls}) if expect.cites else []
    for source in expect.cites:
        if not rules.has_word(text, source):
            yield f"the answer does not cite {shown(source)}"
        elif not tools or rules.cites(from_=tools, pattern=re.escape(source)).violations(run.calls, text):
            yield f"the answer cites {shown(source)}, which no tool returned"


def _is(call: ToolUse, wanted: Called) -> bool:
    return call.name == wanted.tool and (not wanted.args or fits(call.args, to_jsonable_python(wanted.args)))


def _label(wanted: Called) -> str:
    return str(wanted.tool) + (f" {shown(to_jsonable_python(wanted.args))}" if wanted.args else "")


def _path(run: Trajectory, expect: Expect) -> Iterator[str]:
    made = [*run.calls, *run.pending]
    for banned in expect.forbidden:
        if any(_is(call, banned) for call in (*made, *run.denied)):
            yield f"called {_label(banned)}, which is forbidden"
    places = [[at for at, call in enumerate(made) if _is(call, w) and call.ok != w.fails] for w in expect.calls]
    if missing := _unmatched(places):
        for wanted in (expect.calls[index] for index in missing):
            near = [call for call in made if call.name == wanted.tool][-3:]
            seen = "; ".join(shown(call.args, 80) + ("" if call.ok else " (failed)") for call in near)
            yield f"did not call {_label(wanted)}" + (f"; its calls were {seen}" if seen else "")
    elif (expect.order != "any" and not _ascending(places)) or (expect.order == "exact" and len(made) != len(places)):
        names = ", ".join(str(wanted.tool) for wanted in expect.calls) or "no calls"
        how = "exactly" if expect.order == "exact" else "in order"
        yield f"expected {how} {names}, got {shown([call.name for call in made])}"


def _unmatched(places: list[list[int]]) -> list[int]:
    """The expected calls that are left over when each takes a call of its own, by augmenting paths."""
    taken: dict[int, int] = {}

    def seat(index: int, tried: set[int]) -> bool:
        for at in sorted(places[index], key=taken.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in taken or seat(taken[at], tried):
                    taken[at] = index
                    return True
        return False

    return [index for index in range(len(places)) if not seat(index, set())]


def _ascending(places: list[list[int]]) -> bool:
    last: float = -1
    for options in places:
        last = next((at for at in options if at > last), math.inf)
    return last < math.inf


def _cost(run: Trajectory, expect: Expect) -> Iterator[str]:
    spent = {
        "max_calls": run.model_calls,
        "max_tool_calls": len(run.calls),
        "max_tokens": run.tokens,
        "max_usd": run.usd,
        "max_seconds": run.seconds,
    }
    for name, value in spent.items():
        if (most := getattr(expect, name)) is None:
            continue
        if value is None:
            yield f"{name} cannot be checked, because the figure is unknown for this run"
        elif value > most:
            yield f"{name} is {most:g}, and the run took {value:g}"


async def _custom(run: Trajectory, expect: Expect) -> AsyncIterator[str]:
    for check in expect.check:
        name = getattr(check, "__name__", "check")
        try:
            verdict = await resolved(check(*(run.output, run)[: arity(check)]))
        except (AssertionError, ValueError) as error:
            verdict = str(error) or False
        except Exception as error:
            raise UsageError(f"The check {name} raised {type(error).__name__}: {error}") from error
        if is_complaint(verdict, check):
            yield str(verdict or f"{name} is false for {shown(run.data)}")
