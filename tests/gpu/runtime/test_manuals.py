"""The samples of the runtime's pages run, and print what is shown."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[3] / "docs"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", ["runtime.md", "tensors.md", "textures.md", "embedding.md"]
)
def test_the_samples(page, first_bundle, tmp_path):
    shutil.copy(first_bundle, tmp_path / "first.wgpack")
    blocks, scripts = BLOCK.findall((DOCS / page).read_text("utf-8")), []
    for language, body in blocks:
        if language == "python":
            alone = body.startswith(("import ", "from "))
            scripts.append(body if alone else scripts.pop() + body)
    assert scripts

    output = ""
    for script in scripts:
        done = subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        output += done.stdout
    for language, body in blocks:
        assert language != "text" or body in output
