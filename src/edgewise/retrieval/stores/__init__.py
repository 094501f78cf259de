"""Where an index is kept: SQLite on one machine, or Postgres for several."""

import hashlib
import os
import re
from pathlib import Path

from platformdirs import user_cache_path

from edgewise.retrieval.stores.protocol import Store
from edgewise.types.errors import UsageError


def open_store(root: Path, location: str | os.PathLike[str] | None) -> Store:
    """`location` is a folder or a Postgres URL. Each repository has its own file or schema there."""
    # Never in the repository by default: it may be read-only, and must not be able to bring an index of its own.
    location = os.fspath(location or os.environ.get("EDGEWISE_INDEX") or user_cache_path("edgewise") / "index")
    label = re.sub(r"[^a-z0-9]+", "_", root.name.lower())[:24]
    name = f"{label}_{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
    if location.startswith(("postgres://", "postgresql://")):
        from edgewise.retrieval.stores.postgres import PostgresStore

        return PostgresStore(location, f"edgewise_index_{name}")
    if "://" in location:
        raise UsageError(f"An index is kept in a folder or at a postgresql:// URL, not {location.split(':')[0]}://.")
    from edgewise.retrieval.stores.sqlite import SqliteStore

    return SqliteStore(Path(location).expanduser().absolute() / f"{name}.db")
