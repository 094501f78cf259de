"""An agent's tools, under the names and with the schemas that a model is given."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from edgewise.agent.rule import Rule
from edgewise.runtime.function import Function
from edgewise.runtime.gate.branch import CURRENT
from edgewise.runtime.runnable import Runnable
from edgewise.runtime.tool import Tool, ToolSource
from edgewise.types.errors import LimitExceeded, ToolError, UsageError
from edgewise.types.messages import ToolSpec


class Delegate(Tool[..., Any]):
    """A flow or an agent as a tool. It is safe to enter again, because each of its own steps is journaled."""

    def __init__(self, inner: Runnable[..., Any]) -> None:
        async def call(**values: Any) -> Any:
            try:
                return await inner(**values)
            except LimitExceeded as error:
                here = CURRENT.get()
                if here and error.scope.startswith(f"{here.key}."):  # its own limit, not one that we share
                    raise ToolError(f"It stopped before it was done. {error}") from None
                raise

        async def task(prompt: str) -> None: ...

        super().__init__(call, effect="read", timeout=None, name=inner.name)
        self.parameters = inner.parameters if isinstance(inner, Function) else Tool(task, name=inner.name).parameters
        self.result, self.description = inner.result, getattr(inner, "description", "")


def _legal(name: str) -> str:
    """A name that every provider takes."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    legal = legal if re.match(r"[A-Za-z_]", legal) else f"_{legal}"
    return legal if len(legal) <= 64 else f"{legal[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class Toolbox:
    def __init__(self, given: Sequence[Callable[..., Any] | ToolSource], rules: Sequence[Rule]) -> None:
        self._given, self._rules = tuple(given), rules
        self.loaded = not any(isinstance(each, ToolSource) for each in self._given)
        self._index([each for each in self._given if callable(each)])

    async def load(self) -> None:
        """Ask each source for its tools. One that is also given by itself is offered once, as it was given."""
        found: list[Callable[..., Any]] = []
        single = {each.origin for each in self._given if isinstance(each, Tool) and each.origin}
        for each in self._given:
            tools = await each.load() if isinstance(each, ToolSource) else ()
            found += [each] if callable(each) else [tool for tool in tools if tool.origin not in single]
        self._index(found, complete=True)
        self.loaded = True

    def _index(self, given: Sequence[Callable[..., Any]], complete: bool = False) -> None:
        tools = [t if isinstance(t, Tool) else Delegate(t) if isinstance(t, Runnable) else Tool(t) for t in given]
        names = [tool.name for tool in tools]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"Two tools are called {twice.pop()}. Give one another name=.")
        self.by_name = dict(zip(names, tools, strict=True))
        self.offered: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            name = _legal(tool.name)
            while name in self.offered or (name != tool.name and name in self.by_name):
                name = _legal(f"{name}_")
            self.offered[name] = tool
        self.by_name |= self.offered
        self.rules: dict[str | None, list[Rule]] = {}
        for rule in self._rules:
            if not isinstance(rule, Rule):
                raise UsageError(f"rules= takes what the functions of ew.rules return, not {rule!r}.")
            for missing in {rule.tool, *rule.needs} - {None, *names} if complete or self.loaded else ():
                raise UsageError(f"{rule} names {missing}, which is not among the tools: {', '.join(names) or 'none'}.")
            self.rules.setdefault(rule.tool, []).append(rule)

    def specs(self) -> tuple[ToolSpec, ...]:
        for name, rules in self.rules.items():
            for rule in rules:
                if name and rule.argument and rule.argument.split(".")[0] not in self.by_name[name].parameters.names:
                    raise UsageError(f"{rule} names an argument that {name} does not have.")
        return tuple(ToolSpec(name, tool.description, tool.parameters.schema) for name, tool in self.offered.items())
