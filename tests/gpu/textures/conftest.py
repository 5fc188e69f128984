from pathlib import Path

import pytest

import wgpack_aot


@pytest.fixture(scope="session")
def textured(tmp_path_factory):
    """The path of the project beside this file, baked."""
    path = tmp_path_factory.mktemp("textures") / "textures.wgpack"
    wgpack_aot.build(Path(__file__).parent / "project", path)
    return path


@pytest.fixture(scope="session")
def mine(gpu, textured):
    return gpu.load(textured)
