"""The check that `python3 build.py` ends with can fail."""

import shutil
from pathlib import Path

from wgpack_aot._checkout.smoke import check

FIRST = Path(__file__).resolve().parents[2] / "examples" / "first-kernels"


def test_a_wrong_kernel_fails_the_check(tmp_path, capsys):
    project = shutil.copytree(FIRST, tmp_path / "first")
    template = project / "templates" / "negate_first.wgsl.j2"
    template.write_text(template.read_text().replace("-x[", "x["))
    assert check(project) == 1
    assert capsys.readouterr().err.endswith(
        "a replay with a GPU count of 1 got 1 of 1000 values wrong\n"
    )
