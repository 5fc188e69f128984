import numpy as np

from gpu.kernels.cases import FLOATS, INF, check, noise

SHAPE_PAIRS = [
    ((5,), (5,)),
    ((12,), (3, 12, 8)),
    ((3, 20, 7), (7,)),
    ((0, 4), (4, 3)),
    ((3, 4), (4, 0)),
    ((3, 0), (0, 4)),
    ((20, 0), (0, 12)),
    ((0, 2, 3), (1, 3, 2)),
    ((1, 300), (300, 72)),
    ((7, 131), (131, 37)),
    ((70, 36), (36, 132)),
    ((65, 33), (33, 67)),
    ((2, 3, 12), (1, 1, 12, 4)),
    ((3, 1, 9, 20), (2, 20, 12)),
    ((2, 1, 2, 1, 3, 1, 2, 3), (3, 1, 2, 1, 2, 3, 4)),
    # Enough tiles for the large one, with ragged edges.
    ((32, 130, 20), (32, 20, 132)),
]


def operands(shapes, dtype):
    return {"a": noise(shapes[0], dtype, 1) / 4, "b": noise(shapes[1], dtype, 2) / 4}


def test_matmul():
    cases = [operands(shapes, t) for t in FLOATS for shapes in SHAPE_PAIRS]
    rng = np.random.default_rng(15)
    for m, k, n in rng.integers(1, 90, (12, 3)).tolist():
        cases.append(operands([(m, k), (k, n)], rng.choice(FLOATS)))
    for m in (1, 12):
        # Partial sums overflow f16, and cancel.
        b = np.repeat(np.array([7, -7], "f2"), 32 * 12).reshape(64, 12)
        cases.append({"a": np.full((m, 64), 1000, "f2"), "b": b})
        # An infinity at a ragged edge must not meet the padding.
        a, b = np.ones((m, 20), "f4"), np.ones((20, 12), "f4")
        a[-1, -1] = b[-1, -1] = INF
        cases.append({"a": a, "b": b})
    folded = [[(3, 100), (100, 600)], [(200, 20), (20, 200)]]
    everywhere = [operands(shapes, "f4") for shapes in folded]
    check("matmul", lambda a, b: a @ b, cases, everywhere=everywhere)


def test_long_inner_dimensions(gpu, ops):
    """Some drivers end a thread's loops after 65,535 turns, without a word."""
    for m, k, n in [(1, 1 << 24, 1), (12, 1 << 18, 12), (9, 1_100_000, 12)]:
        a, b = gpu.tensor(np.ones((m, k), "f4")), gpu.tensor(np.ones((k, n), "f4"))
        np.testing.assert_array_equal(ops.matmul(a, b), np.full((m, n), k))
