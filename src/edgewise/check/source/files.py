"""Read and parse one file."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from msgspec import Struct

from edgewise.check.source import syntax
from edgewise.check.tables import sdks

MAX_BYTES = 8_000_000
PROMPT_SUFFIXES = (".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl")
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
