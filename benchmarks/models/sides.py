"""Each side's captured runs of a model, made inside a worker's process.

A peer's library is imported when its side is opened, since that takes seconds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
from benchmarks.common.harness import BACKENDS
from benchmarks.models.cases import PRECISIONS, Array, Files

ORT, PYTORCH, COMPILED = "ORT", "PyTorch", "torch.compile"


@dataclass(frozen=True)
class Trial:
    """A way to run one case. Only a peer has a form, a layout or a limit."""

    side: str
    precision: str
    batch: int
    form: str = ""
    layout: str = ""
    pending: int = 0

    @property
    def setting(self) -> str:
        parts = self.form, self.layout, f"{self.pending} pending" * bool(self.pending)
        return ", ".join(filter(None, parts))


@dataclass
class Captured:
    launch: Callable[[], object]
    wait: Callable[[], object]
    output: Callable[[], Array]
    # The microseconds of each dispatch, by shader key.
    profile: Callable[[], dict[str, list[float]]] = dict


def processes(files: Files, side: str) -> Iterator[list[Trial]]:
    """Yield the trials of a side on a model, in the groups that share a process."""
    model, forms = files.model, files.forms()
    is_image = len(model.shape) == 3
    layouts = ["NHWC"] if model.is_text else ["NHWC", "NCHW"]
    if side == PYTORCH:
        yield [
            Trial(side, precision, batch, layout=layout)
            for precision in PRECISIONS
            for batch in model.batches
            for layout in (layouts if is_image else [""])
        ]
        return
    if side == COMPILED:
        # Each takes long to compile. Freezing lays convolutions out as NHWC anyway.
        for batch in model.batches:
            yield [Trial(side, "f16", batch, layout="NHWC" * is_image)]
        return
    for precision in PRECISIONS:
        if side != ORT:
            yield [Trial(side, precision, batch) for batch in model.batches]
            continue
        from benchmarks.common.ort_peer import PENDING

        # The limit belongs to the device, of which a process has one.
        for pending in PENDING[:1] if model.is_small else PENDING:
            yield [
                Trial(side, precision, batch, form, layout, pending)
                for batch in model.batches
                for form in forms
                for layout in (layouts if form == forms[-1] else layouts[:1])
            ]


class Ours:
    def __init__(self, files: Files, first: Trial) -> None:
        self._model, self._gpu = files.model, wgpack.Runtime(**BACKENDS[first.side])
        self._kernel = self._gpu.load(files.bundle(first.precision))[files.onnx.stem]

    def capture(self, trial: Trial) -> Captured:
        inputs = list(map(self._gpu.tensor, self._model.inputs(trial.batch).values()))
        with self._gpu.capture() as step:
            output = self._kernel(*inputs)

        def profile() -> dict[str, list[float]]:
            # The least of three, since a dispatch may be interrupted.
            spans = defaultdict(list)
            for same in zip(*(step.profile() for _ in range(3)), strict=True):
                spans[same[0].key].append(min(s.seconds for s in same) * 1e6)
            return spans

        return Captured(step.replay, self._gpu.wait, output.numpy, profile)


def _with_mask_known(path: Path, inputs: Mapping[str, Array]) -> bytes:
    """Return a text's graph in which only the look-up of tokens reads an input.

    ORT would make masks and positions on the CPU, and could then capture nothing.
    This way it makes them once, as it opens the graph.
    """
    import onnx

    model = onnx.load(path)
    for name, array in inputs.items():
        known = onnx.numpy_helper.from_array(array.astype("i8"), f"known_{name}")
        model.graph.initializer.append(known)
        for node in model.graph.node:
            if name != "input_ids" or node.op_type not in ("Reshape", "Gather"):
                node.input[:] = [known.name if x == name else x for x in node.input]
    del model.graph.input[1:]
    return bytes(model.SerializeToString())


class Theirs:
    def __init__(self, files: Files, first: Trial) -> None:
        self._files = files

    def capture(self, trial: Trial) -> Captured:
        """A session that would leave a node on the CPU raises."""
        from benchmarks.common.ort_peer import Peer

        files, model = self._files, self._files.model
        path = files.peer_graph(trial.form, trial.precision)
        inputs = model.inputs(trial.batch)
        peer = Peer(
            _with_mask_known(path, inputs) if model.is_text else path,
            pending=trial.pending,
            layout=trial.layout,
            sizes=model.sizes(trial.batch),
        )
        name, array = next(iter(inputs.items()))
        peer.bind_input(name, np.ones_like(array))
        shape = np.load(files.expected(trial.batch), mmap_mode="r").shape
        peer.bind_output("y", shape, "f4")
        # It captures in one of its first runs, so only a replay sees the true inputs.
        for _ in range(3):
            peer.run()
        peer.write(name, array)
        # Reading any buffer waits for all earlier work, and the output may be large.
        peer.allocate("fence", (4,), "f4")
        return Captured(peer.run, lambda: peer.read("fence"), lambda: peer.read("y"))


class PyTorch:
    def __init__(self, files: Files, first: Trial) -> None:
        import torch

        self._files = files
        torch.set_num_threads(1)

    def capture(self, trial: Trial) -> Captured:
        import torch

        from benchmarks.kernels.calls import DEVICE, cuda_graph
        from benchmarks.models.networks import load, tensors

        dtype = torch.float16 if trial.precision == "f16" else torch.float32
        layout = (
            {"memory_format": torch.channels_last} if trial.layout == "NHWC" else {}
        )
        network = load(self._files).to(DEVICE, dtype).to(DEVICE, **layout)
        inputs = [
            t.to(DEVICE, dtype, **layout) if t.is_floating_point() else t.to(DEVICE)
            for t in tensors(self._files.model.inputs(trial.batch))
        ]

        if trial.side == COMPILED:
            from torch._inductor import config

            torch.set_grad_enabled(False)  # Or it would not freeze the weights.
            torch.backends.cudnn.benchmark = True
            # A worker is killed in the end, and would leave a pool of compilers behind.
            config.compile_threads, config.freezing = 1, True
            network = torch.compile(network, dynamic=False)

        def forward() -> Any:
            return network(*inputs)

        forward()  # Outside the graph, where the libraries may still load and plan.
        if DEVICE == "cpu":
            return Captured(forward, lambda: None, lambda: forward().float().numpy())
        graph, result = cuda_graph(forward)

        def launch() -> object:
            graph.replay()
            return forward  # A graph keeps neither its inputs nor its weights alive.

        return Captured(
            launch, torch.cuda.synchronize, lambda: result.float().cpu().numpy()
        )


def open_side(files: Files, first: Trial) -> Ours | Theirs | PyTorch:
    if first.side in BACKENDS:
        return Ours(files, first)
    return Theirs(files, first) if first.side == ORT else PyTorch(files, first)
