"""An output that is also an input: right always, and with no copy where that can be."""

import numpy as np
import pytest

import wgpack
import wgpack_aot
from platforms import needs
from runtime_support import floats, host_buffer, read_floats, same, watching
from wgpack._gpu import commands as encoding
from wgpack.testing import check_kernel

KERNEL = """
template = "{0}.j2"
threads = "{1}"
workgroup_size = 64
in_place.y = "x"
inputs.x = {{ type = "f32" }}
outputs.y = {{ type = "f32", shape = "x.shape" }}
"""
TOTAL = 'inputs.total = { type = "f32", access = "read_write" }'
STEPS = """
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "x.shape", start = "overwritten" }
scratch.t = { type = "f32", shape = "x.shape", start = "overwritten" }
"""


def main(body):
    return f"{{% call main() %}}\n{body}\n{{% endcall %}}\n"


def steps(*calls):
    lines = (
        f'[[steps]]\ncall = "{call}"\nargs = {{ {args} }}\n' for call, args in calls
    )
    return STEPS + "".join(lines)


PROJECT = {
    "manifests/double.toml": KERNEL.format("double", "n")
    + 'uniforms.n = { type = "u32", gpu = true, max = "x.size" }',
    "templates/double.j2": main("y[global_idx] = 2.0 * x[global_idx];"),
    # These three claim what is not true.
    "manifests/ahead.toml": KERNEL.format("ahead", "x.size"),
    "templates/ahead.j2": main("y[global_idx] = x[min(global_idx + 1u, 1023u)];"),
    "manifests/behind.toml": KERNEL.format("behind", "x.size"),
    "templates/behind.j2": main("y[global_idx] = x[max(global_idx, 1u) - 1u];"),
    "manifests/mirror.toml": KERNEL.format("mirror", "x.size"),
    "templates/mirror.j2": main("y[global_idx] = x[global_idx ^ 1u];"),
    # This one is true, although each thread moves elements.
    "manifests/trade.toml": KERNEL.format("trade", "x.size // 2"),
    "templates/trade.j2": main(
        "let i = 2u * global_idx; let a = x[i]; y[i] = x[i + 1u]; y[i + 1u] = a;"
    ),
    # These write a second tensor too. The first is true, and the second is not.
    "manifests/signs.toml": KERNEL.format("signs", "x.size")
    + 'outputs.positive = { type = "u32", shape = "x.shape" }\n'
    + TOTAL,
    "templates/signs.j2": main(
        "let i = global_idx; let v = x[i]; y[i] = 1.0 - v; total[i] += v;"
        "if v > 0.0 { positive[i] = 1u; }"
    ),
    "manifests/tally.toml": KERNEL.format("tally", "x.size") + TOTAL,
    "templates/tally.j2": main(
        "let i = global_idx; total[i] += x[i ^ 1u]; y[i] = -x[i];"
    ),
    # Its input and output are bound unalike, so the claim cannot be used.
    "manifests/pairs.toml": KERNEL.format("pairs", "x.size // 2")
    + "views.x = { vector = 2 }",
    "templates/pairs.j2": main(
        "let i = global_idx; y[2u * i] = x[i].y; y[2u * i + 1u] = x[i].x;"
    ),
    "manifests/tile.toml": KERNEL.format("tile", "y.size").replace(
        "x.shape", "x.size * rows"
    )
    + 'params.rows = { type = "int" }',
    "templates/tile.j2": main("y[global_idx] = x[global_idx % {{ x.size }}];"),
    "manifests/chain.toml": steps(
        ("add", 'a = "x", b = 1, out = "y"'),
        ("mul", 'a = "y", b = "y", out = "y"'),
        ("pairs", 'x = "y", y = "y"'),
    ),
    "manifests/read_early.toml": steps(
        ("pairs", 'x = "x", y = "t"'), ("neg", 'x = "t", out = "y"')
    ),
    "manifests/read_late.toml": steps(
        ("neg", 'x = "x", out = "y"'), ("mul", 'a = "y", b = "x", out = "y"')
    ),
}


@pytest.fixture(scope="module")
def bundle(bake):
    return bake(PROJECT)


@pytest.fixture(scope="module")
def mine(gpu, bundle):
    return gpu.load(bundle)


@pytest.fixture(params=["eager", "replayed"])
def run(request, gpu):
    """Make a call, and return how many copies it took, as explain must say too."""

    def run(kernel, *args, **kwargs):
        explained = len(kernel.explain(*args, **kwargs).copied)
        gpu.flush()
        if request.param == "eager":
            with watching(encoding, "encode_transfer") as calls:
                kernel(*args, **kwargs)
                gpu.flush()
            commands = [args[1] for args, _ in calls["encode_transfer"]]
        else:
            with gpu.capture() as step:
                kernel(*args, **kwargs)
            step.replay()
            commands = step._state.live_commands()
        copies = [command.key for command in commands].count("(copy)")
        assert copies == explained or kernel.__name__ == "chain"
        return copies

    return run


def swapped(x):
    return x.reshape(-1, 2)[:, ::-1].ravel()


@pytest.mark.parametrize("other", [(60, 52), (52,), (60, 1), (1, 60, 52), ()], ids=str)
def test_either_operand_or_both(gpu, ops, run, other):
    shape = np.broadcast_shapes((60, 52), other)
    a, b = floats(60 * 52).reshape(60, 52), floats(np.prod(other)).reshape(other) % 7
    x, y = gpu.tensor(a), gpu.tensor(b)
    out = x.reshape(shape)
    assert run(ops.sub, x, y, out=out) == 0
    same(out, a - b)
    assert run(ops.sub, y, x, out=out) == 0
    same(out, b - (a - b))
    assert run(ops.mul, x, x, out=x) == 0
    same(out, (b - (a - b)) ** 2)
    same(y, b)


def test_numbers_and_masks(gpu, ops, run):
    a = np.arange(1031, dtype="u4") % 3
    mask, x = gpu.tensor(a), gpu.tensor(a + 5)
    assert run(ops.where, mask, x, 9, out=x) == 0
    assert run(ops.where, mask, 1, x, out=mask) == 0
    same(mask, np.where(a, 1, 9))


@needs("shader-f16")
def test_halves(gpu, ops, run):
    # The last word holds a half that is not the tensor's.
    halves = gpu.tensor(floats(1031), "f16")
    assert run(ops.neg, halves, out=halves) == 0
    same(halves, -floats(1031))


def test_a_cast_between_types_of_one_size(gpu, ops, run):
    buffer = host_buffer(gpu.device, floats(1000), "STORAGE")
    x, y = gpu.wrap(buffer, 1000, "f32"), gpu.wrap(buffer, 1000, "i32")
    assert run(ops.cast, x, to="i32", out=y) == 0
    same(ops.add(y, 0), np.arange(1000))


def test_a_cast_between_sizes_copies(gpu, ops, run):
    buffer = host_buffer(gpu.device, np.arange(4096, dtype="u1"))
    x, y = gpu.wrap(buffer, 1024, "u8"), gpu.wrap(buffer, 1024, "u32")
    assert run(ops.cast, x, to="u32", out=y) == 1
    same(y, np.arange(1024) % 256)


@pytest.mark.parametrize(
    ("start", "size"), [(0, 2048), (128, 2048), (64, 1), (4096, 1)]
)
def test_any_other_part_of_the_buffer_is_copied(gpu, ops, run, start, size):
    data = floats(8192)
    buffer = host_buffer(gpu.device, data)
    out = gpu.wrap(buffer, 2048, "f32", offset=256)
    other = gpu.wrap(buffer, size, "f32", offset=4 * start)
    assert ops.add.explain(out, other, out=out).dispatches[0].in_place == ("a",)
    assert run(ops.add, out, other, out=out) == 1
    data[64 : 64 + 2048] += floats(8192)[start : start + size]
    np.testing.assert_array_equal(read_floats(gpu.device, buffer), data)


def test_steps(gpu, mine, run):
    a = floats(2000)
    for kernel, copies, expected in [
        (mine.chain, 1, swapped((a + 1) ** 2)),  # for its last step
        (mine.read_early, 0, -swapped(a)),
        (mine.read_late, 1, -a * a),
        (mine.pairs, 1, swapped(a)),
    ]:
        x = gpu.tensor(a)
        same(kernel(x), expected)
        assert run(kernel, x, y=x) == copies
        same(x, expected)


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_counts_and_scalars_in_a_capture(gpu, bundle, indirect):
    with wgpack.Runtime(gpu.device, indirect=indirect) as gpu:
        ops, mine = gpu.load(), gpu.load(bundle)
        x, count, n = gpu.tensor(np.ones(300)), gpu.tensor([100], "u32"), gpu.scalar(1)
        with gpu.capture() as step:
            mine.double(x, n=count, y=x)
            ops.add(count, 100, out=count)
            mine.double(x, n=n, y=x)
            made = ops.neg(x)
            ops.add(made, made, out=made)
        expected = np.ones(300)
        for on_gpu, on_host in [(100, 1), (200, 290)]:
            n.set(on_host)
            step.replay()
            expected[:on_gpu] *= 2
            expected[:on_host] *= 2
            same(x, expected)
            same(made, -2 * expected)


def test_explain(gpu, ops, mine):
    x = gpu.zeros(8)
    assert str(ops.mul.explain(x, x, out=x)).splitlines()[3] == "  in place: a, b"
    assert ops.mul.explain(x, x).dispatches[0].in_place == ()
    late = mine.read_late.explain(x, y=x)
    assert [d.in_place for d in late.dispatches] == [(), ("a",)]
    assert late.copied == ("x",) and str(late).startswith("a copy of x\n")


def test_the_same_keys_serve_usage_files_and_warming(fresh, bundle, tmp_path):
    mine, x = fresh.load(bundle), fresh.tensor(floats(8))
    mine.double(x, n=8)
    (tmp_path / "used.txt").write_text("\n".join(fresh.used_keys(mine)))
    pruned = tmp_path / "pruned.wgpack"
    wgpack_aot.build(bundle.parent, pruned, keep_usage=tmp_path / "used.txt")
    small = fresh.load(pruned)
    fresh.warm(small, fresh.used_keys(mine))
    with watching(fresh.device, "create_compute_pipeline") as calls:
        small.double(x, n=8, y=x)
    assert not calls and not small.double.explain(x, n=8, y=x).copied
    same(x, 2 * floats(8))


def test_check_kernel_passes_a_true_claim(bundle):
    def double(x, n):
        return np.where(np.arange(x.size) < n, 2 * x, 0)

    cases = [{"x": floats(1000), "n": n} for n in (1000, np.array([130], "u4"))]
    assert check_kernel("double", double, cases, bundle=bundle, devices="normal")
    case = {"x": floats(1000) // 3}
    assert check_kernel("trade", lambda x: x[np.arange(1000) ^ 1], case, bundle=bundle)


@pytest.mark.parametrize(
    ("name", "places", "order"),
    [
        ("ahead", np.arange(1024) + 1, "1 workgroups ran last"),
        ("behind", np.arange(1024) - 1, "1 workgroups ran first"),
        # Neighbouring threads run in step, so no GPU would show this race by itself.
        ("mirror", np.arange(1024) ^ 1, "1 threads ran last"),
    ],
)
def test_check_kernel_finds_a_false_claim(bundle, name, places, order):
    def shifted(x):
        return x[np.clip(places, 0, 1023)]

    with pytest.raises(AssertionError, match=f"y in place of x, if the first {order}"):
        check_kernel(
            name, shifted, {"x": floats(1024)}, bundle=bundle, devices="normal"
        )


def test_check_kernel_passes_a_true_claim_whose_stores_depend_on_the_input(bundle):
    def signs(x, total):
        return {"y": 1 - x, "positive": (x > 0).astype("u4"), "total": total + x}

    case = {"x": np.arange(1024, dtype="f4") % 3, "total": floats(1024)}
    assert check_kernel("signs", signs, case, bundle=bundle, devices="normal")


def test_check_kernel_finds_a_false_claim_that_spoils_only_an_input(bundle):
    def tally(x, total):
        return {"y": -x, "total": total + x[np.arange(1024) ^ 1]}

    case = {"x": np.arange(1, 1025, dtype="f4"), "total": floats(1024)}
    with pytest.raises(AssertionError, match=r"total of .* y in place of x, if the"):
        check_kernel("tally", tally, case, bundle=bundle, devices="normal")


def test_check_kernel_wants_a_case_for_each_claim(bundle):
    case = {"x": floats(8), "rows": 2}
    with pytest.raises(AssertionError, match=r"test that tile\[\] overwrites x"):
        check_kernel("tile", lambda x, rows: np.tile(x, rows), case, bundle=bundle)
