"""Parse source that was written for a later Python than the one that is running.

Tree-sitter finds the newer forms. Each is respelt the older way, on the same lines, and `ast` has the last word.
"""

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_RESPELT = 500_000  # characters; tree-sitter is slow to get through a large file that is not Python at all
_FIELD = "_edgewise_field_"
Edit = tuple[int, int, bytes]  # the bytes from and to, and what takes their place


def parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        if len(text) > MAX_RESPELT:
            raise
        respelt, fields = _respelt(text.encode())
    tree = ast.parse(respelt)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.FormattedValue) and isinstance(node.value, ast.Name) and node.value.id in fields:
            line, code = fields[node.value.id]
            try:
                [statement] = ast.increment_lineno(parse(f"({code})"), line).body
            except SyntaxError as error:
                error.lineno = line + 1
                raise
            assert isinstance(statement, ast.Expr)
            node.value = statement.value
    return tree


def _respelt(data: bytes) -> tuple[str, dict[str, tuple[int, str]]]:
    """The older spelling, and the line and code of each f-string field, for which a name stands in."""
    import tree_sitter_python
    from tree_sitter import Language, Parser

    fields: dict[str, tuple[int, str]] = {}
    edits: list[Edit] = []
    pending = [Parser(Language(tree_sitter_python.language())).parse(data).root_node]
    while pending:
        node = pending.pop()
        if node.type == "interpolation" and not node.has_error and (code := node.child_by_field_name("expression")):
            name = f"{_FIELD}{len(fields)}"
            fields[name] = code.start_point.row, data[code.start_byte : code.end_byte].decode()
            edits.append(_field(node, name))
        else:
            edits += _edits(node)
            pending += node.children
    parts, done = [], 0
    for start, end, new in sorted(edits):
        if start >= done:
            parts += [data[done:start], new, b"\\\n" * (data.count(b"\n", start, end) - new.count(b"\n"))]
            done = end
    return b"".join([*parts, data[done:]]).decode(), fields


def _field(node: "Node", name: str) -> Edit:
    """Since 3.12 a field may hold any quotes, backslashes and line breaks."""
    written = {child.type: child.text or b"" for child in node.children}
    # `{x=}` adds text of its own. Any format leaves the length unknown, so one stands for that.
    form = written.get("type_conversion", b"") + written.get("format_specifier", b":s" if "=" in written else b"")
    return node.start_byte, node.end_byte, b"{%s%s}" % (name.encode(), form)


def _edits(node: "Node") -> Iterator[Edit]:
    match node.type:
        case "function_definition" | "class_definition":
            if parameters := node.child_by_field_name("type_parameters"):
                yield parameters.start_byte, parameters.end_byte, b""
        case "type_alias_statement":
            left = node.children[1]
            if (name := (left.text or b"").partition(b"[")[0]).decode().strip().isidentifier():
                yield node.start_byte, left.end_byte, name
        case "except_clause":  # `except A, B:`
            kinds = node.children_by_field_name("value")
            if len(kinds) > 1:
                yield kinds[0].start_byte, kinds[0].start_byte, b"("
                yield kinds[-1].end_byte, kinds[-1].end_byte, b")"
        case "string_start":  # a template string is read as an f-string is
            if b"t" in (start := (node.text or b"").lower()):
                yield node.start_byte, node.end_byte, start.replace(b"t", b"f")
