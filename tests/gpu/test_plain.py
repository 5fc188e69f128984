"""Plain WGSL shaders, run as kernels."""

import inspect
import shutil
from pathlib import Path

import numpy as np
import pytest

import wgpack
import wgpack_aot
from backends import backend
from wgpack._gpu.adapter import request_device
from wgpack.testing import check_kernel

HERE = Path(__file__).parent
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """plain_project/, with the kernel heat of the wheel tests' project."""
    root = tmp_path_factory.mktemp("plain")
    shutil.copytree(HERE / "plain_project", root, dirs_exist_ok=True)
    for name in ("manifests/heat.toml", "templates/heat.wgsl"):
        shutil.copyfile(HERE.parent / "wheel" / "more-kernels" / name, root / name)
    return root


@pytest.fixture(scope="module")
def bundle(folder):
    path = folder / "plain.wgpack"
    report = wgpack_aot.build(folder, path, cache=False)
    assert report.validated == {"naga": report.variants, "Tint": report.variants}
    return path


@pytest.fixture(scope="module")
def mine(gpu, bundle):
    return gpu.load(bundle)


@pytest.fixture(scope="module")
def tiny():
    limits = {"max-compute-workgroups-per-dimension": 7}
    return wgpack.Runtime(request_device(backend(), limits=limits), indirect="always")


def diffuse(state, rate):
    p = np.pad(state, 1, "edge")
    around = p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]
    return state + rate * (around - 4 * state)


def error_of(call, *args, **kwargs):
    with pytest.raises(wgpack.Error) as caught:
        call(*args, **kwargs)
    return str(caught.value)


def test_heat_on_every_kind_of_device(bundle):
    cases = [
        {"state": RNG.random(shape, "f4"), "rate": 0.1}
        for shape in [(37, 53), (112, 112), (3, 200)]
    ]
    assert check_kernel("heat", diffuse, cases, bundle=bundle) == {"heat[]"}


def test_a_grid_is_not_folded(tiny, bundle):
    heat, a = tiny.load(bundle).heat, RNG.random((112, 53), "f4")
    assert heat.explain(tiny.tensor(a), rate=0.1).dispatches[0].grid == (4, 7, 1)
    got = heat(tiny.tensor(a), rate=0.1).numpy()
    np.testing.assert_allclose(got, diffuse(a, 0.1), atol=1e-5)
    assert heat(tiny.zeros((0, 500)), rate=0.1).numpy().shape == (0, 500)
    assert error_of(heat, tiny.zeros((113, 5)), rate=0.1) == (
        "heat: needs 1 x 8 x 1 workgroups, but the device allows 7 along each side "
        "(max-compute-workgroups-per-dimension), and a plain shader's grid cannot be "
        "folded"
    )


def test_steps_and_captures(gpu, mine):
    a = RNG.random((20, 30), "f4")
    state, rate = gpu.tensor(a), gpu.scalar(0.1)
    with gpu.capture() as capture:
        result = mine.heat_twice(state, rate=rate)
    for value in (0.1, 0.2):
        rate.set(value)
        capture.replay()
        wanted = diffuse(diffuse(a, value), value)
        np.testing.assert_allclose(result.numpy(), wanted, atol=1e-5)


def test_signatures(mine):
    assert str(inspect.signature(mine.heat)) == "(state, *, rate, next=None)"
    assert str(inspect.signature(mine.place)) == (
        "(in_, weights, *, step=0.5, look_scale, lambda_, größe, sun, lamps, shifts, "
        "view, turn, camera_scale, unread=[0, 0], moved=None)"
    )
    # The other entry point's bindings, and one that a local name hides, are left out.
    assert str(inspect.signature(mine.dim)) == "(points)"


def scene(mine):
    lamps = np.zeros(2, mine.place.structs["Light"])
    lamps["color"][1] = 7, 8, 9
    return {
        **{"view": RNG.random((4, 4)), "turn": RNG.random((3, 3)), "camera_scale": 2},
        **{"look_scale": 3, "lambda_": 5, "größe": -2, "lamps": lamps},
        **{"sun": {"power": 4, "color": (1, 2, 3)}, "shifts": [[0, 0, 0], [4, 5, 6]]},
    }


def test_several_blocks_and_entry_points(gpu, mine):
    points, weights, u = RNG.random((9, 4), "f4"), RNG.random(9, "f4"), scene(mine)
    moved = mine.place(gpu.tensor(points), gpu.tensor(weights), **u)
    # A matrix is given column by column, so a row of points multiplies it.
    p = points[:, :3] @ u["turn"] * 2 + [12, 15, 18] + [1, 0, 0] + [4, 8, 12]
    p += np.outer(weights * 2.5, [0, 0, 1]) - [14, 16, 18]
    wanted = np.c_[p, np.full(9, 0.5)] @ u["view"]
    np.testing.assert_allclose(moved.numpy(), wanted, rtol=1e-5)
    assert mine.dim(moved) is None
    np.testing.assert_allclose(moved.numpy(), wanted / 2, rtol=1e-5)


def test_other_spellings_of_a_uniform(gpu, mine):
    tensors, u = (gpu.tensor(RNG.random((2, 4))), gpu.tensor([1.0, 2.0])), scene(mine)
    wanted = mine.place(*tensors, **u).numpy()
    padded = np.pad(u["turn"], [(0, 0), (0, 1)])
    for change in [
        {"turn": u["turn"].ravel(), "view": u["view"].ravel().tolist()},
        {"turn": padded, "sun": ((1, 2, 3), 4)},
        {"turn": padded.ravel(), "lamps": [((0, 0, 0), 0), u["lamps"][1]]},
        {"view": gpu.scalar(u["view"]), "sun": gpu.scalar(u["sun"])},
    ]:
        assert (mine.place(*tensors, **u | change).numpy() == wanted).all()
    brighter = u | {"sun": {"power": 5, "color": (1, 2, 3)}}
    assert (mine.place(*tensors, **brighter).numpy() != wanted).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"view": np.eye(3)}, "view must have 4 items, but got 3"),
        ({"view": 1.0}, "view must have 4 items, but got 1.0"),
        ({"turn": [1] * 8}, "turn must be 3 x 3 numbers, but got 8"),
        (
            {"shifts": [[1, 2, 3], [4, 5]]},
            "shifts[1] must be 3 numbers, but got (4, 5)",
        ),
        (
            {"sun": {"power": 1}},
            "sun must be a dict or a tuple of color, power, but got {'power': 1}",
        ),
        (
            {"lamps": [((0, 0, 0), 1), ((0, 0, 0), "x")]},
            "lamps[1].power must be a number (f32), but got 'x'",
        ),
    ],
)
def test_a_uniform_of_the_wrong_shape(gpu, mine, change, message):
    tensors = gpu.zeros((2, 4)), gpu.zeros(2)
    assert error_of(mine.place, *tensors, **scene(mine) | change) == f"place: {message}"


def test_a_tensor_that_does_not_fit_its_buffer(gpu, mine):
    assert error_of(mine.place, gpu.zeros((4, 3)), gpu.zeros(4), **scene(mine)) == (
        "place: in_ holds vectors of 3, which take the room of 4, so pad its last axis "
        "to 4; its shape is (4, 3)"
    )
    assert error_of(mine.dim, gpu.zeros(6)) == (
        "dim: points must have items of 16 bytes, but has 24, as f32 of shape (6,)"
    )
    assert error_of(mine.pick, gpu.zeros(1)) == (
        "pick: row must have 4 bytes and then 1 or more items of 4, but has 4, as "
        "f32 of shape (1,)"
    )


def test_overrides_and_zeroed_workgroup_memory(bundle):
    def tally(x, width):
        return x.reshape(-1, width).sum(1) * (0.5 if width == 8 else -0.5)

    x = RNG.integers(0, 100, 6400, "u4")
    cases = [{"x": x, "width": 8}, {"x": x, "width": 32}]
    assert check_kernel("tally", tally, cases, bundle=bundle, devices="normal") == {
        "tally[NEGATE=false,WIDTH=8]",
        "tally[NEGATE=true,WIDTH=32]",
    }


@pytest.mark.parametrize("launch", ["on the bound", "indirect"])
def test_counts_on_the_gpu(gpu, tiny, bundle, launch):
    runtime = tiny if launch == "indirect" else gpu
    census = runtime.load(bundle).census
    for given, n in [(0, 0), (9, 9), (28, 28), (1000, 28)]:
        for count in (runtime.tensor([given], "u32"), n):
            seen = census(n=count, rows=3).numpy()
            assert seen["threads"] == 3 * n
            if n:
                assert seen["grid"].tolist() == [-(-n // 4), 2, 1]
                assert seen["sizes"].tolist() == (n, 2 * n, 3)


def test_textures_and_samplers(gpu, mine):
    image = RNG.integers(0, 256, (6, 8, 4), "u1")
    marks = np.arange(12, dtype="u4").reshape(3, 4, 1)
    half = mine.halve(gpu.texture(image, "rgba8unorm"), gpu.texture(marks, "r32uint"))
    wanted = image.reshape(3, 2, 4, 2, 4).mean((1, 3)) / 255 + marks
    np.testing.assert_allclose(half.numpy(), wanted, atol=0.01)


def test_a_debug_bake_names_the_shaders_line(gpu, folder, tmp_path):
    wgpack_aot.build(folder, tmp_path / "debug.wgpack", cache=False, debug=True)
    mine = gpu.load(tmp_path / "debug.wgpack")
    moved = mine.place(gpu.zeros((4, 4)), gpu.zeros(3), **scene(mine))
    line = "templates/scene.wgsl:36: index 3 is out of bounds for "
    assert line + "weights" in error_of(moved.numpy)


def test_a_buffer_under_webgpus_least_size_is_refused(gpu, bake):
    manifest = """
        wgsl = "k.wgsl"
        workgroups = 1
        params.n.type = "int"
        scratch.spare.shape = "n"
    """
    shader = """
        struct List { head: vec4u, items: array<u32> }
        @group(0) @binding(0) var<storage, read_write> list: List;
        @group(0) @binding(1) var<storage, read_write> spare: List;
        @compute @workgroup_size(1)
        fn main() { list.head.x = arrayLength(&spare.items); }
    """
    k = gpu.load(bake({"manifests/k.toml": manifest, "templates/k.wgsl": shader})).k
    assert "16 bytes and then 4 or more items" in error_of(k, gpu.zeros(5, "u32"), n=8)
    words = gpu.zeros(8, "u32")
    assert "the view spare is [8], but spare is a" in error_of(k, words, n=5)
    k(words, n=9)
    assert words.numpy()[0] == 5


def test_constant_expressions_give_every_size(gpu, bake):
    shader = """
        struct Tile { side: vec2u, pad: u32 }
        const TILE = Tile(vec2(4, 2), 16);
        const SLOTS = array(0, 1, 2);
        override DEPTH = u32(ceil(f32(TILE.side.x) / 3.0));
        struct P { a: u32, @align(TILE.pad) @size(TILE.pad * 2) b: u32, c: u32 }
        @group(SLOTS[1]) @binding(TILE.side.y) var<uniform> p: P;
        @group(SLOTS[0]) @binding(SLOTS[2]) var<storage, read_write> y:
            array<u32, u32(sqrt(16.0))>;
        var<workgroup> seen: array<atomic<u32>, countOneBits(7u) * TILE.side[0]>;
        @compute @workgroup_size(TILE.side.x, (TILE.side.yx + 1).x, DEPTH)
        fn main(@builtin(local_invocation_index) i: u32) {
            atomicAdd(&seen[11], 1u);
            workgroupBarrier();
            if i == 0 { y = array(atomicLoad(&seen[11]), p.a, p.b, p.c); }
        }
    """
    manifest = 'wgsl = "k.wgsl"\nworkgroups = 1\noutputs.y = {}'
    path = bake({"manifests/k.toml": manifest, "templates/k.wgsl": shader})
    assert gpu.load(path).k(a=5, b=6, c=7).numpy().tolist() == [4 * 3 * 2, 5, 6, 7]
    limits = wgpack.Bundle.open(path)._variant("k[]")["limits"]
    assert limits["max-compute-workgroup-storage-size"] == 48


def test_a_struct_that_ends_in_an_array(gpu, mine):
    words = mine.pick(gpu.tensor([2.0, 1.0, 5.0, 0.0, 3.0])).numpy()
    header, item = mine.pick.structs["Hits"], mine.pick.structs["Hit"]
    assert (words.dtype, header.itemsize) == (np.uint32, 16)
    assert words[:4].view(header)["count"] == 2
    assert words[4:].view(item).tolist() == [(1, 5.0), (3, 3.0), (0, 0), (0, 0)]
