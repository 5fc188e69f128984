"""Check a ResNet and a Whisper encoder with real weights against ORT's CPU provider.

Each is downloaded, exported by PyTorch with a free batch and baked once, and then runs
at two batches. Nothing is timed, so any adapter will do.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import transformers

import wgpack
import wgpack_aot
from benchmarks.common.harness import BACKENDS, relative_error
from benchmarks.models.cases import BATCH, MODELS
from benchmarks.models.networks import FirstResult, export

CHECKPOINTS = {"resnet": "timm/resnet50.a1_in1k", "whisper": "openai/whisper-tiny"}
# The largest error, as a share of the largest value.
TOLERANCES = {"f32": 1e-4, "f16": 5e-2}


def _download(name: str) -> Any:
    if name == "resnet":
        return timm.create_model(f"hf-hub:{CHECKPOINTS[name]}", pretrained=True)
    whole = transformers.WhisperModel.from_pretrained(CHECKPOINTS[name])
    return FirstResult(whole.encoder.float())


def agrees(gpu: wgpack.Runtime, name: str, precision: str, folder: Path) -> bool:
    source, bundle = folder / f"{name}.onnx", folder / f"{name}.wgpack"
    export(_download(name), MODELS[name].inputs(2), [BATCH], source)
    wgpack_aot.build(source, bundle, f16=precision == "f16")
    kernel, session = gpu.load(bundle)[name], onnxruntime.InferenceSession(source)
    errors = []
    for batch in (1, 2):
        inputs = MODELS[name].inputs(batch)
        actual = kernel(*map(gpu.tensor, inputs.values())).numpy()
        errors.append(relative_error(actual, session.run(None, inputs)[0]))
        print(f"{CHECKPOINTS[name]}, batch {batch}: error {errors[-1]:.1e}", flush=True)
    return bool(np.max(errors) <= TOLERANCES[precision])


def main() -> int:
    options = argparse.ArgumentParser(description=__doc__)
    add = options.add_argument
    add("--models", nargs="+", choices=list(CHECKPOINTS), default=list(CHECKPOINTS))
    add("--precision", choices=list(TOLERANCES), default="f32")
    add("--backend", choices=list(BACKENDS), default="wgpu")
    args = options.parse_args()
    gpu = wgpack.Runtime(**BACKENDS[args.backend])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        wrong = [
            name
            for name in args.models
            if not agrees(gpu, name, args.precision, Path(folder))
        ]
    limit = TOLERANCES[args.precision]
    print(f"over {limit:g}: {', '.join(wrong)}" if wrong else f"all within {limit:g}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
