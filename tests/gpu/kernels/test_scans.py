import numpy as np

from gpu.kernels.cases import FLOATS, INF, NAN, PARTICLE, TYPES, check, noise

SHAPES = [(), (0,), (1,), (9,), (2047,), (2048,), (2049,), (10_000,)]


def test_cumsum():
    def positive(shape, dtype):
        return np.asarray(
            abs(noise(shape, dtype)) if dtype in FLOATS else noise(shape, dtype)
        )

    cases = [{"x": positive(shape, t)} for t in TYPES for shape in SHAPES]
    for dtype in FLOATS:
        x = np.ones(5000, dtype)
        x[[10, 2500, 4000]] = INF, INF, -INF
        cases.append({"x": x})
        cases.append({"x": np.array([60000, 60000, -60000, -59968, NAN, 1], dtype)})
        # An f16 total would stop growing at 2048.
        cases.append({"x": np.ones(5000, dtype)})
    # A large element must not disturb the sums before it.
    cases.append({"x": np.array([1] * 15 + [1e30], "f4")})
    folded = [{"x": positive((50_001,), "f4")}]
    check("cumsum", lambda x: np.cumsum(x, dtype=x.dtype), cases, everywhere=folded)


def test_cumsum_along_an_axis():
    layouts = [((2, 3, 4), axis) for axis in (0, 1, 2, -1, -3, None)]
    layouts += [((0, 3), 0), ((3, 0), 0), ((1, 9, 1), 1), ((9, 1), 1), ((70, 33), 1)]
    layouts += [((5, 3000), 1), ((3, 20001), 1), ((2, 1100, 37), 1), ((9000, 2), 0)]
    cases = [
        {"x": abs(noise(shape, t)), "axis": axis}
        for t in TYPES
        for shape, axis in layouts
    ]
    cases.append({"x": np.array([[1, INF, 1, 1, 1], [1, 1, 1, 1, 1e30]], "f4")})
    folded = [{"x": abs(noise((300, 260), "f4"))}]
    check(
        "cumsum",
        lambda x, axis=-1: np.cumsum(x, axis, x.dtype),
        cases,
        everywhere=folded,
    )


def compacted(x, mask):
    chosen = x.ravel()[mask.ravel() != 0]
    kept = np.zeros(x.size, x.dtype)
    kept[: chosen.size] = chosen
    return kept, np.array([chosen.size])


def some(shape):
    """A mask with true values other than 1 too."""
    return np.asarray(noise(shape, "u4") % 3 * 0x40000001, "u4")


def test_compact():
    cases = [{"x": noise(s, t), "mask": some(s)} for t in TYPES for s in SHAPES]
    x = noise((5000,), "f4")
    cases += [{"x": x, "mask": np.full(5000, all_, "u4")} for all_ in (0, 1)]
    particles = np.arange(4 * 3001, dtype="f4").view(PARTICLE)
    cases.append({"x": particles, "mask": some((3001,))})
    folded = [{"x": noise((50_001,), "f4"), "mask": some((50_001,))}]
    check("compact", compacted, cases, everywhere=folded, rtol=0, atol=0)


def test_sixteen_million_elements(gpu, ops):
    """Some drivers end a thread's loops after 65,535 turns, without a word."""
    n = (1 << 24) + 3
    x, mask = noise((n,), "u4"), some((n,))
    tensor = gpu.tensor(x)
    assert np.array_equal(ops.cumsum(tensor).numpy(), np.cumsum(x, dtype="u4"))

    kept, count = ops.compact(tensor, gpu.tensor(mask))
    expected, expected_count = compacted(x, mask)
    assert count.item() == expected_count.item()
    assert np.array_equal(kept.numpy(), expected)

    floats = np.random.default_rng(12).random(n, "f4")
    sums = ops.cumsum(gpu.tensor(floats)).numpy()
    assert abs(sums / np.cumsum(floats, dtype="f8") - 1).max() < 2e-6
