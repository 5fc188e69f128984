"""Running one case on each device and variant that fit it, and comparing."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._api.dtypes import DTYPES
from .._api.kernel import Kernel
from .._api.runtime import Runtime
from .._api.tensor import Tensor
from .._api.texture import Texture
from .._bundle.reader import Bundle
from .._cache import Cache
from .._errors import Error, MissingVariantError
from .._gpu.adapter import BackendName, request_device
from .._select.explain import Explanation
from .._spec.fold import TooManyWorkgroupsError
from .._spec.limits import BASELINE_LIMITS
from .._spec.textures import FORMATS
from .races import Interleavings

# rtol and atol, or None for the usual one of a type.
Tolerances = tuple[float | None, float | None]
DEVICES: dict[str, dict[str, Any]] = {
    "normal": {},
    "tiny": {"limits": {"max-compute-workgroups-per-dimension": 7}},
    "baseline": {"features": False, "limits": BASELINE_LIMITS},
}


class _PoisoningRuntime(Runtime):
    _poisons = True


@functools.cache
def runtime_for(device: str, backend: BackendName) -> Runtime:
    indirect: Any = "auto" if device == "normal" else "always"
    made = request_device(backend, **DEVICES[device])
    return _PoisoningRuntime(made, indirect=indirect)


@dataclass
class CaseTrial:
    """One case on one device.

    A kernel's first call costs far more than its next, so the cases of one check share
    `kernels`, by their device and the keys that they pass over.
    """

    bundle: Bundle
    name: str
    case: Mapping[str, Any]
    number: int
    device: str
    backend: BackendName
    tolerances: Tolerances
    kernels: Cache[tuple[str, frozenset[str]], Kernel]

    def __post_init__(self) -> None:
        self._gpu = runtime_for(self.device, self.backend)
        self._library = self._gpu.load(self.bundle)
        shown = ", ".join(
            f"{k}={v.dtype}{list(v.shape)}"
            if isinstance(v, np.ndarray)
            else f"{k}={v!r}"
            for k, v in self.case.items()
        )
        case = f"{self.name}, case {self.number} ({shown})"
        self._label = f"{case}, on the {self.device} device"

    def choices(self, every: bool) -> Iterator[tuple[Kernel, Explanation]]:
        """Yield kernels that pass over ever more variants, so that each gets a turn."""
        if self._is_beyond_device():
            return
        args = self._upload()
        seen: set[str] = set()
        pending: list[frozenset[str]] = [frozenset()]
        while pending:
            hidden = pending.pop()
            kernel = self.kernels.get((self.device, hidden)) or self.kernels.put(
                (self.device, hidden),
                self._library._under(self.name, passed_over=hidden),
            )
            try:
                explanation = kernel.explain(**args)
            except (MissingVariantError, TooManyWorkgroupsError) as error:
                if hidden or self._is_excused(error):
                    continue
                raise AssertionError(f"{self._label}: {error}") from None
            if not hidden or not seen.issuperset(explanation.keys):
                yield kernel, explanation
                seen.update(explanation.keys)
                pending += [hidden | {key} for key in explanation.keys if every]

    def run(
        self, kernel: Kernel, explanation: Explanation, expected: dict[str, Any]
    ) -> set[str]:
        """Run and compare, and return the keys that did some work."""
        args = self._upload()
        tensors = args | self._call(kernel, args)
        for name, wanted in expected.items():
            where = f"{name} of {self._label}, from {', '.join(explanation.keys)}"
            if not isinstance(got := tensors.get(name), Tensor | Texture):
                raise AssertionError(f"{where}: the kernel has no such tensor")
            actual, wanted = got.numpy(), np.asarray(wanted)
            if isinstance(got, Texture) and FORMATS[got.format].is_normalized:
                # A device may round to either neighbour.
                rtol, atol = self.tolerances
                steps = rtol or 0, 1 if atol is None else atol
                compare(actual.astype(float), wanted, steps, where)
            else:
                compare(actual, wanted, self.tolerances, where)
        busy = [d for d in explanation.dispatches if d.grid[0]]
        return {d.key for d in busy} | {d.planner for d in busy if d.planner}

    def run_in_place(
        self, kernel: Kernel, explanation: Explanation
    ) -> set[tuple[str, str]]:
        """Compare writing over each input with writing over a copy of it.

        Return the programs and their inputs that were overwritten.
        """
        tested: set[tuple[str, str]] = set()
        if not any("in_place" in self.bundle._variant(k) for k in explanation.keys):
            return tested
        args = self._upload()
        outputs = self._call(kernel, args)
        inputs = [e["name"] for e in kernel._record["inputs"] if e["access"] == "read"]
        for source, (target, like) in itertools.product(inputs, outputs.items()):
            x = args.get(source)
            if not isinstance(x, Tensor) or not isinstance(like, Tensor):
                continue
            if (x.size, x.nbytes) != (like.size, like.nbytes):
                continue
            shared = self._upload()
            shared[target] = _as_memory_of(shared[source], like)
            dispatches = kernel.explain(**shared).dispatches
            claims = {(d.program, name) for d in dispatches for name in d.in_place}
            if not claims:
                continue
            apart = functools.partial(self._apart, outputs, source, target)
            wanted = self._written(kernel, apart())
            orders = [("as it ran", self._written(kernel, shared), wanted)]
            if len(dispatches) == 1 and x.size:
                given = args | outputs
                tensors = {n: a for n, a in wanted.items() if type(given[n]) is Tensor}
                orders[:0] = Interleavings(
                    self.bundle, kernel, apart, source, target, tensors
                )
            for order, got, expected in orders:
                for name in got:
                    where = (
                        f"{name} of {self._label}, with {target} in place of {source}, "
                        f"{order}, from {', '.join(explanation.keys)}"
                    )
                    compare(got[name], expected[name], self.tolerances, where)
            tested |= claims
        return tested

    def _apart(
        self, outputs: dict[str, Any], source: str, target: str
    ) -> dict[str, Any]:
        """Return arguments with every output, `target` being a copy of `source`."""
        tensors = {n: t for n, t in outputs.items() if isinstance(t, Tensor)}
        args = {n: self._gpu.zeros(t.shape, t.dtype) for n, t in tensors.items()}
        args |= {n: value for n, value in self._upload().items() if value is not None}
        return args | {target: _as_memory_of(args[source].copy(), outputs[target])}

    def _written(self, kernel: Kernel, args: dict[str, Any]) -> dict[str, Any]:
        """Call a kernel, and read its outputs and its `read_write` inputs."""
        updated = [e["name"] for e in kernel._record["inputs"] if e["access"] != "read"]
        given = {n: args[n] for n in updated if isinstance(args.get(n), Tensor)}
        return {n: t.numpy() for n, t in (self._call(kernel, args) | given).items()}

    def _call(self, kernel: Kernel, args: dict[str, Any]) -> dict[str, Any]:
        """Call a kernel, and return its outputs by name."""
        result = kernel(**args)
        try:
            self._gpu.wait()
        except Error as error:
            raise AssertionError(f"{self._label}:\n{error}") from None
        names = (entry["name"] for entry in kernel._record["outputs"])
        made = result if isinstance(result, tuple) else (result,)
        return dict(zip(names, made, strict=False))

    def _is_excused(self, error: Error) -> bool:
        """Whether the device, and not the kernel, is why a case cannot run."""
        if isinstance(error, MissingVariantError):
            causes = error._miss.causes() if error._miss else ()
            is_bare = self.device == "baseline"
            return "f16" in causes or (is_bare and "format" in causes)
        return self.device == "tiny"

    def _is_beyond_device(self) -> bool:
        most = self._gpu._engine.facts.limits["max-storage-buffer-binding-size"]
        arrays = [v for v in self.case.values() if isinstance(v, np.ndarray)]
        return self.device == "baseline" and any(a.nbytes > most for a in arrays)

    def _upload(self) -> dict[str, Any]:
        record = self.bundle._kernel(self.name)
        entries: list[Any] = [*record["inputs"], *record["outputs"]]
        entries += [entry for entry in record["uniforms"] if entry["gpu"]]
        axes = {axis["name"]: axis["values"] for axis in record["axes"]}
        args = dict(self.case)
        for entry in entries:
            array = args.get(entry["name"])
            taken = axes.get(entry["type"], [entry["type"]])
            if "texture" in entry and isinstance(array, tuple):
                args[entry["name"]] = self._gpu.texture(*array)
            elif "texture" in entry and isinstance(array, np.ndarray):
                format = _format_for(entry["name"], array, taken)
                args[entry["name"]] = self._gpu.texture(array, format)
            elif isinstance(array, np.ndarray):
                # A narrow array is widened unless the kernel takes it as it is.
                own = (n for n in DTYPES if n in taken and DTYPES[n] == array.dtype)
                args[entry["name"]] = self._gpu.tensor(array, next(own, None))
        return args


def _format_for(name: str, array: Any, taken: Sequence[Any]) -> str:
    """Return the first format that holds an array, among a texture's declared types."""
    if len(taken) == 1 and taken[0] in FORMATS:
        return str(taken[0])
    options = [n for t in taken for n, f in FORMATS.items() if t in (n, f.sample)]
    exact = [n for n in options if DTYPES[FORMATS[n].element] == array.dtype]
    for channels in array.shape[-1] if array.ndim > 2 else 1, 1:
        for format in exact:
            if FORMATS[format].channels == channels:
                return format
    raise Error(
        f"{name} takes no format that holds {array.dtype} {list(array.shape)}: give "
        "it as (array, format)"
    )


def _as_memory_of(tensor: Tensor, like: Tensor) -> Tensor:
    """Return a tensor with the type and shape of `like`, in the other's memory."""
    return Tensor(tensor._engine, tensor._lease, like._signature, like.dtype)


def compare(actual: Any, wanted: Any, within: Tolerances, where: str) -> None:
    if actual.shape != wanted.shape:
        raise AssertionError(
            f"{where}: shape {actual.shape}, but expected {wanted.shape}"
        )
    if actual.dtype.names:
        for field in actual.dtype.names:
            compare(actual[field], wanted[field], within, f"{field} in {where}")
    elif actual.dtype.kind == "c":
        compare(actual.real, wanted.real, within, f"the real part of {where}")
        compare(actual.imag, wanted.imag, within, f"the imaginary part of {where}")
    elif actual.dtype.kind == "f":
        usual = 2e-3 if actual.dtype.itemsize == 2 else 1e-5
        # Rounded as the result must be, so that an overflow is infinite in both.
        with np.errstate(over="ignore"):
            rounded = wanted.astype(actual.dtype).astype(np.float64)
        rtol, atol = (usual if given is None else given for given in within)
        np.testing.assert_allclose(
            actual.astype(np.float64), rounded, rtol, atol, err_msg=where
        )
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=where)
