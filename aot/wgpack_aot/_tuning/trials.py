"""Running one call on the device under any choices: to check it, and to time it."""

import itertools
import math
import time
from typing import Any

import numpy as np

from wgpack import Library, Runtime, Tensor

from .._support.errors import BuildError
from . import arrays
from .calls import TensorSpec, WrittenCall
from .race import Runner

# A timed replay repeats the call until it is this long, so that waiting weighs little.
_SAMPLE_SECONDS = 0.005
_MOST_REPEATS = 1024


class Trials:
    """A `lookup` below stands in for a tuning table, as in `wgpack._select.rules`.

    `rotate` is how many MiB of inputs take turns in a timed replay.
    """

    def __init__(
        self,
        gpu: Runtime,
        library: Library,
        call: WrittenCall,
        tolerance: float | None = None,
        rotate: float = 0,
    ) -> None:
        self._gpu, self._library, self._call = gpu, library, call
        kernel, rng = library[call.kernel], np.random.default_rng(0)
        self._arrays: dict[str, arrays.Array] = {}
        for name, spec in call.named.items():
            if isinstance(spec, TensorSpec):
                dtype = arrays.dtype_of(spec, kernel.structs)
                gpu._engine.facts.check_size(
                    name, math.prod(spec.shape) * dtype.itemsize
                )
                self._arrays[name] = arrays.make_array(spec, dtype, rng)
        inputs = kernel._record["inputs"]
        self._written = [e["name"] for e in inputs if e["access"] == "read_write"]
        self._outputs = [entry["name"] for entry in kernel._record["outputs"]]
        self._turns = [self._upload()]
        if not any(d.grid[0] for d in kernel.explain(**self._turns[0]).dispatches):
            raise BuildError("it gives the GPU no work to time")

        self._wanted = self._results(None)
        if not any(map(arrays.has_numbers, self._wanted.values())):
            raise BuildError(
                "no output holds a finite number, so variants cannot be compared; "
                "give the inputs a range that suits, as in f32[8, 512](0.5, 2)"
            )
        everything = [*self._arrays.values(), *self._wanted.values()]
        self._tolerance = (
            arrays.usual_tolerance(everything) if tolerance is None else tolerance
        )
        if problem := self.disagreement(None):
            raise BuildError(
                f"the manifest's choice disagrees with itself from one run to the next "
                f"({problem}), so variants cannot be compared"
            )
        size = max(sum(array.nbytes for array in self._arrays.values()), 1)
        while len(self._turns) < min(rotate * 2**20 / size, _MOST_REPEATS):
            self._turns.append(self._upload())
        self._repeats = len(self._turns)
        while self._repeats < _MOST_REPEATS:
            run = self.runner(None)
            if min(run(), run()) * self._repeats >= _SAMPLE_SECONDS:
                break
            self._repeats *= 4

    def swaps(self, lookup: Any) -> list[Any]:
        """Return the tuned choices that the call would make, the outermost last."""
        kernel = self._kernel(lookup)
        args = kernel._name((), self._turns[0])
        return list(kernel._selector.explain(self._call.kernel, args)[1].swaps)

    def disagreement(self, lookup: Any) -> str | None:
        """Say how the results differ from the manifest's choice's, if they do."""
        for name, actual in self._results(lookup).items():
            error = arrays.difference(actual, self._wanted[name])
            if error == math.inf:
                return f"{name} differs"
            if error > self._tolerance:
                return (
                    f"{name} is off by {error:.2g} of its largest value, and "
                    f"--tolerance is {self._tolerance:g}"
                )
        return None

    def runner(self, lookup: Any) -> Runner:
        """Return what times the call, under the choices that `lookup` makes now."""
        gpu, kernel, repeats = self._gpu, self._kernel(lookup), self._repeats
        with gpu.capture() as step:
            for args in itertools.islice(itertools.cycle(self._turns), repeats):
                kernel(**args)

        def run() -> float:
            start = time.perf_counter()
            step.replay()
            gpu.wait()
            return (time.perf_counter() - start) / repeats

        return run

    def _kernel(self, lookup: Any) -> Any:
        return self._library._under(self._call.kernel, lookup=lookup)

    def _upload(self) -> dict[str, Any]:
        tensors = {name: self._gpu.tensor(a) for name, a in self._arrays.items()}
        return self._call.named | tensors

    def _results(self, lookup: Any) -> dict[str, arrays.Array]:
        args, engine = self._upload(), self._gpu._engine
        # Otherwise a variant that writes nothing could inherit the right answer.
        engine.core.poison = True
        try:
            result = self._kernel(lookup)(**args)
        finally:
            engine.core.poison = False
        made = result if isinstance(result, tuple) else (result,)
        tensors = {name: args.get(name) for name in self._written}
        tensors |= zip(self._outputs, made, strict=False)
        return {name: t.numpy() for name, t in tensors.items() if isinstance(t, Tensor)}
