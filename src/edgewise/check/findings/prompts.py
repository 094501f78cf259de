"""Findings for the prompts that agents are given, in the source or in files."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from edgewise.check.findings.codes import finding, is_silenced, unreadable
from edgewise.check.findings.flowchart import Sentence, flowchart
from edgewise.check.reader.prompts import Prompt
from edgewise.check.reader.values import Text
from edgewise.check.results import Finding
from edgewise.check.source.files import Site, Unreadable, read_prompt, shown
from edgewise.check.source.finder import upward

CODE = "prompt-flowchart"
Placed = tuple[str, int, Sentence]


def of_agent(site: Site, prompt: Prompt) -> list[Finding]:
    if is_silenced(site, CODE):
        return []
    found: list[Placed] = []
    for text in prompt.texts:
        if is_silenced(text.site, CODE):
            continue
        if not text.is_file:
            found += _placed(text.site.source.shown, text.text, prompt.tools, partial(_line_in_source, text))
        elif path := _locate(text):
            try:
                found += _in_file(path, prompt.tools)
            except Unreadable as error:
                return [unreadable(path, error)]
    return _findings(list(dict.fromkeys(found)), f"the prompt of the agent at {site.source.shown}:{site.line}")


def of_file(path: Path) -> list[Finding]:
    """A prompt file that was named on its own."""
    try:
        return _findings(list(_in_file(path, ())), "this prompt")
    except Unreadable as error:
        return [unreadable(path, error)]


def _in_file(path: Path, tools: Sequence[str]) -> Iterator[Placed]:
    text = read_prompt(path)
    line, counted = 1, 0
    for sentence in flowchart(text, tools):
        line, counted = line + text.count("\n", counted, sentence.offset), sentence.offset
        yield shown(path), line, sentence


def _placed(file: str, text: str, tools: Sequence[str], line_of: Callable[[Sentence], int]) -> Iterator[Placed]:
    return ((file, line_of(sentence), sentence) for sentence in flowchart(text, tools))


def _line_in_source(text: Text, sentence: Sentence) -> int:
    """A literal's line breaks are not the file's, so this looks for the sentence's first words."""
    first = text.site.line
    lines = text.site.source.lines[first - 1 : first + text.text.count("\n") + len(text.text) // 20]
    for length in (40, 20, 10):
        for number, line in enumerate(lines, first):
            if sentence.text[:length] in line:
                return number
    return first


def _locate(text: Text) -> Path | None:
    """The source may give only the end of the path, as in `HERE / "prompts" / "support.md"`."""
    folder = text.site.source.path.parent
    candidates = [root / text.text for root in (*list(upward(folder))[:4], Path.cwd())]
    if not Path(text.text).is_absolute():
        candidates += [child / text.text for root in (folder, folder.parent) for child in root.glob("*[!.]/")]
    return next((path for path in candidates if path.is_file()), None)


def _findings(found: list[Placed], where: str) -> list[Finding]:
    return [
        finding(
            CODE,
            file,
            line,
            f'Control flow in {where} ({number} of {len(found)}): "{sentence.text}"',
            f"Enforce it: rules=[{sentence.rule}]" if sentence.rule else "",
        )
        for number, (file, line, sentence) in enumerate(found, 1)
    ]
