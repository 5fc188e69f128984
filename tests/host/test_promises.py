"""Released names stay. To add new ones to the snapshot: python tests/promises.py"""

import inspect

import msgpack
import pytest

import promises
import wgpack
from wgpack._spec.capabilities import supported


@pytest.fixture(scope="module")
def surface():
    return promises.surface()


def test_no_promised_name_or_argument_has_gone(surface):
    assert sorted(promises.promised() - surface) == []


def test_the_surface_has_each_kind_of_name(surface):
    assert surface >= {
        *("manifest trace", "manifest wgsl", "manifest onnx", "manifest f16"),
        *("manifest inputs.shape", "manifest inputs.texture", "manifest steps.until"),
        *("manifest state.next", "manifest fusion.epilogue", "manifest params.values"),
        *("manifest samplers.filter = linear", "manifest outputs.start = zeroed"),
        *("tuning table calls.use", "command wgpack tune --backend dawn"),
        *("wgpack.Tensor.__rmatmul__", "kernel pad: mode = reflect"),
        *("expression <<", "expression each()", "template tensor.load()"),
        *("element type c64", "texture format rgba8unorm", "extra onnx"),
    }
    # These occur only in tables that the builder makes up.
    assert not surface & {"manifest shape.test", "manifest inputs.start = zeroed"}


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


@pytest.mark.parametrize("path", [promises.RELEASE_2, promises.RELEASE_2_DEBUG])
def test_the_second_releases_bundles_open(path):
    bundle = wgpack.Bundle.open(path)
    kernels = ["crop", "halve", "heads", "join", "layer", "probe", "settle", "shrink"]
    assert bundle.kernels() == kernels
    assert all("@compute" in bundle.source(key) for key in sorted(bundle.keys()))
    assert ("weights" in bundle._index) == (path == promises.RELEASE_2)


def test_the_kept_bundles_require_every_capability():
    """A new capability needs a new kept project: see tests/promises.py."""
    headers = [msgpack.unpackb(path.read_bytes()) for path in promises.kept_bundles()]
    assert sorted({name for h in headers for name in h["requires"]}) == supported()


@pytest.mark.parametrize("name", ["format1", "release2"])
def test_a_kept_bundle_is_never_baked_again(name, monkeypatch):
    monkeypatch.setattr("wgpack_aot.build", None)
    with pytest.raises(SystemExit, match="baked already"):
        promises.bake(name)
