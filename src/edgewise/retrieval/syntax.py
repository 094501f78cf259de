"""What tree-sitter says of a file: its definitions, and the lines at which it comes apart best."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from itertools import accumulate
from pathlib import PurePosixPath

from tree_sitter import Language, Node, Parser

MAX_DEPTH = 40  # Anything deeper is cut by size alone.

# By suffix: the grammar's wheel, and its entry point.
_GRAMMARS = {
    **dict.fromkeys((".py", ".pyi"), ("python", "language")),
    **dict.fromkeys((".ts", ".mts", ".cts"), ("typescript", "language_typescript")),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), ("javascript", "language")),
    ".tsx": ("typescript", "language_tsx"),
    ".go": ("go", "language"),
    ".rs": ("rust", "language"),
    ".java": ("java", "language"),
}
_DEFINITIONS = {
    **dict.fromkeys(("function_definition", "function_declaration", "generator_function_declaration"), "function"),
    **dict.fromkeys(("method_definition", "method_declaration", "constructor_declaration"), "function"),
    **dict.fromkeys(("function_item", "macro_definition"), "function"),
    **dict.fromkeys(("class_definition", "class_declaration", "abstract_class_declaration"), "class"),
    **dict.fromkeys(("struct_item", "impl_item", "record_declaration"), "class"),
    **dict.fromkeys(("interface_declaration", "type_alias_declaration", "enum_declaration", "type_spec"), "type"),
    **dict.fromkeys(("trait_item", "enum_item", "type_item"), "type"),
    **dict.fromkeys(("internal_module", "mod_item"), "module"),
}
# Nodes that bind a name to a value, with the fields that hold each.
_BINDINGS = {
    **dict.fromkeys(("variable_declarator", "public_field_definition", "const_item", "const_spec"), ("name", "value")),
    **dict.fromkeys(("assignment", "assignment_expression"), ("left", "right")),
    "field_definition": ("property", "value"),
    "pair": ("key", "value"),
}
_FUNCTION_VALUES = frozenset({"arrow_function", "function_expression", "generator_function"})
_PREAMBLES = frozenset({"comment", "line_comment", "block_comment", "decorator", "attribute_item"})


@dataclass(frozen=True)
class Symbol:
    """A definition. `name` is qualified, as in `Client.send`. Lines count from 1 and include the last."""

    name: str
    kind: str
    start_line: int
    end_line: int


@dataclass
class Outline:
    """`seams` maps a line, counted from 0, to the depth of the construct that starts there."""

    symbols: list[Symbol] = field(default_factory=list)
    seams: dict[int, int] = field(default_factory=dict)


def symbols(path: str, text: str) -> list[Symbol]:
    """The definitions in a file, in order. There are none for a language without a grammar."""
    found = outline(path, text)
    return found.symbols if found else []


def language(path: str) -> str:
    """The name of a file's language, if it has a grammar."""
    return _GRAMMARS.get(PurePosixPath(path).suffix.lower(), ("",))[0]


def outline(path: str, text: str) -> Outline | None:
    if (grammar := _GRAMMARS.get(PurePosixPath(path).suffix.lower())) is None:
        return None
    source = text.encode()
    line_ends = list(accumulate(len(line) + 1 for line in source.split(b"\n")))
    found = Outline()

    def visit(parent: Node, scope: str, depth: int) -> None:
        preamble_end = previous_end = -2
        for node in parent.named_children:
            first = bisect_right(line_ends, node.start_byte)
            last = bisect_right(line_ends, max(node.start_byte, node.end_byte - 1))
            # A comment or a decorator stays with what it stands above.
            found.seams.setdefault(first, MAX_DEPTH if first == preamble_end + 1 else depth)
            own_line = first > previous_end
            preamble_end, previous_end = last if node.type in _PREAMBLES and own_line else -2, last
            inner = scope
            if definition := _definition(node, top_level=not scope and depth <= 2):
                inner = f"{scope}.{definition[0]}".lstrip(".")
                found.symbols.append(Symbol(inner, definition[1], first + 1, last + 1))
            if depth < MAX_DEPTH and (last > first or depth < 3):
                visit(node, inner, depth + 1)

    visit(Parser(_language(*grammar)).parse(source).root_node, "", 0)
    return found


def _definition(node: Node, top_level: bool) -> tuple[str, str] | None:
    if kind := _DEFINITIONS.get(node.type):
        name = node.child_by_field_name("type" if node.type == "impl_item" else "name")
    elif fields := _BINDINGS.get(node.type):
        name, value = (node.child_by_field_name(part) for part in fields)
        kind = "function" if value and value.type in _FUNCTION_VALUES else "variable" if top_level else None
    else:
        return None
    if not kind or not name or name.end_byte - name.start_byte > 100 or name.type.endswith(("pattern", "pattern_list")):
        return None
    return "".join((name.text or b"").decode().split()).strip("'\""), kind


@cache
def _language(wheel: str, entry: str) -> Language:
    return Language(getattr(import_module(f"tree_sitter_{wheel}"), entry)())
