"""`pytest --backend dawn`: the tests in gpu/, with Dawn as the default backend.

`Runtime()`, `check_kernel` and the fixtures then use Dawn. So does the body of an
`isolated` test, since the choice travels in the environment.
"""

import importlib
import os
from pathlib import Path

import pytest

from wgpack._gpu import adapter

_VARIABLE = "WGPACK_TEST_BACKEND"
_GPU_TESTS = Path(__file__).resolve().parent / "gpu"

adapter.default_backend = os.environ.get(_VARIABLE, adapter.default_backend)


def backend():
    return adapter.default_backend


def webgpu():
    """Return the package that implements the backend, as a host would import it."""
    return importlib.import_module({"wgpu": "wgpu", "dawn": "wgpudawn"}[backend()])


def only_on(name):
    """Leave a test out of the other backend's run."""
    return pytest.mark.only_on(name)


def pytest_addoption(parser):
    parser.addoption("--backend", choices=adapter.BACKENDS, default=backend())


def pytest_configure(config):
    adapter.default_backend = os.environ[_VARIABLE] = config.option.backend
    config.addinivalue_line("markers", "only_on(backend): see backends.only_on")


def pytest_report_header():
    return f"backend: {backend()}"


def _belongs(item):
    if mark := item.get_closest_marker("only_on"):
        return mark.args == (backend(),)
    return backend() == "wgpu" or item.path.is_relative_to(_GPU_TESTS)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _belongs(item)])
    items[:] = filter(_belongs, items)
