"""Finds the tools that a build has, without running it."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from edgewise.agent.agent import Agent
from edgewise.runtime.function import Function
from edgewise.runtime.runnable import Runnable
from edgewise.runtime.tool import Tool, ToolSource

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[2]))


class Toolset:
    """All that the modules of these flows hold, and the project's modules that those import.

    That is more than a build can call, on purpose: a chain is rightly forbidden a tool that only the agent has.
    """

    def __init__(self, flows: Iterable[Runnable[..., Any]]) -> None:
        found = list(_reachable(list(flows)))
        self.tools: list[Tool[..., Any]] = _of(found, Tool)
        self._agents, self._sources = _of(found, Agent), _of(found, ToolSource)
        # An agent that is made inside a flow can take any of these as a tool.
        wrapped = {id(getattr(tool.fn, "__code__", None)) for tool in self.tools}
        self._others = {code.co_name for code in _of(found, CodeType) if id(code) not in wrapped}
        self._others |= {each.name for each in _of(found, Runnable)}

    @property
    def names(self) -> set[str]:
        return self._others | {tool.name for tool in self.tools}

    def arguments(self, name: str) -> set[str]:
        """Empty if they are unknown."""
        return {argument for tool in self.tools if tool.name == name for argument in tool.parameters.names}

    async def ask_servers(self) -> None:
        """Add the tools that only a source, such as an MCP server, can name."""
        for agent in self._agents:
            if not agent.tools.loaded:
                await agent.tools.load()
                self.tools += agent.tools.by_name.values()
        for source in self._sources:
            self.tools += await source.load()


def _of(values: list[Any], kind: type) -> list[Any]:
    return [value for value in values if issubclass(type(value), kind)]  # isinstance would wake a lazy proxy


def _reachable(stack: list[Any]) -> Iterator[Any]:
    seen = {}  # it holds each value, so that no id is used again
    while stack:
        if id(value := stack.pop()) not in seen and type(value) not in (str, bytes, int, float):
            seen[id(value)] = value
            stack += _held_by(value)
            yield value


def _held_by(value: Any) -> Iterator[Any]:
    kind = type(value)
    if issubclass(kind, Agent):
        yield from value.tools.by_name.values()
    elif issubclass(kind, Function):
        yield value.fn
        if kind.kind == "flow":  # even one that is installed as a library
            yield getattr(value.fn, "__globals__", None)
    elif kind is FunctionType:
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is not assigned yet
                yield cell.cell_contents
        if _is_own(value.__code__.co_filename):
            yield from (value.__code__, value.__globals__)
    elif kind is MethodType:
        yield from (value.__self__, value.__func__)
    elif kind is CodeType:
        yield from value.co_consts
    elif kind in (dict, list, tuple):
        yield from list(value.values() if kind is dict else value)
    elif kind is ModuleType:
        yield vars(value) if _is_own(vars(value).get("__file__")) else None
    elif _is_own_class(value if issubclass(kind, type) else kind):
        yield from (kind, *getattr(value, "__dict__", {}).values())


def _is_own_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return _is_own(getattr(module, "__file__", None))


@cache
def _is_own(file: str | None) -> bool:
    return file is not None and not file.startswith(("<frozen", *(folder + os.sep for folder in _LIBRARIES)))
