"""Kernels on textures: calls, steps, samplers, captures and the host's own."""

import msgpack
import numpy as np
import pytest

import wgpack
from wgpack._gpu.adapter import request_device
from wgpack._gpu.flags import TEXTURE_USAGES
from wgpack.testing import check_kernel

rng = np.random.default_rng(0)
PIXELS = rng.integers(0, 256, (21, 35, 4), "u1")
EVERY_USAGE = tuple(TEXTURE_USAGES)


def inverted(image):
    return (255 if image.dtype == "u1" else 1) - image[:, ::-1]


def hosts(gpu, *usages, **options):
    usage = sum(TEXTURE_USAGES[name] for name in usages)
    options = {"size": (35, 21, 1), "format": "rgba8unorm"} | options
    return gpu.device.create_texture(usage=usage, **options)


def test_show(textured):
    def grey(image):
        return np.stack([image / 257] * 3 + [np.full(image.shape, 255)], -1)

    # The second has 9 x 12 workgroups, which the tiny device must fold.
    cases = [{"image": rng.integers(0, 65536, s, "u2")} for s in [(21, 35), (130, 181)]]
    check_kernel("show", grey, cases, bundle=textured)


def test_a_format_may_be_an_axis(textured):
    cases = [{"image": PIXELS}, {"image": rng.random((5, 9, 4)).astype("f2")}]
    check_kernel("invert", inverted, cases, bundle=textured)


def test_steps_pass_textures_on(textured):
    check_kernel("thrice", inverted, [{"image": PIXELS}], bundle=textured)


def test_check_kernel_sees_a_wrong_texel(textured):
    wrong = np.clip(inverted(PIXELS).astype(int) + 2, 0, 255)
    with pytest.raises(AssertionError, match="out of thrice"):
        check_kernel("thrice", lambda image: wrong, {"image": PIXELS}, bundle=textured)


def test_samplers(textured):
    def reference(image):
        image = image[0] if isinstance(image, tuple) else image
        red = np.atleast_3d(image)[..., 0] / (255 if image.dtype == "u1" else 1)
        right = np.c_[red[:, 1:], red[:, -1:]]
        return np.stack([(red + np.roll(red, -1, 1)) / 2, right], -1)

    images = [PIXELS, (PIXELS[..., :2], "rg8unorm"), rng.random((4, 8), "f4")]
    cases = [{"image": image} for image in images]
    check_kernel("between", reference, cases, bundle=textured, atol=1 / 200)


def test_volumes_and_storage_that_is_read(textured):
    def reference(volume, image, out=None):
        return np.concatenate([volume[:3] + image, 0 * volume[3:]])

    case = {"volume": rng.random((6, 9, 11), "f4"), "image": rng.random((9, 11), "f4")}
    given = case | {"out": case["volume"]}
    check_kernel("stack", reference, [case, given], bundle=textured)


@pytest.mark.parametrize("shape", [(1, 3, 5, 1), (2, 1100, 1000), (300, 60, 3)])
def test_a_volume_of_any_size_is_cleared(gpu, mine, shape):
    volume = gpu.texture(np.ones(shape, "f4"), "r32float")
    out, image = volume.copy(), gpu.texture(np.ones(shape[1:], "f4"), "r32float")
    texels, front = mine.stack(volume, image, out=out).numpy(), shape[0] // 2
    assert (texels[:front] == 2).all() and not texels[front:].any()


def test_an_output_is_cleared_on_every_call_and_replay(gpu, mine):
    def written(texture):
        return np.count_nonzero(texture.numpy()) // 4

    assert [written(mine.corner(n=n)) for n in (5, 2, 0)] == [5, 2, 0]
    count = gpu.tensor([4], "u32")
    with gpu.capture() as step:
        out = mine.corner(n=count)
    assert written(out) == 0
    for n in 4, 1:
        count.write([n])
        step.replay()
        assert written(out) == n


def test_a_capture_reuses_its_temporary_textures(gpu, mine):
    image = gpu.texture(PIXELS, "rgba8unorm")
    with gpu.capture() as step:
        out = mine.thrice(mine.thrice(mine.thrice(image)))
    assert len(step._state._leases) == 4
    image.write(PIXELS[::-1])
    step.replay()
    np.testing.assert_array_equal(out.numpy(), inverted(PIXELS[::-1]))
    assert len(step.profile()) >= 9


def test_an_input_that_is_also_the_output_is_copied(gpu, mine):
    image = gpu.texture(PIXELS, "rgba8unorm")
    assert mine.invert.explain(image, out=image).copied == ("image",)
    assert mine.invert(image, out=image) is image
    np.testing.assert_array_equal(image.numpy(), inverted(PIXELS))
    mine.invert(gpu.wrap_texture(image.texture()), out=image)
    np.testing.assert_array_equal(image.numpy(), PIXELS)


def test_the_hosts_texture_is_written_with_no_copy(gpu, mine):
    theirs = hosts(gpu, "STORAGE_BINDING", "COPY_SRC", mip_level_count=2)
    out = gpu.wrap_texture(theirs)
    assert (out.shape, out.format) == ((21, 35, 4), "rgba8unorm")
    assert out.texture() is theirs
    image = gpu.texture(PIXELS, "rgba8unorm")
    with gpu.capture() as step:
        mine.thrice(gpu.texture(image.tensor(), "rgba8unorm"), out=out)
    encoder = gpu.device.create_command_encoder()
    step.encode(encoder)
    gpu.device.queue.submit([encoder.finish()])
    rows = {"bytes_per_row": 35 * 4, "rows_per_image": 21}
    data = gpu.device.queue.read_texture({"texture": theirs}, rows, (35, 21, 1))
    assert bytes(data) == inverted(PIXELS).tobytes()


def test_a_texture_that_was_handed_out_is_never_reused(gpu, mine):
    image = gpu.texture(PIXELS, "rgba8unorm")
    theirs = mine.invert(image).texture()
    mine.invert(mine.invert(image)).numpy()
    np.testing.assert_array_equal(gpu.wrap_texture(theirs).numpy(), inverted(PIXELS))


@pytest.mark.parametrize(
    "usages",
    [
        EVERY_USAGE,
        ("STORAGE_BINDING",),
        ("STORAGE_BINDING", "COPY_SRC"),
        EVERY_USAGE[2:],
    ],
)
def test_a_destroyed_texture_is_refused(gpu, mine, usages):
    theirs = hosts(gpu, *usages)
    image, out = gpu.texture(PIXELS, "rgba8unorm"), gpu.wrap_texture(theirs)
    mine.invert(image, out=out)
    with gpu.capture() as step:
        mine.invert(image, out=out)
    batched = mine.invert(image)
    theirs.destroy()
    for action, what in [
        (lambda: mine.invert(image, out=out), "invert: out"),
        (lambda: mine.thrice(image, out=out), "thrice: out"),
        (step.replay, "invert: out"),
        (out.numpy, "numpy: the texture"),
        (lambda: out.write(PIXELS), "write: the texture"),
        (out.texture, "the texture"),
        (lambda: gpu.wrap_texture(theirs), "the texture"),
    ]:
        with pytest.raises(wgpack.Error, match=f"^{what} has been destroyed$"):
            action()
    np.testing.assert_array_equal(batched.numpy(), inverted(PIXELS))


def test_a_missing_usage_is_refused(gpu, mine):
    image = gpu.texture(PIXELS, "rgba8unorm")

    def lacking(usage):
        return gpu.wrap_texture(
            hosts(gpu, *(name for name in EVERY_USAGE if name != usage))
        )

    for usage, action, what in [
        ("STORAGE_BINDING", lambda t: mine.thrice(image, out=t), "thrice: out"),
        ("TEXTURE_BINDING", mine.invert, "invert: image"),
        ("COPY_SRC", lambda t: mine.invert(t, out=t), "invert: image"),
        ("COPY_SRC", lambda t: t.numpy(), "numpy: the texture"),
        ("COPY_SRC", lambda t: t.tensor(), "copy: the texture"),
        ("COPY_DST", lambda t: t.write(PIXELS), "write: the texture"),
        ("COPY_DST", lambda t: image.copy(out=t), "copy: the target"),
    ]:
        with pytest.raises(wgpack.Error, match=f"^{what} needs the usage {usage} to"):
            action(lacking(usage))


def test_wrong_arguments_are_refused(gpu, ops, mine):
    image = gpu.texture(PIXELS, "rgba8unorm")
    whole, tensor = gpu.texture(PIXELS, "rgba8uint"), gpu.tensor(PIXELS)
    volume = gpu.texture(PIXELS[None], "rgba8unorm")
    small = gpu.texture(PIXELS[1:], "rgba8unorm")
    for action, message in [
        (lambda: mine.invert(tensor), "image must be a Texture, but got a tensor"),
        (lambda: mine.invert(PIXELS), "image must be a Texture, but got ndarray"),
        (lambda: mine.invert(1.0), "image must be a Texture, but got 1.0"),
        (lambda: mine.invert(image.texture()), r"make one with gpu\.wrap"),
        (lambda: mine.invert(), "the input image is missing"),
        (lambda: mine.invert(whole), "image is rgba8uint, and F is baked for"),
        (lambda: mine.thrice(whole), "image must be rgba8unorm, but got rgba8uint"),
        (lambda: mine.between(whole), "image must have a format that is read as f32"),
        (lambda: mine.invert(volume), "image must be a 2d texture"),
        (lambda: mine.invert(image, out=small), r"out must be a texture of .*\[21, 35"),
        (lambda: mine.invert(image, out=tensor), "out must be a texture of"),
        (lambda: mine.show(gpu.zeros((0, 3), "u16")), "shown .* no texture is empty"),
        (lambda: mine.corner(n=1, channels=3), "out must have the shape"),
        (lambda: mine.corner(n=1, width=1 << 17), "out .* max-texture-dimension-2d"),
        (lambda: ops.transpose(image), "x must be a Tensor, but got a texture"),
        (lambda: ops.neg(gpu.zeros(3), out=image), "out must be a tensor of f32"),
        (lambda: gpu.wrap_texture(image), "needs a GPUTexture, but got Texture"),
        (lambda: gpu.wrap_texture(hosts(gpu, "COPY_DST", size=(2, 2, 2))), "one layer"),
        (
            lambda: gpu.wrap_texture(hosts(gpu, "COPY_DST", format="rgb10a2unorm")),
            "rgb10a2",
        ),
        (lambda: wgpack.Runtime().wrap_texture(image.texture()), "another device"),
    ]:
        with pytest.raises(wgpack.Error, match=message):
            action()


def test_a_format_that_the_device_cannot_use_is_refused(textured):
    gpu = wgpack.Runtime(request_device(features=False))
    mine = gpu.load(textured)
    with pytest.raises(wgpack.Error, match=r"out is r8unorm, .* cannot store to with"):
        mine.corner(n=1, channels=1)
    with pytest.raises(wgpack.Error, match=r"image is r32float, .* cannot filter"):
        mine.between(gpu.texture([[1.0]], "r32float"))


def test_the_bundle_and_its_stub_say_so(textured):
    assert "textures" in msgpack.unpackb(textured.read_bytes())["requires"]
    stub = textured.with_name("textures_wgpack.pyi").read_text()
    assert "shown: Texture | None = None,\n    ) -> Texture:" in stub
    assert "image: Texture,\n" in stub
