"""Starting Dawn, and making a device on it."""

import contextlib
import importlib
import os
import re
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from .._errors import Error

EXTRAS = "wgpudawn.backends.dawn.extras"
_API = "wgpudawn.backends.dawn._api"
# Dawn hides matrix units, and f16 on NVIDIA, unless it is started with these.
_TOGGLES = "allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"
# Baked shaders zero their own workgroup memory, wherever they need to, and the
# runtime has checked each command before Dawn sees it.
_UNCHECKED = "disable_robustness", "disable_workgroup_init", "skip_validation"
_UNWANTED = (
    # Browsers round timestamps, to about 0.1 ms.
    "timestamp_quantization",
    # This checks Dawn's own compiler, and slows every pipeline.
    "enable_spirv_validation",
)
_NO_ADAPTER_HINT = (
    "install your GPU's driver, or a software one that Dawn takes (conda-forge's "
    "mesa-lavapipe, named in VK_DRIVER_FILES; Debian 12's is too old)"
)
_WARNING = re.compile(rb"^Warning: (.*)\n(?:(?: -|    at) .*\n)*\n?", re.MULTILINE)
# What Dawn says of nearly every Vulkan driver.
_ROUTINE = "artificially reduced"
_STDERR = 2

_starting = threading.Lock()
# Dawn tries each driver only once in a process, and says only then why it will not do.
_refusals: list[str] = []
# A device does not say how it was made.
unchecked_devices = weakref.WeakSet[Any]()


def request_dawn_adapter() -> Any:
    with _starting:
        try:
            extras = importlib.import_module(EXTRAS)
        except ImportError as error:
            raise Error(
                f'backend="dawn" needs the extra dawn: install wgpack[dawn] ({error})'
            ) from None
        gpu = importlib.import_module("wgpudawn").gpu
        # wgpudawn would raise what a lost device left behind, in its next call.
        with contextlib.suppress(ImportError, AttributeError):  # an untested version
            importlib.import_module(_API).error_handler.log_pending()
        try:
            with _warnings_held():
                # If Dawn has been started already, its settings stand.
                with contextlib.suppress(RuntimeError):
                    extras.set_instance_extras(enable_toggles=_TOGGLES)
                return gpu.request_adapter_sync(power_preference="high-performance")
        except Exception as error:
            said = f' (it says "{" ".join(_refusals)}")' if _refusals else ""
            message = f"Dawn found no GPU adapter{said}: {_NO_ADAPTER_HINT}"
            raise Error(message) from error


def request_dawn_device(adapter: Any, *, robust: bool, **required: Any) -> Any:
    device = importlib.import_module(EXTRAS).request_device_sync(
        adapter,
        enable_toggles=() if robust else _UNCHECKED,
        disable_toggles=_UNWANTED,
        **required,
    )
    if not robust:
        unchecked_devices.add(device)
    return device


@contextlib.contextmanager
def _warnings_held() -> Iterator[None]:
    """Keep Dawn's warnings off stderr, and pass on all else that is written there.

    Dawn prints them from C, and has no setting or callback for them.
    """
    import tempfile  # slow to import, and wgpu has no need of it

    with contextlib.ExitStack() as stack:
        try:
            real = stack.enter_context(open(os.dup(_STDERR), "wb", buffering=0))
            held = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # no stderr, or no folder to write in
            held = None
        if held is None:
            yield
            return
        try:
            os.dup2(held.fileno(), _STDERR)
            yield
        finally:
            os.dup2(real.fileno(), _STDERR)
            held.seek(0)
            text = held.read()
            warnings = (
                line.decode(errors="replace") for line in _WARNING.findall(text)
            )
            _refusals.extend(line.strip() for line in warnings if _ROUTINE not in line)
            with contextlib.suppress(OSError):
                real.write(_WARNING.sub(b"", text))
