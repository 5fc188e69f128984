"""Time the projections of examples/llm under several tiles, to choose among them."""

import argparse
import functools
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import wgpack
import wgpack_aot
from benchmarks.common.harness import PAST_CACHE, check, replay_and_wait, time_sides
from benchmarks.llm.random_weights import EXAMPLE, MODELS, Config

NAMES = ["ROWS", "GROUPS", "LANES", "SPLITS"]
TILES = [
    *["1,4,8,4", "2,4,8,4", "4,4,8,4", "8,4,8,4", "2,4,8,12", "4,4,8,12"],
    *["2,8,4,8", "4,8,4,8", "4,8,4,2", "4,4,8,1", "4,1,32,1", "4,1,32,3"],
]


@functools.cache
def baked(tile: str) -> wgpack.Bundle:
    with tempfile.TemporaryDirectory() as name:
        for part in ("manifests", "templates"):
            shutil.copytree(EXAMPLE / part, Path(name, part))
        family = Path(name, "manifests", "families", "project.toml")
        text = family.read_text().replace('["f32", "f16"]', '["f16"]')
        for key, value in zip(NAMES, tile.split(","), strict=True):
            text = re.sub(f"(?m)^{key} = .*", f"{key} = {value}", text)
        family.write_text(text)
        wgpack_aot.build(Path(name), Path(name, "tile.wgpack"))
        return wgpack.Bundle.open(Path(name, "tile.wgpack"))


def shapes(config: Config) -> dict[str, tuple[int, int]]:
    queries = config.heads * config.head_size
    return {
        "qkv": (queries + 2 * config.kv_heads * config.head_size, config.hidden),
        "out": (config.hidden, queries),
        "gate_up": (2 * config.feed_forward, config.hidden),
        "down": (config.hidden, config.feed_forward),
        "head": (config.vocabulary, config.hidden),
    }


def time_shape(
    gpu: wgpack.Runtime, name: str, rows: int, width: int, tiles: list[str]
) -> dict[str, float]:
    """Time a chain of calls with different weights, and check that the tiles agree."""
    rng = np.random.default_rng(0)
    codes = rng.bit_generator.random_raw(rows * width // 16).view(np.uint8)
    scales = rng.normal(size=(rows, width // 32)) / 5 / width**0.5
    first = gpu.tensor(codes.reshape(rows, -1, 16)), gpu.tensor(scales, "f16")
    count = min(max(PAST_CACHE // codes.size, 2), 64)
    weights = [[tensor.copy() for tensor in first] for _ in range(count)]
    x, norm = (gpu.tensor(rng.normal(size=width), "f16") for _ in range(2))

    runs, outputs = {}, []
    for tile in tiles:
        own: Any = gpu.load(baked(tile))
        adds = name in ("out", "down")
        out = gpu.zeros(rows, "f16") if adds else gpu.zeros((1, rows // 2), "f16")
        with gpu.capture() as step:
            for packed in weights:
                if adds:
                    own.project_add(x, *packed, out)
                else:  # The other normed projections differ only in their last line.
                    own.project_swiglu(x, *packed, norm, epsilon=1e-5, out=out)
        step.replay()
        outputs.append(out.numpy().astype(np.float64))
        check(f"{name} under {tile}", outputs[-1], outputs[0], 2e-2)
        runs[tile] = replay_and_wait(gpu, step)
    timings = time_sides(runs, per=count, seconds=0.03)
    return {tile: timing.median for tile, timing in timings.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(MODELS), default=["smollm2", "phi4-mini"])
    add("--tiles", nargs="+", default=TILES, help=f"each {','.join(NAMES)}")
    options = parser.parse_args()
    gpu = wgpack.Runtime()
    print(f"{'microseconds':20}", *(f"{tile:>9}" for tile in options.tiles))
    for model in options.models:
        for name, shape in shapes(MODELS[model]).items():
            times = time_shape(gpu, name, *shape, options.tiles).values()
            cells = (f"{seconds * 1e6:9.1f}" for seconds in times)
            print(f"{model:10}{name:10}", *cells, flush=True)


if __name__ == "__main__":
    main()
