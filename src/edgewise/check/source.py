"""Find, parse and link source files. Nothing here imports or runs them."""

import json
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from itertools import islice
from pathlib import Path

from msgspec import Struct

from edgewise.check import sdks, syntax
from edgewise.types.errors import UsageError

MAX_BYTES = 8_000_000
MAX_NEIGHBOURS = 300  # files searched for the classes that fill in an abstract method
SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
PROMPT_SUFFIXES = (".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl")
ROOT_MARKERS = (".git", "pyproject.toml", "setup.py")
_REBOUND = re.compile(r"^[ \t]+(?:global|nonlocal) +([\w, ]+)", re.MULTILINE)
_CHANGED = re.compile(
    r"\b(\w++)(?:\.(?:append|extend|insert|add|update|setdefault)\(|\[[^\]\n]{0,200}+\] *[-+*]?=(?!=)| \+=)"
)
_ATTRIBUTE_SET = re.compile(r"\.(\w++)(?:: [^=\n]{1,200}+)? *[-+*]?=(?!=)")


class Unreadable(Exception):
    """A file cannot be analysed."""

    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


class Source:
    """One parsed file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.suffix == ".ipynb":  # its JSON would parse, as a dict
            raise Unreadable("it is a notebook; export it with `jupyter nbconvert --to script`")
        self.text = read_source(path)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # a bad escape in the user's file is not ours to report
                self.tree = syntax.parse(self.text)
        except SyntaxError as error:
            raise Unreadable(f"it does not parse: {error.msg}", error.lineno or 1) from None
        except (RecursionError, MemoryError):
            raise Unreadable("it is nested too deeply") from None
        except ValueError as error:
            raise Unreadable(f"it does not parse: {error}") from None

    @cached_property
    def shown(self) -> str:
        return shown(self.path)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def rebound(self) -> frozenset[str]:
        """Names that some function declares `global` or `nonlocal`, and that are therefore never constants."""
        if "global " not in self.text and "nonlocal " not in self.text:
            return frozenset()
        return frozenset(name.strip() for names in _REBOUND.findall(self.text) for name in names.split(","))

    @cached_property
    def changed(self) -> frozenset[str]:
        """Names of collections that this file changes in place."""
        return frozenset(_CHANGED.findall(self.text))

    @cached_property
    def attributes_set(self) -> Counter[str]:
        """How many places assign each attribute."""
        return Counter(_ATTRIBUTE_SET.findall(self.text))

    @cached_property
    def hints_at_a_model(self) -> bool:
        return sdks.hints_at_a_model(self.text)

    @cached_property
    def has_walrus(self) -> bool:
        return ":=" in self.text


class Site(Struct, frozen=True):
    """A line of source."""

    source: Source
    line: int

    @property
    def text(self) -> str:
        lines = self.source.lines
        return lines[self.line - 1].strip() if 0 < self.line <= len(lines) else ""


def read_source(path: Path) -> str:
    return _read(path, decode_source)


def read_prompt(path: Path) -> str:
    return _read(path, _decode_prose)


def _decode_prose(data: bytes) -> str:
    return "\n".join(data.decode(json.detect_encoding(data), "replace").splitlines())


def _read(path: Path, decode: Callable[[bytes], str]) -> str:
    try:
        if not path.is_file():
            raise Unreadable("it is not a regular file")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise Unreadable(f"it has {size:,} bytes, and the most that is read is {MAX_BYTES:,}")
        return decode(path.read_bytes())
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise Unreadable(f"it is not UTF-8 text ({error})") from None


def shown(path: Path) -> str:
    """A path as reports give it: relative to the working directory, if it is inside."""
    here = os.getcwd().rstrip(os.sep) + os.sep
    return str(path).removeprefix(here).replace(os.sep, "/")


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
