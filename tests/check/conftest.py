import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import edgewise as ew
from edgewise.check import Function, Report, check

PRELUDE = """\
from typing import Annotated, Literal
from pydantic import BaseModel, Field
import edgewise as ew
"""


class Project:
    """A folder of source files, which is also the working directory."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def write(self, source: str, name: str = "app.py") -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(source), "utf-8")
        return path

    def check(self, source: str, **options) -> Report:
        """Check edgewise code, whose usual imports are put in front of it."""
        return check(self.write(PRELUDE + dedent(source)), **{"price": ew.Price(3, 15), **options})

    def function(self, source: str, name: str = "main", **options) -> Function:
        return {each.name: each for each in self.check(source, **options).functions}[name]

    def findings(self, source: str) -> list[tuple[str, str]]:
        """Each finding's code, and the line of source that it names."""
        return [(each.code, self.line(each)) for each in self.check(source).findings]

    def line(self, place) -> str:
        return (self.root / place.file).read_text("utf-8").splitlines()[place.line - 1].strip()

    def cli(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "edgewise", "check", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=self.root, timeout=100)


@pytest.fixture
def project(tmp_path, monkeypatch) -> Project:
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EDGEWISE_MODEL", raising=False)
    return Project(tmp_path)
