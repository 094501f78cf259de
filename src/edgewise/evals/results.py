"""The results file: JSON Lines, one trial a line, appended as each ends. It serves to resume, and as a baseline."""

import os
import secrets
from pathlib import Path

from msgspec import Struct, field, json

from edgewise.evals.lines import BadLine, FilePath, describe, read_lines
from edgewise.evals.scoring.checks import Problem
from edgewise.types.errors import UsageError

FORMAT = 1
Key = tuple[str, str, int]


class _Row(Struct, tag_field="t", tag=str.lower, kw_only=True):
    pass


class Header(_Row):
    """`session` starts the id of each run, so that a trial cut short resumes from the journal."""

    format: int = FORMAT
    session: str = field(default_factory=lambda: secrets.token_hex(4))


class Spent(_Row):
    """Money that went on no trial that counts."""

    usd: float


class Trial(_Row, omit_defaults=True, kw_only=True):
    """One run of one build on one case. `passed` is None if nothing says whether it did; other Nones are unknowns."""

    build: str
    case: str
    trial: int
    passed: bool | None
    problems: tuple[Problem, ...] = ()
    answered: bool = True  # False if it failed, waited for a person, or declined
    answer: str = ""  # cut short
    tools: tuple[str, ...] = ()
    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    unforeseen: bool | None = None
    rules: dict[str, int] = {}  # each rule that was consulted, and how often it refused
    judged: bool = False
    judge_usd: float = 0
    models: tuple[str, ...] = ()
    prompt: str = ""  # a hash of the instructions, the tools and the output's schema
    commit: str = ""
    setup: str = ""  # a hash of the case and of the choice of model and judge
    run: str = ""

    @property
    def key(self) -> Key:
        return self.build, self.case, self.trial

    @property
    def tokens(self) -> int | None:
        return (
            None if self.input_tokens is None or self.output_tokens is None else self.input_tokens + self.output_tokens
        )

    @property
    def tool_calls(self) -> int:
        return len(self.tools)


_decode = json.Decoder(Header | Spent | Trial).decode


class Results:
    """The trials in a file, or without a `path` in memory. It is `old` if it was read from the file."""

    def __init__(self, path: FilePath | None = None) -> None:
        self.path = None if path is None else Path(path)
        self.header = Header()
        self.trials: dict[Key, Trial] = {}
        self.usd = 0.0
        self.old = self._torn = False

    @classmethod
    def read(cls, path: FilePath) -> "Results":
        results, bad = cls(path), list[BadLine]()
        rows = list(read_lines(path, lambda text, _: _decode(text) if text.endswith("\n") else _last(text), bad))
        if not rows or not isinstance(rows[0], Header):
            raise UsageError(f"{path} is not a results file. `edgewise eval --out FILE` writes one.")
        if bad:
            raise UsageError(describe(path, bad))
        if rows[0].format > FORMAT:
            raise UsageError(f"{path} was written by a newer edgewise. Upgrade to read it.")
        results.header, results._torn = rows[0], not Path(path).read_bytes().endswith(b"\n")
        results.old = True
        for row in rows:
            results._count(row)
        return results

    @classmethod
    def create(cls, path: FilePath) -> "Results":
        if os.path.lexists(path):
            raise UsageError(f"{path} exists. Resume it, delete it, or name another file.")
        return cls(path)

    def add(self, *rows: Trial | Spent) -> None:
        if self._torn:
            self._mend()
        self._write(b"".join(json.encode(row) + b"\n" for row in rows))
        for row in rows:
            self._count(row)

    def _count(self, row: object) -> None:
        if isinstance(row, Trial):
            self.trials[row.key] = row
            self.usd += (row.usd or 0) + row.judge_usd
        elif isinstance(row, Spent):
            self.usd += row.usd

    def _write(self, data: bytes) -> None:
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(data if file.tell() else json.encode(self.header) + b"\n" + data)
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None

    def _mend(self) -> None:
        """Finish or drop a last line that has no line end."""
        assert self.path
        whole, _, last = self.path.read_bytes().rpartition(b"\n")
        if _last(last):
            self._write(b"\n")
        else:
            os.truncate(self.path, len(whole) + 1)
        self._torn = False


def results_at(out: FilePath | None, resume: FilePath | None) -> Results:
    if out and resume and os.path.abspath(out) != os.path.abspath(resume):
        raise UsageError("Give a new results file or one to resume, not both.")
    return Results.read(resume) if resume else Results.create(out) if out else Results()


def _last(text: str | bytes) -> Header | Spent | Trial | None:
    """A crash can cut the last line short. Its trial is then taken from the journal."""
    try:
        row: Header | Spent | Trial = _decode(text)
    except ValueError:
        return None
    return row
