import pytest

from edgewise.journal import close_stores

pytest_plugins = ["tests.postgres"]


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a store of its own, and none of the developer's settings."""
    for name in ("MODEL", "BASE_URL", "API_KEY", "TEMPORAL"):
        monkeypatch.delenv(f"EDGEWISE_{name}", raising=False)
    monkeypatch.setenv("EDGEWISE_STORE", str(tmp_path / "runs.db"))
    yield
    close_stores()
