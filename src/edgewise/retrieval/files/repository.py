"""The one place that decides which files of a repository may be read, and reads them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from edgewise.retrieval.files import secrets
from edgewise.retrieval.files.encoding import UTF16, text_of
from edgewise.retrieval.files.ignore import IgnoreRules
from edgewise.types.errors import UsageError

MAX_FILE_BYTES = 1_000_000
MAX_FILES = 100_000

_TOOL_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".edgewise", "node_modules", "__pycache__", ".tox", ".yarn"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"}
)
_GENERATED = re.compile(r".*(\.(lock|map|svg|snap|pdf|min\.js|min\.css)|-lock\.(json|yaml))|go\.sum|\.git")
_MINIFIABLE = (".js", ".mjs", ".cjs", ".css", ".json", ".html")


class Skipped(UsageError):
    """A file is left out. `reason` says why in a word or two."""

    reason: str


class Repository:
    """A folder of source code, less what is ignored, secret, binary, generated, huge or a link.

    Paths are relative to `root`, with forward slashes on every system.
    """

    def __init__(
        self, root: str | os.PathLike[str], *, max_file_bytes: int = MAX_FILE_BYTES, max_files: int = MAX_FILES
    ) -> None:
        if not os.path.isdir(root):
            raise UsageError(f"{os.fspath(root)!r} is not a folder. Give the path of a repository on this machine.")
        self.root = Path(root).resolve()
        self.max_file_bytes = max_file_bytes
        self.max_files = max_files

    def paths(self, skipped: dict[str, str] | None = None, folders: list[str] | None = None) -> list[str]:
        """The files that their name and size allow.

        `skipped` collects the others, each with its reason, and `folders` the folders that were listed.
        """
        skipped, folders = {} if skipped is None else skipped, [] if folders is None else folders
        found: list[str] = []
        pending = [("", IgnoreRules.above(self.root))]
        while pending:
            folder, inherited = pending.pop()
            folders.append(folder)
            try:
                rules = inherited.reading(self.root / folder / ".gitignore")
                entries = list(self._entries(folder, rules))
            except OSError as error:
                if not folder:
                    raise UsageError(f"Cannot list the repository {self.root}: {error}") from error
                skipped[folder.rstrip("/")] = "unreadable"
                continue
            for entry, reason in entries:
                if reason:
                    skipped[folder + entry.name] = reason
                elif entry.is_dir():
                    pending.append((f"{folder}{entry.name}/", rules.inside(entry.name)))
                else:
                    found.append(folder + entry.name)
            if len(found) > self.max_files:
                raise UsageError(
                    f"{self.root} has more than {self.max_files:,} files. Name a smaller folder, add to its "
                    ".gitignore, or pass Repository(root, max_files=...)."
                )
        return sorted(found)

    def read(self, path: str) -> str:
        """The text of one file as the index sees it. Safe for a path from a model: only listed files can be read."""
        path = PurePosixPath(path).as_posix()
        folder, rules = "", IgnoreRules.above(self.root)
        for name in path.split("/"):
            try:
                rules = rules.reading(self.root / folder / ".gitignore")
                found = next(self._entries(folder, rules, only=name), None)
            except OSError:
                found = None
            if reason := found[1] if found else "not in the repository":
                raise _skip(path, reason)
            folder, rules = f"{folder}{name}/", rules.inside(name)
        return self.decode(path, self.load(path))

    def texts(self) -> Iterator[tuple[str, str]]:
        """The path and text of every file that can be read."""
        for path in self.paths():
            try:
                yield path, self.decode(path, self.load(path))
            except Skipped:
                continue

    def load(self, path: str) -> bytes:
        """The bytes of a file from `paths`. Any other path must go through `read`."""
        try:
            with open(os.path.join(self.root, path), "rb") as file:
                data = file.read(8000)
                if b"\0" in data and not data.startswith(UTF16):
                    raise _skip(path, "binary")
                return data + file.read()
        except OSError as error:
            raise _skip(path, "unreadable") from error

    @staticmethod
    def decode(path: str, data: bytes) -> str:
        text = text_of(data)
        if "\0" in text or text.count("\ufffd") > len(text) / 5:
            raise _skip(path, "binary")
        if path.endswith(_MINIFIABLE) and len(text) > 5000 + 500 * text.count("\n"):
            raise _skip(path, "generated")
        return secrets.redact(path, text)

    def _entries(
        self, folder: str, rules: IgnoreRules, only: str | None = None
    ) -> Iterator[tuple[os.DirEntry[str], str | None]]:
        with os.scandir(place := self.root / folder) as entries:
            parent = place.name.lower()
            for entry in entries:
                if only in (None, entry.name):
                    yield entry, self._objection(entry, parent, rules)

    def _objection(self, entry: os.DirEntry[str], parent: str, rules: IgnoreRules) -> str | None:
        name = entry.name
        # A link that stays inside points at a file that is listed under its own name, or is left out for a reason.
        if entry.is_symlink() or (os.name == "nt" and Path(entry).resolve() != Path(entry)):
            return "link"
        if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
            return "unprintable name"
        if entry.is_dir():
            if name.lower() in secrets.SECRET_FOLDERS:
                return "secret"
            if name in _TOOL_FOLDERS or os.path.exists(os.path.join(entry, "pyvenv.cfg")):
                return "generated"
            return "ignored" if rules.ignores(name, folder=True) else None
        if secrets.holds_secrets(name, parent):
            return "secret"
        if rules.ignores(name, folder=False):
            return "ignored"
        if _GENERATED.fullmatch(name):
            return "generated"
        try:
            size = entry.stat().st_size
        except OSError:  # Deleted since the folder was listed.
            return "unreadable"
        return "unreadable" if not entry.is_file() else "too large" if size > self.max_file_bytes else None


def _skip(path: str, reason: str) -> Skipped:
    return Skipped(f"Cannot read {path!r}: {reason}. Only the repository's listed files can be read.", reason=reason)
