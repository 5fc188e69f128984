"""`wgpack.loop` in traces: baked, eager and in NumPy, and the examples."""

import re
import runpy
import types
from pathlib import Path

import numpy as np
import pytest

import wgpack
from random_functions import numpy_loop
from runtime_support import floats, raises, same, watching
from wgpack._replay.loops import flattened
from wgpack.testing import check_kernel

SOURCE = Path(__file__).parent / "traced_loops" / "templates" / "turns.py"
EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = re.findall(r"^def (\w+)", SOURCE.read_text(), re.M)
MANIFEST = """
    trace = "turns.py:{}"
    inputs.x = {{ type = "f32", shape = ["n"] }}
    inputs.store = {{ type = "f32", shape = [4, "n"], access = "read_write" }}
    params.count = {{ type = "int" }}
"""


def functions(loop, text=None):
    names = {}
    exec(text or SOURCE.read_text(), names)
    names["loop"] = loop
    return types.SimpleNamespace(**names)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def arrays(n):
    return floats(n), floats(4 * n).reshape(4, n) % 5


@pytest.fixture(scope="module")
def bundle(bake):
    files = {f"manifests/{name}.toml": MANIFEST.format(name) for name in NAMES}
    return bake(files | {"templates/turns.py": SOURCE.read_text()})


@pytest.mark.parametrize("name", NAMES)
def test_baked_and_eager_agree_with_numpy(gpu, ops, bundle, name):
    eager = getattr(functions(wgpack.loop), name)
    sides = gpu.load(bundle)[name], lambda *args, count: eager(ops, *args, count=count)
    for n, count in [(n, count) for n in (1, 3, 4, 5) for count in range(5)]:
        x, store = arrays(n)
        wanted = getattr(functions(numpy_loop), name)(np, x, store, count=count)
        for side in sides:
            tensors = [gpu.tensor(array) for array in arrays(n)]
            got = side(*tensors, count=count)
            pairs = [*as_tuple(got), *tensors], [*as_tuple(wanted), x, store]
            for tensor, array in zip(*pairs, strict=True):
                same(tensor, array)


def test_on_small_devices_with_poisoned_memory(bundle):
    def reference(x, store, count):
        store = store.copy()
        out = functions(numpy_loop).collects_rows(np, x, store, count=count)
        return {"out": out, "store": store}

    sizes = {0: 0, 3: 0, 9000: -2.5}
    cases = [
        {"x": np.full(n, value, "f4"), "store": arrays(n)[1], "count": 4}
        for n, value in sizes.items()
    ]
    check_kernel("collects_rows", reference, cases, bundle=bundle, every_variant=False)


def test_a_write_to_an_outer_tensor_copies_only_its_row(gpu, bundle):
    tensors = [gpu.tensor(array) for array in arrays(3)]
    kernel = gpu.load(bundle).collects_rows
    call = flattened(kernel._plan(kernel._name(tuple(tensors), {"count": 4})))
    scratch = [call.sizes[slot] for slot in call.plan.scratch]
    assert scratch and tensors[1].nbytes not in scratch


def test_a_turns_checks_name_their_line(gpu, bundle):
    line = SOURCE.read_text().split("\n").index("        store[i] = old[i - 1]") + 1
    with raises(
        f"reads_what_it_replaces: turns.py:{line}: index 4 is out of range for the "
        "shape (4, 3)"
    ):
        gpu.load(bundle).reads_what_it_replaces(*map(gpu.tensor, arrays(3)), count=5)


def printed(capsys, pattern):
    return [
        list(map(float, row)) for row in re.findall(pattern, capsys.readouterr().out)
    ]


def test_the_conjugate_gradients_example(capsys):
    names = runpy.run_path(str(EXAMPLES / "conjugate_gradients.py"))
    rows = printed(capsys, r"(\d+) turns, SciPy (\d+), error (\S+)")
    assert len(rows) == 3
    assert all(ours == theirs < 200 and error < 1e-5 for ours, theirs, error in rows)
    gpu = names["gpu"]
    with watching(gpu._engine.host, "read", "start_reading") as reads:
        x, turns = names["solve"](gpu.tensor(np.eye(3)), gpu.zeros((3, 1)))
    assert not reads
    same(x, np.zeros((3, 1)))  # One turn more would divide 0 by 0.
    same(turns, [0])


def test_constants_and_other_traced_loops_inside_a_loop(gpu, bake):
    text = """
        import numpy as np
        from wgpack import constant, loop

        def inner(ops, x, store, *, count):
            start = constant(np.arange(3, dtype="f4"), like=x)
            step = np.array([1, 2, 3], "f4")
            stop = lambda y: ops.sum(y) > ops.sum(x)
            return loop(count, lambda i, y: y + step, start, until=stop)

        def outer(ops, x, store, *, count):
            start = constant(np.full(3, 3, "f4"), like=x)
            turn = lambda i, y: ops.inner(y, store, count=9)
            return loop(count, turn, start)
    """
    files = {f"manifests/{n}.toml": MANIFEST.format(n) for n in ("inner", "outer")}
    mine = gpu.load(bake(files | {"templates/turns.py": text}))
    x, store = map(gpu.tensor, arrays(3))
    for count, wanted in enumerate([[3, 3, 3], [2, 5, 8], [3, 7, 11], [4, 9, 14]]):
        same(mine.outer(x, store, count=count), wanted)
    same(mine.inner(x * 0, store, count=2), [0, 1, 2])
