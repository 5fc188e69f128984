"""Released names stay. To add new ones to the snapshot: python tests/promises.py"""

import inspect

import pytest

import promises
import wgpack


def test_no_promised_name_or_argument_has_gone():
    assert sorted(promises.promised() - promises.surface()) == []


def test_the_snapshot_covers_every_part_of_the_api():
    assert promises.promised() >= {
        "wgpack.Runtime.wrap: offset by name, default 0",
        "wgpack.testing.check_kernel(name, reference, cases)",
        "wgpack_aot.build: strict by name, default False",
        "command wgpack build --strict",
        "manifest views.vector",
        "expression ceil_div()",
        "[tool.wgpack] package",
        "kernel matmul_nbits: bits by name, default 4",
        "macro reduce.wgsl.j2 workgroup(name, op, size)",
    }


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1: 0, True),
        (lambda a, renamed=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, required: 0, True),
        (lambda a, b=1, *, c=2, optional=3: 0, False),
    ],
)
def test_what_counts_as_a_broken_promise(changed, breaks):
    old, new = (
        set(promises.describe("f", inspect.signature(function)))
        for function in (lambda a, b=1, *, c=2: 0, changed)
    )
    assert bool(old - new) == breaks


def test_the_kept_format_1_bundle_opens():
    bundle = wgpack.Bundle.open(promises.FORMAT_1)
    assert bundle.kernels() == ["drift", "grand_total", "row_sums"]
    assert {"drift[]", "drift@plan[]"} < set(bundle.keys())
    key = "row_sums.subgroup[T=f32,V=4]"
    assert "enable subgroups;" in bundle.source(key, standard=True)
    assert "enable subgroups;" not in bundle.source(key)
