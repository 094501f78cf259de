"""Finds the code of a stored run among what this process has loaded. Nothing here imports anything."""

import inspect
import os
from collections import OrderedDict
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from edgewise.journal.records import Entry
from edgewise.journal.store import Store

if TYPE_CHECKING:
    from edgewise.runtime.runnable import Runnable
    from edgewise.runtime.tool import Tool

REMEMBERED = 1024

UNDOABLE: "WeakSet[Tool[..., Any]]" = WeakSet()  # for writes that a cancelled run's replay does not reach
_loaded: dict[str, dict[str, "Runnable[..., Any]"]] = {}  # by name, then by file
_unfinished: OrderedDict[tuple[Store, str], "Runnable[..., Any]"] = OrderedDict()


def entry_at(file: str, module: str, name: str) -> Entry:
    root, path = PurePath(os.getcwd()), PurePath(os.path.abspath(file))
    if not path.is_relative_to(root):
        root = path.parent
    return Entry(str(root), path.relative_to(root).as_posix(), module, name)


def entry_of(fn: Any) -> Entry | None:
    """Where a function can be found again, unless it is a closure, a method or a lambda."""
    if not inspect.isfunction(fn) or not fn.__qualname__.isidentifier():
        return None
    return entry_at(inspect.unwrap(fn).__code__.co_filename, fn.__module__, fn.__qualname__)


def register(target: "Runnable[..., Any]") -> None:
    if entry := target.entry:
        _loaded.setdefault(entry.name, {})[PurePath(entry.root, entry.file).as_posix()] = target


def remember(store: Store, run_id: str, target: "Runnable[..., Any] | None") -> None:
    """Keep the very object that drove an unfinished run, with its model and deps, for `ew.answer` and `ew.resume`."""
    _unfinished.pop((store, run_id), None)
    if target:
        _unfinished[store, run_id] = target
        if len(_unfinished) > REMEMBERED:
            _unfinished.popitem(last=False)


def loaded(entry: Entry) -> "Runnable[..., Any] | None":
    files = _loaded.get(entry.name, {})
    # After a deploy the project may be in another folder.
    moved = [target for file, target in files.items() if file.endswith(f"/{entry.file}")]
    return files.get(PurePath(entry.root, entry.file).as_posix()) or (moved[0] if len(moved) == 1 else None)


def find(store: Store, run_id: str, entry: Entry | None) -> "Runnable[..., Any] | None":
    kept, current = _unfinished.get((store, run_id)), loaded(entry) if entry else None
    if kept and current and getattr(kept, "fn", None) is not getattr(current, "fn", None):
        return current.with_choices_of(kept)  # the module was reloaded
    return kept or current
