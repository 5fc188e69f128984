"""A loader in JavaScript, written to docs/bundle-format.md, runs our bundles."""

from importlib.resources import files

import numpy as np
import pytest

import wgpack
from bundles import KEPT, Parts, with_header

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 1024)).astype("f4")
BODY = np.dtype([("position", "f4", 3), ("age", "u4"), ("mass", "f4"), ("", "V12")])
BODIES = np.zeros(3000, BODY)
BODIES["mass"] = 2 ** RNG.integers(0, 3, len(BODIES))
COUNTS = [0, 1, 2900, 2**32 - 1]
FOLDING = {"max-compute-workgroups-per-dimension": 3}


def tensor(array, type):
    return {"type": type, "shape": array.shape, "bytes": list(array.tobytes())}


def call(file, kernel, limits=None, **args):
    return {"file": file, "kernel": kernel, "args": args, "limits": limits or {}}


def drift(n, file="kept"):
    bodies = tensor(BODIES, "Body")
    return call(file, "drift", FOLDING, bodies=bodies, wind=[4, 8, 12], n=n)


@pytest.fixture(scope="module")
def results(in_browser, first_bundle):
    edited = Parts()
    edited.variant("drift[]")["workgroup_size"] = 512
    served = {
        "first": first_bundle.read_bytes(),
        "stock": (files("wgpack") / "kernels.wgpack").read_bytes(),
        "kept": KEPT,
        "edited": with_header(blocks=Parts(edited.seal()).container["blocks"]),
    }
    x = tensor(X, "f32")
    calls = {
        "scale": call("first", "scale", FOLDING, x=x, alpha=2.5),
        "softmax": call("stock", "softmax", x=x),
        "row_sums": call("kept", "row_sums", x=x, gain=2),
        "host count": drift(2900),
        "edited": drift(1, "edited"),
        **{f"count {n}": drift(tensor(np.array([n], "u4"), "u32")) for n in COUNTS},
    }
    return in_browser(served, calls)


def read(result, name, dtype):
    assert "error" not in result, result["error"]
    return np.frombuffer(bytes(result["bytes"][name]), dtype)


def test_a_plain_shader_on_a_folded_grid(results, first_bundle):
    result = results["scale"]
    np.testing.assert_array_equal(read(result, "y", "f4"), X.ravel() * np.float32(2.5))
    (dispatch,) = result["dispatches"]
    assert (dispatch["key"], dispatch["grid"]) == ("scale[T=f32]", [3, 2, 2])
    assert result["digest"] == wgpack.Bundle.open(first_bundle).digest


def test_a_stock_subgroup_shader(results):
    result, powers = results["softmax"], np.exp(X.astype("f8"))
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(read(result, "out", "f4"), expected.ravel(), rtol=1e-4)
    (dispatch,) = result["dispatches"]
    assert dispatch["code"].startswith("enable subgroups;")
    assert dispatch["code"] == wgpack.Bundle.open().source(
        dispatch["key"], standard=True
    )


def test_a_view_of_vectors(results):
    result, expected = results["row_sums"], 2 * X.sum(1, dtype="f8")
    np.testing.assert_allclose(read(result, "y", "f4"), expected, atol=1e-3)
    assert result["dispatches"][0]["key"] == "row_sums.subgroup[T=f32,V=4]"


def check_drift(result, count):
    bodies, moved = read(result, "bodies", BODY), np.arange(len(BODIES)) < count
    np.testing.assert_array_equal(bodies["age"], moved)
    expected = np.outer(moved / BODIES["mass"], [4, 8, 12])
    np.testing.assert_array_equal(bodies["position"], expected)


@pytest.mark.parametrize("count", COUNTS)
def test_a_planner_feeds_an_indirect_dispatch(results, count):
    result = results[f"count {count}"]
    check_drift(result, count)
    grids = [(dispatch["key"], dispatch["grid"]) for dispatch in result["dispatches"]]
    assert grids == [("drift@plan[]", [1, 1, 1]), ("drift[]", None)]


def test_the_host_fills_the_plan_as_the_planner_does(results):
    check_drift(results["host count"], 2900)
    plans = [read(results[name], "plan", "u4") for name in ("host count", "count 2900")]
    assert plans[0].tolist() == plans[1].tolist() == [3, 2, 2, 12, 2900, 2900, 0, 0]


def test_checksums_are_verified(results):
    assert results["edited"] == {"error": "bad checksum"}
