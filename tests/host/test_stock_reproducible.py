"""The stock bundle's bytes do not depend on where or how it was built."""

import shutil
from importlib.resources import files


def test_a_cold_unvalidated_build_elsewhere_gives_the_same_bytes(project, request):
    shutil.rmtree(project.root)
    for folder in ("manifests", "templates"):
        shutil.copytree(request.config.rootpath / folder, project.root / folder)
    project.build(cache=False)
    stock = files("wgpack") / "kernels.wgpack"
    assert project.output.read_bytes() == stock.read_bytes()
