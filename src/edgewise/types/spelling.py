"""Tells a misspelt name from a different one."""

from collections.abc import Iterable

_ALIKE = 0.85  # one slip in a name of seven letters; "create_order" and "delete_order" are 0.75


def near_miss(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    folded = {each.casefold(): each for each in known}
    swapped = [each for each in folded if sorted(each) == sorted(name.casefold())]
    return next((folded[each] for each in swapped or get_close_matches(name.casefold(), folded, 1, _ALIKE)), None)
