import pytest

from projects import Project, use_compilers


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A one-kernel project, built without a compiler."""
    use_compilers(monkeypatch)
    return Project(tmp_path / "project")


@pytest.fixture
def checked(project, monkeypatch):
    """The same, with Tint, which needs no adapter."""
    use_compilers(monkeypatch, "Tint")
    return project
