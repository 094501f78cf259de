"""What a flow's recorded runs really spent."""

import asyncio
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgewise.check.results import Recorded, Spread
from edgewise.journal import DEFAULT_LOCATION, open_store
from edgewise.journal import records as r
from edgewise.journal.store import RunFilter
from edgewise.types.messages import Usage

LATEST = 1000  # runs of each flow


def recorded(flows: Sequence[tuple[Path, str]]) -> dict[tuple[Path, str], Recorded]:
    """By file and name. A store that does not exist is not made."""
    location = os.environ.get("EDGEWISE_STORE") or DEFAULT_LOCATION
    if not flows or not (location == "memory" or "://" in location or os.path.exists(os.path.expanduser(location))):
        return {}
    with ThreadPoolExecutor(1) as thread:  # the caller may have a loop running
        return thread.submit(lambda: asyncio.run(_read(flows))).result()


async def _read(flows: Sequence[tuple[Path, str]]) -> dict[tuple[Path, str], Recorded]:
    store = open_store()
    usages: dict[tuple[Path, str], list[Usage]] = {flow: [] for flow in flows}
    for name in {name for _, name in flows}:
        for info in await store.runs(RunFilter(name=name, status="done"), LATEST):
            started = (await store.records(info.id))[0]
            if isinstance(started, r.Started) and (entry := started.entry):
                # A run from before a deploy has the same file under another root.
                here = Path(entry.file).absolute(), name
                usages.get((Path(entry.root, entry.file), name), usages.get(here, [])).append(info.usage)
    return {flow: _summary(found) for flow, found in usages.items() if found}


def _summary(usages: list[Usage]) -> Recorded:
    priced = [usage.usd for usage in usages if usage.usd is not None]
    return Recorded(
        len(usages),
        _spread([usage.calls for usage in usages]),
        _spread([usage.input_tokens for usage in usages]),
        _spread([usage.output_tokens for usage in usages]),
        _spread(priced) if len(priced) == len(usages) else None,
    )


def _spread(values: Sequence[float]) -> Spread:
    import statistics

    return Spread(
        statistics.fmean(values), statistics.median(values), sorted(values)[math.ceil(0.95 * len(values)) - 1]
    )
