import pytest

from tests.batch.kit import Database


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return Database(tmp_path / "app.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url"))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("edgewise.batch.runner.TICK", 0.01)
    monkeypatch.setattr("edgewise.batch.runner.GRACE", 0.05)
