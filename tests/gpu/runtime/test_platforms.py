"""What the runtime avoids on Metal, D3D12 and other versions of wgpu, on stand-ins."""

import sys
import types

import pytest
import wgpu

import promises
import wgpack
from runtime_support import floats, raises, same, watching

WIDE = """
    template = "k.j2"
    workgroups = "1"
    params.n.type = "int"
    axes.SIZE = { values = [256, 257, 1024], from = "n" }
    workgroup_size = "SIZE"
    outputs.y = { type = "u32", shape = "(SIZE,)" }
"""


@pytest.fixture
def metal(gpu, monkeypatch):
    monkeypatch.setitem(gpu.device.adapter.info, "backend_type", "Metal")
    return wgpack.Runtime(gpu.device)


def test_metal_takes_smaller_stock_workgroups(gpu, metal):
    stock = wgpack.Bundle.open()

    def widest(runtime):
        keys = runtime.load().softmax.explain(runtime.zeros((64, 32768))).keys
        return max(stock._variant(key)["workgroup_size"] for key in keys)

    assert widest(metal) <= 256
    assert widest(gpu) == (1024 if "subgroups" in gpu._engine.facts.features else 256)


def test_a_workgroup_that_metal_could_skip_is_refused(gpu, metal, bake):
    body = "{% call main() %} y[local_idx] = local_idx; {% endcall %}"
    path = bake(
        {
            "manifests/k.toml": WIDE,
            "templates/k.j2": body,
            "manifests/plain.toml": 'wgsl = "k.wgsl"\nworkgroups = 1',
            "templates/k.wgsl": "@compute @workgroup_size(32, 16) fn go() {}",
        }
    )
    same(gpu.load(path).k(n=1024), floats(1024))
    wide = metal.load(path)
    for call in (lambda: wide.k(n=257), lambda: wide.k(n=1024), wide.plain):
        with pytest.raises(wgpack.Error, match="has 256 under wgpu, since Metal may"):
            call()
    same(wide.k(n=256), floats(256))


@pytest.mark.parametrize("api", ["D3D12", "Vulkan"])
def test_d3d12_launches_the_first_releases_shaders_directly(
    gpu, lab_bundle, monkeypatch, api
):
    monkeypatch.setitem(gpu.device.adapter.info, "backend_type", api)
    runtime = wgpack.Runtime(gpu.device, indirect="always")
    old, count = runtime.load(promises.FORMAT_1), runtime.tensor([2], "u32")
    bodies = runtime.zeros(3, old.drift.structs["Body"])
    with runtime.capture() as step:
        old.drift(bodies, wind=(0, 0, 0), n=count)
        y = runtime.load(lab_bundle).head(runtime.tensor(floats(3) + 1), n=count)
    step.replay()
    same(y, [1, 2, 0])
    assert bodies.numpy()["age"].tolist() == [1, 1, 0]
    commands = step._state.live_commands()
    indirect = [c.key.split("[")[0] for c in commands if getattr(c, "is_indirect", 0)]
    assert indirect == (["head"] if api == "D3D12" else ["drift", "head"])


def test_a_long_profile_opens_few_passes_at_a_time(fresh, lab_bundle):
    lab, hits = fresh.load(lab_bundle), fresh.zeros(1, "u32")
    with fresh.capture() as step:
        for _ in range(2100):
            lab.visit(hits, n=1)
    with watching(fresh._engine.core.queue, "submit") as calls:
        assert len(step.profile()) == hits.item() == 2100
    assert max(args[1] for args, _ in calls["submit"]) <= 256


def test_another_wgpu_is_asked_for_its_tick(gpu, lab_bundle, monkeypatch):
    monkeypatch.setattr(wgpu, "version_info", (99, 0, 0))
    runtime, api = wgpack.Runtime(gpu.device), sys.modules[type(gpu.device).__module__]
    with runtime.capture() as step:
        runtime.load(lab_bundle).affine(runtime.zeros(100_000))

    class Library:
        """wgpu's, but for the one function."""

        def __getattr__(self, name, lib=api.lib):
            asked = name == "wgpuQueueGetTimestampPeriod"
            return getattr(periods if asked else lib, name)

    monkeypatch.setattr(api, "lib", Library())
    periods = types.SimpleNamespace(wgpuQueueGetTimestampPeriod=lambda queue: 1e9)
    [time] = step.profile()
    assert time.seconds >= 1 and time.seconds.is_integer()
    periods = None
    with raises(
        "this version of wgpu does not say how long a timestamp's tick is: "
        "profile with wgpu 0.33"
    ):
        step.profile()
