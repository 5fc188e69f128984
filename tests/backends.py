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
# These are about wgpu, choose their own backend, or are too slow to repeat.
_NOT_ON_DAWN = {
    *("test_build_naga", "test_footprint", "test_hosts_dawn", "test_llm_real"),
    *("test_platforms", "test_pygfx", "test_quantized_layer", "test_smoke"),
    *("test_manuals", "test_soak", "test_subgroups", "test_tuning"),
}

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
    path = item.path
    repeats = path.is_relative_to(_GPU_TESTS) and path.stem not in _NOT_ON_DAWN
    return backend() == "wgpu" or repeats


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _belongs(item)])
    items[:] = filter(_belongs, items)
