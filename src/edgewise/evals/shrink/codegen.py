"""Writes lookups as Python, and loads that Python.

Whatever comes from a trace (a tool's name, a key, a constant) is written by `literal`, and in no other way.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from edgewise import prefetch as helpers
from edgewise.evals.shrink.lookup import Lookup, Origin, Slot, Source
from edgewise.evals.shrink.values import around_items
from edgewise.prefetch import Prefetch
from edgewise.types.errors import UsageError

FILE = "<prefetch>"


def literal(value: Any) -> str:
    if value is ...:
        return "..."
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value and "'" not in value else text


def call_code(function: str, first: str, *rest: Any) -> str:
    return f"{function}({', '.join([first, *map(literal, rest)])})"


def pattern_code(source: Source) -> str:
    plain = re.fullmatch(r"[ !#-~]+(?<!\\)", source.pattern)  # printable, and with no quote to end a raw string
    pattern = f'r"{source.pattern}"' if plain else literal(source.pattern)
    return f"{pattern}, after={literal(source.after)}" if source.after else pattern


def _iterable(source: Source, names: dict[Source, str]) -> str:
    match source.kind:
        case "message":
            return "seen.texts[:1]"
        case "said":
            return f"seen.said({pattern_code(source)})"
        case "call":
            # Beside another loop, only the latest call counts, or the pairs would multiply.
            alone = names[source] != "last" and all(
                o.tool == source.tool or name == "last" for o, name in names.items()
            )
            return f"seen.calls({literal(source.tool)}){'' if alone else '[-1:]'}"
    call = names[Source("call", source.tool)]
    if source.kind == "words":
        return f"words({call}.text, {pattern_code(source)})"
    return call_code(source.kind, f"{call}.result", *source.path)


def _value(origin: Origin, names: dict[Source, str]) -> str:
    if origin.source is None:
        return origin.constant
    code = names[origin.source]
    if origin.part != "":
        code += f".split()[{origin.part}]" if isinstance(origin.part, int) else f".{origin.part}"
    if ... in origin.path:
        outer, rest = around_items(origin.path)
        code = call_code("each", code, *outer)
        return f"[{call_code('at', 'part', *rest)} for part in {code}]" if rest else code
    code = call_code("at", code, *origin.path) if origin.path else code
    return f"{origin.cast}({code})" if origin.cast else code


def is_capped(source: Source) -> bool:
    return source.kind not in ("call", "message")


def _arguments(lookup: Lookup) -> list[str]:
    return _entries([(slot, _value(origin, lookup.variables)) for slot, origin in lookup.args])


def _entries(values: list[tuple[Slot, str]]) -> list[str]:
    """The entries of an object, or the item of a list, from the code for each value within it."""
    entries = []
    for name, group in groupby(values, lambda value: value[0][0]):
        inner = [(slot[1:], code) for slot, code in group]
        slot, code = inner[0]
        if slot:
            code = ", ".join(_entries(inner)).join("[]" if slot[0] is None else "{}")
        entries.append(code if name is None else f"{literal(name)}: {code}")
    return entries


def _lines(lookup: Lookup) -> Iterator[str]:
    names, indent = lookup.variables, "    "
    if lookup.note:
        yield f"{indent}# {lookup.note}"
    blocks = [f"for {name} in {_iterable(s, names)}{f'[:{lookup.most}]' * is_capped(s)}:" for s, name in names.items()]
    if lookup.trigger and not any(_depth(guard, names) == 1 for guard in lookup.guards):
        blocks[0] = f"if seen.calls({literal(lookup.trigger.tool)}):"
    # Each condition stands just inside the last loop that it needs.
    for depth in range(len(names), -1, -1):
        if guards := [guard for guard in lookup.guards if _depth(guard, names) == depth]:
            blocks.insert(depth, f"if {' and '.join(guards)}:")
    for block in blocks:
        yield indent + block
        indent += "    "
    head, arguments = f"{indent}yield {literal(lookup.tool)}, {{", _arguments(lookup)
    if len(line := f"{head}{', '.join(arguments)}}}") <= 120:
        yield line
    else:
        yield from [head, *(f"{indent}    {argument}," for argument in arguments), f"{indent}}}"]


def _depth(guard: str, names: dict[Source, str]) -> int:
    used = compile(guard, "<guard>", "eval").co_names
    return max((depth for depth, name in enumerate(names.values(), 1) if name in used), default=0)


def module(lookups: Sequence[Lookup]) -> str:
    """The file that a user puts into their agent."""
    body = "\n\n".join("\n".join(_lines(lookup)) for lookup in lookups) or "    yield from ()"
    function = f"def prefetch(seen: Seen) -> Iterator[Read]:\n{body}\n"
    used = _names_in(compile(function, FILE, "exec"))
    imports = ", ".join(name for name in helpers.__all__ if name in used)
    return f'''"""Reads that code makes ahead of the model. Written by `edgewise shrink`, and yours to edit.

Give the function to the agent: ew.Agent(..., prefetch=prefetch). It is asked before each model call.
A read is skipped if it has already been made, or if one of its arguments is missing.
"""

from collections.abc import Iterator

from edgewise.prefetch import {imports}


{function}'''


def _names_in(code: Any) -> set[str]:
    return {*code.co_names}.union(*(_names_in(inner) for inner in code.co_consts if hasattr(inner, "co_names")))


def load(code: str) -> Prefetch:
    namespace: dict[str, Any] = {"__name__": "prefetch"}
    exec(compile(code, FILE, "exec"), namespace)
    if not callable(namespace.get("prefetch")):
        raise UsageError("The file has no function called prefetch.")
    function: Prefetch = namespace["prefetch"]
    return function


def probe(lookup: Lookup) -> Any:
    """The same loops without conditions, yielding the arguments, the deepest index, and each loop's value."""
    names, lines, indexes = lookup.variables, ["def probe(seen):"], ["0", "0"]
    for depth, (source, name) in enumerate(names.items(), 1):
        cap = f"[:{lookup.most}]" * is_capped(source)
        lines.append(f"{' ' * depth}for index{depth}, {name} in enumerate({_iterable(source, names)}{cap}):")
        indexes += [f"index{depth}"] * is_capped(source)
    arguments, values = ", ".join(_arguments(lookup)), ", ".join(names.values())
    lines.append(f"{' ' * (len(names) + 1)}yield {{{arguments}}}, max({', '.join(indexes)}), [{values}]")
    namespace = dict(vars(helpers))
    exec("\n".join(lines), namespace)
    return namespace["probe"]
