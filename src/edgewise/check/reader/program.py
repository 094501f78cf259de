"""The modules being read, and one summary for each function in them."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from edgewise.check.labels import Labeller
from edgewise.check.reader import calls, hints, prompts, statements
from edgewise.check.reader.frame import Frame, Reading
from edgewise.check.reader.libraries import graphs, native
from edgewise.check.reader.values import ANY, Args, Class, Function, Native, Obj, Ref, Value, refer
from edgewise.check.source.files import Site, Source, Unreadable
from edgewise.check.source.finder import Finder
from edgewise.check.steps import Block
from edgewise.check.tables import sdks

MAX_NESTING = 12  # summaries begun inside one another; deeper ones are put off, to keep Python's stack short

T = TypeVar("T")


class Summary(Struct, eq=False):
    """A function as read with nothing known of its arguments, which holds for every caller."""

    steps: Block
    result: Value
    asks: bool
    statements: int  # that were read for it
    stored: frozenset[str | None]


class Entry(Struct, eq=False):
    """Something that can be run: a function, a method, a module or an agent."""

    name: str
    site: Site
    kind: str  # "flow", "tool", "agent", "function" or "module"
    steps: Block


class Module(Struct, Ref, eq=False):
    path: Path  # a file, or the folder of a namespace package


class PutOff(Exception):
    """Read this function first, and then try again."""

    def __init__(self, function: Function) -> None:
        self.function = function


class Program:
    def __init__(self, paths: list[Path]) -> None:
        self.finder = Finder()
        self.labeller = Labeller()
        self.checked = set(paths)
        self.unreadable: dict[Path, Unreadable] = {}
        self.origins: dict[int, Site] = {}  # of each model call, by tick
        self.functions: dict[Source, dict[ast.AST, Function]] = {}
        self.natives: dict[ast.AST, Native] = {}  # by the definition that each decorates, or the call that makes it
        self.classes: dict[str, list[tuple[Path, str]]] = {}  # by the name of a method that they define
        self.prompts: dict[Site, prompts.Prompt] = {}
        self.near_models: set[ast.AST] = set()
        self.near_files: set[Path] | None = None  # if only these are read
        self.decorated: dict[ast.AST, Value] = {}  # what a definition's name means, where that is not the function
        self.coroutines: dict[Source, dict[ast.Call, bool]] = {}  # whether each call gives one of edgewise's
        self.libraries: dict[str, Obj] = {}
        self._sources: dict[Path, Source] = {}
        self._modules: dict[Path, Frame] = {}
        self._summaries: dict[ast.AST, Summary] = {}
        self._looked: set[tuple[Path, str]] = set()
        self._begun: set[ast.AST] = set()
        self._unsure: list[ast.AST] = []  # summaries that rest on one that was not finished
        self._nesting = self._importing = self._clock = self._cycles = 0
        for path in paths:
            self.source(path)

    def tick(self) -> int:
        self._clock += 2
        return self._clock

    def source(self, path: Path) -> Source | None:
        if path not in self._sources and path not in self.unreadable:
            try:
                self._sources[path] = source = Source(path)
            except Unreadable as error:
                self.unreadable[path] = error
                return None
            for node in source.tree.body:
                if isinstance(node, ast.ClassDef):
                    for member in node.body:
                        if isinstance(member, (ast.FunctionDef, ast.AsyncFunctionDef)):
                            self.classes.setdefault(member.name, []).append((path, node.name))
        return self._sources.get(path)

    def module(self, path: Path) -> Frame | None:
        """A module's top level, read once. In a cycle of imports it may be only part read, as in Python."""
        if path not in self._modules and (source := self.source(path)):
            self._modules[path] = frame = Frame(self, source, Reading(self.tick(), close=True))
            self._importing += 1
            try:
                statements.block(frame, source.tree.body)
                graphs.run_unused(frame, list(frame.names.values()))
            except RecursionError:
                self.unreadable[path] = Unreadable("it is nested too deeply")
            finally:
                self._importing -= 1
        return None if path in self.unreadable else self._modules[path]

    def imported(self, folder: Path, name: str, level: int = 0) -> Value:
        if path := self.finder.find(folder, name, level):
            return refer(Module(path))
        return refer(Obj("opaque", 0, name) if level else self.library(name))

    def library(self, path: str) -> Obj:
        """The one object for a dotted name in a package whose source is not read."""
        if path not in self.libraries:
            parent = self.library(path.rpartition(".")[0]) if "." in path else None
            self.libraries[path] = Obj("library", 0, path, parent, generic=True)
        return self.libraries[path]

    def is_known_library(self, path: str) -> bool:
        root = path.partition(".")[0]
        return root in sys.stdlib_module_names or sdks.is_sdk(root)

    def look_for(self, method: str, folder: Path) -> None:
        """Parse the files under `folder` that define `method`, though nothing that was read imports them."""
        if (folder, method) not in self._looked:
            self._looked.add((folder, method))
            for path in self.finder.mentioning(folder, f"def {method}("):
                self.source(path)

    def classes_defining(self, method: str) -> Iterator[Class]:
        for path, name in list(self.classes.get(method, ())):
            far = path in self.checked and self.near_files is not None and path not in self.near_files
            if not far and (module := self.module(path)) and name in module.names:
                yield from (ref for ref in module.names[name].refs if isinstance(ref, Class))

    def summary(self, function: Function) -> Summary | None:
        """None while it is being worked out, which a recursive call finds."""
        if function.node in self._summaries:
            return self._summaries[function.node]
        if function.node in self._begun:
            self._cycles += 1
            return None
        if self._nesting >= MAX_NESTING:
            if self._importing:  # a module is read only once, so it cannot be tried again
                return self._settled(lambda: self.summary(function))
            raise PutOff(function)
        self._begun.add(function.node)
        self._nesting += 1
        cycles, unsure = self._cycles, len(self._unsure)
        try:
            frame, result = self._read(function, close=function.node in self.near_models)
            if frame.reading.close:
                self.near_models.add(function.node)
                # Whatever called back into this function took it to be far from any model.
                for node in self._unsure[unsure:]:
                    self._summaries.pop(node, None)
                del self._unsure[unsure:]
                if frame.reading.skimmed:
                    frame, result = self._read(function, close=True)
            elif self._cycles > cycles:
                self._unsure.append(function.node)
        finally:
            self._nesting -= 1
            self._begun.discard(function.node)
        done = frame.reading
        self._summaries[function.node] = Summary(
            frame.steps, result, done.asked, done.statements, frozenset(done.stored)
        )
        return self._summaries[function.node]

    def _read(self, function: Function, close: bool) -> tuple[Frame, Value]:
        frame = self.outside(function.frame, close)
        result = calls.inline(frame, function, hints.any_arguments(frame, function))
        graphs.run_unused(frame, [result])
        return frame, result

    def outside(self, scope: Frame, close: bool = True) -> Frame:
        """A frame from which to call into `scope` as a new entry point."""
        return Frame(self, scope.source, Reading(self.tick(), close=close), scope)

    def _settled(self, read: Callable[[], T]) -> T:
        """Call `read` with a fresh allowance of nesting, first reading whatever it puts off."""
        saved, self._nesting, self._importing = (self._nesting, self._importing), 0, 0
        waiting: list[Function] = []
        try:
            while True:
                try:
                    if not waiting:
                        return read()
                    self._begun.discard(waiting[-1].node)
                    self.summary(waiting[-1])
                    waiting.pop()
                except PutOff as put_off:
                    self._begun.update(function.node for function in waiting[-1:])
                    waiting.append(put_off.function)
        finally:
            self._nesting, self._importing = saved

    def entries(self, path: Path) -> list[Entry]:
        """Everything in a file that can be run, in the order of its lines."""
        module = self.module(path)
        if module is None:
            return []
        found = [Entry("<module>", Site(module.source, 1), "module", module.steps)]
        functions = self.functions.setdefault(module.source, {})
        done = 0
        try:
            while done < len(functions):  # reading a function defines those nested in it
                batch = list(functions.values())[done:]
                done += len(batch)
                found += [self._settled(partial(self._entry, function)) for function in batch]
            for name, value in list(module.names.items()):
                for ref in value.refs:
                    if isinstance(ref, Native) and ref.kind == "agent" and ref.site.source is module.source:
                        found.append(Entry(name, ref.site, "agent", self._settled(partial(self._run, module, ref))))
        except RecursionError:
            self.unreadable[path] = Unreadable("it is nested too deeply")
            return []
        return sorted({entry.name: entry for entry in found}.values(), key=lambda entry: entry.site.line)

    def _entry(self, function: Function) -> Entry:
        if wrapper := self.natives.get(function.node):
            frame = self.outside(function.frame)
            closure = function.frame.function is not None
            args = hints.any_arguments(frame, function) if closure else Args(function.node, spread=ANY, generic=True)
            native.run(frame, wrapper, args)
            return Entry(function.name, function.site, wrapper.kind, frame.steps)
        summary = self.summary(function)
        if summary and summary.asks and (wrapped := self.decorated.get(function.node)):
            frame = self.outside(function.frame)
            calls.invoke(frame, wrapped, hints.any_arguments(frame, function))
            if frame.reading.asked:
                return Entry(function.name, function.site, "function", frame.steps)
        return Entry(function.name, function.site, "function", summary.steps if summary else [])

    def _run(self, module: Frame, agent: Native) -> Block:
        frame = self.outside(module)
        native.run(frame, agent, Args(agent.settings.node, [Value()]))
        return frame.steps
