"""Models that are full of moves, as their libraries export them: dispatches and times.

These are timm's Swin-T, and a Llama of `transformers` with past keys, through both of
PyTorch's exporters. Outputs are checked against ONNX Runtime's CPU provider.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

import wgpack
import wgpack_aot
from benchmarks.common import harness
from benchmarks.common.ceilings import spin_up
from benchmarks.common.results import Results, parser, spread
from benchmarks.models.cases import Array
from benchmarks.models.decoders import SMOLLM2, TINY, Decoder

SWIN_DISPATCHES, LAYER_DISPATCHES = 140, 12
_PAST = 128
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Export:
    name: str
    title: str
    small: bool
    llama: Decoder | None = None

    def inputs(self) -> dict[str, Array]:
        if self.llama:
            return self.llama.inputs(1, 1, _PAST)
        return {"x": harness.noise((1, 3, 224, 224), "f4")}

    def prepare(self, folder: Path) -> None:
        """Export, unless the folder has the model already, and bake."""
        source = folder / f"{self.name}.onnx"
        if not source.exists():
            from benchmarks.models import spellings

            if self.llama:
                dynamo = self.name.endswith("dynamo")
                spellings.write_decoder(self.llama, source, dynamo=dynamo)
            else:
                spellings.write_swin(source, small=self.small)
        wgpack_aot.build(source, source.with_suffix(".wgpack"))


def exports(*, small: bool) -> list[Export]:
    llama = TINY["llama"] if small else SMOLLM2
    return [
        Export("swin", "Swin-T, batch 1", small),
        Export("llama", "Llama by TorchScript, a token", small, llama),
        Export("llama_dynamo", "Llama by torch.export, a token", small, llama),
    ]


def measure(
    gpu: wgpack.Runtime, export: Export, folder: Path, results: Results
) -> None:
    source, inputs = folder / f"{export.name}.onnx", export.inputs()
    kernel = gpu.load(source.with_suffix(".wgpack"))[export.name]
    tensors = [gpu.tensor(array) for array in inputs.values()]
    with gpu.capture() as step:
        made = kernel(*tensors)
    step.replay()
    outputs = made if isinstance(made, tuple) else (made,)
    expected = onnxruntime.InferenceSession(source).run(None, inputs)
    errors = [
        harness.check(export.title, tensor.numpy(), wanted, _TOLERANCE)
        for tensor, wanted in zip(outputs, expected, strict=True)
    ]
    replay = {"replay": harness.replay_and_wait(gpu, step)}
    timing = harness.time_sides(replay, before=spin_up(gpu))["replay"]
    keys, profile = kernel.explain(*tensors).keys, harness.profile(step, 1)
    row = {"model": export.title, "dispatches": len(keys), "ms": spread(timing, 1e-3)}
    results.add("Exported models", row | {"error": max(errors), "_profile": profile})
    if export.llama:
        # A layer is what lies between two calls of attention.
        layers = [place for place, key in enumerate(keys) if "attend" in key]
        work, count = "dispatches a layer", int(np.diff(layers).max())
    else:
        work, count = "dispatches", len(keys)
    most = LAYER_DISPATCHES if export.llama else SWIN_DISPATCHES
    results.target(f"{export.title}, {work}", count, most, at_most=True)


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("--folder", type=Path, help="keep the models here, and reuse their exports")
    args = options.parse_args()
    gpu, context = wgpack.Runtime(), multiprocessing.get_context("spawn")
    results = Results(args.out / "exported.json", harness.machine(gpu))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = (args.folder or Path(scratch)) / ("small" if args.small else "")
        folder.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(mp_context=context) as pool:
            tasks = {
                e: pool.submit(e.prepare, folder) for e in exports(small=args.small)
            }
        for export, task in tasks.items():
            with results.case(export.title):
                task.result()
                measure(gpu, export, folder, results)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
