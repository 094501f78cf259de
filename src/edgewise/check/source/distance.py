"""Tell, from their text alone, which files have nothing to do with a model. A large project has many."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from edgewise.check.source.files import Source, Unreadable, read_source
from edgewise.check.source.finder import Finder
from edgewise.check.tables import sdks

_IMPORT = re.compile(r"^[ \t]*(?:from +(\.*)([\w.]*) +import +(\([^)]*\)|.*)|import +(.*))", re.MULTILINE)


def near_models(paths: list[Path], finder: Finder) -> set[Path]:
    """The files that hint at a model, and those that import one that does, at any distance."""
    importers: dict[Path, list[Path]] = {path: [] for path in paths}
    near, pending = set(), list(paths)
    for path in pending:
        try:
            text = read_source(path)
        except Unreadable:
            continue
        if sdks.hints_at_a_model(text):
            near.add(path)
            continue
        for imported in _imports(text, path.parent, finder):
            if imported not in importers:
                pending.append(imported)
            importers.setdefault(imported, []).append(path)
    reached = list(near)
    for path in reached:
        reached += (found := set(importers[path]) - near)
        near |= found
    return near


def _imports(text: str, folder: Path, finder: Finder) -> Iterator[Path]:
    for dots, module, names, modules in _IMPORT.findall(text):
        wanted = re.findall(r"[\w.]+", modules) if modules else [module]
        found = [finder.find(folder, name, len(dots)) for name in wanted if dots or name[:1].isalpha() or "_" in name]
        for package in [
            path.parent if path.suffix else path for path in found if path and path.stem in ("__init__", path.name)
        ]:
            found += [finder.find(package, name, 1) for name in re.findall(r"\w+", names)]
        yield from (path for path in found if path and path.suffix)


def definitions(source: Source) -> Iterator[tuple[str, int]]:
    """The name and line of each function, as the reader would give them."""
    pending: list[tuple[str, ast.AST]] = [("", node) for node in source.tree.body]
    for outer, node in pending:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield f"{outer}{node.name}", node.lineno
            outer = f"{outer}{node.name}."
        elif isinstance(node, ast.ClassDef):
            outer = f"{node.name}."
        elif not hasattr(node, "body") and not isinstance(node, ast.Match):
            continue
        for part in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += [(outer, inner) for inner in getattr(node, part, ())]
