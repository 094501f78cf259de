"""Patterns that describe how a value is spelt, and keep none of its letters or digits."""

import re
from functools import lru_cache

MAX_LENGTH = 80
_CLASSES = {"upper": "[A-Z]", "lower": "[a-z]", "digit": r"\d", "letter": r"[^\W\d_]"}
_RUNS = re.compile(r"(?P<upper>[A-Z]+)|(?P<lower>[a-z]+)|(?P<digit>[0-9]+)|(?P<letter>[^\W\d_]+)|.", re.DOTALL)
_PARTS = re.compile(r"([A-Za-z0-9]+)|.", re.DOTALL)
_EMAIL = r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"


@lru_cache(maxsize=4096)
def shapes_of(value: str) -> tuple[str, ...]:
    """From the narrowest to the widest. "ab_12" gives [a-z]+_\\d{2}, [a-z]+_\\d+, [a-z0-9]{2}_[a-z0-9]{2}, ..."""
    if not 0 < len(value) <= MAX_LENGTH or value.count(" ") > 3:
        return ()
    runs = [(_CLASSES.get(run.lastgroup or ""), run[0]) for run in _RUNS.finditer(value)]
    found = [
        "".join(_times(kind, text, not text.islower()) if kind else _escaped(text) for kind, text in runs),
        "".join(f"{kind}+" if kind else _escaped(text) for kind, text in runs),
    ]
    if value.isascii() and not value.isdigit():
        letters = "A-Z" * any(map(str.isupper, value)) + "a-z" * any(map(str.islower, value))
        if any(map(str.isdigit, value)) or value.isupper():
            parts = _PARTS.finditer(value)
            found.append("".join(_times(f"[{letters}0-9]", p[0], True) if p[1] else _escaped(p[0]) for p in parts))
    if re.fullmatch(_EMAIL, value):
        found.insert(0, _EMAIL)
    if re.fullmatch(r"[a-z][a-z0-9]*(?:[-_.][a-z0-9]+)*", value):
        found.append(r"[a-z][a-z0-9]*(?:[-_.][a-z0-9]+)*")
    return tuple(dict.fromkeys(found))


def _times(kind: str, text: str, exact: bool) -> str:
    return f"{kind}+" if not exact else kind if len(text) == 1 else f"{kind}{{{len(text)}}}"


def _escaped(character: str) -> str:
    return character if character in "-_#@/: " else re.escape(character)
