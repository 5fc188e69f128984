import pytest

from wgpack_aot._validate import compilers, validate


@pytest.fixture
def unchecked(monkeypatch):
    """Start no compiler for each small bake. The device compiles whatever runs."""
    stamps = dict.fromkeys(compilers.PACKAGES)
    monkeypatch.setattr(validate, "compiler_stamps", stamps.copy)
