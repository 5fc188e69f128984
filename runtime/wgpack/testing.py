"""Test your kernels against NumPy: every variant, on several kinds of device."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._bundle.reader import Bundle
from ._cache import Cache
from ._errors import Error
from ._gpu.adapter import BackendName, backend_named
from ._spec.keys import is_planner, split_key
from ._testing.trial import DEVICES, CaseTrial, runtime_for

if TYPE_CHECKING:
    from ._bundle.reader import BundleSource

__all__ = ["check_kernel"]
_KERNELS_KEPT = 512


def check_kernel(
    name: str,
    reference: Callable[..., Any],
    cases: Iterable[Mapping[str, Any]],
    *,
    bundle: "BundleSource | Bundle | None" = None,
    rtol: float | None = None,
    atol: float | None = None,
    devices: Sequence[str] = ("normal", "tiny", "baseline"),
    every_variant: bool = True,
    complete: bool = True,
    backend: BackendName | None = None,
) -> set[str]:
    """Compare a kernel with `reference`, and return the shader keys that ran.

    A case maps argument names to values. A NumPy array becomes a tensor where the
    kernel takes one, as it does for a count on the GPU. Where it takes a texture, the
    array becomes one of the first format that holds it, or give `(array, format)`.
    `reference(**case)` returns the output, a tuple of the outputs, or a dict by
    name, which may hold `read_write` inputs too. Floats must agree within `rtol` and
    `atol` (by default 1e-5 each for f32 and 2e-3 for f16), normalized texels
    within `atol` steps (by default 1), and all else exactly.
    Memory that a kernel promises to overwrite starts as NaN. On the first device, a
    program's `in_place` is tested on each case whose sizes allow it, with its threads
    in several fixed orders, so a race is found even on a GPU that would hide it.

    With `every_variant` a case runs on each variant that fits it, not only the
    first. With `complete`, a variant that this adapter supports and no case reached
    is a failure, as is such an input of `in_place`.

    The devices are "normal"; "tiny", with 7 workgroups a dimension, so
    that small grids fold; and "baseline", with WebGPU's default limits and no
    optional feature. Those two pass over a case that is too large, or needs f16.
    `backend` makes the devices, as for `Runtime`. Only "dawn" reaches matrix units.

    Raises AssertionError.
    """
    opened = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    if bundle is None and name not in opened.kernels():
        raise Error(f"{name} is not a stock kernel; give its bundle as bundle=")
    devices = [devices] if isinstance(devices, str) else devices
    if unknown := set(devices) - DEVICES.keys():
        raise Error(f"devices are {', '.join(DEVICES)}, but got {min(unknown)!r}")
    backend = backend_named(backend)
    reached: set[str] = set()
    overwritten: set[tuple[str, str]] = set()
    ran, kernels = False, Cache[Any, Any](_KERNELS_KEPT)
    for number, case in enumerate([cases] if isinstance(cases, Mapping) else cases):
        if not isinstance(case, Mapping):
            kind = type(case).__name__
            raise Error(f"a case is a dict of arguments, but case {number} is a {kind}")
        result = reference(**copy.deepcopy(dict(case)))
        runtime_for("normal", backend).load(opened)[name]  # names a near spelling
        expected = _by_name(opened, name, result)
        for device in devices:
            trial = CaseTrial(
                opened, name, case, number, device, backend, (rtol, atol), kernels
            )
            for kernel, explanation in trial.choices(every_variant):
                reached |= trial.run(kernel, explanation, expected)
                ran = True
                if device == devices[0]:
                    overwritten |= trial.run_in_place(kernel, explanation)
    if not ran:
        raise AssertionError(f"{name}: no case could run on {', '.join(devices)}")
    if complete:
        richest = "normal" if "normal" in devices else devices[0]
        facts = runtime_for(richest, backend)._engine.facts
        missed = [
            key
            for key in sorted(set(opened.keys()) - reached)
            if split_key(key)[0] == name and not facts.lacks(opened._variant(key))
        ]
        if missed:
            hint = " (a planner needs a count given as an array)"
            raise AssertionError(
                f"{name}: no case reached {', '.join(missed)}"
                + (hint if any(map(is_planner, missed)) else "")
            )
        for key in sorted(key for key in reached if split_key(key)[0] == name):
            for source in opened._variant(key).get("in_place", ()):
                if (split_key(key)[1], source) not in overwritten:
                    raise AssertionError(
                        f"{name}: no case could test that {key} overwrites {source}, "
                        f"which needs {source} and its output to be of one size"
                    )
    return reached


def _by_name(bundle: Bundle, name: str, result: Any) -> dict[str, Any]:
    outputs = [output["name"] for output in bundle._kernel(name)["outputs"]]
    if not isinstance(result, Mapping):
        values = result if isinstance(result, tuple) else (result,)
        fits = len(values) == len(outputs)
        result = dict(zip(outputs, values, strict=True)) if fits else {}
    if not result or not set(outputs) <= result.keys():
        raise AssertionError(
            f"{name}: the reference must return the outputs "
            f"({', '.join(outputs) or 'none'}), or a dict with them and written inputs"
        )
    return dict(result)
