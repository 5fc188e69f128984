"""The array layer's transforms, baked once for every size, with fusion around them."""

import numpy as np
import pytest

import wgpack
from gpu.kernels.cases import noise
from gpu.kernels.test_fourier import assert_close

TRACE = """
    from wgpack_aot._array import fourier, layout
    from wgpack_aot._array.builder import ArrayBuilder

    def on_arrays(function):
        def traced(ops, x, y):
            g = ArrayBuilder(x.tracer)
            made = function(g, g.result(x, x.dtype), g.result(y, y.dtype))
            return tuple(g.tensor(array) for array in made)

        return traced

    def rfft2(g, x):
        return fourier.fft(g, fourier.rfft(g, x, 1), 0)

    @on_arrays
    def convolve(g, x, y):
        parts = *rfft2(g, x), *rfft2(g, y)
        real = g.map(lambda a, b, c, d: a * c - b * d, *parts)
        imaginary = g.map(lambda a, b, c, d: a * d + b * c, *parts)
        z = fourier.fft(g, (real, imaginary), 0, is_inverse=True)
        return [g.map(lambda a, b: a + b, fourier.irfft(g, z, 1, x.shape[1]), x)]

    @on_arrays
    def turned(g, x, y):
        x, y = (layout.transposed(g, a, (1, 0)) for a in (x, y))
        half = fourier.rfft(g, x, 1)
        return *fourier.fft(g, (x, y), 0), fourier.irfft(g, half, 1, x.shape[1])

    @on_arrays
    def mistaken(g, x, y):
        return [fourier.irfft(g, (x, y), 1, x.shape[0])]
"""


@pytest.fixture
def baked(gpu, bake):
    def kernel(name):
        manifest = f"""
            trace = "f.py:{name}"
            inputs.x = {{ type = "f32", shape = ["m", "n"] }}
            inputs.y = {{ type = "f32", shape = ["m", "n"] }}
        """
        files = {"manifests/f.toml": manifest, "templates/f.py": TRACE}
        return gpu.load(bake(files)).f

    return kernel


def test_a_convolution_is_its_transforms_and_nothing_else(gpu, baked):
    convolve = baked("convolve")
    for shape in [(12, 20), (1, 1), (11, 7), (6, 26), (2160, 8)]:
        x, y = noise(shape, "f4"), noise(shape, "f4", 1)
        spectra = (np.fft.rfft2(a.astype("f8")) for a in (x, y))
        wanted = np.fft.irfft2(np.multiply(*spectra), shape) * x.size + x
        made = convolve(gpu.tensor(x), gpu.tensor(y))
        assert_close(made.numpy(), wanted)
    image = gpu.empty((240, 360))
    assert len(convolve.explain(image, image).dispatches) == 6


def test_transposed_arrays_are_transformed_as_they_lie(gpu, baked):
    turned = baked("turned")
    for shape in [(6, 5), (5, 12), (4, 0)]:
        x, y = noise(shape, "f4"), noise(shape, "f4", 1)
        real, imaginary, back = (t.numpy() for t in turned(*map(gpu.tensor, (x, y))))
        z = (x + 1j * y).astype("c16").T
        assert_close(real + 1j * imaginary, np.fft.fft(z, axis=0) if z.size else z)
        assert_close(back, x.T * len(x))


def test_irfft_refuses_another_count_of_frequencies(gpu, baked):
    x = gpu.empty((8, 4))
    with pytest.raises(wgpack.Error, match="4 frequencies are not those of a real"):
        baked("mistaken")(x, x)
