"""The run list: its filters, its rows, and a summary of each flow."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, get_args

from fastapi import HTTPException
from msgspec import Struct

from edgewise.journal import open_store
from edgewise.journal import records as r
from edgewise.journal.history import History
from edgewise.journal.store import RunFilter, RunInfo
from edgewise.journal.transcript import Opening
from edgewise.server.access import Caller
from edgewise.server.ui.charts import Spread, spread
from edgewise.server.ui.detail import input_of
from edgewise.server.ui.text import duration, money, preview
from edgewise.types.trace import Status

PAGE = 25  # each row costs a browser most of a millisecond
SAMPLE = 200  # the latest runs of a flow, over which it is summarised
FLOWS = 8  # summarised on the list
RECOUNTED = 10  # running runs on a page whose spend is read from their records
LARGEST_PREVIEWED = 64_000  # bytes of input
STATUSES: tuple[Status, ...] = get_args(Status)
HOUR = 3_600_000
PERIODS = {
    "1h": ("Last hour", HOUR),
    "24h": ("Last 24 hours", 24 * HOUR),
    "7d": ("Last 7 days", 7 * 24 * HOUR),
    "30d": ("Last 30 days", 30 * 24 * HOUR),
}


class Summary(Struct):
    name: str
    runs: int
    statuses: list[tuple[Status, int]]
    spend: Spread | None
    latency: Spread | None


def filter_of(query: Mapping[str, str]) -> RunFilter:
    status: Any = query.get("status") or None
    if status not in (None, *STATUSES):
        raise HTTPException(400, f"There is no status {status[:40]!r}. Use one of: {', '.join(STATUSES)}.")
    since, until = _moment(query.get("since")), _moment(query.get("until"))
    return RunFilter(
        status=status, name=query.get("flow") or None, since=since, until=until, before=query.get("before") or None
    )


def _moment(text: str | None) -> int | None:
    if not text:
        return None
    if text in PERIODS:
        return r.now() - PERIODS[text][1]
    try:
        moment = datetime.fromisoformat(text)
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    except ValueError:
        raise HTTPException(
            400, f"A time is one of {', '.join(PERIODS)}, or as 2027-01-31T09:00, not {text[:40]!r}."
        ) from None


async def rows(caller: Caller, where: RunFilter, limit: int) -> list[tuple[RunInfo, str]]:
    """Runs, each with the start of its input."""
    store = open_store()
    listed = await store.runs(caller.narrow(where), limit)
    for info in [info for info in listed if info.status == "running"][:RECOUNTED]:
        info.usage = History(await store.records(info.id)).usage
    firsts = await store.first_records([info.id for info in listed], LARGEST_PREVIEWED)
    return [(info, _preview(firsts.get(info.id))) for info in listed]


def _preview(first: r.Record | None) -> str:
    if not isinstance(first, r.Started):
        return "(a large input)"
    given = input_of(first)
    return preview(" ".join(message.text for message in given.prompt) if isinstance(given, Opening) else given)


def _summary(name: str, latest: list[RunInfo]) -> Summary:
    counts = Counter(info.status for info in latest)
    ended = [info for info in latest if info.status in ("done", "failed")]
    spend = spread([info.usage.usd for info in ended if info.usage.usd is not None], money)
    latency = spread([max(info.updated - info.created, 0) for info in ended], duration)
    return Summary(name, len(latest), [(each, counts[each]) for each in STATUSES if counts[each]], spend, latency)


async def flows(caller: Caller, where: RunFilter) -> tuple[list[str], list[Summary]]:
    """The names to filter by, and the summaries of the flows that ran last."""
    store, wanted = open_store(), caller.narrow(RunFilter(name=where.name, until=where.until))
    names = await store.names() if caller.is_admin else []
    samples: defaultdict[str, list[RunInfo]] = defaultdict(list)
    if wanted == RunFilter():
        for name in names[:FLOWS]:
            samples[name] = await store.runs(RunFilter(name=name), SAMPLE)
    else:  # such a search may read every run, so it is made once for all flows
        for info in await store.runs(wanted, SAMPLE if where.name else SAMPLE * FLOWS):
            samples[info.name].append(info)
    # Asked of the store, `since` would have it search all of an idle flow's runs for later ones.
    recent = {name: [i for i in some[:SAMPLE] if i.created >= (where.since or 0)] for name, some in samples.items()}
    summaries = [_summary(name, recent[name]) for name in sorted(list(recent)[:FLOWS]) if recent[name]]
    return sorted(names or samples), summaries
