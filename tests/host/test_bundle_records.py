"""Records that contradict the format, under true checksums."""

import collections
import functools
import operator

import pytest

import wgpack
from bundles import Parts, forge, nested
from planning import selector_for
from runtime_support import only_our_errors, raises
from wgpack import Bundle, BundleError
from wgpack._spec.expressions import Operand, Scope
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts
from wgpack_aot._cli.inspect import diff
from wgpack_aot._pack.stubs import stub_text


def put(record, path, value):
    *way, last = (int(key) if key.isdigit() else key for key in path.split("."))
    functools.reduce(operator.getitem, way, record)[last] = value


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("inputs.0.name", "class"),
        ("inputs.0.name", "a b"),
        ("inputs.0.name", "wind"),
        ("inputs.0.optional", 0),
        ("uniforms.0.default", [[b"1"]]),
        ("uniforms.1.max", ["exec", ["str", "1"]]),
        ("uniforms.1.max", []),
        ("uniforms.1.max", ["neg", {}]),
        ("programs", []),
        ("programs.0.unit", None),
        ("programs.0.work", nested(400)),
        ("programs.0.views.bodies", {"shape": None, "strides": None, "rank": 2**31}),
        ("structs.Body.size", 16),
        ("structs.Body.size", 2**40),
        ("structs.Body.fields", []),
        ("structs.Body.fields.0.type", "f64"),
        ("structs.Body.fields.0.length", -1),
        ("structs.Body.fields.1.name", "mass"),
        ("structs.Body.fields.1.offset", 8),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_kernel(path, value):
    parts = Parts()
    put(parts.kernel("drift"), path, value)
    bundle = Bundle.open(parts.seal())
    with raises("the data is damaged: the kernel drift is malformed", BundleError):
        bundle._kernel("drift")
    assert bundle._kernel("row_sums") == parts.kernel("row_sums")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("workgroup_size", 0),
        ("uniforms.size", 2**32),
        ("uniforms.size", 20),
        ("uniforms", {"size": 0, "fields": []}),
        ("uniforms.fields.0.offset", -16),
        ("uniforms.fields.0.offset", 16),
        ("plan", None),
        ("bindings", []),
        ("bindings.0.stride", 0),
        ("bindings.0.kind", "uniform"),
        ("bindings.1.kind", "read_write"),
    ],
    ids=str,
)
def test_a_malformed_variant(path, value):
    parts = Parts()
    put(parts.variant("drift[]"), path, value)
    with raises("the data is damaged: the variant drift[] is malformed", BundleError):
        Bundle.open(parts.seal()).source("drift[]")


@pytest.mark.parametrize("name", ["_engine", "__class__", "a b"])
def test_a_public_name_that_could_not_be_an_attribute(name):
    parts = Parts()
    parts.index["kernels"][name] = parts.index["kernels"]["drift"]
    parts.index["public"].append(name)
    with raises("the data is damaged: the index is malformed", BundleError):
        Bundle.open(parts.seal())


@pytest.mark.parametrize("ref", [None, [], [0], [-1, 0], [0, -1], [9, 0], [0, 99]])
def test_a_reference_to_nowhere(ref):
    parts = Parts()
    parts.index["shaders"]["drift[]"] = ref
    message = "the data is damaged: the variant drift[] is not where it should be"
    with raises(message, BundleError):
        Bundle.open(parts.seal()).source("drift[]")


def test_steps_that_call_each_other():
    parts = Parts()
    step = {"call": "grand_total", "args": {"x": "x"}, "when": True}
    parts.kernel("grand_total")["programs"][0]["steps"] = [step]
    with pytest.raises(wgpack.Error, match=r"steps are nested more than 32 deep$"):
        plan(Bundle.open(parts.seal()), "grand_total", (2, 3))


TOO_LONG = "a tuple may hold at most 1024 items"
TOO_LARGE = "an integer grew past 2**128"


@pytest.mark.parametrize(
    ("first", "grow", "message"),
    [
        (3, lambda v: ["*", v, v], TOO_LARGE),
        (["tuple", 3], lambda v: ["times", v, v], TOO_LARGE),
        (["tuple", 3], lambda v: ["+", v, v], TOO_LONG),
        (["str", "a"], lambda v: ["+", v, v], TOO_LONG),
        (["tuple"], lambda v: ["tuple", v, v], TOO_LONG),
        (["range", 9], lambda v: ["tuple", *[["star", v]] * 9], TOO_LONG),
        (
            ["tuple", 2**40, ["str", "a"]],
            lambda v: ["strides", v],
            "strides needs tuples of integers",
        ),
        (
            ["tuple", 2, 2**40],
            lambda v: ["merge", v, ["tuple", 1, ["tuple", 1]]],
            "merge needs tuples of integers",
        ),
    ],
)
def test_named_values_cannot_grow_without_end(first, grow, message):
    lets = {"v0": first} | {f"v{i + 1}": grow(f"v{i}") for i in range(14)}
    with raises(f"cannot work out it: {message}"):
        Scope({}, lets).evaluate("v14", "it")


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ([1] * 33, "a shape may have at most 32 dimensions"),
        ([2**40, 2, 0], "[1099511627776, 2, 0] is too large, even for an empty tensor"),
    ],
)
def test_an_output_that_numpy_might_not_hold(shape, reason):
    parts = Parts()
    parts.kernel("grand_total")["outputs"][0]["shape"] = ["tuple", *shape]
    with raises(f"grand_total: cannot work out the shape of y: {reason}"):
        plan(Bundle.open(parts.seal()), "grand_total", (2, 3))


def plan(bundle, name, shape):
    x = Operand(0, "f32", 4, shape)
    device = DeviceFacts(frozenset(["subgroups"]), BASELINE_LIMITS)
    return selector_for(bundle, device).plan(name, {"x": x})


def test_forged_bundles_raise_only_our_errors():
    """What needs no adapter. tests/gpu/test_forged_bundles.py goes on to call them."""
    original, outcomes = Bundle.open(Parts().seal()), collections.Counter()

    for seed in range(10_000, 10_700):
        with only_our_errors(outcomes, seed):
            bundle = Bundle.open(forge(seed))
            for shape in ((2, 64), (2, 3)):
                with only_our_errors(outcomes, seed):
                    plan(bundle, "grand_total", shape)
            with only_our_errors(outcomes, seed):
                assert "class Kernels" in stub_text(bundle)
            with only_our_errors(outcomes, seed):
                assert {type(bundle.source(key)) for key in bundle.keys()} == {str}  # noqa: SIM118
            diff(original, bundle, sources=True)
    assert min(outcomes[kind] for kind in ("passed", wgpack.Error, BundleError)) > 10
