import pytest


@pytest.fixture(autouse=True)
def usual_garbage_collection(monkeypatch):
    """The commands run in this process here, and must not retune it for the tests that follow."""
    monkeypatch.setattr("nputrace._cli.tune_memory_management", lambda: None)
