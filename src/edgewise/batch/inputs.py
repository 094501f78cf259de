"""Fills a flow's parameters from a row's cells."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import json

from edgewise.batch.cells import Row, as_text, find_column, require_column
from edgewise.runtime.function import Function
from edgewise.runtime.typed.shapes import shape_of
from edgewise.types.errors import InvalidArguments, UsageError

_encode = json.Encoder(enc_hook=str, order="sorted").encode


class Inputs:
    """`indexes` has the column of each parameter. One with a default need not have any."""

    def __init__(self, flow: Function[..., Any], columns: Sequence[str], names: Mapping[str, str], where: str) -> None:
        self._signature = signature = flow.signature
        if unknown := names.keys() - set(signature.names):
            raise UsageError(f"{flow.name} has no parameter {unknown.pop()!r}. It has: {', '.join(signature.names)}.")
        self._required = signature.schema.get("required", ())
        self.indexes: dict[str, int] = {}
        for name in signature.names:
            column = names.get(name, name)
            if name in self._required or name in names or find_column(columns, column, where) is not None:
                purpose, advice = f"for the parameter of {flow.name}", f"Name one with --column {name}=COLUMN."
                self.indexes[name] = require_column(columns, column, where, purpose, advice)
        if not self.indexes:
            raise UsageError(f"{flow.name} takes no column of {where}, so every row would be the same call.")
        self._shapes = {name: shape_of(signature.hints.get(name, Any), name) for name in self.indexes}

    def cells(self, row: Row) -> list[Any]:
        return [row.cells[index] for index in self.indexes.values()]

    def pack(self, row: Row) -> bytes:
        return _encode(
            [cell if isinstance(cell, int | float | dict | list) else as_text(cell) for cell in self.cells(row)]
        )

    def identity(self, packed: bytes) -> str:
        """The same for the same input in any format."""
        texts = zip(self.indexes, map(as_text, json.decode(packed)), strict=True)
        return _encode({name: text for name, text in texts if text.strip()}).decode()

    def arguments(self, packed: bytes) -> dict[str, Any]:
        """Raises `InvalidArguments`."""
        values, empty = {}, True
        for name, cell in zip(self.indexes, json.decode(packed), strict=True):
            if as_text(cell).strip():
                values[name], empty = self._read(name, cell), False
            elif name in self._required:
                values[name] = None if self._takes(name, None) else ""
        if empty:
            raise InvalidArguments(f"The row has no input: {', '.join(self.indexes)} is empty.", fields={})
        return self._signature.parse(_encode(values))

    def _read(self, name: str, cell: Any) -> Any:
        if not isinstance(cell, str) and self._takes(name, cell):
            return cell
        return self._signature.read(name, as_text(cell))

    def _takes(self, name: str, value: Any) -> bool:
        with suppress(ValueError):
            self._shapes[name].parse(_encode(value))
            return True
        return False
