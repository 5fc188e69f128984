"""Simplified sizes against Python's own arithmetic, on seeded random expressions."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from wgpack._spec.expressions import Scope
from wgpack_aot._graph.symbols.free_values import unwrap, wrap
from wgpack_aot._graph.symbols.sizes import bounds, free
from wgpack_aot._graph.symbols.spelling import ExpressionWriter
from wgpack_aot._graph.symbols.symbolic import apply, cut
from wgpack_aot._read.names import Names

OPERATORS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max},
    **{"//": operator.floordiv, "%": operator.mod, "ceil_div": lambda a, b: -(-a // b)},
    **{"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne},
}
NAMES = {"n": free("n"), "m": free("m"), "i": free("i", low=-np.inf)}
CALLS = [
    dict(zip(NAMES, values, strict=True))
    for values in itertools.product((0, 1, 2, 7), (0, 1, 6), (-9, -1, 0, 3))
]


def at_run_time(value):
    names = Names()
    expr = ExpressionWriter(names, None)(value)
    return lambda call: Scope(dict(call), names.lets).evaluate(expr, "it")


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([*NAMES, "n", "m", -2, 0, 1, 2, 3, 4])
    op = rng.choice([*OPERATORS, "+", "*", "*", "//"])
    return op, random_tree(rng, depth - 1), random_tree(rng, depth - 1)


def fold(tree, leaves, operate):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    return operate(tree[0], *(fold(side, leaves, operate) for side in tree[1:]))


def test_arithmetic_keeps_its_value_and_its_bounds():
    rng, compared = random.Random(0), 0
    for _ in range(3000):
        tree = random_tree(rng, rng.choice((2, 3, 4)))
        try:
            simplified = fold(tree, NAMES, apply)
        except ZeroDivisionError:
            continue
        evaluate, (low, high) = at_run_time(simplified), bounds(simplified)
        for call in rng.sample(CALLS, 12):
            try:
                want = fold(tree, call, lambda op, a, b: OPERATORS[op](a, b))
            except ZeroDivisionError:
                continue
            assert evaluate(call) == want and low <= want <= high, (tree, call)
            compared += 1
    assert compared > 15_000


@pytest.mark.parametrize("whole", [math.floor, math.ceil])
@pytest.mark.parametrize(
    "text", ["n", "n * 0.3", "i / 4", "2.5 - n", "-(n / 3)", "n ** 0.5 * m", "n % -1.5"]
)
def test_floor_and_ceil_are_pythons(whole, text):
    names = {name: wrap(sym, {}) for name, sym in NAMES.items()}
    size = unwrap(whole(eval(text, names)))
    evaluate, (low, high) = at_run_time(size), bounds(size)
    for call in CALLS:
        want = whole(eval(text, dict(call)))
        assert repr(evaluate(call)) == repr(want) and low <= want <= high, call


def test_to_f32_rounds_as_numpy_does():
    evaluate = at_run_time(apply("to_f32", apply("*", NAMES["i"], 0.7)))
    for i in -9, 0, 10, 2**30 + 1:
        assert evaluate({"i": i}) == float(np.float32(i * 0.7))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_follow_python(step):
    ends = [None, -5, -1, 0, 2, 2**40, -(2**40), "m", "i"]
    for start, stop in itertools.product(ends, repeat=2):
        free_ends = (NAMES.get(end, end) for end in (start, stop))
        evaluate = at_run_time(cut(NAMES["n"], *free_ends, step))
        for call in CALLS:
            want = range(call["n"])[
                call.get(start, start) : call.get(stop, stop) : step
            ]
            first, count = evaluate(call)
            assert count == len(want) and (not want or first == want[0])


def test_a_cut_and_its_rest_add_up():
    n = NAMES["n"]
    for at in (1, 5, -2, NAMES["m"]):
        assert apply("+", cut(n, None, at)[1], cut(n, at, None)[1]) is n


def test_broadcasting_follows_numpy():
    sizes = [1, 6, "n", "m"]
    shapes = [(), *itertools.product(sizes), *itertools.product(sizes, repeat=2)]
    for trio in random.Random(0).sample([*itertools.product(shapes, repeat=3)], 300):
        a, b, c = (tuple(NAMES.get(size, size) for size in shape) for shape in trio)
        joined = apply("broadcast", a, b)
        tests = apply("can_broadcast", a, b), apply("can_broadcast", joined, c)
        fits = at_run_time(apply("and", *tests))
        shape = at_run_time(apply("broadcast", joined, c))
        for call in CALLS[::4]:
            try:
                want = np.broadcast_shapes(*([call.get(s, s) for s in t] for t in trio))
            except ValueError:
                want = None
            assert (shape(call) if fits(call) else None) == want, (trio, call)


@pytest.mark.parametrize(
    "text",
    [
        *("2.0 ** i", "2.0 ** -n", "2 ** -n", "2 ** n", "2.0 ** (n - m)"),
        *("2.0 ** (-150 * n * m)", "2.0 ** (100 * i)", "2 ** (n + m) // 3"),
        *("(n + 1) ** -2", "(i - 0.5) ** 3", "n**1.5", "i**0", "i.bit_length()"),
        *("i >> 1", "i << n", "i >> n", "-5 >> n", "3 << m", "i & 6", "i ^ n", "5 | i"),
        *("divmod(i, -4)[1]", "i // 2.5", "7 % (i - 0.5)", "abs(i / 2)", "(i < n) + 1"),
    ],
)
def test_operators_are_pythons(text):
    names = {name: wrap(sym, {}) for name, sym in NAMES.items()}
    evaluate = at_run_time(unwrap(eval(text, names)))
    for call in CALLS:
        want = eval(text, dict(call))
        assert evaluate(call) == pytest.approx(want, rel=1e-14, abs=1e-300), call


def test_comparisons_of_quotients_are_settled_rightly():
    rng, settled = random.Random(0), 0
    for _ in range(800):
        a, b, c, d, e = (rng.randint(-4, 4) for _ in range(5))
        p, q = rng.randint(1, 4), rng.randint(1, 3)
        text = (
            f"{a} * ((n + {b}) // {p} // {q}) + {c} * ((n + 1) // 2) <= {d} * n + {e}"
        )
        if isinstance(test := eval(text, {"n": wrap(NAMES["n"], {})}), bool):
            assert all(eval(text, {"n": n}) is test for n in range(40)), text
            settled += 1
    assert settled > 300


def test_a_broadcast_keeps_its_value_however_deep_its_sizes_are():
    """Each turn broadcasts a size with one that comes of it, as skip connections do."""
    rng, compared = random.Random(0), 0
    for _ in range(40):
        steps = [(rng.randint(1, 2), rng.randint(0, 1)) for _ in range(40)]
        size, tests = NAMES["n"], []
        for b, c in steps:
            other = apply("-", apply("*", apply("ceil_div", size, b), b), c * (b - 1))
            tests.append(apply("can_broadcast", (size,), (other,)))
            (size,) = apply("broadcast", (size,), (other,))
        assert size.depth < 32
        for n in range(1, 6):
            if all(at_run_time(test)({"n": n}) for test in tests):
                want = n
                for b, c in steps:
                    other = -(-want // b) * b - c * (b - 1)
                    (want,) = np.broadcast_shapes((want,), (other,))
                assert at_run_time(size)({"n": n}) == want
                compared += 1
    assert compared > 40
