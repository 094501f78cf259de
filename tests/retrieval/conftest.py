import psycopg
import pytest

from tests.postgres import missing
from tests.retrieval.support import SHOP, write


@pytest.fixture(autouse=True)
def private_index(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEWISE_INDEX", str(tmp_path / "default-index"))
    monkeypatch.setenv("EDGEWISE_EMBED_THREADS", "1")


@pytest.fixture
def shop(tmp_path):
    return write(tmp_path / "shop", SHOP)


@pytest.fixture
def pgvector_url(postgres_url):
    with psycopg.connect(postgres_url) as db:
        if not db.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchone():
            missing("The Postgres on PATH lacks pgvector. Install postgresql and pgvector from conda-forge.")
    return postgres_url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """Every test that takes this runs against both stores."""
    return request.getfixturevalue("pgvector_url") if request.param == "postgres" else str(tmp_path / "index")
