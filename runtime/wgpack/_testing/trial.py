"""Running one case on each variant that fits it."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._api.dtypes import DTYPES
from .._api.kernel import Kernel
from .._api.tensor import Tensor
from .._api.texture import Texture
from .._bundle.reader import Bundle
from .._errors import Error, MissingVariantError
from .._gpu.adapter import BackendName
from .._lru import Lru
from .._select.explain import Explanation
from .._spec.fold import TooManyWorkgroupsError
from .._spec.textures import FORMATS
from .compare import Tolerances, compare
from .devices import runtime_for
from .races import Interleavings


class CaseTrial:
    """One case on one device.

    A kernel's first call costs far more than its next, so the cases of one check share
    `kernels`, by their device and the keys that they pass over.
    """

    def __init__(
        self,
        bundle: Bundle,
        name: str,
        case: Mapping[str, Any],
        device: str,
        backend: BackendName,
        label: str,
        tolerances: Tolerances,
        kernels: Lru[tuple[str, frozenset[str]], Kernel],
    ) -> None:
        self._bundle, self._name, self._case = bundle, name, case
        self._device, self._gpu = device, runtime_for(device, backend)
        self._library, self._kernels = self._gpu.load(bundle), kernels
        self._tolerances = tolerances
        shown = ", ".join(
            f"{k}={v.dtype}{list(v.shape)}"
            if isinstance(v, np.ndarray)
            else f"{k}={v!r}"
            for k, v in case.items()
        )
        self._label = f"{name}, {label} ({shown}), on the {device} device"

    def choices(self, every: bool) -> Iterator[tuple[Kernel, Explanation]]:
        """Yield kernels that pass over ever more variants, so that each gets a turn."""
        if self._is_beyond_device():
            return
        args = self._upload()
        seen: set[str] = set()
        pending: list[frozenset[str]] = [frozenset()]
        while pending:
            hidden = pending.pop()
            kernel = self._kernels.get((self._device, hidden)) or self._kernels.put(
                (self._device, hidden),
                self._library._under(self._name, passed_over=hidden),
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
                rtol, atol = self._tolerances
                steps = rtol or 0, 1 if atol is None else atol
                compare(actual.astype(float), wanted, steps, where)
            else:
                compare(actual, wanted, self._tolerances, where)
        busy = [d for d in explanation.dispatches if d.grid[0]]
        return {d.key for d in busy} | {d.planner for d in busy if d.planner}

    def run_in_place(
        self, kernel: Kernel, explanation: Explanation
    ) -> set[tuple[str, str]]:
        """Compare writing over each input with writing over a copy of it.

        Return the programs and their inputs that were overwritten.
        """
        tested: set[tuple[str, str]] = set()
        if not any("in_place" in self._bundle._variant(k) for k in explanation.keys):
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
                    self._bundle, kernel, apart, source, target, tensors
                )
            for order, got, expected in orders:
                for name in got:
                    where = (
                        f"{name} of {self._label}, with {target} in place of {source}, "
                        f"{order}, from {', '.join(explanation.keys)}"
                    )
                    compare(got[name], expected[name], self._tolerances, where)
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
            is_bare = self._device == "baseline"
            return "f16" in causes or (is_bare and "format" in causes)
        return self._device == "tiny"

    def _is_beyond_device(self) -> bool:
        most = self._gpu._engine.facts.limits["max-storage-buffer-binding-size"]
        arrays = [v for v in self._case.values() if isinstance(v, np.ndarray)]
        return self._device == "baseline" and any(a.nbytes > most for a in arrays)

    def _upload(self) -> dict[str, Any]:
        record = self._bundle._kernel(self._name)
        entries: list[Any] = [*record["inputs"], *record["outputs"]]
        entries += [entry for entry in record["uniforms"] if entry["gpu"]]
        axes = {axis["name"]: axis["values"] for axis in record["axes"]}
        args = dict(self._case)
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
