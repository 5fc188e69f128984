import itertools
import math

import numpy as np
import pytest

from gpu.kernels.cases import FLOATS, INF, NAN, NARROW, RANK_8, TYPES, check, noise
from platforms import needs


def divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    return np.where(b == 0, 0, np.trunc(a / b)).astype("i8").astype(a.dtype)


def power(a, b):
    if a.dtype.kind == "f":
        return a**b
    # NumPy refuses a negative exponent.
    whole = np.vectorize(
        lambda p, q: pow(int(p), int(q), 2**32) if q >= 0 or p in (1, -1) else 0,
        otypes=["i8"],
    )
    return whole(a, b).astype(a.dtype)


BINARY = {
    "add": (np.add, TYPES),
    "sub": (np.subtract, TYPES),
    "mul": (np.multiply, TYPES),
    "div": (divide, TYPES),
    "pow": (power, TYPES),
    "maximum": (np.maximum, TYPES),
    "minimum": (np.minimum, TYPES),
    **{
        name: (getattr(np, name), TYPES + NARROW)
        for name in ("greater", "greater_equal", "less", "less_equal", "equal")
    },
}
erfc = np.vectorize(math.erfc, otypes=["f8"])
UNARY = {
    "neg": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    **{n: getattr(np, n) for n in ("sin", "cos", "floor", "ceil", "round", "sign")},
    "erf": np.vectorize(math.erf, otypes=["f8"]),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: (
        x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    ),
}
SPECIAL = [0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 17, -17, 60000, -60000]
SPECIAL += [INF, -INF, NAN, 1000, -1000, 1e-4]
SHAPE_PAIRS = [
    ((), ()),
    ((0, 4), (4,)),
    ((3, 1), (0,)),
    ((1031,), ()),
    ((), (5, 8)),
    ((5, 12), (12,)),
    ((5, 12), (5, 1)),
    ((7, 1), (1, 9)),
    ((3, 1, 8), (5, 8)),
    ((2, 3, 4, 4), (3, 1, 1)),
    ((2, 1, 2, 1, 3, 1, 2, 1), (3, 1, 2, 1, 2, 1, 4)),
    (RANK_8, RANK_8),
]
# One for each program, with more than 7 workgroups.
FOLDED_PAIRS = [((80, 260), (80, 260)), ((80, 260), (260,)), ((81, 61), (81, 1))]


def operands(shapes, dtype):
    a, b = noise(shapes[0], dtype, 1), noise(shapes[1], dtype, 2)
    # Some ties, for the comparisons.
    a.flat[::3] = b.flat[::2] = 2
    return {"a": a, "b": b}


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    function, types = BINARY[name]
    cases = [operands(shapes, t) for t in types for shapes in SHAPE_PAIRS]
    for dtype in FLOATS:
        a, b = np.array(list(itertools.product(SPECIAL, repeat=2)), dtype).T
        cases.append({"a": a, "b": b})
    edges = [0, 1, -1, 2, -2, 3, 7, -7, 31, 32, 2**31 - 1, -(2**31)]
    a, b = np.array(list(itertools.product(edges, repeat=2))).T
    cases += [{"a": a.astype(t), "b": b.astype(t)} for t in ("i4", "u4")]
    folded = [operands(shapes, "f4") for shapes in FOLDED_PAIRS]
    if "u1" in types:
        folded.append(operands(FOLDED_PAIRS[0], "u1"))
    check(name, lambda a, b: function(a, b), cases, everywhere=folded)


def test_random_broadcasts():
    rng = np.random.default_rng(1)
    cases = []
    for rank in [*range(1, 9)] * 5:
        full = rng.choice([2, 3, 4], rank)
        shapes = [np.where(rng.random(rank) < 0.3, 1, full) for _ in "ab"]
        shapes[rank % 2] = shapes[rank % 2][rng.integers(rank) :]
        cases.append(operands([tuple(s) for s in shapes], rng.choice(TYPES)))
    check("sub", lambda a, b: a - b, cases, complete=False)


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    shapes = [(), (0, 4), (1031,), RANK_8]
    cases = [{"x": noise(shape, t)} for t in FLOATS for shape in shapes]
    cases += [{"x": np.array(SPECIAL, t)} for t in FLOATS]
    cases.append({"x": np.array([3e38, -3e38, 1e20, -1e20, 88, -88, 90, 1e-30], "f4")})
    folded = [{"x": np.linspace(-20, 20, 20000, dtype="f4")}]
    check(name, lambda x: UNARY[name](x), cases, everywhere=folded)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "silu", "gelu", "erf"])
def test_small_results_keep_their_digits(name):
    x = np.concatenate([np.linspace(-10, 1, 2000), np.geomspace(1e-20, 1, 2000)])
    cases = [{"x": x.astype("f4")}]
    check(name, lambda x: UNARY[name](x), cases, atol=0, rtol=2e-5, complete=False)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_of_any_size(name):
    sizes, zeros = np.geomspace(1e-30, 3e38, 20000), np.arange(2000) * np.pi / 2
    cases = [{"x": np.concatenate([sizes, -sizes, zeros]).astype("f4")}]
    check(name, lambda x: UNARY[name](x), cases, atol=0, rtol=1e-6, complete=False)


def test_halves_round_to_even(gpu, ops):
    halves = gpu.tensor([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388607.5])
    assert ops.round(halves).numpy().tolist() == [-2, -2, 0, 0, 2, 2, 0, 8388608]


def mask(shape, seed=0):
    """True values with no bit in common, so that bitwise logic would be wrong."""
    return np.asarray(noise(shape, "u4", seed) % 3 << 30, "u4")


@pytest.mark.parametrize("name", ["logical_and", "logical_or", "logical_xor"])
def test_logic(name):
    cases = [{"a": mask(a, 1), "b": mask(b, 2)} for a, b in SHAPE_PAIRS]
    folded = [{"a": mask((81, 61), 1), "b": mask((61,), 2)}]
    check(name, lambda a, b: getattr(np, name)(a, b), cases, everywhere=folded)


def test_logical_not():
    cases = [{"x": mask(shape)} for shape in [(), (0,), (1031,), RANK_8]]
    check(
        "logical_not",
        lambda x: np.logical_not(x),
        cases,
        everywhere=[{"x": mask((20000,))}],
    )


def test_clip():
    def reference(x, min=None, max=None):
        return x if min is None and max is None else np.clip(x, min, max)

    shapes = [(None, None), ((), None), (None, (1, 1, 1)), ((), ()), ((8,), (5, 1))]
    shapes += [((3, 1, 8), None), (None, (8,))]
    cases = []
    for dtype, bounds in itertools.product(TYPES, shapes):
        named = zip((1, 2), ("min", "max"), bounds, strict=True)
        given = {n: noise(s, dtype, seed) for seed, n, s in named if s is not None}
        cases.append({"x": noise((5, 8), dtype), **given})
    x = np.array(SPECIAL, "f4")
    cases += [{"x": x, "min": low, "max": 2} for low in (-1, 5, NAN, -INF)]
    check("clip", reference, cases, everywhere=[{"x": noise((20000,), "f4"), "min": 0}])


def test_values_that_the_built_ins_get_wrong(gpu, ops):
    assert ops.tanh(gpu.tensor([1000.0, -1000.0])).numpy().tolist() == [1, -1]
    bases = gpu.tensor([-2000.0, -2.0, -2.0, 0.0, 10.0])
    powers = ops.pow(bases, gpu.tensor([2.0, 3.0, -1.0, 0.0, 7.0]))
    assert powers.numpy().tolist() == [4_000_000, -8, -0.5, 1, 10_000_000]


def test_where():
    def case(shapes, dtype):
        condition = noise(shapes[0], "u4") % 3 * 0x40000000
        a, b = noise(shapes[1], dtype, 1), noise(shapes[2], dtype, 2)
        if dtype in FLOATS:
            a.flat[::5], b.flat[::7] = NAN, -INF
        return {"condition": np.asarray(condition, "u4"), "a": a, "b": b}

    triples = [
        ((), (), ()),
        ((0, 1), (4,), ()),
        ((6, 8), (6, 8), (8,)),
        ((7, 7), (3, 7, 7), ()),
        (RANK_8, (3, 1, 1, 3, 1, 2, 1), (2, 1, 2, 1, 1, 2, 1, 4)),
    ]
    check(
        "where",
        lambda condition, a, b: np.where(condition, a, b),
        [case(shapes, t) for t in TYPES for shapes in triples],
        everywhere=[case([(80, 260)] * 3, "f4")],
    )


CASTS = {"f32": "f4", "f16": "f2", "i32": "i4", "u32": "u4", "u8": "u1"}
CASTS |= {"i8": "i1", "u16": "u2", "i16": "i2"}


def test_cast():
    def case(shape, source, to):
        x = noise(shape, CASTS[source])
        if source[0] == "f":
            # Only floats that fit the integer have a defined result.
            most = {"u8": 255, "i8": 127}.get(to, 30000)
            x = np.clip(x * (most / 8), 0 if to[0] == "u" else -most, most)
        return {"x": np.asarray(x, CASTS[source]), "to": to}

    shapes = [(), (0, 4), (1031,), RANK_8]
    pairs = itertools.product(CASTS, repeat=2)
    cases = [case(shape, *pair) for pair in pairs for shape in shapes]
    edges = [65504, 65519, 65520, -1e9, INF, -INF, NAN, 2049, 2051, 1e-3, 1e-9, 0]
    cases.append({"x": np.array(edges, "f4"), "to": "f16"})
    cases.append({"x": np.array([2**31 - 128, -(2**31), -0.9, 0.9], "f4"), "to": "i32"})
    cases.append({"x": np.array([2**32 - 256, 2**31, 0.9, 0], "f4"), "to": "u32"})
    folded = [case((40004,), "f32", to) for to in ("f32", "i32", "u8")]
    folded.append(case((40004,), "u8", "f32"))
    check(
        "cast",
        lambda x, to: x.astype(CASTS[to]),
        cases,
        everywhere=folded,
        rtol=0,
        atol=0,
    )


@needs("shader-f16")
def test_numbers_stand_for_tensors(gpu, ops):
    x = noise((3, 8), "f2")
    np.testing.assert_array_equal(ops.mul(gpu.tensor(x), 0.5).numpy(), x / 2)
    np.testing.assert_array_equal(ops.sub(1, gpu.tensor(x)).numpy(), 1 - x)
    mask = ops.greater(gpu.tensor(x), 0)
    kept = ops.where(mask, gpu.tensor(x), 0).numpy()
    np.testing.assert_array_equal(kept, np.maximum(x, 0))


def test_the_output_may_be_an_input(gpu, ops):
    a, b = noise((70, 60), "f4", 1), noise((60,), "f4", 2)
    x = gpu.tensor(a)
    assert ops.sub(gpu.tensor(b), x, out=x) is x
    ops.mul(x, x, out=x)
    ops.neg(x, out=x)
    np.testing.assert_array_equal(x.numpy(), -((b - a) * (b - a)))


@needs("shader-f16")
@pytest.mark.parametrize("size", [1, 8])
def test_a_number_beside_f16_is_not_rounded_first(gpu, ops, size):
    for name, a, b, expected in [
        ("div", [50000], 100000, 0.5),
        ("div", 100000, [50000], 2),
        ("mul", [32768], 1e-8, 3.2768e-4),
        ("sub", [2048], 2048.75, -0.75),
        ("add", 70000, [-60000], 10000),
        ("pow", 1.0001, [1000], 1.105),
    ]:
        operands = [
            gpu.tensor(v * size, "f16") if type(v) is list else v for v in (a, b)
        ]
        result = ops[name](*operands).numpy()
        assert result.dtype == np.float16
        np.testing.assert_allclose(result, expected, rtol=1e-3, err_msg=name)
    assert ops.equal(gpu.tensor([0.1] * size, "f16"), 0.1).numpy().all()
