"""examples/imaging against SciPy, and its picture as pygfx renders it."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import wgpack
import wgpack_aot
from backends import only_on
from wgpack._gpu.adapter import request_device

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "imaging"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds the package, baked."""
    folder = tmp_path_factory.mktemp("site")
    package = shutil.copytree(EXAMPLE / "src" / "imaging", folder / "imaging")
    wgpack_aot.build(EXAMPLE, package / "kernels.wgpack")
    return folder


@pytest.fixture(scope="module")
def imaging(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield importlib.import_module("imaging")
    del sys.modules["imaging"]


@pytest.fixture(scope="module")
def tiny():
    limits = {"max-compute-workgroups-per-dimension": 7}
    return wgpack.Runtime(request_device(limits=limits))


def noise(shape, dtype):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape, dtype)


def sobel(image):
    levels = image / np.iinfo(image.dtype).max
    return np.hypot(ndimage.sobel(levels, 0), ndimage.sobel(levels, 1)) / 4


def histogram(image):
    return np.histogram(image, 256, (0, np.iinfo(image.dtype).max + 1))[0]


@pytest.mark.parametrize(
    ("dtype", "sigma", "shapes"),
    [
        ("u1", 0.7, [(70, 244), (3, 4)]),
        ("u1", 2, [(37, 131), (1, 1), (2, 3)]),
        ("u2", 1.6, [(50, 228), (200, 8)]),
        ("u2", 4, [(35, 195), (5, 2)]),
    ],
)
def test_blur(imaging, tiny, dtype, sigma, shapes):
    filters = imaging.Filters(tiny)
    white = np.full(shapes[0], np.iinfo(dtype).max, dtype)
    for image in white, *(noise(shape, dtype) for shape in shapes):
        blurred = filters.blur(tiny.tensor(image, image.dtype), sigma).numpy()
        assert blurred.dtype == dtype
        wanted = ndimage.gaussian_filter(image.astype(float), sigma)
        # Half a level of rounding, and f32's error on 16 bits.
        np.testing.assert_allclose(blurred, wanted, rtol=0, atol=0.53)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_edges_and_histogram(imaging, tiny, dtype):
    filters, image = imaging.Filters(tiny), noise((255, 271), dtype)
    tensor = tiny.tensor(image, image.dtype)
    np.testing.assert_allclose(filters.edges(tensor).numpy(), sobel(image), atol=1e-6)
    np.testing.assert_array_equal(filters.histogram(tensor).numpy(), histogram(image))


def test_bad_arguments(imaging, gpu):
    filters = imaging.Filters(gpu)
    with pytest.raises(ValueError, match="sigma must be over 0 and at most 4"):
        filters.blur(gpu.zeros((4, 4), "u8"), 5)
    with pytest.raises(wgpack.Error, match=r"image must be \[height, width\]"):
        filters.blur(gpu.zeros((4, 4, 3), "u8"), 1)


def picture_of(pixels, sigma):
    """What the viewer should show, from 0 to 255."""
    blurred = ndimage.gaussian_filter(pixels.astype(float), sigma)
    image = np.rint(blurred).astype(pixels.dtype)
    height, width = image.shape
    edge = np.minimum(12 * sobel(image), 1)[..., None] ** 2
    grey = (image / np.iinfo(image.dtype).max)[..., None]
    colours = grey * (1 - edge) + edge * [1.0, 0.55, 0.1]
    bars = 8 * histogram(image)[np.arange(width) * 256 // width] // width
    under = height - np.arange(height)[:, None] <= np.minimum(bars, height // 4)
    colours[under] = 0.25 * colours[under] + 0.75 * np.array([0.3, 0.75, 1.0])
    return 255 * colours


def check_picture(shown, pixels):
    wrong = (abs(shown[..., :3] - picture_of(pixels, 2.0)) > 2).any(-1)
    # A level that rounds the other way can move an edge's shade, or the top of a bar.
    assert wrong.sum() <= 30, wrong.sum()


def render(path):
    viewer = importlib.import_module("imaging.viewer")
    first, second = viewer.micrograph(8), viewer.micrograph(8, seed=1)
    canvas = viewer.OffscreenCanvas(size=(viewer.WIDTH, viewer.HEIGHT))
    shown = viewer.Viewer(canvas, first, 2.0)
    canvas.request_draw(shown.draw)
    check_picture(np.asarray(canvas.draw()), first)
    shown.image.write(second)
    check_picture(np.asarray(canvas.draw()), second)
    assert shown.texture.data is None, "pygfx holds the picture on the host"

    viewer.main(["-o", path])
    for saved in path, EXAMPLE / "picture.png":
        check_picture(np.asarray(Image.open(saved)), viewer.micrograph(16))
    print("checked")


@only_on("wgpu")
def test_the_rendered_pixels(site, tmp_path):
    """In a process of its own, since pygfx makes the process's default device."""
    folders = [str(site), str(Path(__file__).parents[1])]
    script = (
        f"import runpy, sys; sys.path += {folders!r}; "
        f"runpy.run_path({__file__!r})['render'](sys.argv[1])"
    )
    command = [sys.executable, "-c", script, tmp_path / "picture.png"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "checked\n"
