"""`fault`: a shader makes the next read or wait raise, and the runtime goes on."""

import threading

import msgpack
import numpy as np
import pytest

import wgpack
import wgpack_aot
from wgpack.testing import check_kernel

_MANIFEST = """
    template = "root.wgsl.j2"
    threads = "y.size"
    inputs.x = { type = "f32" }
    outputs.y = { type = "f32", shape = "x.shape" }
    fusion = { formula = "root(x)", helpers = "helper.wgsl.j2" }
"""
_FILES = {
    "manifests/root.toml": _MANIFEST,
    "templates/helper.wgsl.j2": """
        fn root(p: f32) -> f32 {
          if p < 0.0 { {{ fault("%f has no root", "p") }} }
          return sqrt(p);
        }""",
    "templates/root.wgsl.j2": """
        {% include "helper.wgsl.j2" %}
        {% call main() %}
          y[global_idx] = root(x[global_idx]);
          if x[global_idx] > 1e6 {
            {{ fault("element %u of %d is too large", "global_idx", x.size) }}
            return;
          }
          y[global_idx + u32(x[global_idx] == 7.0)] = y[global_idx];
        {% endcall %}""",
    "manifests/twice.toml": """
        trace = "f.py:twice"
        inputs.x = { type = "f32", shape = ["n"] }""",
    "manifests/layers.toml": """
        trace = "f.py:layers"
        inputs.x = { type = "f32", shape = ["n"] }
        fusion = false""",
    "templates/f.py": """\
        def twice(ops, x):
            first = ops.root(x)
            return ops.root(first - 2) + 1
        def layers(ops, x):
            for _ in range(4):
                x = ops.root(x) - 1
            for _ in range(4):
                x = ops.root(x) - 1
            return x""",
}


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(_FILES)


@pytest.fixture
def lab(gpu, bundle):
    yield gpu.load(bundle)
    gpu.wait()  # No test leaves a fault behind.


def test_the_next_read_raises_once(gpu, lab):
    other = gpu.tensor([1.0])
    lab.root(gpu.tensor([4.0, -2.5]))
    with pytest.raises(wgpack.Error, match=r"^-2.5 has no root\n  in root\[\]$"):
        other.numpy()
    assert lab.root(gpu.tensor([4.0, 9.0])).numpy().tolist() == [2, 3]


def test_a_wait_raises_and_so_does_each_replay(gpu, lab):
    x = gpu.tensor([1.0, 4e6, 1.0])
    with gpu.capture() as step:
        y = lab.root(x)
    for _ in range(2):
        step.replay()
        with pytest.raises(wgpack.Error, match="element 1 of 3 is too large"):
            gpu.wait()
    x.write([1, 4, 16])
    step.replay()
    assert y.numpy().tolist() == [1, 2, 4]


@pytest.mark.parametrize("size", [0, 5 << 20])
def test_a_read_of_any_size_raises(gpu, lab, size):
    other = gpu.zeros(size)
    lab.root(gpu.tensor([-1.0]))
    with pytest.raises(wgpack.Error, match="no root"):
        other.numpy()


def test_a_read_that_does_not_block_keeps_its_place(gpu, lab):
    before = lab.root(gpu.tensor([4.0])).numpy_async()
    after = lab.root(gpu.tensor([-4.0])).numpy_async()
    later = lab.root(gpu.tensor([-9.0]))
    assert before.result().tolist() == [2]
    for _ in range(2):
        with pytest.raises(wgpack.Error, match="-4 has no root"):
            after.result()
    with pytest.raises(wgpack.Error, match="no root"):
        later.numpy()


def test_reads_that_end_out_of_order_raise_their_own_faults(gpu, lab):
    first, second = (lab.root(gpu.tensor([-1.0])).numpy_async() for _ in range(2))
    with pytest.raises(wgpack.Error, match="-1 has no root"):
        second.result()
    later = lab.root(gpu.tensor([-8.0]))
    with pytest.raises(wgpack.Error, match="-1 has no root"):
        first.result()
    with pytest.raises(wgpack.Error, match="-8 has no root"):
        later.numpy()
    assert lab.root(gpu.tensor([4.0])).item() == 2


def test_closing_raises_a_fault_that_nobody_read(gpu, bundle):
    for kind, end in [(wgpack.Error, list), (StopIteration, lambda: next(iter(())))]:
        with pytest.raises(kind), wgpack.Runtime(gpu.device) as own:
            own.load(bundle).root(own.tensor([-1.0]))
            end()
        with pytest.raises(wgpack.Error, match="the runtime is closed"):
            own.wait()


def test_a_dropped_read_hides_nothing(gpu, lab):
    spoiled = lab.root(gpu.tensor([-4.0]))
    spoiled.numpy_async()
    with pytest.raises(wgpack.Error, match="no root"):
        spoiled.numpy()


def test_another_threads_read_does_not_hide_a_fault(gpu, lab):
    spoiled, errors = lab.root(gpu.tensor([-4.0])), []

    def read():
        try:
            gpu.wait()
        except wgpack.Error as error:
            errors.append(error)

    for _ in range(2):
        thread = threading.Thread(target=read)
        thread.start()
        thread.join()
    assert len(errors) == 1
    with pytest.raises(wgpack.Error, match="-4 has no root"):
        spoiled.numpy()


@pytest.mark.parametrize(("value", "line"), [(-1.0, 2), (1.0, 3)])
def test_a_fused_shader_names_the_line(gpu, lab, value, line):
    x = gpu.tensor([9.0, value, 16.0])
    assert len(lab.twice.explain(x).keys) == 1
    with pytest.raises(wgpack.Error, match=rf"^f.py:{line}: -1 has no root"):
        lab.twice(x).numpy()


def test_equal_steps_each_name_their_own_line(gpu, lab):
    x = 0.0
    for _ in range(5):
        x = (x + 1) ** 2
    with pytest.raises(wgpack.Error, match=r"^f.py:8: .* has no root"):
        lab.layers(gpu.tensor([x])).numpy()


def test_an_older_runtime_would_refuse_it_and_the_log_takes_a_binding(bundle):
    assert "faults" in msgpack.unpackb(bundle.read_bytes())["requires"]
    variant = wgpack.Bundle.open(bundle)._variant("root[]")
    assert variant["limits"]["max-storage-buffers-per-shader-stage"] == 3


def test_check_kernel_fails_on_a_fault(bundle):
    with pytest.raises(AssertionError, match="-1 has no root"):
        check_kernel("root", lambda x: x, [{"x": -np.ones(1, "f4")}], bundle=bundle)


def test_a_debug_bake_has_both_kinds_of_check(gpu, bundle, tmp_path):
    wgpack_aot.build(bundle.parent, tmp_path / "debug.wgpack", debug=True)
    root = gpu.load(tmp_path / "debug.wgpack").root
    with pytest.raises(wgpack.Error, match="-1 has no root"):
        root(gpu.tensor([-1.0])).numpy()
    with pytest.raises(wgpack.Error, match=r"root.wgsl.j2:9: index 1 is out of bounds"):
        root(gpu.tensor([7.0])).numpy()


def test_too_many_values_stop_the_build(bake):
    template = '{% call main() %}{{ fault("%v3f", "vec3f()") }}{% endcall %}'
    with pytest.raises(wgpack_aot.BuildError, match="fault takes up to 2 numbers"):
        bake({**_FILES, "templates/root.wgsl.j2": template})
