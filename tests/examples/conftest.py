import sys
from pathlib import Path

import pytest

# The examples import their neighbours by name, as they do when run as scripts.
sys.path.append(str(Path(__file__).parents[2] / "examples"))


@pytest.fixture(autouse=True)
def own_files(monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEWISE_STORE", str(tmp_path / "runs.db"))
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    monkeypatch.setenv("EDGEWISE_LOCAL_THREADS", "1")
