"""A text file's lines, in whatever encoding it was saved."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import chardet

from edgewise.types.errors import UsageError

SAMPLE = 65_536  # bytes
ERA = chardet.EncodingEra.MODERN_WEB  # among DOS's and the old Mac's too, it garbles a short Windows file
COMMONEST = "Windows-1252"
RIVAL = 0.6  # of the best guess's confidence
FAINT = 0.05  # a confidence that says nothing


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.name = path, str(path)
        self.encoding = encoding or _encoding_of(path)

    def lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file
        except (UnicodeError, LookupError) as error:
            raise UsageError(
                f"Cannot read {self.name} as {self.encoding}: {error}. Save it as UTF-8, or give --encoding."
            ) from None


def _encoding_of(path: Path) -> str:
    """A few accents fit many code pages, so a weak guess that is not the commonest page must clearly beat it."""
    sample = _sample(path)
    best, *others = chardet.detect_all(sample, ignore_threshold=True, encoding_era=ERA, prefer_superset=True)
    if (encoding := best["encoding"]) is None:
        raise UsageError(f"{path} is not a text file. Save it as CSV, JSON Lines or xlsx, under that suffix.")
    if best["confidence"] > chardet.MINIMUM_THRESHOLD:
        return encoding
    western = sample.decode(COMMONEST, "replace")
    rivals = [each["encoding"] or encoding for each in others if each["confidence"] >= RIVAL * best["confidence"]]
    is_close = any(sample.decode(rival, "replace") == western for rival in rivals)
    is_faint = best["confidence"] < FAINT or sum(byte > 127 for byte in sample) < 2
    if (is_close or is_faint) and sample.decode(encoding, "replace") != western:
        raise UsageError(
            f"{path} is not UTF-8, and its text leaves the encoding in doubt. Save it as UTF-8, or give --encoding: "
            f"it may be {encoding}, or {COMMONEST} for Western Europe and the Americas."
        )
    return encoding


def _sample(path: Path) -> bytes:
    """The first line, and those that are not ASCII. Among many that are, a row of Russian passes for accents."""
    with path.open("rb") as file:
        first = file.readline(SAMPLE)
        is_wide = b"\0" in first + file.read(1)  # UTF-16, which cannot be cut at a newline's byte
        file.seek(0)
        if is_wide:
            return file.read(SAMPLE)
        telling = b"".join(islice((line for line in file if not line.isascii()), 500))
    return first + telling if telling and first.isascii() else telling
