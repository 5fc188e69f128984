"""Calling kernels: arguments, errors, and the accounts of a call."""

import enum
import inspect
import pydoc

import numpy as np
import pytest

import promises
import wgpack
from platforms import f16_case
from runtime_support import floats, raises, same, watching


def test_the_first_example(first_bundle):
    gpu = wgpack.Runtime()
    with watching(gpu.device, "create_shader_module") as calls:
        ops, mine = gpu.load(), gpu.load(str(first_bundle))
        x = gpu.tensor(np.arange(6, dtype="f4").reshape(2, 3))
        y = mine.scale(x, alpha=2.0)
        assert mine.scale(x, alpha=2.0, y=y) is y
        assert (y.shape, y.dtype) == ((2, 3), np.float32)
        same(y, [[0, 2, 4], [6, 8, 10]])

        count = gpu.tensor(np.array([4], "u4"))
        with gpu.capture() as step:
            z = mine.scale_then_negate(ops.softmax(x), count, alpha=3.0)
        same(z, np.zeros((2, 3)))
        scaled = 3 * np.exp(floats(3)) / np.exp(floats(3)).sum()
        step.replay()
        np.testing.assert_allclose(z, scaled * [[-1, -1, -1], [-1, 1, 1]], 1e-5)
        count.write(np.array([2], "u4"))
        step.replay()
        np.testing.assert_allclose(z, scaled * [[-1, -1, 1], [1, 1, 1]], 1e-5)

    bundle = wgpack.Bundle.open(first_bundle)
    assert {"scale[T=f16]", "scale[T=f32]"} < set(bundle.keys())
    # Every text that was compiled is one that a bundle holds, byte for byte.
    held = {
        source.source(key)
        for source, library in ((bundle, mine), (wgpack.Bundle.open(), ops))
        for key in gpu.used_keys(library)
    }
    assert len(held) == 4
    assert {kwargs["code"] for _, kwargs in calls["create_shader_module"]} == held


def test_the_kept_format_1_bundle_runs(gpu, tiny_device):
    for runtime in (gpu, wgpack.Runtime(tiny_device, indirect="always")):
        old = runtime.load(promises.FORMAT_1)
        for columns in (3, 8, 65, 128):
            data = floats(20 * columns).reshape(20, columns)
            x = runtime.tensor(data)
            same(old.row_sums(x, gain=2, keepdims=True), 2 * data.sum(1, keepdims=True))
            same(old.grand_total(x), data.sum())
        used = "row_sums.subgroup[T=f32,V=4]" in runtime.used_keys(old)
        assert used == ("subgroups" in runtime._engine.facts.features)

        data = np.zeros(3000, old.drift.structs["Body"])
        assert data.itemsize == 32
        data["mass"] = 2
        bodies = runtime.tensor(data)
        old.drift(bodies, wind=(2, 4, 6), n=runtime.tensor([2900], "u32"))
        old.drift(bodies, wind=np.array([2.0, 4, 6]), n=7)
        ages = 1 * (floats(3000) < 2900) + (floats(3000) < 7)
        np.testing.assert_array_equal(bodies.numpy()["age"], ages)
        np.testing.assert_array_equal(
            bodies.numpy()["position"].T, np.outer([1, 2, 3], ages)
        )


def test_arguments_and_results(gpu, lab, ops):
    x, y = gpu.tensor(floats(4)), gpu.zeros(4)
    assert lab.add_reversed(x=x, y=y) is None
    assert lab["add_reversed"](y, x=x) is None
    same(y, [6, 4, 2, 0])
    kept, count = ops.compact(x, gpu.tensor([False, True, False, True]))
    assert kept.numpy()[: count.item()].tolist() == [1, 3]
    for gain in (2, np.float32(2), np.int64(2), np.longdouble(2), np.array(2.0), [2]):
        same(lab.affine(x, gain=gain, shift=None, y=None), floats(4) * 2)


def test_equal_numbers_that_differ_are_not_confused(gpu, lab):
    x = gpu.tensor([1.0])
    for zero in (0.0, -0.0):
        result = lab.affine(x, gain=zero, shift=zero).numpy()
        assert np.signbit(result[0]) == np.signbit(zero)
    same(lab.head(x, n=1), [1])
    for wrong in (1.0, True):
        with raises(
            f"head: n must be an integer or a one-element u32 tensor, but got {wrong}"
        ):
            lab.head(x, n=wrong)


def test_a_subclass_of_a_number_or_a_string_counts_as_its_value(gpu, ops):
    x, ratio = gpu.tensor(floats(3)), type("Ratio", (float,), {})
    for step in enum.IntEnum("Step", ["ONE", "TWO"]):
        same(ops.add(x, step), floats(3) + step.value)
        same(x * ratio(step / 4), floats(3) * step.value / 4)
    for mode in enum.StrEnum("Mode", ["edge", "reflect"]):
        same(ops.pad(x, pads=(2, 0), mode=mode), np.pad(floats(3), (2, 0), mode.value))


@pytest.mark.parametrize("dtype", [f16_case("f16"), "i32"])
def test_a_number_takes_the_type_of_the_call(gpu, ops, dtype):
    x = gpu.tensor([2, 4], dtype)
    with gpu.capture() as step:
        y = ops.mul(3, ops.mul(x, 2.0))
    step.replay()
    assert y.dtype == x.dtype
    same(y, [12, 24])
    same(ops.mul(gpu.tensor([2.0, 4.0]), 0.5), [1, 2])
    assert ops.mul(2, 3).dtype == np.int32
    assert ops.mul(2, 0.5).dtype == np.float32


WRONG_CALLS = {
    "lab.affine()": "affine: the input x is missing",
    "lab.affine(x, 2.0)": (
        "affine: only the inputs (x) are positional, but got 2 positional arguments"
    ),
    "lab.affine(x, x=x)": "affine: x was given twice",
    "lab.affine(x, gian=2)": "affine: there is no argument gian; did you mean gain?",
    "lab.affine(x, out=x)": (
        "affine: there is no argument out; there are: x, gain, shift, y"
    ),
    "lab.affine(np.ones(2))": (
        "affine: x must be a Tensor, but got ndarray: upload it with gpu.tensor(...)"
    ),
    "lab.affine('x')": "affine: x must be a Tensor, but got 'x'",
    "lab.affine(x, gain='2')": "affine: gain must be a number (f32), but got '2'",
    "lab.affine(x, gain=(1, 2))": "affine: gain must be one number, but got (1, 2)",
    "lab.affine(x, gain=x)": (
        "affine: gain must be a number (f32), but got a tensor of f32 [2, 3]"
    ),
    "lab.affine(x, y=x.reshape(6))": (
        "affine: y must be a tensor of f32 [2, 3], but got a tensor of f32 [6]"
    ),
    "lab.affine(x, y=i)": (
        "affine: y must be a tensor of f32 [2, 3], but got a tensor of i32 [2, 3]"
    ),
    "lab.affine(x, y=0)": "affine: y must be a tensor of f32 [2, 3], but got 0",
    "lab.head(i, n=1)": "head: x must be f32, but got i32",
    "lab.head(x)": "head: the argument n is missing",
    "lab.head(x, n=7)": "head: n must be from 0 to 6, but got 7",
    "lab.head(x, n=-1)": "head: n must be from 0 to 6, but got -1",
    "lab.head(x, n=i)": (
        "head: n must be an integer or a one-element u32 tensor, "
        "but got a tensor of i32 [2, 3]"
    ),
    "lab.add_reversed(1.0, x)": "add_reversed: y must be a Tensor, but got 1.0",
    "lab.add_reversed(x, 1.0)": "add_reversed: x needs 6 elements, but has 1",
    "lab.relay(x, one)": "relay: add_reversed: x needs 6 elements, but has 1",
    "ops.add(x, i)": "add: b must be f32, like a, but got i32",
    "ops.add(i, 0.5)": (
        "add: b must be an integer from -2147483648 to 2147483647 (i32), but got 0.5"
    ),
    "ops.sum(x, axis=1.0)": (
        "sum: axis must be an integer or a sequence of them, but got 1.0"
    ),
    "ops.softmax(x, axis=1.0)": "softmax: axis must be an integer, but got 1.0",
    "ops.transpose(x, perm='ab')": (
        "transpose: perm must be an integer or a sequence of them, but got 'ab'"
    ),
    "ops.cast(x, to='f4')": (
        "cast: to must be a type (f32, f16, i32, u32, u8, i8, u16, i16, c64 or a NumPy "
        "dtype), "
        "but got 'f4'"
    ),
    "ops.cast(x, to=np.float64)": (
        "cast: to: tensors cannot hold float64: use f32, f16, i32, u32, u8, i8, u16, "
        "i16, c64 or a struct"
    ),
    "lab.afine": "the bundle has no kernel afine; did you mean affine?",
    "lab['afine']": "the bundle has no kernel afine; did you mean affine?",
}


@pytest.mark.parametrize("call", WRONG_CALLS)
def test_a_wrong_call_is_refused_before_anything_is_issued(gpu, lab, ops, call):
    names = {"lab": lab, "ops": ops, "np": np, "one": gpu.zeros(1)}
    names |= {"x": gpu.zeros((2, 3)), "i": gpu.zeros((2, 3), "i32")}
    with (
        watching(gpu._engine.core.queue, "add", "submit", "write_unordered") as calls,
        raises(WRONG_CALLS[call]),
    ):
        eval(call, names)
    assert not calls


def test_any_value_for_any_argument_gives_a_result_or_our_error(gpu, ops):
    x, random = gpu.zeros((2, 4)), np.random.default_rng(6)
    values = [
        *(x, x, x, x, x, x.reshape(8), gpu.zeros(1, "u32"), gpu.zeros((1, 0), "i32")),
        *(None, 0, -1, 2**70, 1.5, np.nan, True, "f16", "", b"x", 1j, {}, object()),
        *((), (0, 1), [[1]], (x,), (2**70, -(2**70)), range(2), np.ones((2, 2)), int),
        *(np.int8(1), np.str_("f32"), np.dtype("f2"), np.datetime64(1, "s"), slice(1)),
        gpu.scalar(1),
    ]
    planned = 0
    for name in ops:
        arguments = list(inspect.signature(ops[name]).parameters.values())
        for _ in range(60):
            call = {
                p.name: values[random.integers(len(values))] if odd else x
                for p in arguments
                if (odd := random.random() < 0.4) or p.default is p.empty
            }
            try:
                planned += bool(ops[name].explain(**call))
            except wgpack.Error as error:
                assert not isinstance(error, wgpack.BundleError), (name, call)
                assert str(error).startswith(f"{name}: ")
    assert planned > 100


def test_a_missing_type_names_the_key_the_reason_and_the_edit(gpu, lab):
    with raises(
        "affine: no variant fits this call, which asks for affine[T=i32]\n"
        "  affine[T=i32]: x is i32, and T is baked for f32, f16\n"
        'To bake it, add "i32" to the axis T in manifests/affine.toml and rebuild.',
        wgpack.MissingVariantError,
    ):
        lab.affine(gpu.tensor([1]))


def test_missing_variants(gpu, bake):
    manifest = """
        axes = { V = [4, 2] }
        exclude = ["V == 2"]
        inputs.x = { type = "f32", access = "read_write" }

        [[programs]]
        name = "exotic"
        needs = "warp-drive"
        template = "k.j2"
        threads = "1"
        axes = { V = [4] }

        [[programs]]
        name = "rows"
        when = "x.size < 100"
        template = "k.j2"
        threads = "1"
        views.x = { shape = "x.shape", rank = 2, vector = "V" }
    """
    path = bake(
        {
            "manifests/k.toml": manifest,
            "manifests/outer.toml": """
                inputs.x = { type = "f32", access = "read_write" }
                steps = [{ call = "k", args = { x = "x" } }]
            """,
            "templates/k.j2": "{% call main() %} x[0] += 1.0; {% endcall %}",
        }
    )
    mine, x = gpu.load(path), gpu.zeros((2, 2, 4))
    with raises(
        "k: no variant fits this call, which asks for k.rows[V=2]\n"
        "  k.rows[V=2]: `V == 2` excludes it\n"
        "  k.rows[V=4]: the view x is [2, 2, 4], over its rank of 2\n"
        "  k.exotic[V=4]: the device lacks warp-drive\n"
        "To bake it, take `V == 2` out of exclude in manifests/k.toml and rebuild.",
        wgpack.MissingVariantError,
    ):
        mine.k(x)
    with raises(
        "outer: no variant fits this call, which asks for outer[]\n"
        "  outer[]: its step k: no variant fits this call, which asks for "
        "k.exotic[V=4]\n"
        "      k.exotic[V=4]: the device lacks warp-drive\n"
        "      k.rows[V=2]: `x.size < 100` is false\n"
        "      k.rows[V=4]: `x.size < 100` is false\n"
        "    To bake it, add a program that needs less of the device in "
        "manifests/k.toml and rebuild.",
        wgpack.MissingVariantError,
    ):
        mine.outer(gpu.zeros(200))
    with pytest.raises(wgpack.MissingVariantError, match="not whole runs of 16 bytes"):
        mine.outer(gpu.zeros(3))


def test_explain_runs_nothing(fresh, first_bundle):
    first, x = fresh.load(first_bundle), fresh.zeros((3, 100))
    count = fresh.zeros(1, "u32")
    with watching(fresh.device, "create_shader_module", "create_buffer") as calls:
        account = first.scale_then_negate.explain(x, count, alpha=2.0)
    assert not calls and fresh.used_keys(first) == []
    assert account.dispatches[0] == wgpack.Dispatch(
        "scale", "", "scale[T=f32]", {"x": (300,), "y": (300,)}, (2, 1, 1), None
    )
    assert str(account) == (
        "scale[T=f32]\n"
        "  views: x [300], y [300]\n"
        "  workgroups: 2 x 1 x 1\n"
        "negate_first[]\n"
        "  views: x [300]\n"
        "  workgroups: at most 2 x 1 x 1, sized by negate_first@plan[]\n"
        "output y: [3, 100]"
    )
    first.scale_then_negate(x, count, alpha=2.0)
    assert fresh.used_keys(first) == sorted([*account.keys, "negate_first@plan[]"])
    assert fresh.used_keys(fresh.load(first_bundle)) == []


def test_help_and_attributes(lab):
    text = pydoc.render_doc(lab.affine, renderer=pydoc.plaintext)
    assert "affine(x, *, gain=1.0, shift=0.0, y=None)" in text
    assert "Return x * gain + shift." in text
    kernels = ["add_reversed", "affine", "exchange", "head", "relay", "total", "visit"]
    assert dir(lab) == list(lab) == kernels
    assert [name for name in dir(type(lab)) if name[0] != "_"] == []
    assert "head" in lab and not hasattr(lab, "tail")
    assert "affine" in pydoc.render_doc(lab)


def test_a_loop_makes_all_its_bind_groups_on_the_first_pass(fresh, lab_bundle):
    affine = fresh.load(lab_bundle).affine
    x = fresh.tensor(floats(64))

    def one_pass():
        # The temporaries die in another order than they were made in.
        live = [affine(x, shift=float(i)) for i in range(5)]
        for i in (3, 0, 2, 0):
            live[i] = affine(live.pop(i - 1), shift=1.0)
            live.append(affine(x, shift=4.0))
        return live[-1].numpy()

    one_pass()
    with watching(fresh._engine.core.backend, "bind_group") as made:
        for _ in range(3):
            np.testing.assert_array_equal(one_pass(), floats(64) + 4)
    assert not made["bind_group"]
