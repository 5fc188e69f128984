import numpy as np
import pytest

import wgpack
from gpu.kernels.cases import INF, NAN, noise, with_steps
from wgpack.testing import check_kernel

TYPES = {"fft": "c8", "ifft": "c8", "rfft": "f4", "irfft": "c8"}
# Every radix, alone and together. Then large prime factors, and several passes.
LENGTHS = [
    *range(1, 19),
    32,
    45,
    49,
    64,
    128,
    256,
    512,
    1000,
    1875,
    2048,
    2160,
    2187,
    3840,
]
LENGTHS += [22, 97, 210, 1009, 2 * 2053, 4096, 4802, 8192, 10_007, 44_100]


def reference(name, x, **options):
    return getattr(np.fft, name)(
        x.astype("f8" if x.dtype == "f4" else "c16"), **options
    )


def assert_close(made, wanted, limit=6e-7):
    """An error of a transform is spread over all of it, so this compares norms."""
    assert made.shape == wanted.shape
    assert np.linalg.norm(made - wanted) <= limit * np.linalg.norm(wanted)


@pytest.fixture
def compare(gpu, ops):
    def run(name, x, limit=6e-7, **options):
        made = ops[name](gpu.tensor(x), **options).numpy()
        assert made.dtype == ("f4" if name == "irfft" else "c8")
        assert_close(made, reference(name, x, **options), limit)

    return run


def signal(name, outer, n, inner):
    return noise((outer, n // 2 + 1 if name == "irfft" else n, inner), TYPES[name])


@pytest.mark.parametrize("name", TYPES)
def test_lengths_and_strides(compare, name):
    rng = np.random.default_rng(0)
    for n in [*LENGTHS, *rng.integers(1, 3000, 6).tolist()]:
        for inner in 1, int(rng.choice([2, 3, 4, 7, 33] if n < 3000 else [2, 5])):
            outer = int(rng.integers(1, 2 + 2000 // (n * inner)))
            compare(name, signal(name, outer, n, inner), n=n, axis=1)


@pytest.mark.parametrize("name", TYPES)
def test_restricted_devices(name):
    """With 16 KiB, these take one pass, two, and for the last of them three."""
    shapes = [(300, 12, 1), (9, 2048, 1), (2, 2160, 1), (1, 1080, 9), (1, 4320, 1)]
    shapes += [(2, 1031, 2), *[(1, 270_000, 1)] * (name == "fft")]
    cases = [
        {"x": signal(name, *shape) * shape[1] ** power, "n": shape[1], "axis": 1}
        for power in [0.5 if name[0] == "i" else -0.5]  # So results are of about 1.
        for shape in shapes
    ]
    check_kernel(
        name,
        lambda x, **options: reference(name, x, **options),
        cases,
        devices=["baseline", *["tiny"] * (name == "fft")],
        every_variant=False,
        complete=False,
    )


@pytest.mark.parametrize("name", ["fft", "rfft"])
def test_lines_are_cut_on_restricted_devices(name):
    check_kernel(
        name,
        lambda x, **options: reference(name, x, **options),
        {"x": noise((300, 11), TYPES[name]), "n": 8},
        every_variant=False,
        complete=False,
    )


@pytest.mark.parametrize(
    ("step", "name", "lengths"),
    [
        ("fft_complex", "fft", [12, 11]),
        ("fft_real", "rfft", [12]),
        ("fft_real_inverse", "irfft", [12]),
    ],
)
def test_every_variant_on_floats_as_fusion_gives_them(step, name, lengths):
    def on_floats(x, lines):
        whole = x.view(TYPES[name]).reshape(lines[0], -1)
        made = reference(name, whole, n=lines[1]) * (lines[1] if name == "irfft" else 1)
        return made.view("f8").ravel()

    cases = [
        {"x": signal(name, 5, n, 1).ravel().view("f4"), "lines": (5, n, 1)}
        for n in lengths
    ]
    bundle = with_steps(step)
    check_kernel(
        step, on_floats, cases, bundle=bundle, devices="normal", complete=False
    )


@pytest.mark.parametrize("name", TYPES)
def test_n_cuts_or_pads_any_axis(compare, name):
    x = noise((5, 6, 7), TYPES[name])
    for axis in range(-3, 3):
        for n in None, 1, 4, 9, 26:
            compare(name, x, n=n, axis=axis)


@pytest.mark.parametrize("name", ["fft", "ifft"])
def test_a_real_input(compare, name):
    compare(name, noise((3, 10), "f4"))
    compare(name, noise((3, 10), "f4"), n=5, axis=0)


@pytest.mark.parametrize("n", [2048, 2160, 1 << 16])
def test_a_smooth_length_loses_no_more_than_f32_must(compare, n):
    compare("fft", noise((2, n), "c8"), limit=2.6e-7)


def test_the_middle_frequency_of_a_real_line_is_exactly_real(gpu, ops):
    for n in 6, 10, 64, 360, 1400:
        assert (
            not ops.fft(gpu.tensor(noise((3, n), "f4"))).numpy()[:, n // 2].imag.any()
        )


def test_the_chirp_is_exact_where_squares_pass_32_bits(compare):
    compare("fft", noise((70_001,), "c8"))


def test_empty_tensors(gpu, ops):
    def made(name, shape, **options):
        return ops[name](gpu.tensor(noise(shape, TYPES[name])), **options).numpy()

    assert made("fft", (0, 11)).shape == (0, 11)
    assert made("ifft", (3, 0)).shape == (3, 0)
    assert made("fft", (3, 0), n=2).tolist() == [[0, 0]] * 3
    assert made("rfft", (0, 8)).shape == (0, 5)
    assert made("rfft", (2, 0)).tolist() == [[0], [0]]
    assert made("irfft", (0, 5)).shape == (0, 8)
    assert made("irfft", (2, 1)).shape == (2, 0)


@pytest.mark.parametrize("n", [8, 9, 22])
def test_irfft_ignores_what_a_real_line_cannot_have(gpu, ops, n):
    x = signal("irfft", 2, n, 1)[..., 0]
    wanted = reference("irfft", x, n=n)
    x.imag[:, [0, -1] if n % 2 == 0 else 0] = NAN
    assert_close(ops.irfft(gpu.tensor(x), n=n).numpy(), wanted)


@pytest.mark.parametrize("name", TYPES)
def test_lines_do_not_mix(gpu, ops, name):
    x = noise((4, 12), TYPES[name])
    wanted = reference(name, x[::2])
    x[1], x[3] = NAN, INF
    assert_close(ops[name](gpu.tensor(x)).numpy()[::2], wanted)


def test_in_place(gpu, ops):
    x = noise((40, 300), "c8")
    tensor = gpu.tensor(x)
    made = ops.fft(tensor, axis=0, out=tensor).numpy()
    assert_close(made, reference("fft", x, axis=0))


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("fft", (), {}, "axis -1 is out of range"),
        ("rfft", (2, 3), {"axis": 2}, "axis 2 is out of range"),
        ("irfft", (2, 3), {"n": -1}, "n must be 0 or more"),
    ],
)
def test_bad_input(gpu, ops, name, shape, options, message):
    with pytest.raises(wgpack.Error, match=message):
        ops[name](gpu.tensor(np.zeros(shape, TYPES[name])), **options)
