"""Find the files under some paths, and the file that an import names."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from edgewise.check.source.files import Unreadable, read_source
from edgewise.check.tables import sdks
from edgewise.types.errors import UsageError

MAX_NEIGHBOURS = 300  # files searched for the classes that fill in an abstract method
SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
ROOT_MARKERS = (".git", "pyproject.toml", "setup.py")


def discover(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files named, and the Python files in the folders named."""
    found: dict[Path, None] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        if not path.exists():
            raise UsageError(f"There is no file or folder at {given}. Name Python files, or folders that hold them.")
        found.update(dict.fromkeys(_python_files(path) if path.is_dir() else [path]))
    return list(found)


def _python_files(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        virtualenv = "pyvenv.cfg" in files
        folders[:] = sorted(n for n in folders if not (virtualenv or n.startswith(".") or n in SKIPPED_FOLDERS))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".py"))


def upward(folder: Path) -> Iterator[Path]:
    """A folder and its parents, as far as the root of its repository."""
    for parent in (folder, *folder.parents):
        yield parent
        if (parent / ".git").exists():
            return


class Finder:
    """Says which file an import names. Installed packages are never read: the SDK tables stand in for them."""

    def __init__(self) -> None:
        self._contents: dict[Path, dict[Path, str]] = {}
        self._roots: dict[Path, list[Path]] = {}
        self._found: dict[tuple[Path, str, int], Path | None] = {}

    def find(self, folder: Path, name: str, level: int = 0) -> Path | None:
        """The file, or the folder of a namespace package, for `name` as imported by a file in `folder`."""
        key = (folder, name, level)
        if key not in self._found:
            self._found[key] = self._search(folder, name.split(".") if name else [], level)
        return self._found[key]

    def mentioning(self, folder: Path, text: str) -> list[Path]:
        if folder not in self._contents:
            self._contents[folder] = {}
            for path in islice(_python_files(folder), MAX_NEIGHBOURS):
                with suppress(Unreadable):
                    self._contents[folder][path] = read_source(path)
        return [path for path, content in self._contents[folder].items() if text in content]

    def _search(self, folder: Path, parts: list[str], level: int) -> Path | None:
        if level:
            return _module_at(Path(os.path.normpath(folder.joinpath(*[".."] * (level - 1), *parts))))
        standard = parts[0] in sys.stdlib_module_names
        if (standard and len(parts) == 1) or sdks.is_sdk(parts[0]):
            return None
        found = [path for root in self.roots(folder) if (path := _module_at(root.joinpath(*parts)))]
        best = next((path for path in found if path.suffix == ".py"), found[0] if found else None)
        if best and parts[0] == sdks.AGENTS_SDK and self._is_agents_sdk(folder, best):
            return None
        return best

    def _is_agents_sdk(self, folder: Path, found: Path) -> bool:
        """Many projects have a package of their own called `agents`."""
        return found.is_dir() or any((root / "agents" / "run_context.py").exists() for root in self.roots(folder))

    def roots(self, folder: Path) -> list[Path]:
        if folder not in self._roots:
            parents = list(upward(folder))
            marked = [i for i, p in enumerate(parents) if any((p / marker).exists() for marker in ROOT_MARKERS)]
            roots = [root for p in parents[: marked[-1] + 1 if marked else 4] for root in (p, p / "src")]
            # A package's own folder is on the path only when one of its files is run as a script, so it comes last.
            self._roots[folder] = sorted(filter(Path.is_dir, roots), key=lambda root: (root / "__init__.py").exists())
        return self._roots[folder]


def _module_at(stem: Path) -> Path | None:
    for candidate in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
        if os.path.isfile(candidate):
            return Path(candidate)
    return stem if os.path.isdir(stem) else None
