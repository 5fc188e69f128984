"""What is particular to a runtime that makes its own Dawn device."""

import gc
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import wgpack
from backends import only_on
from platforms import WINDOWS
from runtime_support import floats, host_buffer, isolated, raises, same


def dawn_error(**options):
    with pytest.raises(wgpack.Error) as caught:
        wgpack.Runtime(backend="dawn", **options)
    return str(caught.value)


def test_bad_options_are_named(gpu):
    with raises('backend is "wgpu" or "dawn", but got \'Dawn\''):
        wgpack.Runtime(backend="Dawn")
    with raises('robust=False needs backend="dawn": wgpu always checks'):
        wgpack.Runtime(backend="wgpu", robust=False)
    assert dawn_error(robust="no") == "robust is True or False, but got 'no'"
    for options in ({"backend": "dawn"}, {"backend": "wgpu"}, {"robust": False}):
        with raises("backend and robust are for a runtime that makes its own device"):
            wgpack.Runtime(gpu.device, **options)


@isolated
def test_a_missing_extra_is_named():
    sys.modules["wgpudawn"] = None
    assert dawn_error().startswith(
        'backend="dawn" needs the extra dawn: install wgpack[dawn] ('
    )


NO_DRIVER = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), os.devnull)


@pytest.mark.skipif(WINDOWS, reason="VK_DRIVER_FILES hides no driver under Wine")
@isolated(environment=lambda: NO_DRIVER | {"WGPU_BACKEND_TYPE": "Vulkan"})
def test_with_no_adapter_the_advice_is_for_dawn():
    message = dawn_error()
    assert message.startswith("Dawn found no GPU adapter")
    assert "conda-forge's mesa-lavapipe, named in VK_DRIVER_FILES" in message
    assert dawn_error() == message


QUIET = """
import os, sys, wgpack, wgpudawn.backends.dawn

request = wgpudawn.gpu.request_adapter_sync

def request_beside_a_host(**options):
    os.write(2, b"the host's\\n")
    return request(**options)

wgpudawn.gpu.request_adapter_sync = request_beside_a_host
gpu = wgpack.Runtime(backend="dawn")
print(gpu.load().add(gpu.tensor([1.0]), 2).item(), "wgpu" in sys.modules, flush=True)
os.write(2, b"later\\n")
os.close(2)
wgpudawn.gpu.request_adapter_sync = request
wgpack.Runtime(backend="dawn")
"""


@only_on("dawn")
def test_it_starts_quietly_and_without_wgpu(tmp_path):
    # Without a runtime folder, Mesa complains each time that it looks for a display.
    environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", QUIET], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "3.0 False\n"), done.stderr
    assert done.stderr == "the host's\nlater\n"


@only_on("dawn")
def test_robustness_is_on_unless_it_is_turned_off(gpu):
    from wgpudawn.backends.dawn.extras import get_toggles

    unchecked = wgpack.Runtime(robust=False)
    assert "disable_robustness" in get_toggles(unchecked.device)
    assert not {"disable_robustness", "skip_validation"} & {*get_toggles(gpu.device)}
    same(unchecked.load().add(unchecked.tensor(floats(9)), 1), floats(9) + 1)
    buffer = host_buffer(unchecked.device, floats(4))
    tensor = unchecked.wrap(buffer, 4, "f32")
    buffer.destroy()
    with raises("a tensor's buffer has been destroyed"):
        tensor.numpy()


@only_on("dawn")
def test_lavapipes_matrix_units_are_features(gpu):
    if "llvmpipe" not in gpu.device.adapter.info["device"]:
        pytest.skip("another adapter has other units")
    features = gpu._engine.facts.features
    assert any(
        re.fullmatch(r"subgroup-matrix-f16-f32-\d+x\d+x\d+", f) for f in features
    )
    assert sum(name.startswith("subgroup-size-") for name in features) == 1


@only_on("dawn")
def test_an_error_reaches_only_the_thread_that_caused_it(fresh, monkeypatch):
    """wgpudawn would raise it in the first thread to make any call."""
    buffer, x = host_buffer(fresh.device, floats(4)), fresh.tensor(floats(4))
    buffer.destroy()
    backend, results = fresh._engine.core.backend, []
    other = wgpack.Runtime(fresh.device)

    def fail_and_let_another_thread_in(buffer, probe=backend._try_binding):
        probe(buffer)
        with ThreadPoolExecutor(1) as executor:
            results.append(executor.submit(lambda: other.zeros(2).numpy()).result())

    monkeypatch.setattr(backend, "_try_binding", fail_and_let_another_thread_in)
    with raises("a tensor's buffer has been destroyed"):
        fresh.wrap(buffer, 4, "f32")
    assert results[0].tolist() == [0, 0]
    same(x, floats(4))


@only_on("dawn")
@isolated
def test_an_error_that_a_lost_device_left_is_not_the_next_ones():
    from wgpudawn.backends.dawn._api import error_handler

    error_handler.handle_error("Validation", "[Device] is lost.")
    same(wgpack.Runtime().tensor(floats(4)), floats(4))


@only_on("dawn")
@isolated
def test_dropped_devices_are_let_go():
    """A device's promise of its loss lives as long as Dawn keeps its remains."""
    from wgpudawn import GPUPromise

    for _ in range(10):
        wgpack.Runtime().close()
    gc.collect()
    promises = [each for each in gc.get_objects() if isinstance(each, GPUPromise)]
    assert sum("device.lost" in repr(each) for each in promises) == 1
