"""Show a filtered image through pygfx, with no trip through the host.

    python -m imaging.viewer [--bits 8] [--sigma 2] [-o picture.png]

The image is a made-up micrograph of cells. With `-o` the picture is saved, which needs
pillow; without it a window opens, which needs a GUI toolkit such as glfw.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pygfx as gfx
import wgpu
from numpy.typing import NDArray
from pygfx.renderers.wgpu.engine.update import ensure_wgpu_object
from rendercanvas.offscreen import RenderCanvas as OffscreenCanvas

import wgpack

from . import Filters

WIDTH, HEIGHT = 480, 240


def micrograph(bits: int, seed: int = 0) -> NDArray[Any]:
    """Return noisy discs with bright centres."""
    random = np.random.default_rng(seed)
    y, x = np.indices((HEIGHT, WIDTH))
    light = 0.04 + 0.2 * x / WIDTH
    for at_x, at_y, radius, glow in random.uniform(
        (0, 0, 10, 0.3), (WIDTH, HEIGHT, 30, 0.65), (26, 4)
    ):
        distance = np.hypot(x - at_x, y - at_y) / radius
        light = np.where(distance < 1, glow + 0.3 * (1 - distance) ** 2, light)
    noisy = np.clip(light + random.normal(0, 0.05, light.shape), 0, 1)
    return np.asarray(np.rint(noisy * (2**bits - 1)), f"u{bits // 8}")


class Viewer:
    """A pygfx scene, and the captured calls that fill its texture from `image`."""

    def __init__(self, canvas: Any, pixels: NDArray[Any], sigma: float) -> None:
        height, width = pixels.shape
        self.renderer = gfx.WgpuRenderer(canvas, pixel_ratio=1, ppaa="none")
        usage = wgpu.TextureUsage.STORAGE_BINDING | wgpu.TextureUsage.TEXTURE_BINDING
        self.texture = gfx.Texture(
            dim=2, size=(width, height, 1), format="rgba8unorm", usage=usage
        )
        material = gfx.ImageBasicMaterial(clim=(0, 255), interpolation="nearest")
        shown = gfx.Image(gfx.Geometry(grid=self.texture), material)
        self.scene = gfx.Scene().add(shown)
        self.camera = gfx.OrthographicCamera(width, height, depth_range=(-1, 1))
        self.camera.local.position = (width - 1) / 2, (height - 1) / 2, 0
        self.camera.local.scale_y = -1

        gpu = wgpack.Runtime(self.renderer.device)
        filters = Filters(gpu)
        self.image = gpu.tensor(pixels, pixels.dtype)
        # pygfx would make its GPUTexture only when it first draws.
        target = gpu.wrap_texture(ensure_wgpu_object(self.texture))
        with gpu.capture() as self.step:
            filters.draw(filters.blur(self.image, sigma), out=target)

    def draw(self) -> None:
        self.step.replay()
        self.renderer.render(self.scene, self.camera)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Blur an image, and show its edges.")
    parser.add_argument("--bits", type=int, choices=(8, 16), default=16)
    parser.add_argument("--sigma", type=float, default=2.0)
    parser.add_argument("-o", "--output", type=Path, help="save a picture; no window")
    args = parser.parse_args(argv)
    pixels = micrograph(args.bits)
    if args.output:
        from PIL import Image

        canvas = OffscreenCanvas(size=(WIDTH, HEIGHT))
        canvas.request_draw(Viewer(canvas, pixels, args.sigma).draw)
        Image.fromarray(np.asarray(canvas.draw())[..., :3]).save(args.output)
    else:
        from rendercanvas.auto import RenderCanvas, loop

        window = RenderCanvas(size=(WIDTH, HEIGHT))
        window.request_draw(Viewer(window, pixels, args.sigma).draw)
        loop.run()


if __name__ == "__main__":
    main()
