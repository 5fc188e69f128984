"""A driver that loses the device or runs out of memory, by way of a Vulkan layer."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import wgpack
from backends import only_on
from runtime_support import floats, isolated, same

NAME = "VK_LAYER_WGPACK_failing"
LOST = r"^the device was lost or destroyed \(noticed while "


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """The path of failing_layer.c, compiled, with its manifest beside it."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the Vulkan layer needs Linux and a C compiler")
    path = tmp_path_factory.mktemp("layer") / "failing.so"
    source = Path(__file__).with_name("failing_layer.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    described = {
        "name": NAME,
        "type": "GLOBAL",
        "library_path": str(path),
        "api_version": "1.3.0",
        "implementation_version": "1",
        "description": "Fails on request",
        "functions": {
            "vkGetInstanceProcAddr": "instance_function",
            "vkGetDeviceProcAddr": "device_function",
        },
    }
    manifest = {"file_format_version": "1.0.0", "layer": described}
    path.with_suffix(".json").write_text(json.dumps(manifest))
    return path


def start(layer, bundle, **options):
    os.environ.update(VK_LAYER_PATH=str(layer.parent), VK_INSTANCE_LAYERS=NAME)
    gpu = wgpack.Runtime(**options)
    lab, x = gpu.load(bundle), gpu.tensor(floats(64))
    same(lab.affine(x, gain=2.0), floats(64) * 2)
    return gpu, lab, x


def switch(layer, name):
    return ctypes.c_int.in_dll(ctypes.CDLL(layer), name)


@only_on("dawn")
@isolated
def test_a_real_loss_is_an_error_and_a_new_runtime_works(layer, lab_bundle):
    for name, robust, notice in (
        ("submits_fail", True, lambda gpu, y: gpu.flush()),
        ("submits_fail", False, lambda gpu, y: y.numpy()),
        ("waits_fail", True, lambda gpu, y: y.numpy()),
        ("waits_fail", False, lambda gpu, y: gpu.wait()),
    ):
        gpu, lab, x = start(layer, lab_bundle, robust=robust)
        with gpu.capture() as step:
            lab.affine(x)
        y = lab.affine(x, gain=3.0)
        switch(layer, name).value = 1
        with pytest.raises(wgpack.Error, match=LOST):
            notice(gpu, y)
        switch(layer, name).value = 0
        for action in (gpu.wait, y.numpy, step.replay, step.profile):
            with pytest.raises(wgpack.Error, match=LOST):
                action()
        for action, argument in ((gpu.tensor, [1]), (gpu.zeros, 9999), (gpu.warm, lab)):
            with pytest.raises(wgpack.Error, match=LOST):
                action(argument)
        gpu.close()


@only_on("wgpu")
def test_a_real_loss_aborts_wgpu_as_the_manual_says(layer, lab_bundle):
    script = (
        "import pathlib, resource, runpy, sys\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "tests, layer = runpy.run_path(sys.argv[1]), pathlib.Path(sys.argv[2])\n"
        "gpu, lab, x = tests['start'](layer, sys.argv[3])\n"
        "tests['switch'](layer, 'submits_fail').value = 1\n"
        "lab.affine(x).numpy()\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, __file__, layer, lab_bundle],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == -signal.SIGABRT, done.stderr
    assert "lost" in done.stderr


@isolated
def test_a_driver_with_no_memory_left(layer, lab_bundle):
    gpu, lab, x = start(layer, lab_bundle)
    batched, size = lab.affine(x, gain=7.0), 24 << 20
    switch(layer, "allocations_fail").value = 1
    failed = f"the device failed while allocating {4 * size} bytes: .*(?i:memory)"
    with pytest.raises(wgpack.Error, match=failed):
        gpu.zeros(size)
    switch(layer, "allocations_fail").value = 0
    same(batched, floats(64) * 7)
    assert not gpu.zeros(size).numpy().any()
