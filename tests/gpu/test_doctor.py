"""`wgpack doctor`, with the test adapter and with none."""

import json
import os
import subprocess
import sys

import wgpack
from backends import backend, only_on
from wgpack_aot._cli.doctor import hints
from wgpack_aot._coverage.profiles import read_profile

ADVICE = (
    "install your GPU's driver, or a software one "
    "(on Debian and Ubuntu: apt-get install mesa-vulkan-drivers)"
)


def doctor(*arguments, **variables):
    command = [sys.executable, "-m", "wgpack_aot", "doctor", *arguments]
    environment = {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_it_describes_the_device_and_saves_its_profile(gpu, tmp_path):
    done = doctor("--backend", backend(), "--save-profile", tmp_path / "here.json")
    assert done.returncode == 0, done.stdout + done.stderr
    for line in (
        f"wgpack: {wgpack.__version__}",
        "naga: works",
        "Tint: works",
        f"digest: {wgpack.Bundle.open().digest}",
    ):
        assert f"  {line}\n" in done.stdout
    assert gpu.device.adapter.info["device"] in done.stdout

    profile = json.loads((tmp_path / "here.json").read_text())
    assert list(profile) == ["features", "limits"]
    has_subgroups = bool({"subgroup", "subgroups"} & gpu.device.features)
    assert ("subgroups" in profile["features"]) == has_subgroups
    read, facts = read_profile(tmp_path / "here.json"), gpu._engine.facts
    assert (read.features, read.limits) == (facts.features, facts.limits)
    assert profile["limits"]["max-buffer-size"] == gpu.device.limits["max-buffer-size"]


@only_on("dawn")
def test_a_plain_report_names_dawns_matrix_units(gpu):
    report = doctor().stdout.partition("Dawn (more with --backend dawn)\n")[2]
    assert gpu.device.adapter.info["device"] in report
    has_units = "chromium-experimental-subgroup-matrix" in gpu.device.features
    assert ("f16-f32-" in report) == has_units != ("matrix units: none" in report)


@only_on("wgpu")
def test_with_no_adapter_it_fails_with_a_hint_and_keeps_an_old_profile(tmp_path):
    profile = tmp_path / "here.json"
    profile.write_text("old")
    done = doctor(
        "--save-profile",
        profile,
        WGPU_BACKEND_TYPE="Vulkan",
        VK_DRIVER_FILES=os.devnull,
        VK_ICD_FILENAMES=os.devnull,
    )
    assert done.returncode == 1
    assert "  naga: cannot run: there is no adapter\n  Tint: works\n" in done.stdout
    assert "\n  cannot run: Dawn found no GPU adapter" in done.stdout
    assert done.stdout.endswith(f"Problems\n  no GPU adapter was found: {ADVICE}\n")
    assert f"{profile} was not written: there is no device to describe" in done.stderr
    assert profile.read_text() == "old"


def test_opengl_gets_a_hint_and_a_real_driver_none():
    assert hints({"backend_type": "Vulkan", "adapter_type": "DiscreteGPU"}) == []
    assert hints({"backend_type": "OpenGL", "adapter_type": "DiscreteGPU"}) == [
        "wgpu found only OpenGL, which has no f16 and no subgroups; "
        f"for Vulkan, {ADVICE}"
    ]
