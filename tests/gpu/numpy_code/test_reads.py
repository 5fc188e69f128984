"""Sizes that are read back, beside a manifest's other features."""

import numpy as np
import pytest

import wgpack_aot
from numpy_cases import check, declared, function_of, samples

pytestmark = pytest.mark.usefixtures("unchecked")


def test_one_element_and_none(gpu):
    cases = [case for case in samples()["sizes from data"] if "np.nonzero" in case]
    cases += ["a[m], t[:, m], np.repeat(x, k), np.sort(a[a > 99])"]
    check(gpu, cases, [dict.fromkeys("dhwn", 1), {"d": 2, "h": 0, "w": 3, "n": 0}])


def test_axes_uniforms_and_an_input_that_is_written(gpu):
    def take(x, seen, least):
        seen += 1
        scaled = x * seen[0]
        return np.sort(scaled[scaled > least])

    bundle = wgpack_aot.bake(
        take,
        axes={"T": ["f32", "i32"]},
        inputs={
            "x": {"type": "T", "shape": ["n"]},
            "seen": {"type": "T", "shape": [1], "access": "read_write"},
        },
        uniforms={"least": {"type": "i32"}},
    )
    kernel = gpu.load(bundle).take
    for dtype in ("f4", "i4"):
        x, seen = np.array([5, 1, 3, -2], dtype), np.zeros(1, dtype)
        on_gpu = gpu.tensor(seen)
        for least in (2, 1, 99):
            made = kernel(gpu.tensor(x), on_gpu, least=least)
            assert made.numpy().tolist() == take(x, seen, least).tolist()
        assert on_gpu.numpy().tolist() == [3]


@pytest.mark.parametrize(
    ("case", "reads"),
    [
        ("w = a.copy(); w[m] = b[m] * 2; w, a[m].mean()", 0),
        ("unused = np.nonzero(m); a + 1", 0),
        ("a[m], b[g], np.repeat(x, k)", 1),
        ("w = np.sort(a[m]); w[w > 0]", 2),
    ],
)
def test_it_reads_as_seldom_as_it_can(case, reads):
    function, names = function_of(case)
    bundle = wgpack_aot.bake(function, inputs=declared(names))
    assert len(bundle._kernel("case").get("reads", ())) == reads
