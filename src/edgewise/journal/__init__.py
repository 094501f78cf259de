"""The journal: the records of every run, and the stores that keep them."""

import os
import threading

from edgewise.journal.sqlite.store import SqliteStore
from edgewise.journal.store import Store
from edgewise.types.errors import UsageError
from edgewise.types.extras import needs

DEFAULT_LOCATION = os.path.join(".edgewise", "runs.db")

_stores: dict[str, Store] = {}
_opening = threading.Lock()


def open_store(location: str | None = None) -> Store:
    """This process's store for a SQLite path, a Postgres URL or "memory". The default is `EDGEWISE_STORE`."""
    location = location or os.environ.get("EDGEWISE_STORE") or DEFAULT_LOCATION
    if location != "memory" and "://" not in location:
        location = os.path.abspath(os.path.expanduser(location))
    with _opening:
        if location not in _stores:
            _stores[location] = _connect(location)
        return _stores[location]


def _connect(location: str) -> Store:
    if "://" not in location:
        return SqliteStore(None if location == "memory" else location)
    if not location.startswith(("postgresql://", "postgres://")):
        scheme = location.partition("://")[0]
        raise UsageError(f'The store is a SQLite path, a postgresql:// URL or "memory", not a {scheme}:// URL.')
    with needs("postgres"):
        from edgewise.journal.postgres.store import PostgresStore
    return PostgresStore(location)


def close_stores() -> None:
    """Close every open store. Only needed to delete a store's files, or to empty the memory store."""
    while _stores:
        _stores.popitem()[1].close()


_inherited: list[Store] = []


def _disown() -> None:
    # A forked child must neither use its parent's connections nor close them.
    _inherited.extend(_stores.values())
    _stores.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
