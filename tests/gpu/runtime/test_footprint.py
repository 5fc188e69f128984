"""What the runtime leaves alone in the host's process, and running from a zip."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import wgpack

# A host that watches its process while a guest does a little of everything.
HOST = """
import gc, logging, os, signal, sys, threading, warnings
import numpy as np
import wgpu

def state():
    loggers = logging.getLogger(), logging.getLogger("wgpu")
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "path": list(sys.path),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers],
        "warnings": list(warnings.filters),
        "numpy": (np.geterr(), np.get_printoptions()),
        "tuning": (sys.getrecursionlimit(), sys.getswitchinterval()),
        "collector": (gc.isenabled(), gc.get_threshold()),
        "threads": threading.enumerate(),
    }

def note_write(event, args):
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        writes.append(args[0])
    elif event in ("os.mkdir", "os.rename", "os.remove", "subprocess.Popen"):
        writes.append(args[0])

writes, before = [], state()
sys.addaudithook(note_write)
import wgpack
for name in wgpack.__all__:
    getattr(wgpack, name)
assert state() == before

# This raises once an adapter exists.
from wgpu.backends.wgpu_native.extras import set_instance_extras
set_instance_extras(flags=["Empty"])
device = wgpu.gpu.request_adapter_sync().request_device_sync()
device.queue.on_submitted_work_done_sync()
before = state()
for stream in (sys.stdout, sys.stderr):
    print("<guest>", end="", file=stream, flush=True)

with wgpack.Runtime(device, indirect="always") as gpu:
    ops, lab = gpu.load(), gpu.load(sys.argv[1])
    gpu.warm(lab)
    x, gain = gpu.tensor([1e300, 2, 3]), gpu.scalar(1.0)
    with gpu.capture() as step:
        y = lab.head(lab.affine(ops.neg(x), gain=gain), n=gpu.tensor([2], "u32"))
    gain.set(2.0)
    step.replay()
    assert np.asarray(y).tolist() == [-np.inf, -4, 0]
    y.buffer().destroy()
    for mistake in (step.replay, lambda: ops.add(x), lambda: gpu.load(b"nonsense")):
        try:
            mistake()
        except wgpack.Error:
            continue
        raise AssertionError(mistake)

for stream in (sys.stdout, sys.stderr):
    print("</guest>", end="", file=stream, flush=True)
assert state() == before
assert not writes, writes
assert not {"jinja2", "wgpack_aot"} & set(sys.modules)

# This raises once the default device exists, which a runtime's own is not.
own = wgpack.Runtime()
wgpu.preconfigure_default_device("host", label="the host's")
assert wgpu.get_default_device().label == "the host's" != own.device.label
"""

ZIPPED = """
import zipimport
from importlib.resources import files

import demo, wgpack

for package in (demo, wgpack):
    assert isinstance(package.__loader__, zipimport.zipimporter)
gpu = wgpack.Runtime()
ops, lab = gpu.load(), gpu.load(files(demo) / "baked" / "lab.wgpack")
print(lab.affine(ops.neg(gpu.tensor([1.0, 2.0])), gain=3.0).numpy())
try:
    gpu.load(files(demo) / "absent.wgpack")
except wgpack.BundleError as error:
    print(str(error).startswith("cannot read"))
"""


def run_in(folder, script, *arguments, **settings):
    """Run a script with `folder` for all that it could write to."""
    folder.mkdir()
    settings |= dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(folder))
    # Drivers keep shader caches of their own.
    settings |= {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, *arguments],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert [path for path in folder.rglob("*") if path.is_file()] == []
    return result


def test_a_guest_changes_writes_and_prints_nothing(tmp_path, lab_bundle):
    result = run_in(tmp_path / "home", HOST, lab_bundle)
    assert result.stdout == "<guest></guest>"
    assert "<guest></guest>" in result.stderr


def test_wgpack_and_a_users_package_run_from_a_zip(tmp_path, lab_bundle):
    path = tmp_path / "application.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        package = Path(wgpack.__file__).parent
        for file in package.rglob("*"):
            if file.suffix in (".py", ".wgpack"):
                archive.write(file, file.relative_to(package.parent))
        archive.writestr("demo/__init__.py", "")
        archive.write(lab_bundle, "demo/baked/lab.wgpack")
    result = run_in(tmp_path / "home", ZIPPED, PYTHONPATH=str(path))
    assert result.stdout == "[-3. -6.]\nTrue\n"


PARSES = """
import wgpu.backends.wgpu_native as native, wgpack

parse, parsed = native.ffi._parser.parse_type, []
native.ffi._parser.parse_type = lambda name: parsed.append(name) or parse(name)
gpu = wgpack.Runtime()
assert gpu.load().add(gpu.tensor([1.0]), 2).item() == 3
assert len(parsed) == 1, parsed[1:]

cache = native.ffi._parsed_types
ahead = dict(cache)
for name in wgpack._gpu.adapter._TYPES:
    del cache[name]
    native.ffi._typeof(name, consider_function_as_funcptr=True)
assert cache == ahead
"""


def test_a_first_call_parses_wgpus_types_once_and_as_cffi_would(tmp_path):
    run_in(tmp_path / "home", PARSES)
