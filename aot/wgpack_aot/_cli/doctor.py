"""`wgpack doctor`: what this machine can build and run, and what to do if it can't."""

import importlib
import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import wgpack
from wgpack._errors import NO_ADAPTER_HINT
from wgpack._spec.limits import DeviceFacts

from .._support.files import write_atomically
from .._validate.validate import obstacle

_PACKAGES = {
    "wgpu": "",
    "numpy": "",
    "msgpack": "",
    "jinja2": "building needs it: install wgpack's aot extra",
    "onnx": "optional: wgpack's onnx extra bakes ONNX models",
    "wgpudawn": "optional: wgpack's dawn extra adds a backend and a compiler",
}


def doctor(
    *, backend: Literal["wgpu", "dawn"] = "wgpu", save_profile: Path | None = None
) -> int:
    """Print the report, and return 0 if the stock kernels can run here, else 1."""
    _section("Versions", _versions())
    _section("Compilers", [_compiler("naga"), _compiler("Tint")])
    problems, facts = [], None
    try:
        gpu = wgpack.Runtime(backend=backend)
    except (wgpack.Error, ImportError, OSError) as error:
        _section("Adapters", ["none that works"])
        problems.append(str(error))
    else:
        facts = gpu._engine.facts
        _describe_device(backend, gpu.device.adapter.info, facts)
    try:
        _section("Stock bundle", _stock(facts))
    except wgpack.Error as error:
        problems.append(str(error))
    if backend == "wgpu":
        _section("Dawn (more with --backend dawn)", _dawn())
    _section("Problems", problems or ["none"])
    if save_profile is not None:
        _save(facts, save_profile)
    return 1 if problems else 0


def hints(info: dict[str, Any]) -> list[str]:
    """Say what holds back the adapter that wgpu describes with `info`."""
    if info["backend_type"] == "OpenGL":
        return [
            "wgpu found only OpenGL, which has no f16 and no subgroups; "
            f"for Vulkan, {NO_ADAPTER_HINT}"
        ]
    if info["adapter_type"] == "CPU":
        return ["this adapter runs on the CPU: good for tests, but slow"]
    return []


def _section(title: str, lines: list[str]) -> None:
    # Flushed, so that a driver that crashes leaves what came before it.
    print(title, *lines, sep="\n  ", flush=True)


def _versions() -> list[str]:
    lines = [
        f"wgpack: {wgpack.__version__}",
        f"Python: {platform.python_version()} on {platform.platform()}",
    ]
    for name, use in _PACKAGES.items():
        try:
            lines.append(f"{name}: {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            lines.append(f"{name}: not installed" + (f" ({use})" if use else ""))
    return lines


def _compiler(name: str) -> str:
    reason = obstacle(name)
    return f"{name}: cannot run: {reason}" if reason else f"{name}: works"


def _dawn() -> list[str]:
    try:
        gpu = wgpack.Runtime(backend="dawn")
    except (wgpack.Error, OSError) as error:
        return [f"cannot run: {error}"]
    return [_adapter_line(gpu.device.adapter.info), _matrix_units(gpu._engine.facts)]


def _matrix_units(facts: DeviceFacts) -> str:
    prefix = "subgroup-matrix-"
    kinds = [f.removeprefix(prefix) for f in facts.features if f.startswith(prefix)]
    return f"matrix units: {', '.join(sorted(kinds)) or 'none'}"


def _describe_device(backend: str, info: dict[str, Any], facts: DeviceFacts) -> None:
    is_dawn = backend == "dawn"
    entry = importlib.import_module("wgpudawn" if is_dawn else "wgpu").gpu
    adapters = [adapter.info for adapter in entry.enumerate_adapters_sync()]
    argument = 'backend="dawn"' if is_dawn else ""
    _section("Adapters", [_adapter_line(other) for other in adapters])
    _section(
        f"Device that Runtime({argument}) makes",
        [
            _adapter_line(info),
            f"features: {', '.join(sorted(facts.features)) or 'none'}",
            *([_matrix_units(facts)] if is_dawn else []),
            *(f"{name}: {value:,}" for name, value in facts.limits.items()),
            *(f"hint: {hint}" for hint in hints(info)),
        ],
    )


def _adapter_line(info: dict[str, Any]) -> str:
    details = (info[key] for key in ("adapter_type", "backend_type", "description"))
    return f"{info['device']}: {', '.join(filter(None, details))}"


def _stock(facts: DeviceFacts | None) -> list[str]:
    bundle = wgpack.Bundle.open()
    keys = bundle.keys()
    for key in keys:
        bundle.source(key)  # verifies each block's checksum
    lines = [
        f"{len(bundle.kernels())} kernels, {len(keys):,} variants, intact",
        f"digest: {bundle.digest}",
    ]
    if facts is not None:
        usable = sum(facts.lacks(bundle._variant(key)) is None for key in keys)
        lines.append(f"this device can run {usable:,} of the variants")
    return lines


def _save(facts: DeviceFacts | None, path: Path) -> None:
    if facts is None:
        raise wgpack.Error(f"{path} was not written: there is no device to describe")
    profile = {"features": sorted(facts.features), "limits": dict(facts.limits)}
    try:
        write_atomically(path, f"{json.dumps(profile, indent=2)}\n".encode())
    except OSError as error:
        raise wgpack.Error(f"cannot write {path}: {error.strerror}") from None
    print(f"Saved the device's profile to {path}")
