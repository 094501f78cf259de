"""YAML as version 1.2 reads it: `no`, `14:03`, `007` and `2026-03-02` stay text, where PyYAML would convert them."""

import re
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_NODES = 2_000_000  # counting each use of an alias


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def parse_yaml(text: str) -> Any:
    """Raises `ValueError`. An empty document is an empty list."""
    try:
        _require_shallow(text)
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return []
        _inspect(root)
        return loader.construct_document(root)
    except yaml.YAMLError as error:
        raise ValueError(str(error).replace('in "<unicode string>", ', "")) from None


def _require_shallow(text: str) -> None:
    """libyaml's composer recurses in C, where too deep a document would crash the process."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")


def _inspect(root: Any) -> None:
    """Refuse a key that is given twice, whose first value would be dropped, and aliases that grow without end."""
    stack, count = [root], 0
    while stack:
        node, count = stack.pop(), count + 1
        if count > MAX_NODES:
            raise ValueError(f"with its aliases expanded, it has over {MAX_NODES:,} values")
        if node.id == "sequence":
            stack += node.value
        elif node.id == "mapping":
            seen = set()
            for key, value in node.value:
                if key.id != "scalar" or key.value in seen:
                    problem = f"{key.value!r} is given twice" if key.id == "scalar" else "a key must be text"
                    raise ValueError(f"line {key.start_mark.line + 1}: {problem}")
                seen.add(key.value)
                stack.append(value)
