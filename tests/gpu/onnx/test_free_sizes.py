"""One bundle at many sizes: shape arithmetic, and layouts that are put off."""

import math
import os
import random

import numpy as np
import pytest

import wgpack
from onnx_models import assert_agrees, bake_model, feeds_of, model_of, shaders_of


def assert_agrees_at(gpu, folder, model, sizes):
    """Bake the model once, and check it with each of these as its dimension n."""
    kernel = gpu.load(bake_model(model, folder)).model
    for n in sizes:
        assert_agrees(gpu, kernel, model, feeds_of(model, n=n))


def test_shape_arithmetic_needs_no_dispatch(gpu, tmp_path):
    lines = """
        zero = 0
        one = 1
        two = 2
        any = [-1]
        first = [0]
        shape = Shape(x)
        rows = Gather(shape, zero)
        columns = Gather(shape, one)
        twice = Mul(rows, two)
        count = Unsqueeze(twice, first)
        wanted = Concat<axis = 0>(count, any)
        halves = Reshape(x, wanted)
        sizes = Shape(halves)
        rank = Shape(sizes)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)
        is_kept = Equal(sizes, any)
        target = Where(is_kept, ones, sizes)
        spread = Expand(number, target)
        float_columns = Cast<to = 1>(columns)
        root = Sqrt(float_columns)
        sum = Add(halves, spread)
        y = Div(sum, root)
    """
    model = model_of("float[n, m] x, float number", lines)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for n, m in (3, 4), (1, 2), (5, 10):
        feeds = feeds_of(model, n=n, m=m)
        assert_agrees(gpu, kernel, model, feeds)
        assert shaders_of(gpu, kernel, feeds) == {"fused_add_div": 1}
    with pytest.raises(
        wgpack.Error, match=r"model.onnx:halves: cannot reshape \(3, 5\)"
    ):
        kernel(gpu.tensor(np.ones((3, 5), "f4")), gpu.tensor(np.float32(1)))


def test_a_product_of_sizes_and_a_chosen_minus_one(gpu, tmp_path):
    lines = """
        any = [-1]
        four = [4]
        shape = Shape(x)
        count = ReduceProd<noop_with_empty_axes = 0>(shape)
        is_large = Greater(count, four)
        wanted = Where(is_large, any, count)
        y = Reshape(x, wanted)
    """
    model = model_of("float[n, 2] x", lines)
    assert_agrees_at(gpu, tmp_path, model, (1, 3))


def test_sizes_through_floats_and_signs_are_as_onnx_has_them(gpu, tmp_path):
    lines = """
        four = [4]
        three = [3]
        share = [0.7]
        half = [0.5]
        n = Shape(x)
        less = Sub(n, four)
        quotient = Div(less, three)
        floored = Mod(less, three)
        truncated = Mod<fmod = 1>(less, three)
        float_n = Cast<to = 1>(n)
        part = Mul(float_n, share)
        whole = Cast<to = 7>(part)
        float_less = Cast<to = 1>(less)
        halved = Mul(float_less, half)
        down = Floor(halved)
        up = Ceil(halved)
        floats = Concat<axis = 0>(down, up, halved)
        rounded = Cast<to = 7>(floats)
        both = Concat<axis = 0>(n, less)
        area = ReduceProd(both)
        y = Concat<axis = 0>(quotient, floored, truncated, whole, rounded, area)
    """
    model = model_of("float[n] x", lines)
    assert_agrees_at(gpu, tmp_path, model, (*range(12), 20, 30, 1000))


@pytest.mark.parametrize("type", [1, 11], ids=["float", "double"])
def test_a_size_through_floats_is_rounded_at_each_step(gpu, tmp_path, type):
    """In f32, 90 * 1.3 is below 117, 25 * 0.6 is above 15 and 10 * 0.7 is 7."""
    ways = [
        *("Mul(n, more)", "Mul(n, less)", "Mul(n, share)", "Div(n, share)"),
        *("Mul(part, many)", "Mul(n, inverse)", "Div(n, many)", "Sqrt(n)"),
        *("Mul(below, more)", "Mod<fmod = 1>(n, more)", "Where(is_under, n, part)"),
    ]
    numbers = {"more": 1.3, "less": 0.6, "share": 0.7, "many": 41.0, "seven": 7.0}
    lines = [
        *(f"{name}_f32 = {number}" for name, number in numbers.items()),
        *(f"{name} = Cast<to = {type}>({name}_f32)" for name in numbers),
        *("shape = Shape(x)", f"n = Cast<to = {type}>(shape)", "below = Neg(n)"),
        *("part = Div(n, many)", "inverse = Reciprocal(seven)", "margin = [300]"),
        *("shared = Mul(n, share)", "is_under = Less(shared, seven)"),
    ]
    for i, way in enumerate(ways):
        lines += [f"a{i} = {way}"]
        for op in "Floor", "Ceil", "Round", "Identity":
            lines += [
                f"{op}{i} = {op}(a{i})",
                f"whole{op}{i} = Cast<to = 7>({op}{i})",
                f"size{op}{i} = Add(whole{op}{i}, margin)",
                f"y{op}{i} = Expand(seven_f32, size{op}{i})",
            ]
    model = model_of("float[n] x", lines)
    assert_agrees_at(gpu, tmp_path, model, (0, 1, 2, 5, 10, 13, 21, 25, 41, 45, 49, 90))


def test_a_free_scale_and_a_range_round_too(gpu, tmp_path):
    """In f32, 41 * (1 / 41) is below 1."""
    lines = """
        many = 41.0
        more = 1.3
        zero = 0.0
        step = 0.25
        shape = Shape(x)
        n = Cast<to = 1>(shape)
        scale = Div(n, many)
        y0 = Resize(table, , scale)
        reach = Mul(n, more)
        end = Squeeze(reach)
        y1 = Range(zero, end, step)
    """
    model = model_of("float[n] x", lines, table=(41,))
    assert_agrees_at(gpu, tmp_path, model, (2, 4, 10, 41, 82, 90))


def test_a_size_that_rounding_cannot_change_stays_plain(gpu, tmp_path):
    lines = """
        nudge = 0.1
        side = 37.0
        shape = Shape(x)
        n = Cast<to = 1>(shape)
        nudged = Add(n, nudge)
        scale = Div(nudged, side)
        positions = Resize(table, , scale)
        y0 = Add(x, positions)
        parts = Div(n, side)
        count = Cast<to = 7>(parts)
        y1 = Expand(side, count)
    """
    model = model_of("float[n] x", lines, table=(37,))
    path = bake_model(model, tmp_path)
    own = repr(wgpack.Bundle.open(path)._kernel("model"))
    assert not any(f"'{form}'" in own for form in ("ceil", "floor", "to_f32"))
    kernel = gpu.load(path).model
    for n in 1, 37, 90:
        assert_agrees(gpu, kernel, model, feeds_of(model, n=n))


def test_a_size_through_floats_may_be_bounded_chosen_and_rounded(gpu, tmp_path):
    """An Expand needs each as an expression, so the GPU cannot work it out instead."""
    ways = [
        *("Neg(a)", "Abs(a)", "Abs(b)", "Sign(a)", "Round(a)", "Round(b)", "Relu(a)"),
        *("Min(a, b)", "Max(a, b, half)", "Clip(b, low, half)", "Where(less, a, b)"),
        *("Mod<fmod = 1>(a, half)", "Mod<fmod = 1>(a, low)"),
    ]
    lines = [
        *("low = -1.5", "half = 0.5", "four = 4.0", "many = 100.0"),
        *("shape = Shape(x)", "n = Cast<to = 1>(shape)", "centred = Sub(n, four)"),
        *("a = Div(centred, four)", "odd = Add(centred, half)", "b = Div(four, odd)"),
        "less = Less(a, b)",
    ]
    for i, way in enumerate(ways):
        lines += [
            f"made{i} = {way}",
            f"scaled{i} = Mul(made{i}, four)",
            f"shifted{i} = Add(scaled{i}, many)",
            f"size{i} = Cast<to = 7>(shifted{i})",
            f"y{i} = Expand(half, size{i})",
        ]
    model = model_of("float[n] x", lines)
    assert_agrees_at(gpu, tmp_path, model, range(16))


def test_tensorflows_same_padding_as_pytorch_exports_it(gpu, tmp_path):
    lines = """
        zero = 0.0
        one = 1.0
        two = 2.0
        last = [2]
        shape = Shape<start = 2>(x)
        n = Cast<to = 1>(shape)
        halved = Div(n, two)
        count = Ceil(halved)
        covered = Mul(count, two)
        reach = Add(covered, one)
        lacking = Sub(reach, n)
        total = Clip(lacking, zero)
        share = Div(total, two)
        before = Cast<to = 7>(share)
        float_before = Cast<to = 1>(before)
        rest = Sub(total, float_before)
        both = Concat<axis = 0>(float_before, rest)
        pads = Cast<to = 7>(both)
        padded = Pad(x, pads, zero, last)
        y = Conv<strides = [2]>(padded, w)
    """
    model = model_of("float[1, 2, n] x", lines, w=(4, 2, 3))
    assert_agrees_at(gpu, tmp_path, model, (1, 6, 7))


def test_a_sequence_longer_than_the_table_of_positions_is_refused(gpu, tmp_path):
    lines = """
        start = [0]
        length = Shape<end = 1>(x)
        positions = Slice(table, start, length)
        y = Add(x, positions)
    """
    model = model_of("float[s, 4] x", lines, table=(6, 4))
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for s in 1, 6:
        assert_agrees(gpu, kernel, model, feeds_of(model, s=s))
    with pytest.raises(
        wgpack.Error, match=r"y: cannot broadcast \(7, 4\) and \(6, 4\)"
    ):
        kernel(gpu.tensor(np.ones((7, 4), "f4")))


def test_free_sizes_with_two_names_broadcast_as_each_call_has_them(gpu, tmp_path):
    lines = """
        flat = [-1]
        shape = Shape(b)
        wide = Expand(a, shape)
        y_flat = Reshape(wide, flat)
        y_sum = Add(wide, b)
    """
    model = model_of("float[m, 2] a, float[n, 2] b", lines)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for m, n in (3, 3), (1, 3), (3, 1):
        assert_agrees(gpu, kernel, model, feeds_of(model, m=m, n=n))


class Chain:
    """Random nodes on x. A size is an int, or a tuple of the factors of a free one."""

    def __init__(self, rng, lines, label):
        self.rng, self.lines, self.label = rng, lines, label
        self.name, self.shape = "x", [("n",), 4, ("m",), 6]

    def add(self, text):
        self.lines.append(f"{self.label}_{len(self.lines)} = {text}")
        return self.lines[-1].partition(" = ")[0]

    def apply(self, op, *more, shape=None):
        others = [self.add(m) if isinstance(m, list) else m for m in more]
        self.name = self.add(f"{op}({', '.join([self.name, *others])})")
        self.shape = self.shape if shape is None else shape

    def sizes(self, start, end):
        return self.add(f"Shape<start = {start}, end = {end}>({self.name})")

    def reshape(self, start, end, middle, shape):
        ends = self.sizes(0, start), self.add(middle), self.sizes(end, 8)
        wanted = self.add(f"Concat<axis = 0>({', '.join(ends)})")
        self.apply(
            "Reshape", wanted, shape=[*self.shape[:start], *shape, *self.shape[end:]]
        )

    def step(self):
        rng, shape = self.rng, self.shape
        axis, kind = rng.randrange(len(shape)), rng.randrange(11)
        size, before, after = shape[axis], shape[:axis], shape[axis + 1 :]
        can_grow, is_fixed = len(shape) < 6, isinstance(size, int)
        if kind < 2:
            perm = rng.sample(range(len(shape)), len(shape))
            self.apply(f"Transpose<perm = {perm}>", shape=[shape[i] for i in perm])
        elif kind == 2 and after:
            pair = size, after[0]
            both = math.prod(pair) if is_fixed and isinstance(pair[1], int) else pair
            self.reshape(axis, axis + 2, [-1], [both])
        elif kind == 3 and can_grow and is_fixed and size % 2 == 0:
            self.reshape(axis, axis + 1, [2, -1], [2, size // 2])
        elif kind == 4 and can_grow:
            self.apply("Unsqueeze", [axis], shape=[*before, 1, size, *after])
            count = rng.choice([1, 2])
            wanted = [count] + [1] * (len(after) + 1)
            self.apply("Expand", wanted, shape=[*before, count, size, *after])
        elif kind == 5 and is_fixed:
            start, step = rng.randrange(size), rng.choice([1, 2, -1])
            count = len(range(size)[start::step])
            cut = [start], [step * 2**40], [axis], [step]
            self.apply("Slice", *cut, shape=[*before, count, *after])
        elif kind == 6 and len(shape) > 1:
            keep = rng.randrange(2)
            op = f"ReduceMax<keepdims = {keep}>"
            self.apply(op, [axis], shape=[*before, *[1] * keep, *after])
        elif kind == 7 and is_fixed:
            picks = [rng.randrange(-size, size) for _ in range(2)]
            self.apply(f"Gather<axis = {axis}>", picks, shape=[*before, 2, *after])
        elif kind == 8:
            grown = 2 * size if is_fixed else (2, size)
            other = self.add(f"Neg({self.name})")
            self.apply(f"Concat<axis = {axis}>", other, shape=[*before, grown, *after])
        elif kind == 9 and isinstance(shape[-1], int):
            self.apply("Add", [float(i) for i in range(shape[-1])])
        elif kind == 10:
            self.apply("Sub", self.add(f"ReduceMax({self.name}, {self.add([axis])})"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("WGPACK_TEST_SEEDS", 1))))
def test_random_layouts(gpu, tmp_path, seed):
    rng, lines = random.Random(seed), []
    for number in range(8):
        chain = Chain(rng, lines, f"t{number}")
        for _ in range(9):
            chain.step()
        lines.append(f"y{number} = Identity({chain.name})")
    model = model_of("float[n, 4, m, 6] x", lines)
    kernel = gpu.load(bake_model(model, tmp_path)).model
    for n, m in (2, 3), (1, 1):
        assert_agrees(gpu, kernel, model, feeds_of(model, n=n, m=m))
