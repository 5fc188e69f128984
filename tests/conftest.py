"""Shared fixtures, and the check that tests reach every stock shader."""

import os
import textwrap
from pathlib import Path

import pytest

import wgpack
import wgpack_aot

ROOT = Path(__file__).resolve().parent.parent
STOCK = ROOT / "runtime" / "wgpack" / "kernels.wgpack"

pytest_plugins = ["backends", "brief", "shader_coverage"]

# Subprocesses that tests start run the checkout too.
os.environ["PYTHONPATH"] = os.pathsep.join(str(ROOT / d) for d in ("runtime", "aot"))


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("wheel", "kernels"))


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        wgpack_aot.build(ROOT, STOCK)


@pytest.fixture(scope="session", autouse=True)
def _bytecode(tmp_path_factory):
    """Where writing it is turned off, each subprocess would compile its modules."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(tmp_path_factory.mktemp("bytecode"))


@pytest.fixture(scope="session")
def gpu():
    """A runtime on the test adapter. With no adapter this fails; it never skips."""
    return wgpack.Runtime()


@pytest.fixture(scope="session")
def ops(gpu):
    return gpu.load()


@pytest.fixture(scope="session")
def bake(tmp_path_factory):
    """Build a project from {relative path: text}, and return the bundle's path."""

    def build(files):
        project = tmp_path_factory.mktemp("project")
        for name, text in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(textwrap.dedent(text))
        wgpack_aot.build(project, project / "out.wgpack")
        return project / "out.wgpack"

    return build


@pytest.fixture(scope="session")
def bake_folder(tmp_path_factory):
    """Build the project in a folder, and return the bundle's path."""

    def build(folder, name):
        path = tmp_path_factory.mktemp(name) / f"{name}.wgpack"
        return wgpack_aot.build(folder, path).output

    return build


@pytest.fixture(scope="session")
def first_bundle(bake_folder):
    return bake_folder(ROOT / "examples" / "first-kernels", "first")


@pytest.fixture(scope="session")
def first(gpu, first_bundle):
    return gpu.load(first_bundle)
