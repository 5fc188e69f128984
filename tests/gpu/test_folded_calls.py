"""Stock calls on constants, which a build works out with NumPy, against eager calls."""

import numpy as np

import wgpack_aot
from platforms import needs

SOURCE = """
import numpy as np
import wgpack

INF, NAN = np.inf, np.nan
FLOATS = [0, -0.0, 0.1, 0.5, 1.5, -2.5, 3, -7, 2049, 60000, INF, -INF, NAN]
WHOLE = [0, 1, -1, 7, -7, 300, 2**24 + 1, 2**31 - 1, -(2**31)]


def calls(ops):
    def put(array):
        return wgpack.constant(array, like=ops)

    for dtype in "f4", "f2":
        x = put(np.array(FLOATS, dtype))
        column = x.reshape(-1, 1)
        for name in "abs ceil floor neg relu round sigmoid sign sqrt exp log".split():
            yield getattr(ops, name)(x)
        for name in "add sub mul maximum minimum less equal".split():
            yield getattr(ops, name)(column, x)
            yield getattr(ops, name)(x, 0.1)
        yield from (x / 3, x**3, x >= 2049, x * 1e-5, ops.where(x < 1, x, 0.1))
        yield from (ops.cast(x, to=to) for to in ("i32", "u32", "u8", "f16", "f32"))
        yield from (ops.max(x), ops.min(column, axis=1), ops.mean(x[:8]))
    for dtype in "i4", "u4":
        x = put(np.array(WHOLE).astype(dtype))
        yield from (x * x, x + x, 5 - x, x < 7, ops.maximum(x, 3), ops.sum(x))
        yield from (ops.cast(x, to=to) for to in ("i32", "u32", "i8", "u16", "f32"))
        yield ops.gather(x, put(np.array([1, -1], "i4")))
        yield ops.gather(x, put(np.array([1, 99], dtype)))
    long = put(np.full((200_000, 2), 0.1, "f4"))
    yield from (ops.sum(long, axis=0), ops.mean(long, axis=0))


def folded(ops, unused):
    return tuple(calls(ops))
"""


@needs("shader-f16")
def test_a_folded_call_gives_what_its_shader_would(gpu, tmp_path):
    files = {
        "manifests/folded.toml": 'trace = "f.py:folded"\ninputs.unused.type = "f32"',
        "templates/f.py": SOURCE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text, "utf-8")
    wgpack_aot.build(tmp_path, tmp_path / "k.wgpack", jobs=1)
    exec(SOURCE, names := {})
    baked = gpu.load(tmp_path / "k.wgpack").folded(gpu.zeros((1,)))
    eager = names["calls"](gpu.load())
    for place, (a, b) in enumerate(zip(baked, eager, strict=True)):
        a, b = a.numpy(), b.numpy()
        assert a.dtype == b.dtype, place
        rtol = {"float32": 1e-5, "float16": 1e-3}.get(a.dtype.name, 0)
        np.testing.assert_allclose(a, b, rtol, 1e-37, err_msg=f"call {place}")
