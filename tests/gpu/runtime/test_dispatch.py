"""Folded and indirect dispatch, through each encoder."""

import struct

import numpy as np
import pytest

import wgpack
from backends import webgpu
from runtime_support import floats, host_buffer, raises, same, watching
from wgpack._spec.fold import fold


def public_runtime(device, **options):
    """A runtime that takes its backend for a version whose insides it does not know."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(webgpu(), "version_info", (99, 0, 0))
        return wgpack.Runtime(device, **options)


@pytest.mark.parametrize("encoder", ["fast", "public"])
@pytest.mark.parametrize("indirect", ["auto", "always", "never"])
def test_one_capture_serves_every_count(gpu, lab_bundle, indirect, encoder):
    make = wgpack.Runtime if encoder == "fast" else public_runtime
    runtime, most = make(gpu.device, indirect=indirect), 70_001
    lab, wanted = runtime.load(lab_bundle), runtime.zeros(1, "u32")
    passes = type(gpu.device.create_command_encoder().begin_compute_pass())
    counts, results = [0, 1, 65_537, most + 1, 2**32 - 1, 0], []
    with watching(passes, "dispatch_workgroups_indirect", "set_pipeline") as calls:
        with runtime.capture() as step:
            hits = runtime.zeros(most, "u32")
            lab.visit(hits, n=lab.total(wanted))
        with watching(runtime._engine.core.queue, "start_read") as reads:
            for count in counts:
                wanted.write([count])
                step.replay()
                results.append(hits.copy())
    assert not reads
    for count, result in zip(counts, results, strict=True):
        same(result, np.arange(most) < count)
    # Only the public encoder goes through wgpu's methods.
    assert bool(calls["set_pipeline"]) == (encoder == "public")
    if encoder == "public":
        seen = len(calls["dispatch_workgroups_indirect"])
        is_direct = most <= runtime._engine.binder._direct_bound
        assert seen == 0 if is_direct else seen >= len(counts)


@pytest.mark.parametrize("indirect", ["auto", "always", "never"])
def test_which_counts_are_dispatched_indirectly(gpu, lab_bundle, indirect):
    runtime = wgpack.Runtime(gpu.device, indirect=indirect)
    lab, count = runtime.load(lab_bundle), runtime.tensor([3], "u32")
    # Each element is a workgroup, and "auto" launches up to this many directly.
    bound = runtime._engine.core.backend.direct_bound
    small, large = runtime.zeros(4, "u32"), runtime.zeros(bound + 1, "u32")
    with runtime.capture() as step:
        for hits in (small, large):
            lab.visit(hits, n=count)
    visits = [command for command in step._state._commands if command.key == "visit[]"]
    expected = {"auto": [False, True], "always": [True] * 2, "never": [False] * 2}
    assert [c.is_indirect for c in visits] == expected[indirect]
    # An indirect dispatch ignores the host's grid, in the fast encoder too.
    for command in visits:
        command.value.grid = (1, 1, 1)
    step.replay()
    for hits, command in zip((small, large), visits, strict=True):
        assert hits.numpy().sum() == (3 if command.is_indirect else 1)


def test_the_encoders_agree(gpu, lab_bundle):
    results, data = [], np.random.default_rng(4).standard_normal(700, "f4")
    for make in (wgpack.Runtime, public_runtime):
        runtime = make(gpu.device, indirect="always")
        lab, x = runtime.load(lab_bundle), runtime.tensor(data)
        count, total = runtime.tensor([650], "u32"), runtime.zeros(700)

        def chain(lab=lab, x=x, count=count, total=total):
            for i in range(150):  # long enough for several chunks
                x = lab.affine(lab.head(x, n=count).copy(), gain=0.5, shift=i)
                lab.add_reversed(total, x)

        chain()
        with runtime.capture() as step:
            chain()
        step.replay()
        step.replay()
        results.append(total.numpy())
    x, expected = data, 0
    for i in range(150):
        x = x * (floats(700) < 650) * 0.5 + i
        expected += 3 * x[::-1]
    np.testing.assert_allclose(results[0], expected, 1e-5)
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("indirect", ["always", "never"])
def test_every_index_is_reached_once(tiny_device, lab_bundle, indirect):
    gpu = wgpack.Runtime(tiny_device, indirect=indirect)
    lab, counts = gpu.load(lab_bundle), np.arange(344)
    on_host, on_gpu = ([gpu.zeros(343, "u32") for _ in counts] for _ in range(2))
    for n in counts:
        lab.visit(on_host[n], n=n)
        lab.visit(on_gpu[n], n=gpu.tensor([n], "u32"))
    for hits in (on_host, on_gpu):
        np.testing.assert_array_equal(hits, np.arange(343) < counts[:, None])
    x = gpu.tensor(floats(343 * 256))
    for n in np.random.default_rng(1).integers(x.size, size=8):
        same(lab.head(x, n=gpu.tensor([n], "u32")), x.numpy() * (x.numpy() < n))
    for n in (344, gpu.zeros(1, "u32")):
        with raises(
            "visit: needs 344 workgroups, but at most 343 can be dispatched "
            "(max-compute-workgroups-per-dimension is 7)"
        ):
            lab.visit(gpu.zeros(344, "u32"), n=n)


def test_none_of_16_777_217_workgroups_is_lost(fresh, lab_bundle):
    lab, n = fresh.load(lab_bundle), 2**24 + 1
    hits = fresh.zeros(n + 1, "u32")
    lab.visit(hits, n=fresh.tensor([n], "u32"))
    result = hits.numpy()
    assert (result[:n] == 1).all() and result[n] == 0


def test_the_planner_folds_as_the_host_does(gpu, lab_bundle):
    """The planner runs by itself here, so that it can be given any limit."""
    bundle, device, key = wgpack.Bundle.open(lab_bundle), gpu.device, "visit@plan[]"
    recipe = gpu.load(bundle)._rules.recipe(key)
    pipeline, group_layout = gpu._engine.core.pipelines.get(recipe)
    random = np.random.default_rng(3)
    cases = [(65535, 1, n) for n in (0, 1, 65535, 65536, 2**24 + 1, 2**31)]
    cases += [(65535, 256, 2**32 - 1), (2**31 - 1, 1, 2**31), (1, 1, 1)]
    for _ in range(150):
        limit, unit = (int(2 ** random.uniform(0, bits)) for bits in (17, 8))
        most = min(min(limit**3, 2**31) * unit, 2**32 - 1)
        cases.append((limit, unit, int(most ** random.uniform(0.5, 1))))
    for limit, unit, n in cases:
        values = {"limit": limit, "unit": unit, "n.low": 0, "n.high": 2**32 - 1}
        layout = bundle._variant(key)["uniforms"]
        uniforms = bytearray(layout["size"])
        for field in layout["fields"]:
            struct.pack_into("<I", uniforms, field["offset"], values[field["name"]])
        buffers = [
            host_buffer(device, struct.pack("<I", n)),
            host_buffer(device, bytes(32)),
            host_buffer(device, uniforms, "UNIFORM"),
        ]
        entries = [
            {"binding": i, "resource": {"buffer": b}} for i, b in enumerate(buffers)
        ]
        group = device.create_bind_group(layout=group_layout, entries=entries)
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group, [0])
        compute.dispatch_workgroups(1)
        compute.end()
        device.queue.submit([encoder.finish()])
        grid = struct.unpack_from("<3I", device.queue.read_buffer(buffers[1]))
        assert grid == fold(-(-n // unit), limit), (limit, unit, n)


def test_a_scalar_follows_a_vec3_at_byte_60_and_an_unsafe_count_is_refused(gpu, bake):
    path = bake(
        {
            "manifests/echo.toml": """
                template = "echo.j2"
                threads = "1"
                outputs.y = { type = "u32", shape = "(15,)" }

                [uniforms]
                a = { type = "vec4<u32>" }
                b = { type = "vec3<u32>" }
                c = { type = "vec4<u32>" }
                d = { type = "vec3<u32>" }
                e = { type = "u32" }
            """,
            "templates/echo.j2": """
                {% call main() %}
                {% for u in "aaaabbbccccddd" %}
                  y[{{ loop.index0 }}] = uniforms.{{ u }}[{{ loop.index0 % 7 % 4 }}];
                {% endfor %}
                  y[14] = uniforms.e;
                {% endcall %}
            """,
            "manifests/square.toml": """
                template = "square.j2"
                threads = "min(n * n, 1)"
                inputs.x = { type = "u32", access = "read_write" }
                uniforms.n = { type = "u32", gpu = true, max = "x.size" }
            """,
            "templates/square.j2": "{% call main() %} x[0] = 1u; {% endcall %}",
        }
    )
    layout = wgpack.Bundle.open(path)._variant("echo[]")["uniforms"]
    offsets = {field["name"]: field["offset"] for field in layout["fields"]}
    assert [offsets[name] for name in "abcde"] == [0, 16, 32, 48, 60]
    mine, v = gpu.load(path), np.arange(15) + 100
    same(mine.echo(a=v[:4], b=v[4:7], c=v[7:11], d=v[11:14], e=v[14]), v)

    mine.square.explain(gpu.zeros(65535, "u32"), n=gpu.zeros(1, "u32"))
    with raises(
        "square: the number of threads could overflow u32 (reaching 4294967296) on "
        "the GPU, with n from 0 to 65536"
    ):
        mine.square(gpu.zeros(65536, "u32"), n=gpu.zeros(1, "u32"))
