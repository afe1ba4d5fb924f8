import pytest


@pytest.fixture
def check(monkeypatch):
    """Turns all checks on, and gives a function that names others."""
    monkeypatch.setenv("KATHPY_CHECK", "1")
    return lambda value: monkeypatch.setenv("KATHPY_CHECK", value)


@pytest.fixture
def interpret(monkeypatch):
    monkeypatch.setenv("KATHPY_INTERPRET", "1")
