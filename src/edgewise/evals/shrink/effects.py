"""Which tools of a foreign trace are reads. A trace cannot prove it, so a tool is a write unless its name says so."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from edgewise.evals.shrink.runs import Run
from edgewise.types.errors import UsageError


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READ_VERBS = _set("get fetch find search lookup retrieve describe")
# These are nouns too, as in "clear_list" and "mark_read", so they count only at the start.
_LEADING_VERBS = _READ_VERBS | _set("list read look view show query inspect count browse check")
# Any of these, anywhere in a name, may mean that something changes: "get_or_create", "fetch_next", "check_in".
_SUSPECT = _set(
    "and or then next new pop lock token create update delete remove set put add insert write save send replace clear "
    "reset cancel submit mark modify edit execute run start stop apply acquire consume claim reserve generate "
    "checkin checkout"
)
# At the start of a name these are no service's name, so what follows is their object: "archive_search_result".
_ACTIONS = _set(
    "accept activate approve archive assign attach block book build change clone close commit configure confirm copy "
    "deactivate deploy disable dismiss drop enable evict expire export flag flush force grant hide import "
    "index install invalidate kill log merge move open patch pause pin post publish purge push rebuild record refresh "
    "register reject release rename request restart restore resume retry revoke schedule share store subscribe "
    "suspend sync toggle trigger unlock unsubscribe upload upsert wipe"
)
_RECEIPT = re.compile(
    r"ok|done|success\w*|status|result|true|none|null|accepted|queued|sent|saved|created|updated|deleted|removed"
)


class Effect(Struct, frozen=True):
    read: bool
    why: str


UNKNOWN = Effect(False, "nothing shows that it is a read")


def infer(
    runs: Sequence[Run], declared: Mapping[str, Effect], reads: Collection[str], writes: Collection[str]
) -> dict[str, Effect]:
    """Each tool's effect: as the user says, or else as the journal says, or else as its name and results suggest."""
    names = sorted({call.name for run in runs for call in run.calls})
    if unknown := sorted({*reads, *writes} - {*names}):
        raise UsageError(f"No run calls {', '.join(unknown)}. The tools are: {', '.join(names) or 'none'}.")
    if both := sorted({*reads} & {*writes}):
        raise UsageError(f"{', '.join(both)} cannot be both a read and a write.")
    if wrong := [name for name in reads if name in declared and not declared[name].read]:
        raise UsageError(f"{wrong[0]} is {declared[wrong[0]].why}, so code may not call it ahead. Change the tool.")
    effects = {name: declared.get(name) or _by_name(name) for name in names}
    doubtful = {name for name in names if effects[name].read and not _starts_as_a_read(name)} - {*declared}
    effects |= dict.fromkeys(_mute(runs, doubtful), Effect(False, "it only ever says that it is done"))
    effects |= {name: Effect(True, "you said so") for name in reads}
    effects |= {name: Effect(False, "you said so") for name in writes}
    unsure = _unsteady(runs, {name for name in names if effects[name].read}) - {*reads, *declared}
    return effects | dict.fromkeys(
        unsure, Effect(False, "a result changed at or after its call, with no write between")
    )


def _by_name(name: str) -> Effect:
    own = _own_words(name)
    if suspect := [*(word for word in _words(name) if word in _SUSPECT), *_ACTIONS.intersection(own[:1])]:
        return Effect(False, f'its name has "{suspect[0]}"')
    if own[:1] != ["check"] or {"in", "out", "off"}.isdisjoint(own[1:2] + own[-1:]):
        # After one word, which may be a service's name, a noun such as "search" is a verb only if an object follows.
        verbs = [*(w for w in own[:1] if w in _LEADING_VERBS), *(w for w in own[1:-1][:1] if w in _READ_VERBS)]
        verbs += [word for word in own[1:] if word in ("get", "lookup")]
        if verbs:
            return Effect(True, f'its name has "{verbs[0]}"')
    return UNKNOWN


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _own_words(name: str) -> list[str]:
    """Without the namespace."""
    return _words(re.split(r"__|[.:/]", name)[-1])


def _starts_as_a_read(name: str) -> bool:
    return not _READ_VERBS.isdisjoint(_own_words(name)[:1])


def _mute(runs: Sequence[Run], tools: set[str]) -> set[str]:
    """Tools whose results are all receipts, such as {"ok": true}. Nobody calls them for what they return."""
    mute = tools & {call.name for run in runs for call in run.calls if call.ok}
    for call in (call for run in runs for call in run.calls if call.name in mute and call.ok):
        if call.text.strip() in ("[]", "{}") or not all(map(_RECEIPT.fullmatch, re.findall(r"\w+", call.text.lower()))):
            mute.remove(call.name)
    return mute


def _unsteady(runs: Iterable[Run], reads: Collection[str]) -> set[str]:
    """Tools that mostly answer differently when called again, or after which a read of the same thing does."""
    balance = dict.fromkeys(reads, 0)
    for run in runs:
        results: dict[object, str] = {}
        calls = run.calls
        for index, call in enumerate(calls):
            if call.name not in reads:
                results.clear()
            elif call.key in results and call.ok:
                before = calls[index - 1]
                related = any(value in call.args.values() for value in before.args.values())
                for name in {call.name, before.name if related else call.name}:
                    balance[name] += 1 if results[call.key] != call.text else -1
            elif call.ok:
                results[call.key] = call.text
    return {name for name, more in balance.items() if more > 0}
