"""Finds where the arguments of each read could have come from, and so the lookups that are worth trying."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, permutations, product
from typing import Any, Literal

from msgspec import structs

from edgewise.evals.shrink.codegen import literal
from edgewise.evals.shrink.lookup import Lookup, Origin, Slot, Source
from edgewise.evals.shrink.runs import Run
from edgewise.evals.shrink.shapes import MAX_LENGTH, shapes_of
from edgewise.evals.shrink.values import MAX_DEPTH, Path, around_items, leaves
from edgewise.prefetch import Call, at, each

MAX_ARGUMENTS = 8
PER_ARGUMENT, PER_TOOL, IN_ALL = 8, 20, 200
RECENT = 6  # messages and plain-text results that are searched for a value

Signature = tuple[str, tuple[Slot, ...]]  # a tool, and the arguments that it was given
_CONSTANT = re.compile(r"[\w .:/+*,-]{0,40}")
_LAST_WORD = re.compile(r"\b([^\W\d]{2,30})\W{1,4}$")


def candidates(runs: Sequence[Run], reads: Collection[str], least: int) -> list[Lookup]:
    """Lookups that would have made a call of the agent's in at least `least` cases, the best supported first."""
    observed = [(run.case, *found) for run in runs for found in _explain(run, reads)]
    support: defaultdict[tuple[Signature, int], dict[Origin, set[str]]] = defaultdict(dict)
    cases: defaultdict[Signature, set[str]] = defaultdict(set)
    for case, signature, origins, _ in observed:
        cases[signature].add(case)
        for index, options in enumerate(origins):
            for origin in options:
                support[signature, index].setdefault(origin, set()).add(case)
    kept = {slot: _best(options, least, len(cases[slot[0]])) for slot, options in support.items()}

    alike: dict[tuple[Signature, tuple[tuple[Origin, ...], ...], str], set[str]] = {}
    for case, signature, origins, previous in observed:
        narrowed = tuple(tuple(o for o in kept.get((signature, i), ()) if o in some) for i, some in enumerate(origins))
        alike.setdefault((signature, narrowed, previous), set()).add(case)
    found: dict[Lookup, set[str]] = {}
    for ((tool, names), narrowed, previous), these in alike.items():
        for choice in islice(_choices(narrowed), 512):
            args = tuple(zip(names, choice, strict=True))
            found.setdefault(Lookup(tool, args), set()).update(these)
            # It may be right only after a certain call, or only once the model has itself begun on a list.
            sources = [origin.source for origin in choice if origin.source and origin.source.tool]
            if previous and (
                not sources or (previous == tool and all(s.kind != "call" and s.tool != tool for s in sources))
            ):
                found.setdefault(Lookup(tool, args, Source("call", previous)), set()).update(these)

    ranked = [lookup for lookup in found if len(found[lookup]) >= least and len(lookup.sources) <= 3]
    ranked.sort(key=lambda lookup: (-len(found[lookup]), len(lookup.sources)))
    by_tool: defaultdict[Signature, list[Lookup]] = defaultdict(list)
    for lookup in ranked:
        by_tool[lookup.tool, tuple(name for name, _ in lookup.args)].append(lookup)
    places = {lookup: place for group in by_tool.values() for place, lookup in enumerate(group[:PER_TOOL])}
    return sorted(places, key=places.__getitem__)[:IN_ALL]


def _best(options: dict[Origin, set[str]], least: int, cases: int) -> list[Origin]:
    """The best supported origins of one argument. A constant must be usual, or it is just a popular value."""
    usable = [o for o, found in options.items() if len(found) >= least and (o.source or 2 * len(found) > cases)]
    usable.sort(key=lambda origin: -len(options[origin]))
    # Many patterns fit one value, and they must not crowd out the results that hold it.
    spelt = [origin for origin in usable if origin.source and origin.source.pattern]
    return [origin for origin in usable if origin not in spelt][:PER_ARGUMENT] + spelt[:PER_ARGUMENT]


def _choices(options: Sequence[Sequence[Origin]]) -> Iterator[tuple[Origin, ...]]:
    """One origin for each argument. Those that all share a loop come first, as there are few of them."""
    for source in dict.fromkeys(origin.source for some in options for origin in some):
        yield from islice(product(*([o for o in some if o.source in (source, None)] for some in options)), 8)
    yield from (choice for choice in islice(product(*options), 4096) if len(set(choice)) == len(choice))


def _explain(run: Run, reads: Collection[str]) -> Iterator[tuple[Signature, list[dict[Origin, None]], str]]:
    """For each new read: the possible origins of each argument, and the tool that was called just before."""
    known = _Known()
    made, previous = set(), ""
    for index, step in enumerate(run.steps):
        if step.text is not None:
            known.texts.append(step.text)
        for call in step.calls:
            is_new = index >= run.past and call.key not in made
            for args in _readings(call.args) if call.name in reads and is_new and call.ok else ():
                phrases = known.phrases(args)
                origins = [dict.fromkeys([*known.origins(value), *phrases[slot]]) for slot, value in args.items()]
                yield (call.name, tuple(args)), origins, previous
            made.add(call.key)
        for call in step.calls:
            if call.ok:
                known.add(call)
                previous = call.name


def _readings(args: dict[str, Any]) -> list[dict[Slot, Any]]:
    """The values in a call's arguments. A list of one may be a list that was passed on, or a wrapper for its item."""
    whole, unwrapped = (
        dict(found for name in sorted(args) for found in _slots(args[name], (name,), unwrap))
        for unwrap in (False, True)
    )
    return [each for each in ([whole] if whole == unwrapped else [whole, unwrapped]) if len(each) <= MAX_ARGUMENTS]


def _slots(value: Any, slot: Slot, unwrap: bool) -> Iterator[tuple[Slot, Any]]:
    if value and isinstance(value, dict) and len(slot) < MAX_DEPTH:
        for name in sorted(value):
            yield from _slots(value[name], (*slot, name), unwrap)
    elif unwrap and isinstance(value, list) and len(value) == 1 and len(slot) < MAX_DEPTH:
        yield from _slots(value[0], (*slot, None), unwrap)
    else:
        yield slot, value


class _Known:
    """Every value that a run has seen so far, and where."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._prose: list[Call] = []
        self._places: defaultdict[str, dict[tuple[Origin, type], None]] = defaultdict(dict)
        self._lists: dict[tuple[str, str, Path], Any] = {}

    def add(self, call: Call) -> None:
        if isinstance(call.result, str):
            self._prose.append(call)
        for part, data in (("args", call.args), ("result", call.result)):
            for path, value, is_key in leaves(data):
                if ... in path and not is_key:
                    self._lists[call.name, part, path] = data
                if type(value) in (str, int, float) and (origin := _origin(call.name, part, path, is_key)):
                    self._places[str(value)][origin, type(value)] = None

    def origins(self, value: Any) -> Iterator[Origin]:
        if _is_constant(value):
            yield Origin(None, constant=literal(value))
        if isinstance(value, list) and value:
            for (tool, part, path), data in self._lists.items():
                outer, inner = around_items(path)
                if [at(item, *map(str, inner)) for item in each(data, *outer)] == value:
                    yield Origin(Source("call", tool), path, part)
        if type(value) is float:
            yield from (origin for origin, kind in self._places.get(str(value), ()) if kind is float)
        if type(value) not in (str, int) or value == "":
            return
        text = str(value)
        cast: Literal["", "as_int", "as_text"] = "as_int" if type(value) is int else ""
        for origin, kind in self._places.get(text, ()):
            if kind is not float:
                yield origin if kind is type(value) else structs.replace(origin, cast=cast or "as_text")
        if self.texts and value == self.texts[0]:
            yield Origin(Source("message"))
        for said in self.texts[:1] + self.texts[1:][-RECENT:]:
            yield from (Origin(Source("said", "", (), *how), cast=cast) for how in _spellings(text, said))
        for call in self._prose[-RECENT:]:
            if call.result != text:
                yield from (
                    Origin(Source("words", call.name, (), *how), cast=cast) for how in _spellings(text, call.text)
                )

    def phrases(self, args: dict[Slot, Any]) -> defaultdict[Slot, list[Origin]]:
        """Two arguments that the user gave as two words in a row."""
        found = defaultdict(list)
        single = {name: value for name, value in args.items() if isinstance(value, str) and len(value.split()) == 1}
        for pair in permutations(single, 2):
            phrase = " ".join(single[name] for name in pair)
            for how in (how for said in self.texts[-RECENT:] for how in _spellings(phrase, said)):
                for place, name in enumerate(pair):
                    found[name].append(Origin(Source("said", "", (), *how), part=place))
        return found


def _spellings(value: str, text: str) -> Iterator[tuple[str, str]]:
    """Each pattern, alone and after the word before it, that could pick `value` out of `text`."""
    if len(value) > MAX_LENGTH or value not in text:
        return
    if found := re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text):
        lead = _LAST_WORD.search(text[max(0, found.start() - 40) : found.start()])
        for after in ["", *([lead[1].lower()] if lead else [])]:
            yield from ((pattern, after) for pattern in shapes_of(value))


def _origin(tool: str, part: str, path: Path, is_key: bool) -> Origin | None:
    if ... not in path:
        return Origin(Source("call", tool), path, part)
    if part == "args":
        return None
    outer, inner = around_items(path)
    return Origin(Source("keys" if is_key else "each", tool, outer), inner)


def _is_constant(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) <= 8 and all(not isinstance(item, list) and _is_constant(item) for item in value)
    return bool(_CONSTANT.fullmatch(value)) if isinstance(value, str) else not isinstance(value, dict) or not value
