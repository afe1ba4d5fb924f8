import pytest

from kathpy import driver


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty cache of this test's own."""
    monkeypatch.setenv("KATHPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The names of the kernels that the back end has been asked to build."""
    names, build = [], driver.build_program

    def counting(function, *arguments):
        names.append(function.name)
        return build(function, *arguments)

    monkeypatch.setattr(driver, "build_program", counting)
    return names
