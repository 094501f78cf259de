"""Imports a user's code, for the commands that are given a flow by name."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from edgewise.journal.records import Entry
from edgewise.runtime.driving.entries import entry_at, register
from edgewise.runtime.runnable import Runnable
from edgewise.types.errors import UsageError


def load_module(where: str) -> ModuleType:
    """Import `FILE.py` as running it would, with its neighbours importable, or a module by name."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return _load_file(Path(where).resolve()) if where.endswith(".py") else importlib.import_module(where)
    except UsageError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        at = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        cause = f"{type(error).__name__}: {error}"
        if "cannot be called from a running event loop" in cause:
            cause = 'it starts a run as it is imported. Put that line under `if __name__ == "__main__":`.'
        raise UsageError(f"Cannot import {where}{at}: {cause}") from error


def _load_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    top, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (top / "__init__.py").is_file():
        top, parts = top.parent, [top.name, *parts]
    for folder in map(str, (file.parent, top)):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    if top != file.parent:
        return importlib.import_module(".".join(parts))
    name = file.stem
    while name in sys.modules:
        if Path(getattr(sys.modules[name], "__file__", None) or "").resolve() == file:
            return sys.modules[name]
        name += "_"  # such as email.py, whose name the standard library has taken
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def runnables(module: ModuleType) -> dict[str, Runnable[..., Any]]:
    """The flows, agents and tools at a module's top level. Each can from now on be found again by that name."""
    found = {name: value for name, value in vars(module).items() if isinstance(value, Runnable)}
    for name, target in found.items():
        if target.entry is None and module.__file__:
            target.entry = entry_at(module.__file__, module.__name__, name)
            target.name = name if target.name == target.kind else target.name
            register(target)
    return found


def split_name(spec: str) -> tuple[str, str]:
    """`FILE.py:NAME` or `module:NAME` as its two parts. The name may be absent, and a drive's colon is not one."""
    where, colon, name = spec.rpartition(":")
    return (where, name) if colon and not spec.endswith(".py") else (spec, "")


def load(spec: str) -> Runnable[..., Any]:
    """The flow or agent named `FILE.py:NAME` or `module:NAME`."""
    where, name = split_name(spec)
    found = runnables(load_module(where))
    if name not in found:
        choices = ", ".join(f"{where}:{each}" for each, target in found.items() if target.kind != "tool")
        problem = f"{where} has no flow called {name}." if name else f"Name a flow, as {where}:NAME."
        raise UsageError(f"{problem} {f'There are: {choices}.' if choices else 'Mark a function with @ew.flow.'}")
    return found[name]


def load_entry(entry: Entry) -> Runnable[..., Any]:
    """The code of a stored run: from this folder if it has that file, as after a deploy, or else where it was."""
    file = Path(entry.file) if Path(entry.file).is_file() else Path(entry.root, entry.file)
    if file.is_absolute() and entry.root not in sys.path:
        sys.path.append(entry.root)
    return load(f"{file if file.is_file() or entry.module == '__main__' else entry.module}:{entry.name}")
