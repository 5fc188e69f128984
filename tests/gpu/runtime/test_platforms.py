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
    workgroup_size = 1024
    outputs.y = { type = "u32", shape = "(1024,)" }
"""


@pytest.fixture
def metal(gpu, monkeypatch):
    monkeypatch.setitem(gpu.device.adapter.info, "backend_type", "Metal")
    return wgpack.Runtime(gpu.device)


def test_metal_takes_1024_threads_only_where_nothing_else_fits(gpu, metal, bake):
    stock = wgpack.Bundle.open()

    def widest(runtime):
        keys = runtime.load().softmax.explain(runtime.zeros((64, 32768))).keys
        return max(stock._variant(key)["workgroup_size"] for key in keys)

    assert widest(metal) <= 512
    assert widest(gpu) == (1024 if "subgroups" in gpu._engine.facts.features else 256)
    body = "{% call main() %} y[local_idx] = local_idx; {% endcall %}"
    wide = metal.load(bake({"manifests/k.toml": WIDE, "templates/k.j2": body}))
    same(wide.k(), floats(1024))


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
    indirect = [c.key.split("[")[0] for c in commands if getattr(c, "indirect", None)]
    assert indirect == (["head"] if api == "D3D12" else ["drift", "head"])


def test_a_long_profile_opens_few_passes_at_a_time(fresh, lab_bundle):
    lab, hits = fresh.load(lab_bundle), fresh.zeros(1, "u32")
    with fresh.capture() as step:
        for _ in range(2100):
            lab.visit(hits, n=1)
    with watching(fresh._engine._queue, "submit") as calls:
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
