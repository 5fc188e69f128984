"""The second release's bundles run as they were baked, eagerly and replayed."""

import numpy as np
import pytest

import promises
import wgpack
from runtime_support import floats, same

# Each case takes a library, its runtime and a tensor of f32 [5, 3]. It makes its calls,
# and yields each result with a function that gives it from that tensor's values.


def halve(kept, gpu, x):
    yield kept.halve(x), lambda x: x / 2


def join(kept, gpu, x):
    seven = gpu.full(x.shape, 7, "f32")
    yield kept.join(x, x, seven), lambda x: 2 * x + 7
    yield kept.join(x, 9, mode="max"), lambda x: np.maximum(x, 9)
    own = x.copy()
    yield kept.join(own, seven, out=own), lambda x: x + 7


def crop(kept, gpu, x):
    image = np.arange(-20, 15).reshape(5, 7)
    texels = np.stack([image] * 4, -1)
    levels = gpu.tensor(image, "i16")
    yield kept.crop(levels), lambda x: texels[:2]
    yield kept.crop(levels, axes=(0, 1), side=3), lambda x: texels[:3, :3]
    yield kept.crop(levels, side=None), lambda x: texels


def probe(kept, gpu, x):
    image = np.array([[0, 8], [16, 64]], "f2")
    points = np.zeros(3, kept.probe.structs["Point"])
    # After the map: a texel's middle, the image's, and a texel's in the next repeat.
    points["place"] = [(0.25, 0.375), (0.5, 0.25), (1.75, 0.125)]
    points["_gain"] = 1, 2, 3
    texture = gpu.texture(image, "r16float")
    levels = kept.probe(texture, gpu.tensor(points), map=[(0, 1), (2, 0)])
    yield levels, lambda x: points["_gain"] * [image[0, 1], image.mean(), image[1, 0]]


def heads(kept, gpu, x):
    counts = np.array([0, 3, 1, 2, 1], "u4")
    yield kept.heads(x, n=gpu.tensor([2], "u32")), lambda x: x * [1, 1, 0]
    mask = np.arange(3) < counts[:, None]
    yield kept.heads(x, n=gpu.tensor(counts)), lambda x: x * mask


def shrink(kept, gpu, x):
    yield kept.shrink(x), lambda x: x / 8


def settle(kept, gpu, x):
    def reference(x):
        x = x + np.array([1, 2, 3])
        while x[0, 0] > 1:
            x = x / 2
        return x

    yield kept.settle(x), reference


def layer(kept, gpu, x):
    yield kept.layer(x), lambda x: np.maximum(x * [2, -1, 0.5] + [1, 2, -3], 0)


CASES = crop, halve, heads, join, layer, probe, settle, shrink


@pytest.fixture(scope="module", params=[promises.RELEASE_2, promises.RELEASE_2_DEBUG])
def kept(gpu, request):
    library = gpu.load(request.param)
    assert list(library) == [case.__name__ for case in CASES]
    return library


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_agrees_with_numpy(gpu, kept, case):
    data = floats(15).reshape(5, 3)
    x = gpu.tensor(data + 2)
    for result, reference in case(kept, gpu, x):
        same(result, reference(data + 2))
    with gpu.capture() as step:
        results = list(case(kept, gpu, x))
    for values in (data, data + 20):
        x.write(values)
        step.replay()
        for result, reference in results:
            same(result, reference(values))


def test_the_tuning_table_applies_on_its_adapter(gpu, monkeypatch):
    with wgpack.Runtime(gpu.device) as runtime:
        monkeypatch.setattr(runtime._engine, "adapter_name", "Kept / Kept / wgpu")
        kept, x = runtime.load(promises.RELEASE_2), runtime.tensor(floats(63))
        same(kept.join(x, x), 2 * floats(63))
        assert list(runtime.used_keys(kept)) == ["join[ITEMS=4]"]


def test_a_kernel_that_counts_its_iterations(gpu):
    kept = gpu.load(promises.FIXTURES / "iterations.wgpack")
    same(kept.add_up(gpu.tensor([1.0, 2.0, 4.0])), [7])


@pytest.mark.parametrize("name", ["faults", "faults_debug"])
def test_a_kernel_that_can_fault(gpu, name):
    pick = gpu.load(promises.FIXTURES / f"{name}.wgpack").pick
    x = gpu.tensor([1.0, 2.0])
    with pytest.raises(wgpack.Error, match="place 2 is past 2 elements"):
        pick(x, gpu.tensor([0, 2], "u32")).numpy()
    same(pick(x, gpu.tensor([1, 0], "u32")), [2, 1])


def test_the_debug_bake_prints_and_finds_a_fault(gpu, capsys):
    with wgpack.Runtime(gpu.device) as runtime:
        kept = runtime.load(promises.RELEASE_2_DEBUG)
        same(kept.halve(runtime.tensor([-3.0, 1.0])), [-1.5, 0.5])
        assert capsys.readouterr().out.endswith("halve.wgsl.j2:3: -3 is negative\n")
        with pytest.raises(wgpack.Error, match="index 2 is out of bounds for b"):
            kept.join(runtime.zeros(3), runtime.zeros(2)).numpy()


@pytest.mark.parametrize("name", ["reads", "reads_debug"])
def test_a_kernel_that_reads_its_sizes(gpu, name):
    positive = gpu.load(promises.FIXTURES / f"{name}.wgpack").positive
    same(positive(gpu.tensor([1.0, -2.0, 3.0])), [2, 6])
    same(positive(gpu.tensor([-1.0])), [])
