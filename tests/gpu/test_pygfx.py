"""examples/pygfx_points.py, rendered offscreen.

Each case has its own process, since pygfx makes the process's default device.
"""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SCRIPT = Path(__file__).resolve().parents[2] / "examples" / "pygfx_points.py"
START = np.array([[1, 0, 0], [0, 0.5, 0], [-0.6, -0.6, 0], [0.25, 0, 0]], "f4")
FIRST = {
    # Were this runtime's device the default one, importing pygfx would raise.
    "wgpack": "import wgpack; wgpack.Runtime().zeros(1).numpy(); import pygfx",
    "pygfx": "import pygfx; pygfx.renderers.wgpu.get_shared(); import wgpack",
}


def check_picture(example, pixels, start, frames):
    """Each point is lit where the turns should have taken it, and nothing else is."""
    side = example["SIDE"]
    assert pixels.shape == (side, side, 4)
    points = start[:, 0] + 1j * start[:, 1]
    points *= np.exp(1j * frames * example["ANGLE"] / np.maximum(abs(points), 0.1))
    expected = points.conj() * side / example["VIEW"] + (side - 1) / 2 * (1 + 1j)
    rows, columns = np.nonzero(pixels[..., 2] > 128)
    distances = abs((columns + 1j * rows)[:, None] - expected)
    assert distances.min(0).max() < 1, "a point is missing"
    assert distances.min(1).max() < 3, "a pixel is lit far from any point"


def render(picture):
    example = runpy.run_path(str(SCRIPT))
    canvas = example["OffscreenCanvas"](size=(example["SIDE"],) * 2)
    galaxy = example["Galaxy"](canvas, START.copy())
    canvas.request_draw(galaxy.draw)
    check_picture(example, np.asarray(canvas.draw()), START, 0)

    # From here on, only the kernel can be what moves the points.
    for frames in (25, 50):
        for _ in range(25):
            galaxy.step.replay()
        check_picture(example, np.asarray(canvas.draw()), START, frames)
    np.testing.assert_array_equal(galaxy.positions.data, START)

    example["main"](["--points", "30", "--frames", "40", "-o", picture])
    check_picture(example, np.asarray(Image.open(picture)), example["arms"](30), 40)
    print("checked")


@pytest.mark.parametrize("first", FIRST)
def test_the_points_move(first, tmp_path):
    script = f"import runpy; runpy.run_path({__file__!r})['render'](sys.argv[1])"
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import sys; {FIRST[first]}; {script}",
            tmp_path / "a.png",
        ],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "checked\n"
