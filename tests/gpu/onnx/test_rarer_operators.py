"""Random numbers, sequences, doubles, regions, and ONNX Runtime's fused convolution."""

import numpy as np
import pytest

import wgpack
import wgpack_aot
from onnx_models import bake_model, feeds_of, model_of, reference_of


def assert_same(gpu, folder, model, feeds):
    ours = wgpack.Session(bake_model(model, folder), runtime=gpu).run(None, feeds)
    for got, wanted in zip(ours, reference_of(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 2e-5, strict=True)


def test_sequences(gpu, tmp_path):
    nodes = """
        last = -1
        two = 2
        columns = SplitToSequence<axis=1, keepdims=0>(x)
        y = SequenceAt(columns, last)
        pairs = SplitToSequence<axis=1>(x, two)
        more = SequenceInsert(pairs, x, last)
        fewer = SequenceErase(more, two)
        y2 = ConcatFromSequence<axis=1>(fewer)
        both = SequenceConstruct(x, x)
        y3 = ConcatFromSequence<axis=-1, new_axis=1>(both)
        y4 = SequenceLength(more)"""
    model = model_of("float[n,5] x", nodes)
    assert_same(gpu, tmp_path, model, feeds_of(model, n=3))


def test_doubles(gpu, tmp_path):
    nodes = """
        wide = Cast<to=11>(x)
        sum = Add(wide, d)
        product = MatMul(sum, w)
        y = Softmax(product)
        y2 = Cast<to=7>(sum)
        y3 = ReduceMean(sum)"""
    model = model_of("float[n,3] x, double[n,3] d", nodes, w=np.eye(3) + 0.1)
    assert_same(gpu, tmp_path, model, feeds_of(model, n=4))
    huge = model_of("double[n] d", "y = Mul(d, w)", w=np.array([1e200]))
    with pytest.raises(wgpack_aot.BuildError, match=r"'w' reaches 1e\+200"):
        bake_model(huge, tmp_path)


def test_a_squeeze_with_no_axes_keeps_free_sizes(gpu, tmp_path):
    model = model_of("float[b,1,4] x", "y = Squeeze(x)")
    assert_same(gpu, tmp_path, model, feeds_of(model, b=2))
    session = wgpack.Session(tmp_path / "model.wgpack", runtime=gpu)
    with pytest.raises(wgpack.Error, match="keep axis 0, which is 1"):
        session.run(None, feeds_of(model, b=1))


def test_fused_convolutions(gpu, tmp_path):
    fused = "com.microsoft.FusedConv<pads=[1,1,1,1], activation"
    nodes = f"""
        y = {fused}="Relu">(x, w, b)
        y2 = {fused}="Clip", activation_params=[0.0, 0.6]>(x, w, b, y)
        y3 = {fused}="HardSigmoid", activation_params=[0.2, 0.5]>(x, w)
        y4 = {fused}="LeakyRelu", activation_params=[0.3]>(x, w)"""
    model = model_of("float[1,2,h,5] x", nodes, w=(3, 2, 3, 3), b=(3,))
    assert_same(gpu, tmp_path, model, feeds_of(model, h=4))


def test_regions(gpu, tmp_path):
    align = "RoiAlign<output_height=3, output_width=2, spatial_scale=0.5"
    older = 'coordinate_transformation_mode="output_half_pixel"'
    nodes = f"""
        y = {align}>(x, r, i)
        y2 = {align}, sampling_ratio=2, {older}>(x, r, i)
        y3 = {align}, mode="max", {older}>(x, r, i)"""
    model = model_of("float[2,3,9,11] x, float[n,4] r, int64[n] i", nodes, 16)
    regions = [[0, 0, 12, 18], [-9, 3, 30.5, 25], [4, 4, 4.2, 5], [1.5, 2.5, 20, 7]]
    feeds = feeds_of(model, n=4) | {"r": np.array(regions, "f4")}
    assert_same(gpu, tmp_path, model, feeds)
    session = wgpack.Session(tmp_path / "model.wgpack", runtime=gpu)
    with pytest.raises(wgpack.Error, match="too many"):
        session.run(None, feeds | {"r": feeds["r"] * 1e6})


def test_random_numbers(gpu, tmp_path):
    nodes = """
        y_normal = RandomNormalLike<mean=2.0, scale=3.0>(x)
        y_twin = RandomNormalLike<mean=2.0, scale=3.0>(x)
        y_uniform = RandomUniform<low=-1.0, high=3.0, shape=[20000]>()
        y_seeded = RandomNormal<seed=1.5, shape=[9]>()
        y_coin = Bernoulli(x)
        y_class = Multinomial<sample_size=20000>(logits)
        n = Size(x)
        five = 5
        turns = Min(n, five)
        y_turns = Loop(turns, "")<body = turn(int64 i, bool c) => (bool d, float[1] u) {
        d = Identity(c) u=RandomUniform<shape=[1]>() }>"""
    chances = np.array([[0.1, 0.6, 0.3]], "f4")
    model = model_of("float[k] x", nodes, logits=np.log(chances))
    session = wgpack.Session(bake_model(model, tmp_path), runtime=gpu)
    feeds = {"x": np.full(20000, 0.25, "f4")}
    normal, twin, uniform, seeded, coin, classes, turns = session.run(None, feeds)
    # Each bound is at least six standard errors.
    assert abs(normal.mean() - 2) < 0.13 and abs(normal.std() - 3) < 0.1
    assert abs((abs(normal - 2) < 3).mean() - 0.6827) < 0.02
    assert abs(np.corrcoef(normal, twin)[0, 1]) < 0.045
    assert -1 <= uniform.min() < uniform.max() <= 3 and abs(uniform.mean() - 1) < 0.05
    assert {*coin} == {0, 1} and abs(coin.mean() - 0.25) < 0.02
    np.testing.assert_allclose(np.bincount(classes[0]) / 20000, chances[0], atol=0.021)
    assert len({*turns.flat}) > 3
    again = session.run(None, feeds)
    assert (again[0] != normal).any() and (again[3] == seeded).all()
    kernel, x = gpu.load(tmp_path / "model.wgpack").model, gpu.tensor(feeds["x"])
    first, same, other = (kernel(x, seed=seed)[0].numpy() for seed in (7, 7, 8))
    assert (first == same).all() and (first != other).any()


def test_the_phase_of_a_spectrum_is_pytorchs(gpu, tmp_path):
    nodes = """
        zero = 0.0
        pi = 3.1415927
        re = 0
        im = 1
        s = DFT<onesided=1>(x) a = Gather<axis=2>(s, re) b = Gather<axis=2>(s, im)
        r = Div(b, a) t = Atan(r) up = Add(t, pi) down = Sub(t, pi) g = Greater(b, zero)
        turned = Where(g, up, down) l = Less(a, zero)
        y = Where(l, turned, t)"""
    path = bake_model(model_of("float[n,4,1] x", nodes), tmp_path)
    x = np.array([[0, 0, 0, 0], [-1, -1, -1, -1], [1, 2, 4, -9], [1, -2, 4, 9]], "f4")
    [y] = wgpack.Session(path, runtime=gpu).run(None, {"x": x[..., None]})
    np.testing.assert_allclose(y, np.angle(np.fft.rfft(x) + 0), 1e-5)
