import runpy
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import wgpack

SCRIPT = Path(__file__).resolve().parents[2] / "examples" / "particles.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def survivors(frames, births):
    """The serial numbers, in order, of the particles that outlive the last frame."""
    serial = np.arange(frames * births)
    age = frames - 1 - serial // births
    return serial[age < 60 + serial % 127]


def test_the_count_stays_on_the_gpu(example, gpu, monkeypatch):
    mine = gpu.load(example["bake"]())
    with monkeypatch.context() as patch:
        for reader in ("numpy", "item", "__array__"):
            patch.setattr(wgpack.Tensor, reader, None)
        particles, live = example["simulate"](gpu, mine, frames=200, births=30)
    expected = survivors(200, 30)
    assert live.item() == expected.size
    np.testing.assert_array_equal(
        particles.numpy()["serial"][: expected.size], expected
    )


def test_it_saves_a_picture(example, tmp_path, capsys):
    path = tmp_path / "fountain.png"
    example["main"](["--frames", "70", "--births", "50", "-o", str(path)])
    count = survivors(70, 50).size
    assert capsys.readouterr().out == f"{count} particles after 70 frames: {path}\n"

    png = path.read_bytes()
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    assert struct.unpack(">II", png[16:24]) == (512, 512)
    rows = np.frombuffer(zlib.decompress(png[41:-16]), "u1").reshape(512, -1)
    lit = rows[:, 1:].reshape(512, 512, 3).any(-1)
    assert count / 2 < lit.sum() <= count
    assert lit[-1, 250:262].any(), "the fountain starts at the bottom, in the middle"
