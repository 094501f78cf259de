"""The job of code_qa.py as an open loop, for comparison: the model picks every step.

    edgewise run examples/code_qa_open_loop.py:answer ~/src/shop "Where are refunds rounded?"

No tool takes the repository as an argument, and each reads through `Repository`, so the model cannot leave it.
"""

import re
from collections.abc import Iterable
from itertools import islice

from code_qa import Citation, Question, Repo, excerpts, index_of, span
from pydantic import BaseModel

import edgewise as ew
from edgewise.retrieval import Repository, symbols

MAX_ROWS = 50


class Answer(BaseModel):
    answer: str
    citations: list[Citation]


def repository() -> Repository:
    return Repository(ew.context().deps)


def read(path: str) -> str:
    try:
        return repository().read(path)
    except ew.UsageError as error:
        raise ew.ToolError(str(error)) from None


def listing(rows: Iterable[str]) -> str:
    shown = [row[:200] for row in islice(rows, MAX_ROWS + 1)]
    if len(shown) > MAX_ROWS:
        shown[-1] = "(there is more)"
    return "\n".join(shown) or "Nothing found."


def matching(pattern: str) -> str:
    wanted = re.compile(pattern)
    lines = ((path, n, line) for path, text in repository().texts() for n, line in enumerate(text.split("\n"), 1))
    return listing(f"{path}:{n}: {line.strip()}" for path, n, line in lines if wanted.search(line))


@ew.tool(effect="read")
def list_files(folder: str = "") -> str:
    """List the files and folders in one folder. Leave it empty for the top."""
    prefix = "".join(f"{part}/" for part in folder.split("/") if part not in ("", "."))
    inside = (path.removeprefix(prefix).partition("/") for path in repository().paths() if path.startswith(prefix))
    return listing(dict.fromkeys(prefix + name + slash for name, slash, _ in inside))


@ew.tool(effect="read")
def read_file(path: str, start_line: int = 1) -> str:
    """Read up to 50 numbered lines of a file."""
    return listing(f"{n} {line}" for n, line in enumerate(read(path).split("\n"), 1) if n >= start_line)


@ew.tool(effect="read")
def grep(text: str) -> str:
    """Find the lines that contain this literal text, in any case."""
    return matching(f"(?i){re.escape(text)}")


@ew.tool(effect="read", timeout=None)
async def search_code(query: Question) -> str:
    """Find code by meaning and keywords."""
    return excerpts((await index_of(ew.context().deps).search(query)).hits, query) or "Nothing found."


@ew.tool(effect="read")
def list_symbols(path: str) -> str:
    """List the classes, functions and types that a file defines."""
    return listing(f"{each.start_line}-{each.end_line}: {each.kind} {each.name}" for each in symbols(path, read(path)))


@ew.tool(effect="read")
def find_definition(name: str) -> str:
    """Find where a class, function or type is defined."""
    return listing(
        f"{path}:{symbol.start_line}-{symbol.end_line}: {symbol.kind} {symbol.name}"
        for path, text in repository().texts()
        if name.rpartition(".")[2] in text
        for symbol in symbols(path, text)
        if f".{symbol.name}".endswith(f".{name}")
    )


@ew.tool(effect="read")
def find_references(name: str) -> str:
    """Find the lines that use an identifier."""
    return matching(rf"(?<!\w){re.escape(name)}(?!\w)")


def missing_lines(given: Answer) -> str | None:
    for cited in given.citations:
        try:
            length = len(read(cited.path).removesuffix("\n").split("\n"))
        except ew.ToolError as error:
            return str(error)
        if not 1 <= cited.start_line <= cited.end_line <= length:
            return f"{span(cited)} does not exist: the file has {length} lines."
    return None


assistant = ew.Agent(
    name="assistant",
    instructions="Answer the question about this code repository. Explore it with the tools, and cite your sources.",
    tools=[list_files, read_file, grep, search_code, list_symbols, find_definition, find_references],
    output=Answer,
    check=missing_lines,
    limits=ew.Limits(turns=15, input_tokens=24_000, output_tokens=800),
)


@ew.flow
async def answer(repo: Repo, question: Question) -> Answer:
    """Answer a question about a repository by exploring it."""
    return await assistant.using(deps=lambda: repo)(question)
