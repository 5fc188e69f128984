"""A fountain of particles whose number is known only to the GPU.

    python examples/particles.py [--frames 240] [--births 2000] [-o particles.png]
                                 [--backend dawn]

A frame moves the particles, drops the dead ones with the stock `compact`, and adds new
ones. It is captured once and replayed. The kernels are in particle-kernels/, and are
baked on the spot, which needs wgpack's `aot` extra.
"""

import argparse
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import wgpack
import wgpack_aot

LONGEST_LIFE = 186  # frames, as in emit.wgsl.j2


def bake() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "particles.wgpack")
        wgpack_aot.build(Path(__file__).parent / "particle-kernels", bundle)
        return bundle.read_bytes()


def simulate(
    gpu: wgpack.Runtime, mine: wgpack.Library, *, frames: int, births: int
) -> tuple[wgpack.Tensor, wgpack.Tensor]:
    """Return the particles and how many of them are live. Nothing is read back."""
    ops = gpu.load()
    particles = gpu.zeros((births * LONGEST_LIFE,), mine.emit.structs["Particle"])
    live, frame = gpu.zeros((1,), "u32"), gpu.zeros((1,), "u32")

    with gpu.capture() as step:
        alive = mine.advance(particles, live=live)
        kept, survivors = ops.compact(particles, alive)
        mine.emit(kept, frame, live=survivors, births=births, out=particles, count=live)
        ops.add(frame, 1, out=frame)
    for _ in range(frames):
        step.replay()
    return particles, live


def save_png(path: Path, counts: NDArray[np.uint32]) -> None:
    """Colour the counts from black through blue to white."""
    level = np.log1p(counts) / np.log1p(max(counts.max(), 1))
    pixels = (255 * level[..., None] ** np.array([1.3, 0.7, 0.35])).astype(np.uint8)

    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    height, width = counts.shape
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + r.tobytes() for r in pixels)))
        + chunk(b"IEND", b"")
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Simulate a fountain, and draw it.")
    parser.add_argument("--frames", type=int, default=240)
    parser.add_argument("--births", type=int, default=2000, help="particles a frame")
    parser.add_argument("-o", "--output", type=Path, default=Path("particles.png"))
    parser.add_argument("--backend", choices=["wgpu", "dawn"])
    args = parser.parse_args(argv)
    if args.frames < 1 or args.births < 1:
        parser.error("--frames and --births must be at least 1")

    gpu = wgpack.Runtime(backend=args.backend)
    mine = gpu.load(bake())
    particles, live = simulate(gpu, mine, frames=args.frames, births=args.births)
    save_png(args.output, mine.draw(particles, live=live, side=512).numpy())
    print(f"{live.item()} particles after {args.frames} frames: {args.output}")


if __name__ == "__main__":
    main()
