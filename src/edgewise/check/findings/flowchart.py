"""Find the sentences of a prompt that spell out control flow, which code could enforce and a model can only try."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgewise.check.tables.patterns import Pattern

MAX_SENTENCE = 600  # characters; a longer run of text is data
_TOOL = "\x00"  # stands for a tool's name while a sentence is matched
_BREAK = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*•#<]|\d+[.)]|[A-Z]))|(?<=[^\d\s][.!?])(?<!e\.g\.)(?<!i\.e\.)\s+(?=\S)")
_MARKUP = re.compile(r"</?\w+>|[`*\"]|(?<!\w)'|'(?!\w)|^\s*(?:[-•#]+|\d+[a-z]?[.)])\s*")
_NUMBERED = re.compile(r"\s*(?:\d+[.)]|step \d)", re.IGNORECASE)
_IDENTIFIER = r"(?<![{\w])[a-z][a-z0-9]*(?:_[a-z0-9]+)+\b|(?:(?<=call )|(?<=calling ))(?-i:[A-Z][a-z]+[A-Z]\w+)"
_VERBS = (
    "call|invoke|run|execute|search|query|fetch|retrieve|look(?:s|ed|ing)? up|check|obtain|ask|confirm|verify|validate"
    "|authenticate|read|transfer|hand(?:s|ed|ing)? ?off|delegate|route|escalate|collect|gather|send|submit|save|retry"
    "|book|cancel|update|delete|create|open|identify|locate|get|test|list|calling|using"
)
_ACT = rf"(?:{_TOOL}|\b(?:{_VERBS})\b|\buse\b[^.]{{0,40}}\btool\b)"
_CALL = (
    rf"(?:\b(?:call|invoke|use|run|execute)\b[^.,]{{0,30}}(?:{_TOOL}|\b(?:tool|function)\b)"
    r"|\b(?:transfer|hand ?off|delegate|route|escalate)\b[^.,]{0,40}\bto\b)"
)
_NUMBERS = {"once": 1, "one": 1, "twice": 2, "two": 2, "three": 3, "four": 4, "five": 5, "ten": 10}
_COUNT = (
    r"\b(?:at most|no more than|more than|up to|a maximum of|maximum|only(?: be \w+)?|exactly) "
    r"(?:(once|twice)\b|(\d+|one|two|three|four|five|ten) (?:\w+ )?(?:times?|calls?|searches|attempts|retries)\b)"
)


def _pattern(*options: str) -> Pattern:
    return Pattern("|".join(options), re.IGNORECASE)


_ORDER = _pattern(
    rf"{_ACT}.*\b(?:before|prior to|only after|only once|followed by)\b",
    rf"(?:^|[,:] )(?:only |always )?(?:before|prior to|after|once)\b.*{_ACT}",
    rf"{_CALL}.*\b(?:after|first|last|once|until)\b",
    r"\b(?:before|after) (?:each |every |any )?(?:calling|using|invoking|running|(?:\w+ )?calls?)\b",
    rf"\bonly {_CALL}.*\b(?:when|if)\b",
    rf"\b(?:first|start by|begin by|start with|begin with)\b,? (?:\w+ ){{0,3}}?(?:{_ACT}|(?:{_VERBS})\w*ing\b)",
    rf"(?:^|[,;] |\band )(?:then|next|finally|afterwards|lastly)\b,? (?:\w+ ){{0,3}}?{_ACT}",
    rf"{_ACT}.*(?:,|\band) then\b",
)
_BRANCH = _pattern(
    rf"(?:^|: )(?:if|when|whenever|otherwise|in case|for each)\b.{{0,160}}{_CALL}",
    rf"{_CALL}.*\b(?:only if|if and only|unless)\b",
)
_LOOP = _pattern(
    r"\b(?:repeat|keep \w+ing|continue|iterate|loop|retry)\b.*\buntil\b",
    rf"(?:{_ACT}|\btry\b)[^.,]{{0,40}}\bagain\b",
    r"\b(?:go back|go|move|follow|return|proceed|skip|repeat)(?: to)?(?: the)? (?:steps? \d|next step)",
)
_LIMIT = _pattern(r"\bonly be called once\b", rf"(?:{_ACT}|\btools?\b).*{_COUNT}", rf"{_COUNT}.*{_ACT}")
_ALWAYS = _pattern(rf"\b(?:always|must)\b (?:\w+ )?{_CALL}")
_STEP = _pattern(rf"^(?:step \d+\W*)?(?:\w+: )?(?:{_CALL}|{_ACT}.*{_TOOL})")
_JUDGMENT = _pattern(
    r"\b(?:think|consider|reflect|reason about|rule out|weigh|judge?ment)\b",
    r"\bif (?:you are )?(?:unsure|not sure|in doubt)\b",
    r"\b(?:as needed|if needed|if necessary|when appropriate|feel free|for example)\b",
    r"^(?:you (?:will|may) (?:be given|receive|see)|this|it|the (?:\w+ )?(?:tool|function) (?:returns|will))\b",
)
_ANSWERING = re.compile(r"\b(?:answer|respond|repl(?:y|ies)|finish|conclud|final)", re.IGNORECASE)


class Sentence(NamedTuple):
    offset: int  # in the prompt
    text: str
    rule: str | None  # the line of `ew.rules` that enforces it


def sentences(prompt: str) -> Iterator[tuple[int, str]]:
    start = 0
    for found in (*_BREAK.finditer(prompt), None):
        piece = prompt[start : found.start() if found else None]
        if piece.strip() and len(piece) <= MAX_SENTENCE:
            yield start + len(piece) - len(piece.lstrip()), " ".join(piece.split())
        start = found.end() if found else start


def flowchart(prompt: str, tools: Sequence[str] = ()) -> Iterator[Sentence]:
    """With no `tools`, any snake_case word after "call" or "use" is taken for one."""
    spelled = {form.lower(): tool for tool in tools for form in (tool, tool.replace("_", " ")) if form}
    lower = " ".join(_MARKUP.sub("", prompt).lower().split())
    # Compiling is dear, and prompts that name no tool can all share one pattern.
    mentioned = sorted((form for form in spelled if form in lower), key=len, reverse=True)
    known = "".join(rf"\b{re.escape(form)}\b|" for form in mentioned)
    names = re.compile(known + _IDENTIFIER, re.IGNORECASE)
    for offset, text in sentences(prompt):
        plain = _MARKUP.sub("", text)
        masked = names.sub(_TOOL, plain)
        if _is_flowchart(masked, bool(_NUMBERED.match(text))):
            found = [spelled.get(name.lower(), "" if tools else name) for name in names.findall(plain)]
            yield Sentence(offset, text, _rule(masked, found))


def _is_flowchart(text: str, numbered: bool) -> bool:
    if _JUDGMENT.search(text) and _TOOL not in text:
        return False
    return any(kind.search(text) for kind in (_ORDER, _BRANCH, _LOOP, _LIMIT, _ALWAYS)) or bool(
        numbered and _STEP.search(text)
    )


def _rule(text: str, found: list[str]) -> str | None:
    """`found` has a name for each placeholder in `text`, or "" for a word that is no tool of this agent's."""
    places = [(match.start(), name) for match, name in zip(re.finditer(_TOOL, text), found, strict=False) if name]
    tools = list(dict.fromkeys(name for _, name in places))
    lower = text.lower()
    if len(tools) == 1 and (count := re.search(_COUNT, lower)):
        word = count[1] or count[2]
        return f"ew.rules.at_most({tools[0]}, {_NUMBERS.get(word, word)})"
    conditional = re.match(r"if|when|unless|otherwise", lower)
    if (
        len(tools) == 2
        and not conditional
        and (word_at := re.search(r"\b(before|prior to|after|once|until|then|followed by)\b", lower))
    ):
        beyond = next((name for place, name in places if place > word_at.start()), None)
        if beyond:
            other = tools[tools[0] == beyond]
            forbids = word_at[1] in ("before", "prior to") and re.search(r"\b(?:never|not|don't)\b", lower)
            comes_first = word_at[1] in ("after", "once", "until") or forbids
            return f"ew.rules.after({other}, {beyond})" if comes_first else f"ew.rules.after({beyond}, {other})"
    required = re.search(r"\b(?:always|must|first|start|begin)\b", lower) or (
        "before" in lower and _ANSWERING.search(lower)
    )
    if len(tools) == 1 and required and not conditional and not re.search(r"\b(?:never|not|after|again|if)\b", lower):
        return f"ew.rules.must_call({tools[0]})" if not lower.startswith("before") or _ANSWERING.search(lower) else None
    return None
