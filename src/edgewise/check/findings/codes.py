"""Each kind of finding, with its severity, its fix and the way to silence it."""

import re
from pathlib import Path
from typing import Literal

from edgewise.check.results import Finding
from edgewise.check.source.files import Site, Unreadable, shown

Severity = Literal["error", "warning"]
CODES: dict[str, tuple[Severity, str]] = {
    "uncapped-loop": (
        "error",
        "Give it a cap, as in `for _ in range(8):`, and decide what the caller gets at the cap.",
    ),
    "uncapped-fan-out": ("error", "Cap the list: ew.map(..., max_items=N), Field(max_length=N) or items[:N]."),
    "unguarded-write": ("error", "Give the tool approval= or allow=, or give the agent a rule on it from ew.rules."),
    "breaks-replay": ("error", "Move it into a function marked @ew.tool, or use ew.now(), ew.random() or ew.sleep()."),
    "missing-await": ("error", "Put `await` before the call. A tool that is a plain `def` needs it too."),
    "unreadable": ("error", "Mend the file, or leave it out of the paths."),
    "lock": ("error", "Undo the change or, if it is meant, run `edgewise check --write-lock` and commit edges.lock."),
    "no-output-cap": ("warning", "Pass the SDK's output cap, such as max_tokens=."),
    "undeclared-effect": ("warning", 'Mark it @ew.tool(effect="read"), "idempotent" or "write".'),
    "prompt-flowchart": ("warning", "Move this step into the flow's code, or enforce it with ew.rules.require."),
    "unresolved-call": (
        "warning",
        "Annotate the object with its class, or put the call in a function marked @ew.tool.",
    ),
}
_SILENCE = re.compile(r"#.*\bedgewise: *ignore(?:\[([^\]]*)\])?")


def is_silenced(site: Site, code: str) -> bool:
    """By `# edgewise: ignore[code]` on the line, or on the comments and decorators directly above it."""
    line = site.line
    while line == site.line or Site(site.source, line).text.startswith(("#", "@")):
        found = _SILENCE.search(Site(site.source, line).text)
        if found and (found[1] is None or code in map(str.strip, found[1].split(","))):
            return True
        line -= 1
    return False


def finding(code: str, file: str, line: int, message: str, fix: str = "", severity: Severity | None = None) -> Finding:
    return Finding(code, file, line, message, fix or CODES[code][1], severity or CODES[code][0])


def unreadable(path: Path, error: Unreadable) -> Finding:
    return finding("unreadable", shown(path), error.line, f"The file was not checked: {error}.")
