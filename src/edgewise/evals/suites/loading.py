"""Loads a suite from Python, YAML, JSON or JSON Lines."""

import inspect
import json
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from edgewise import rules
from edgewise.agent.rule import Rule
from edgewise.evals.lines import open_text, read_lines
from edgewise.evals.suites.cases import Case, Suite, listed
from edgewise.evals.suites.yaml_text import parse_yaml
from edgewise.runtime.driving.loading import load, load_module, runnables, split_name
from edgewise.types.errors import UsageError

_RULES = ("after", "at_most", "cites", "mentions", "must_call", "sourced")


def load_suite(where: str | Path) -> Suite:
    """`where` is a .yaml, .json or .jsonl file, FILE.py if it has one suite, FILE.py:NAME or module:NAME."""
    path = Path(where)
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return Suite(name=path.stem, cases=list(read_lines(path, lambda text, line: _line(text, line, path.parent))))
    if suffix not in (".yaml", ".yml", ".json"):
        return _from_python(str(where))
    document = _parse(path)
    try:
        return _suite(document, path)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _from_python(spec: str) -> Suite:
    where, name = split_name(spec)
    if not (where.endswith(".py") or ":" in spec):
        raise UsageError(f"Cannot tell what {spec} is. A suite is a .py, .yaml, .json or .jsonl file, or module:NAME.")
    module = load_module(where)
    runnables(module)  # names its agents
    found = {key: value for key, value in vars(module).items() if isinstance(value, Suite)}
    name = name or (next(iter(found)) if len(found) == 1 else "")
    if name not in found:
        choices = ", ".join(f"{where}:{each}" for each in found)
        raise UsageError(f"Name one of these suites: {choices}." if found else f"{where} has no edgewise.evals.Suite.")
    suite = found[name]
    return suite if "name" in suite.model_fields_set else suite.but(name=Path(where).stem if name == "suite" else name)


def _parse(path: Path) -> Any:
    with open_text(path) as file:
        try:
            return (_parse_json if path.suffix.lower() == ".json" else parse_yaml)(file.read())
        except UnicodeError:
            raise UsageError(f"Cannot read {path}: it is not valid UTF-8. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"Cannot read {path}: {error}") from None


def _parse_json(text: str) -> Any:
    data = msgspec.json.decode(text)
    json.loads(text, object_pairs_hook=_refuse_repeats)  # msgspec would drop the first value of a repeated key
    return data


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} is given twice")


def _suite(document: Any, path: Path) -> Suite:
    fields = _mapping({"cases": document} if isinstance(document, list) else document, "A suite")
    folder = path.parent
    if isinstance(cases := fields.get("cases", []), str):
        fields["cases"] = load_suite(folder / cases).cases if cases.lower().endswith((".jsonl", ".ndjson")) else cases
    elif isinstance(cases, list):
        fields["cases"] = [_case(case, number, folder) for number, case in enumerate(cases, 1)]
    if "expect" in fields:
        fields["expect"] = _resolved(_mapping(fields["expect"], "expect"), folder)
    if "builds" in fields:
        fields["builds"] = {
            name: _resolved(build if isinstance(build, dict) else {"flow": build}, folder)
            for name, build in _mapping(fields["builds"], "builds").items()
        }
    return Suite(**{"name": path.stem} | _resolved(fields, folder))


def _line(text: str, number: int, folder: Path) -> Case:
    try:
        return _case(_parse_json(text), number, folder)
    except UsageError as error:
        raise ValueError(str(error)) from None


def _case(fields: Any, number: int, folder: Path) -> Case:
    return Case(**{"id": number} | _resolved(_mapping(fields, f"Case {number}"), folder))


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{what} must be a mapping of names to values, not {type(value).__name__}.")
    return {str(key): item for key, item in value.items()}


def _resolved(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The fields, with code in place of each FILE.py:NAME."""
    if isinstance(fields.get("flow"), str):
        fields["flow"] = load(_beside(fields["flow"], folder))
    for name in ("deps", "declines"):
        if isinstance(fields.get(name), str):
            fields[name] = _named(fields[name], folder)
    if "check" in fields:
        fields["check"] = [_named(each, folder) for each in listed(fields["check"])]
    if "rules" in fields:
        fields["rules"] = [rule for each in listed(fields["rules"]) for rule in listed(_rule(each, folder))]
    return fields


def _beside(spec: str, folder: Path) -> str:
    """A file is looked for beside the suite, and then from the current folder."""
    file, colon, name = spec.rpartition(":") if ":" in spec else (spec, "", "")
    return f"{folder / file}{colon}{name}" if file.endswith(".py") and (folder / file).is_file() else spec


def _named(spec: Any, folder: Path) -> Any:
    where, _, name = _beside(str(spec), folder).rpartition(":")
    if not where:
        raise UsageError(f"{spec!r} must name code, as FILE.py:NAME or module:NAME.")
    try:
        return getattr(load_module(where), name)
    except AttributeError:
        raise UsageError(f"{where} has nothing called {name}.") from None


def _rule(spec: Any, folder: Path) -> Rule | Any:
    """`after: [b, a]` is `ew.rules.after("b", "a")`, and a mapping gives the arguments by name."""
    if isinstance(spec, str):
        return _named(spec, folder)
    if not isinstance(spec, dict) or len(spec) != 1 or next(iter(spec)) not in _RULES:
        raise UsageError(f"{spec!r} is no rule. Give FILE.py:NAME, or one of {', '.join(_RULES)} with its arguments.")
    [(name, given)] = spec.items()
    make = getattr(rules, name)
    named = (
        {"from_" if key == "from" else key: value for key, value in given.items()} if isinstance(given, dict) else {}
    )
    try:
        return make(**named) if named else make(*listed(given))
    except (TypeError, AttributeError, ValueError) as error:
        takes = ", ".join(inspect.signature(make).parameters)
        raise UsageError(f"The rule {name} takes ({takes}): {error}.") from None
