"""A baked model, behind the interface of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .._bundle.reader import Bundle
from .._errors import Error
from .._replay.captures import StepTime
from .._spec.records import ModelTensor
from .feeds import Inputs
from .kernel import Kernel
from .naming import suggest
from .runtime import Runtime
from .state import State
from .tensor import read_together

if TYPE_CHECKING:
    from .._bundle.reader import BundleSource

_BAKE = "bake it with `wgpack build {} -o model.wgpack`, and open that"
_MOST_COMPILERS = 8
_making_shared = threading.Lock()
_shared: Runtime | None = None


def _shared_runtime() -> Runtime:
    global _shared
    with _making_shared:
        if _shared is None or _shared._engine.core.is_closed:
            try:
                _shared = Runtime(backend="dawn")
            except Error:
                _shared = Runtime()
        return _shared


def _model_in(bundle: Bundle, name: str | None) -> str:
    models = [k for k in bundle.kernels() if "model" in bundle._kernel(k)]
    if name in models or (name is None and len(models) == 1):
        return name or models[0]
    if not models:
        raise Error(
            f"{bundle._name} has no ONNX model, or was baked before wgpack had "
            f"sessions: {_BAKE.format('model.onnx')}, or use Runtime.load"
        )
    raise Error(f"kernel must name one of the models {', '.join(models)}, not {name}")


def _described(tensors: list[ModelTensor]) -> list[Any]:
    return [
        SimpleNamespace(name=t["name"], type=t["type"], shape=list(t["shape"]))
        for t in tensors
    ]


class Session:
    """Runs a baked ONNX model on arrays, by the names and types of its file.

    `source` is what `Runtime.load` takes, and `kernel` chooses among several models.
    With no `runtime`, all sessions share one, on Dawn if that has an adapter.
    """

    __module__ = "wgpack"

    def __init__(
        self,
        source: BundleSource | Bundle,
        *,
        kernel: str | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else ""
        if path.lower().endswith(".onnx"):
            raise Error(f"{path} is not a bundle: {_BAKE.format(path)}")
        if not isinstance(runtime, Runtime | None):
            raise Error(f"runtime must be a Runtime, but got {runtime!r}")
        bundle = source if isinstance(source, Bundle) else Bundle.open(source)
        name = _model_in(bundle, kernel)
        self._runtime = runtime or _shared_runtime()
        self._core = self._runtime._engine.core
        self._library = self._runtime.load(bundle)
        self._kernel = self._library[name]
        self._model = model = self._kernel._record["model"]
        self._inputs = Inputs(self._runtime, self._kernel._record)
        self._outputs = [tensor["name"] for tensor in model["outputs"]]
        has_state = any("state" in tensor for tensor in model["inputs"])
        self._empty_state = None if has_state else self.new_state()
        self._compilers: list[threading.Thread] = []
        self._start_compiling()

    @property
    def runtime(self) -> Runtime:
        return self._runtime

    @property
    def kernel(self) -> Kernel:
        """The model as a kernel, which takes and gives tensors."""
        return self._kernel

    @property
    def is_software(self) -> bool:
        """Whether the adapter runs on the CPU, where a CPU engine is faster."""
        return bool(self._core.backend.is_software)

    def get_inputs(self) -> list[Any]:
        """Return the `name`, `type` and `shape` of each input that is not state."""
        return _described([t for t in self._model["inputs"] if "state" not in t])

    def get_outputs(self) -> list[Any]:
        """Return the `name`, `type` and `shape` of each output."""
        return _described(self._model["outputs"])

    def get_modelmeta(self) -> Any:
        """Return the file's `custom_metadata_map`, `producer_name` and the like."""
        return SimpleNamespace(**copy.deepcopy(self._model["meta"]))

    def get_providers(self) -> list[str]:
        return ["WgpackExecutionProvider"]

    def new_state(
        self,
        capacity: int | None = None,
        batch: int = 1,
        given: Mapping[str, Any] | None = None,
    ) -> State:
        """Return what stays on the GPU from one run to the next.

        `given` sets any of it, and inputs that never change, from arrays or tensors.
        """
        return State(self._inputs, capacity, batch, {} if given is None else given)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        state: State | None = None,
    ) -> list[NDArray[Any]]:
        """Return the outputs of these names, or with None all of them."""
        if isinstance(output_names, str):
            raise Error(f"output_names is a list or None, but got {output_names!r}")
        wanted = [self._place(name) for name in output_names or self._outputs]
        # Calls take turns, or one call's fault would raise in the others too.
        with self._core.lock:
            self._core.log.watch()  # What they have raised so far is then old news.
            with self._own(state)._running(input_feed) as tensors:
                made = self._kernel(*tensors, **self._fresh_seed())
                made = made if isinstance(made, tuple) else (made,)
                found = read_together([made[i] for i in wanted])
        types = (self._model["outputs"][i]["dtype"] for i in wanted)
        return [a.astype(t, copy=False) for a, t in zip(found, types, strict=True)]

    def profile(
        self, feed: Mapping[str, Any], state: State | None = None
    ) -> list[StepTime]:
        """Run once, and return the GPU time of each dispatch."""
        times: list[StepTime] = []
        with self._core.lock, self._own(state)._running(feed) as tensors:
            for kernel, known in self._kernel._rounds(tensors, self._fresh_seed()):
                with self._runtime.capture() as step:
                    kernel(*tensors, **known)
                times += step.profile()
        return times

    def _start_compiling(self) -> None:
        """Compile, in the background, the shaders that usual sizes need."""
        keys = iter(self._model["shaders"])

        def work() -> None:
            # A call that needs the shader will say what is wrong.
            with contextlib.suppress(Error):
                while threading.main_thread().is_alive() and (key := next(keys, None)):
                    self._runtime.warm(self._library, [key], threads=1)

        count = min((os.cpu_count() or 1) // 2 or 1, _MOST_COMPILERS)
        with contextlib.suppress(RuntimeError):  # Python is shutting down.
            for _ in range(count * self._core.backend.is_thread_safe):
                # No daemon, since a driver may crash if the process ends under it.
                thread = threading.Thread(None, work, "wgpack-compile", daemon=False)
                thread.start()
                self._compilers.append(thread)

    def _place(self, name: str) -> int:
        if name not in self._outputs:
            hint = suggest(str(name), self._outputs)
            raise Error(f"the model has no output {name!r}; {hint}")
        return self._outputs.index(name)

    def _fresh_seed(self) -> dict[str, int]:
        is_random = any(u["name"] == "seed" for u in self._kernel._record["uniforms"])
        return {"seed": int.from_bytes(os.urandom(4))} if is_random else {}

    def _own(self, state: State | None) -> State:
        """A run with no state has an empty one."""
        if (state := self._empty_state if state is None else state) is None:
            raise Error(
                "the model was baked with state: give state=session.new_state()"
            )
        if getattr(state, "_inputs", None) is not self._inputs:
            raise Error("state must come of this session's new_state")
        return state
