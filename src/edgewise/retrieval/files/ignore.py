"""Git's ignore rules, read from the files themselves so that neither git nor a checkout is needed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from edgewise.retrieval.files.encoding import text_of


@dataclass(frozen=True)
class _Rule:
    matches: Callable[[str], object]
    ignore: bool
    folders_only: bool


@dataclass(frozen=True)
class IgnoreRules:
    """The rules in force in one folder, innermost first. Each comes with that folder's path from its own."""

    layers: tuple[tuple[list[_Rule], str], ...] = ()

    @classmethod
    def above(cls, root: Path) -> "IgnoreRules":
        """The rules that `root` inherits from the checkout it is part of."""
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
        if top is None:
            return cls()
        rules, folder = cls().reading(top / ".git" / "info" / "exclude"), top
        for name in root.relative_to(top).parts:
            rules = rules.reading(folder / ".gitignore")
            if rules.ignores(name, folder=True):
                return cls()  # The caller asked for this folder by name, so it stands on its own.
            rules, folder = rules.inside(name), folder / name
        return rules

    def reading(self, file: Path) -> "IgnoreRules":
        """These rules, overridden by those in `file` if there is one. Like git, this follows no link."""
        if not file.is_file() or file.is_symlink():
            return self
        return IgnoreRules(((list(_parse(text_of(file.read_bytes()))), ""), *self.layers))

    def inside(self, folder: str) -> "IgnoreRules":
        return IgnoreRules(tuple((rules, f"{prefix}{folder}/") for rules, prefix in self.layers))

    def ignores(self, name: str, *, folder: bool) -> bool:
        """Whether an entry of this folder is ignored. The last rule that matches it decides."""
        for rules, prefix in self.layers:
            path = prefix + name
            for rule in reversed(rules):
                if (folder or not rule.folders_only) and rule.matches(path):
                    return rule.ignore
        return False


def _parse(text: str) -> Iterator[_Rule]:
    for line in text.split("\n"):
        folders_only = line.rstrip().endswith("/")
        try:
            pattern = GitIgnoreSpecPattern(line.rstrip().removesuffix("/") if folders_only else line)
        except (ValueError, re.error):  # Git passes over a malformed pattern.
            continue
        if (regex := pattern.regex) is not None:
            # Where a pattern has a group, that lets it match whatever lies under a match, and `!*/` would bring back
            # every file. Git tests each entry alone, and never enters an ignored folder.
            yield _Rule(regex.fullmatch if regex.groups else regex.search, bool(pattern.include), folders_only)
