"""Rows and their cells, whatever file or table they come from."""

import base64
import datetime
import hashlib
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, json

from edgewise.types.errors import UsageError

NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # Excel in Japanese reads the wide forms too
_NUMBER = re.compile(r"\s*[+-][\d.,]*\d([eE][+-]?\d+)?%?\s*")


class Row(Struct):
    """`place` is its line or row number. `cells` has a value for each column."""

    place: int
    cells: list[Any]


def as_text(value: Any) -> str:
    """A cell as a CSV file would hold it, so that every format gives a flow the same input."""
    match value:
        case str():
            return value.replace("\r\n", "\n").replace("\r", "\n") if "\r" in value else value
        case None:
            return ""
        case float() if value.is_integer() and abs(value) < 1e15:
            return str(int(value))
        case bool() | dict() | list():
            return json.encode(value).decode()
        case datetime.datetime() if value.time() == datetime.time() and not value.tzinfo:
            return value.date().isoformat()  # a workbook has no plain dates
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)


def defuse(text: str) -> str:
    """Text that a spreadsheet will not run as a formula when it opens a CSV file."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def fingerprint(*values: Any) -> str:
    """The same for cells before and after any of the formats has stored them."""
    return digest("\0".join(NOT_XML.sub("\ufffd", defuse(as_text(value))).strip() for value in values))


def plain(name: Any) -> str:
    """A column's name without its case, and with its spaces and hyphens as underscores."""
    return re.sub(r"[\s_-]+", "_", as_text(name).strip().casefold())


def find_column(columns: Sequence[str], name: str, where: str) -> int | None:
    found = [index for index, column in enumerate(columns) if plain(column) == plain(name)]
    if len(found) > 1:
        names = " and ".join(repr(columns[index]) for index in found)
        raise UsageError(f"{where} has the columns {names}, so {name!r} is ambiguous. Rename one.")
    return found[0] if found else None


def require_column(columns: Sequence[str], name: str, where: str, purpose: str, advice: str = "") -> int:
    if (index := find_column(columns, name, where)) is None:
        listed = ", ".join(filter(None, columns))[:500]
        raise UsageError(f"{where} has no column {name!r} {purpose}. Its columns are: {listed}. {advice}".strip())
    return index
