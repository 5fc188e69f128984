from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def textured(bake_folder):
    """The path of the project beside this file, baked."""
    return bake_folder(Path(__file__).parent / "project", "textures")


@pytest.fixture(scope="session")
def mine(gpu, textured):
    return gpu.load(textured)
