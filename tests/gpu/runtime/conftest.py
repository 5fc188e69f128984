from pathlib import Path

import pytest

import wgpack
from wgpack._gpu.adapter import request_device


@pytest.fixture(scope="session")
def lab_bundle(bake_folder):
    """The path of the small kernels in project/, baked."""
    return bake_folder(Path(__file__).parent / "project", "lab")


@pytest.fixture(scope="session")
def lab(gpu, lab_bundle):
    return gpu.load(lab_bundle)


@pytest.fixture
def fresh(gpu):
    """A runtime with empty pools and caches."""
    with wgpack.Runtime(gpu.device) as runtime:
        yield runtime


@pytest.fixture(scope="session")
def tiny_device():
    """A device with 7 workgroups a dimension, and no optional features."""
    limits = {"max-compute-workgroups-per-dimension": 7}
    return request_device(features=False, limits=limits)
