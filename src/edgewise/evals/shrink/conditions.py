"""The facts about a result that a lookup may depend on, each as a condition in Python."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from edgewise.evals.shrink.codegen import call_code, literal
from edgewise.evals.shrink.runs import Run
from edgewise.evals.shrink.values import is_collection, leaves
from edgewise.prefetch import Call

MAX_FACTS = 60  # about one value
MAX_LABELS = 8
_LABEL = re.compile(r"[^\W\d]{1,24}(?:[ -][^\W\d]{1,24}){0,2}")


class Facts:
    """A field's value is a fact only if the field is like a status: it has a few values, and they keep recurring."""

    def __init__(self, runs: Sequence[Run]) -> None:
        values: defaultdict[str, set[str]] = defaultdict(set)
        cases: defaultdict[str, set[str]] = defaultdict(set)
        for run in runs:
            for call in run.calls:
                for path, value, _ in leaves(call.result):
                    if isinstance(value, str) and path and isinstance(field := path[-1], str):
                        values[field].add(value)
                        cases[field].add(run.case)
        self._labels = {field for field in values if len(values[field]) <= min(MAX_LABELS, len(cases[field]) / 3)}
        self._known: dict[tuple[str, int], tuple[object, list[str]]] = {}

    def about(self, variable: str, value: object) -> Sequence[str]:
        """What holds of a call's result, or of an object."""
        if not isinstance(value, Call | dict):
            return ()
        if (key := (variable, id(value))) not in self._known:
            code, data = (f"{variable}.result", value.result) if isinstance(value, Call) else (variable, value)
            self._known[key] = value, list(islice(self._about(code, data, ()), MAX_FACTS))
        return self._known[key][1]

    def _about(self, code: str, data: Any, path: tuple[str, ...]) -> Iterator[str]:
        if is_collection(data):
            items = call_code("each", code, *path)
            yield items if data else f"not {items}"
            yield f"len({items}) {'>' if len(data) > 1 else '<='} 1"
        elif isinstance(data, dict):
            for name, value in data.items() if len(path) < 2 else ():
                yield from self._about(code, value, (*path, name))
        elif path and isinstance(data, bool):
            yield f"{call_code('at', code, *path)} is {data}"
        elif path and path[-1] in self._labels and isinstance(data, str) and _LABEL.fullmatch(data):
            yield f"{call_code('at', code, *path)} == {literal(data)}"
