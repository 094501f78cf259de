"""`edges.lock`: each label and bound as last agreed, so that a change to either cannot pass unseen."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from edgewise.check.findings.codes import finding
from edgewise.check.labels import LABELS, Label
from edgewise.check.results import Finding, Function
from edgewise.check.source.files import shown
from edgewise.check.source.finder import upward
from edgewise.types.errors import UsageError

NAME = "edges.lock"
HEADER = "# Written by `edgewise check --write-lock`. Bounds are for one run, and one that is unknown is left out.\n"
_BOUNDS = {
    "max_calls": "calls",
    "max_input_tokens": "input tokens",
    "max_output_tokens": "output tokens",
    "max_usd": "USD",
}


class Locked(Struct, omit_defaults=True, forbid_unknown_fields=True):
    label: Label
    bounded: bool
    max_calls: int | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    max_usd: float | None = None


class Lock(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """`model` and `price` are as they were given when it was written, and later bounds are compared at them."""

    model: str | None = None
    price: tuple[float, float] | None = None
    flows: dict[str, Locked] = {}


def locate(paths: list[Path]) -> Path:
    """The nearest lock at or above all of `paths`, or else the one in the working directory."""
    if paths:
        common = Path(os.path.commonpath(paths))
        for folder in upward(common if common.is_dir() else common.parent):
            if (folder / NAME).is_file():
                return folder / NAME
    return Path.cwd() / NAME


def read(path: Path) -> Lock:
    import tomllib

    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Lock)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"Cannot read {shown(path)}: {error}. Restore it, or delete it and use --write-lock."
        ) from None


def _write(path: Path, lock: Lock) -> None:
    parts = [HEADER + _table({"model": lock.model, "price": lock.price})]
    for key, locked in sorted(lock.flows.items()):
        parts.append(f"[flows.{json.dumps(key, ensure_ascii=False)}]\n{_table(msgspec.structs.asdict(locked))}")
    try:
        path.write_text("\n".join(parts), "utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"Cannot write {shown(path)}: {error.strerror}. Name another place with --lock.") from None


def _table(values: dict[str, object]) -> str:
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items() if value is not None)


def _relative(lock: Path, file: str | Path) -> str:
    return os.path.relpath(file, lock.parent).replace(os.sep, "/")


def _key(lock: Path, function: Function) -> str:
    return f"{_relative(lock, function.file)}:{function.name}"


def is_locked(function: Function) -> bool:
    return function.label != "code" or function.kind == "flow"


def _locked(function: Function) -> Locked:
    most = function.bill.most
    return Locked(function.label, function.bounded, most.calls, most.input_tokens, most.output_tokens, most.usd)


def record(path: Path, old: Lock | None, new: Lock, files: list[Path], functions: list[Function]) -> None:
    """Write the entries of `files`, at the model and price of `new`. Other files keep theirs while they exist."""
    checked = {_relative(path, file) for file in files}
    kept = {
        key: entry
        for key, entry in (old.flows if old else {}).items()
        if (file := key.rpartition(":")[0]) not in checked and (path.parent / file).exists()
    }
    if old and kept and (old.model, old.price) != (new.model, new.price):
        file = next(iter(kept)).rpartition(":")[0]
        raise UsageError(
            f"{shown(path)} also covers {file}, at another model or price. Check all of its files at once."
        )
    flows = kept | {_key(path, each): _locked(each) for each in functions if is_locked(each)}
    _write(path, Lock(new.model, new.price, flows))


def compare(path: Path, lock: Lock, functions: Iterable[Function]) -> Iterator[Finding]:
    for function in filter(is_locked, functions):
        old, new = lock.flows.get(_key(path, function)), _locked(function)
        cause = function.reasons[-1] if function.reasons else function
        name = function.name
        if old is None:
            if new.label != "code":
                yield finding(
                    "lock", cause.file, cause.line, f"{name} is {_a(new.label)}, and is not in {shown(path)}."
                )
        elif LABELS.index(new.label) > LABELS.index(old.label):
            message = f"{name} was {_a(old.label)} and is now {_a(new.label)}: {function.reasons[-1].note}."
            yield finding("lock", cause.file, cause.line, message)
        elif old.bounded and not new.bounded:
            yield finding("lock", cause.file, cause.line, f"{name} had a cap, and now has none.")
        elif grown := list(_grown(old, new)):
            dearest = max(function.bill.items, key=lambda item: (item.usd or 0, item.calls or 0), default=cause)
            place = function.bill.unknown[0] if function.bill.unknown else dearest
            yield finding("lock", place.file, place.line, f"The bound of {name} grew: {', '.join(grown)}.")


def _a(label: Label) -> str:
    return {"code": "code", "agent": "an agent"}.get(label, f"a {label}")


def _grown(old: Locked, new: Locked) -> Iterator[str]:
    for field, unit in _BOUNDS.items():
        before, now = getattr(old, field), getattr(new, field)
        if before is not None and (now is None or now > before):
            yield f"{unit} from {before:,} to {'unknown' if now is None else f'{now:,}'}"
