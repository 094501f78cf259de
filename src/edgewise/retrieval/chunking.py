"""Cuts a file into chunks of whole lines: between definitions if it can, else between statements or paragraphs."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from edgewise.retrieval.syntax import MAX_DEPTH, Outline, Symbol, outline

MAX_CHARS = 1500  # Within the 512 tokens that small embedding models read.
MIN_CHARS = 300  # A shorter piece joins a neighbour.

_NO_SEAM = MAX_DEPTH + 1
_HEADING = re.compile(r"#{1,6} +(\S.*)")
_UNDERLINE = re.compile(r"([=~^-])\1{2,}\s*")

Span = tuple[int, int]  # Lines counted from 0, without the last.


@dataclass(frozen=True)
class Chunk:
    """Lines `start_line` to `end_line` of a file. `symbols` are the definitions that start in it or enclose it."""

    path: str
    start_line: int
    end_line: int
    text: str
    symbols: tuple[str, ...] = ()


def chunk_file(path: str, text: str) -> list[Chunk]:
    lines = text.split("\n")
    shape = outline(path, text) or _text_outline(path, lines)
    starts = [symbol.start_line for symbol in shape.symbols]
    owners: dict[int, str] = {}
    for symbol in shape.symbols:  # Inner ones come later, and win.
        owners.update(dict.fromkeys(range(symbol.start_line - 1, symbol.end_line), symbol.name))

    chunks = []
    for start, end in _Cutter(lines, shape.seams, starts).cut(0, len(lines)):
        if not (filled := [n for n in range(start, end) if lines[n].strip()]):
            continue
        start, end = filled[0], filled[-1] + 1
        inside = shape.symbols[bisect_left(starts, start + 1) : bisect_left(starts, end + 1)]
        names = [owners[start]] if start in owners else []
        names = list(dict.fromkeys(names + [symbol.name for symbol in inside]))[:20]
        body = "\n".join(lines[start:end])
        # Only a single line can be too long by now. Its pieces share its number.
        pieces = (body[at : at + MAX_CHARS] for at in range(0, len(body), MAX_CHARS))
        chunks += [Chunk(path, start + 1, end, piece, tuple(names)) for piece in pieces]
    return chunks


class _Cutter:
    def __init__(self, lines: list[str], seams: dict[int, int], definitions: list[int]) -> None:
        self._offsets = [0, *accumulate(len(line) + 1 for line in lines)]
        self._seams = seams
        self._definitions = definitions

    def cut(self, start: int, end: int, whole_file: bool = True) -> list[Span]:
        if end - start == 1 or (self._size((start, end)) <= MAX_CHARS and not whole_file):
            return [(start, end)]
        depths = {line: self._seams.get(line, _NO_SEAM) for line in range(start + 1, end)}
        shallowest = min(depths.values())
        if shallowest > 0 and self._size((start, end)) <= MAX_CHARS:
            return [(start, end)]
        edges = [start, *(line for line, depth in depths.items() if depth == shallowest), end]
        return list(self._join([self.cut(a, b, whole_file=False) for a, b in pairwise(edges)]))

    def _join(self, parts: list[list[Span]]) -> Iterator[Span]:
        """Put neighbours together while they fit, but let a definition of some size have a chunk to itself."""
        held: Span | None = None
        closed = False
        for part in parts:
            apart = len(part) > 1 or (self._size(part[0]) >= MIN_CHARS and self._defines(part[0]))
            if held and self._size((held[0], part[0][1])) <= MAX_CHARS:
                starts_anew = closed or apart or (self._defines(part[0]) and self._size(held) >= 2 * MIN_CHARS)
                if not starts_anew or self._size(held) < MIN_CHARS / 3:
                    part, held = [(held[0], part[0][1]), *part[1:]], None
            if held:
                yield held
            yield from part[:-1]
            held, closed = part[-1], apart
        if held:
            yield held

    def _size(self, span: Span) -> int:
        return self._offsets[span[1]] - self._offsets[span[0]]

    def _defines(self, span: Span) -> bool:
        return bisect_left(self._definitions, span[0] + 1) < bisect_left(self._definitions, span[1] + 1)


def _text_outline(path: str, lines: list[str]) -> Outline:
    """Headings part a document best, then blank lines, the less indented the better."""
    seams = {
        n: 1 + min(len(line) - len(line.lstrip()), MAX_DEPTH - 1)
        for n, line in enumerate(lines)
        if n and line.strip() and not lines[n - 1].strip()
    }
    headings = dict(_headings(lines)) if path.lower().endswith((".md", ".mdx", ".rst")) else {}
    sections = pairwise([*headings, len(lines)])
    found = [Symbol(headings[start][:100], "section", start + 1, end) for start, end in sections]
    return Outline(found, seams | dict.fromkeys(headings, 0))


def _headings(lines: list[str]) -> Iterator[tuple[int, str]]:
    fenced = False
    for n, (line, below) in enumerate(pairwise([*lines, ""])):
        if line.lstrip().startswith("```"):
            fenced = not fenced
        elif not fenced and (heading := _HEADING.match(line)):
            yield n, heading[1]
        elif not fenced and line[:1].isalnum() and _UNDERLINE.fullmatch(below):
            yield n, line
