import pytest


@pytest.fixture(autouse=True)
def in_memory(isolated, monkeypatch):
    monkeypatch.setenv("EDGEWISE_STORE", "memory")
