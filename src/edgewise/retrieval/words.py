"""Turns code and questions into the same words: `parseHTTPHeaders` and "parsing HTTP headers" agree."""

import re
from functools import lru_cache
from itertools import pairwise

from py_rust_stemmers import SnowballStemmer  # type: ignore[import-untyped]

MAX_WORD = 60  # Longer runs are hashes and encoded data.

_IDENTIFIER = re.compile(r"\w+")
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NOISE = re.compile(rf"[A-Za-z0-9]{{{MAX_WORD},}}|[-=~*#_]{{4,}}|[\x00\ud800-\udfff]")
_BRITISH = re.compile(r"(?<=\w{3}[lmnrt])is(?=(?:e[drs]?|ing|ations?)$)")
_NAMES = r"(?:python\d?|typescript|javascript|java|rust|golang)"
_LANGUAGE = re.compile(rf"\b(?:in|using|with) {_NAMES}\b|^{_NAMES}\b|\b{_NAMES}\??$", re.IGNORECASE)
_SENTENCE = re.compile(r"^(?:wh(?:at|ere|ich|y|en|o)|how(?! to))\b|\?", re.IGNORECASE)
_CJK = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_STEMMER = SnowballStemmer("english")
_STOP = frozenset(
    re.findall(
        r"\w+",
        """a about an and are as at be been being but by can could did do does for from had has have how i if in into is
        it its me my of on or our s self should so t than that the their them then there these they this those to
        us was we were what when where whether which who why will with would you your""",
    )
)
# Code abbreviates what people spell out.
_SPELLED_OUT = dict(
    re.findall(
        r"(\w+)=(\w+)",
        """addr=address app=application arg=argument args=argument arr=array attr=attribute attrs=attribute
        auth=authentication avg=average bool=boolean buf=buffer calc=calculate cb=callback cfg=configuration
        char=character chars=character cmd=command col=column cols=column colour=color colours=color conf=configuration
        config=configuration conn=connection ctx=context db=database del=delete dep=dependency deps=dependency
        dest=destination df=dataframe dict=dictionary dicts=dictionary diff=difference dir=directory dirs=directory
        elem=element env=environment err=error exc=exception exec=execute expr=expression fmt=format fn=function
        func=function idx=index img=image info=information init=initialize int=integer ints=integer len=length
        lib=library max=maximum min=minimum msg=message np=numpy num=number obj=object opt=option opts=option
        param=parameter params=parameter pkg=package pos=position prev=previous prop=property props=property
        ref=reference req=request resp=response src=source str=string temp=temporary tmp=temporary val=value
        var=variable vars=variable ws=websocket""",
    )
)
# Words that make a sentence a question about code, and say nothing of which code.
_ASKING = re.compile(
    r"\b(?:implement(?:s|ed|ation)?|defined|located|happens?|explain|codebase|repo|responsible|logic"
    r"|(?:the|this|which|what) (?:code|file|function|module|class|repository|library|project)(?= |\?|$))\b",
    re.IGNORECASE,
)


@lru_cache(maxsize=1 << 16)
def _parts(identifier: str) -> tuple[str, ...]:
    if identifier.isascii():
        parts = _PART.findall(identifier)
    elif _CJK.search(identifier):  # These scripts have no spaces, so pairs of characters stand in for words.
        parts = [a + b for a, b in pairwise(identifier.replace("_", ""))] or [identifier.strip("_")]
    else:
        parts = identifier.split("_")
    return tuple(part.lower() for part in parts if 0 < len(part) <= MAX_WORD)


@lru_cache(maxsize=1 << 16)
def _terms(identifier: str) -> tuple[str, ...]:
    parts = _parts(identifier)
    found = [_SPELLED_OUT.get(part, part) for part in parts if part not in _STOP]
    if len(parts) > 1 and len(identifier) <= MAX_WORD:
        found.append("".join(parts))
    return tuple(map(_stem, found))


def _stem(word: str) -> str:
    return str(_STEMMER.stem_word(_BRITISH.sub("iz", word)))


def terms(text: str) -> list[str]:
    """Stemmed search terms. A compound identifier gives its parts, and itself as one more term."""
    return [term for identifier in _IDENTIFIER.findall(text) for term in _terms(identifier)]


def question_terms(question: str) -> list[str]:
    """The distinct terms that say what a question is about."""
    return list(dict.fromkeys(terms(_ASKING.sub(" ", question)) or terms(question)))


def compounds(question: str) -> list[str]:
    """Terms for the identifiers that neighbouring words might spell: "rate limit" finds `rateLimit`."""
    words = [part for identifier in _IDENTIFIER.findall(question) for part in _parts(identifier) if part not in _STOP]
    return [_stem(a + b) for a, b in pairwise(words)]


def identifiers(text: str) -> set[str]:
    return set(_IDENTIFIER.findall(text))


def is_compound(identifier: str) -> bool:
    return len(_parts(identifier)) > 1


def prose(name: str) -> str:
    """A name or a path as plain words."""
    return " ".join(part for word in _IDENTIFIER.findall(name) for part in _parts(word) if not part.isdigit())


def phrasings(question: str) -> list[str]:
    """The texts whose mean vector stands for a question. Most questions have one."""
    # A language's name draws a question to code that names the language, so it counts for less.
    gist = spaced(_LANGUAGE.sub(" ", question))
    forms = [gist, spaced(question)]
    if len(question.split()) > 2 and not _SENTENCE.search(gist):  # A search phrase, such as "sort rows by date".
        forms.append("function to " + gist.removeprefix("how to "))
    return list(dict.fromkeys(filter(None, forms))) or ["?"]


def spaced(text: str) -> str:
    """Text for an embedding model. Many drop case before they look for words, and so cannot split `camelCase`."""
    return " ".join(_HUMP.sub(" ", _NOISE.sub(" ", text)).split())
