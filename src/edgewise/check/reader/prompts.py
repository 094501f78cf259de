"""Keep the instructions that each agent is given, and the names of its tools."""

from __future__ import annotations

from msgspec import Struct

from edgewise.check.reader import calls
from edgewise.check.reader.frame import Frame
from edgewise.check.reader.values import ANY, Obj, Text, Value, join_texts
from edgewise.check.source.files import Site


class Prompt(Struct, eq=False):
    texts: tuple[Text, ...]
    tools: list[str]


def keep(f: Frame, site: Site, values: list[Value], tools: list[Value]) -> None:
    if texts := _prose(values):
        prompt = Prompt(texts, [name for tool in tools if (name := _tool_name(tool))])
        known = f.program.prompts.setdefault(site, prompt)
        known.texts = join_texts(known.texts, texts)


def _prose(values: list[Value], depth: int = 0) -> tuple[Text, ...]:
    """The text in these values that a model is given as instructions."""
    texts: tuple[Text, ...] = ()
    for value in values:
        texts = join_texts(texts, value.texts)
        for obj in value.objects if depth < 3 else ():
            if obj.kind == "list":
                texts = join_texts(texts, _prose([obj.items], depth + 1))
            elif obj.fields.get("role", ANY).string in ("system", "developer"):
                texts = join_texts(texts, _prose([obj.fields.get("content", ANY)], depth + 1))
    return texts


def _tool_name(tool: Value) -> str | None:
    for ref in tool.refs:
        if not isinstance(ref, Obj):
            return calls.title(ref).rpartition(".")[2]
        if ref.kind == "dict":
            return (
                _tool_name(ref.fields["function"]) if "function" in ref.fields else ref.fields.get("name", ANY).string
            )
    return None
