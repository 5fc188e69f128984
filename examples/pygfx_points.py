"""Move pygfx's own points with a baked kernel, on the device that pygfx draws with.

    python examples/pygfx_points.py [--points 20000] [--frames 60] [-o points.png]

The kernel winds two arms of points into a spiral, in the very buffer that pygfx
renders from. It is in pygfx-kernels/, and is baked on the spot, which needs wgpack's
`aot` extra. With `-o` the last frame is saved, which needs pillow; without it a window
opens, which needs a GUI toolkit such as glfw.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pygfx as gfx
import wgpu
from numpy.typing import NDArray
from pygfx.renderers.wgpu.engine.update import ensure_wgpu_object, update_resource
from rendercanvas.offscreen import RenderCanvas as OffscreenCanvas

import wgpack
import wgpack_aot

ANGLE = 0.02  # radians a frame, at radius 1
SIDE = 512  # pixels
VIEW = 2.5  # the width of what the camera sees


def bake() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "points.wgpack")
        wgpack_aot.build(Path(__file__).parent / "pygfx-kernels", bundle)
        return bundle.read_bytes()


def wrap(gpu: wgpack.Runtime, buffer: Any) -> wgpack.Tensor:
    """Return the memory of a pygfx buffer of floats as a tensor."""
    # pygfx would make and fill its GPUBuffer only when it first draws.
    on_device = ensure_wgpu_object(buffer)
    update_resource(buffer)
    return gpu.wrap(on_device, buffer.data.shape, "f32")


class Galaxy:
    """A pygfx scene, and the captured call that moves it."""

    def __init__(self, canvas: Any, start: NDArray[np.float32]) -> None:
        self.renderer = gfx.WgpuRenderer(canvas)
        self.camera = gfx.OrthographicCamera(VIEW, VIEW, depth_range=(-1, 1))
        self.positions = gfx.Buffer(start, usage=wgpu.BufferUsage.STORAGE)
        material = gfx.PointsMaterial(size=3, color="#9cf")
        self.scene = gfx.Scene().add(
            gfx.Background.from_color("#000"),
            gfx.Points(gfx.Geometry(positions=self.positions), material),
        )

        gpu = wgpack.Runtime(self.renderer.device)
        orbit, positions = gpu.load(bake()).orbit, wrap(gpu, self.positions)
        with gpu.capture() as self.step:
            orbit(positions, angle=ANGLE)

    def draw(self) -> None:
        self.renderer.render(self.scene, self.camera)


def arms(count: int) -> NDArray[np.float32]:
    """Scatter points along the x axis."""
    random = np.random.default_rng(0)
    points = random.normal(0, (0.0, 0.04, 0.0), (count, 3))
    points[:, 0] = random.uniform(-1.1, 1.1, count)
    return points.astype(np.float32)


def show(start: NDArray[np.float32]) -> None:
    from rendercanvas.auto import RenderCanvas, loop

    canvas = RenderCanvas(size=(SIDE, SIDE), update_mode="continuous")
    galaxy = Galaxy(canvas, start)

    def frame() -> None:
        galaxy.step.replay()
        galaxy.draw()

    canvas.request_draw(frame)
    loop.run()


def save(start: NDArray[np.float32], frames: int, path: Path) -> None:
    from PIL import Image

    canvas = OffscreenCanvas(size=(SIDE, SIDE))
    galaxy = Galaxy(canvas, start)
    for _ in range(frames):
        galaxy.step.replay()
    canvas.request_draw(galaxy.draw)
    Image.fromarray(np.asarray(canvas.draw())).save(path)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Wind pygfx's points into a spiral.")
    parser.add_argument("--points", type=int, default=20_000)
    parser.add_argument("--frames", type=int, default=60, help="to run before saving")
    parser.add_argument("-o", "--output", type=Path, help="save a picture; no window")
    args = parser.parse_args(argv)
    if args.points < 1 or args.frames < 0:
        parser.error("--points must be at least 1, and --frames at least 0")
    if args.output:
        save(arms(args.points), args.frames, args.output)
    else:
        show(arms(args.points))


if __name__ == "__main__":
    main()
