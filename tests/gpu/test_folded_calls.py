"""Stock calls on constants, which a build works out with NumPy, against eager calls."""

import numpy as np
import pytest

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


MOVES = """
import numpy as np
import wgpack

X = np.arange(24, dtype="{dtype}").reshape(2, 3, 4)


def moves(ops, x):
    stock = x.tracer.call_stock  # Only front ends reach the private ones.
    yield from (ops.concat(x, x[1:], x), ops.concat(x, x, axis=-2), ops.concat(x))
    for mode in "constant", "reflect", "edge", "wrap", "symmetric":
        yield ops.pad(x, pads=(1, 0, 9, 2, 5, 0), mode=mode)
        yield ops.pad(x, pads=(-1, 2, -2, 3, -1, 5), mode=mode)
    yield ops.pad(x, 7, pads=(0, 1, 0, 0, 0, -4))
    yield ops.pad(x, x[1][2][3], pads=(0, 1, 0, 0, 0, 2))
    yield from (stock("steps/windows", x, axis=a, size=2) for a in (0, -2, 2))
    yield stock("steps/roll", x, shifts=(1, -7, 0))
    if x.dtype.itemsize == 4:
        yield stock("steps/expand", x.reshape(2, 1, 12), shape=(2, 2, 3, 12))
    y, cuts = x.copy(), dict(starts=(0, -1), ends=(2, -9), steps=(1, -2))
    stock("steps/put_slice", ops.slice(x, starts=(0, 0), ends=(2, 2)), y, **cuts)
    yield y.copy()
    y[0] = y[1]
    yield from (y, x, ops.transpose(y).reshape(-1)[2:])


def folded(ops, x):
    return tuple(moves(ops, wgpack.constant(X, x.dtype, like=x)))


def run(ops, x):
    return tuple(moves(ops, x))
"""


@pytest.mark.parametrize(("dtype", "type"), [("f4", "f32"), ("u1", "u8")])
def test_folded_moves_give_what_their_shaders_do(gpu, bake, dtype, type):
    declared = f'fusion = false\ninputs.x = {{ type = "{type}", shape = [2, 3, 4] }}'
    names = "folded", "run"
    files = {f"manifests/{n}.toml": f'trace = "f.py:{n}"\n{declared}' for n in names}
    mine = gpu.load(bake(files | {"templates/f.py": MOVES.format(dtype=dtype)}))
    x = gpu.tensor(np.arange(24, dtype=dtype).reshape(2, 3, 4))
    for place, (a, b) in enumerate(zip(mine.folded(x), mine.run(x), strict=True)):
        np.testing.assert_array_equal(a.numpy(), b.numpy(), f"{place}", strict=True)
    # Only the copies into the outputs are left.
    left = [d.kernel for d in mine.folded.explain(x).dispatches]
    assert [name for name in left if name != "stock:take_part"] == []
