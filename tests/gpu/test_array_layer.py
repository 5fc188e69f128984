"""What the random chains leave out: corners of indexing, bad input, and rolls."""

import numpy as np
import pytest

import wgpack
import wgpack_aot

TRACE = """
    from numpy import s_
    from chain_operations import traced

    def f(ops, x):
        return traced(lambda xp, x: (None, {}), x)
"""
X = np.arange(60, dtype="i4").reshape(5, 3, 4)


@pytest.fixture
def baked(gpu, bake):
    def kernel(*results, rows="'n'"):
        manifest = f"""
            trace = "f.py:f"
            fusion = false
            inputs.x = {{ type = "i32", shape = [{rows}, 3, 4] }}
        """
        source = TRACE.format(", ".join(results))
        return gpu.load(
            bake({"manifests/f.toml": manifest, "templates/f.py": source})
        ).f

    return kernel


INDICES = "()", "...", "None", "2", "-1", "-5", "..., 1", "1, ..., None, -2", "4, 2, 3"
INDICES += "None, 1:, None, ::-2, ...", "3:1", "-9:9", "9:-9:-1", "-9::-1", ":10**20"
INDICES += "x.shape[0] - 1", "x.shape[0] // 2:, -1", "1:2, 0:1"


@pytest.mark.parametrize("rows", [5, "'n'"])
def test_basic_indexing_reads_and_writes_as_numpy_does(gpu, baked, rows):
    reads = [f"xp.index(x, s_[{index}])" for index in INDICES]
    writes = [
        f"xp.assign(x, s_[{index}], xp.index(xp.negative({read}), None))"
        for index, read in zip(INDICES, reads, strict=True)
    ]
    made = baked(*reads, *writes, rows=rows)(gpu.tensor(X))
    for place, text in enumerate(INDICES):
        index, written = eval(f"np.s_[{text}]", {"np": np, "x": X}), X.copy()
        written[index] = -X[index]
        for got, wanted in zip(
            made[place :: len(INDICES)], (X[index], written), strict=True
        ):
            np.testing.assert_array_equal(got.numpy(), wanted, text, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("index(x, s_[..., 0, ...])", r"only one \.\.\."),
        ("index(x, s_[0, 0, 0, 0])", "4 indices are too many"),
        ("index(x, s_[:, 3])", "index 3 is out of range for a size of 3"),
        ("index(x, s_[:, -4])", "index -4 is out of range for a size of 3"),
        ("index(x, s_[1.0])", "must be an integer, but is 1.0"),
        ("index(x, s_[True])", "must be an integer, but is True"),
        ("index(x, s_[::0])", "a step must be a fixed number other than 0"),
        ("index(x, s_[::x.shape[0]])", "a step must be a fixed number"),
        ("assign(x, s_[:, :2], x)", r"cannot broadcast \(n, 3, 4\) to \(n, 2, 4\)"),
        ("assign(x, s_[0, 0], xp.index(x, 0))", r"cannot write the shape \(3, 4\)"),
        ("windows(x, 4, 1)", "a window of 4 does not fit"),
    ],
)
def test_bad_input_stops_the_build(baked, call, message):
    with pytest.raises(wgpack_aot.BuildError, match=message):
        baked(f"xp.{call}")


def test_an_index_past_a_free_size_refuses_the_call(gpu, baked):
    with pytest.raises(wgpack.Error, match="index 5 is out of range for a size of 5"):
        baked("xp.index(x, 5)")(gpu.tensor(X))


ROLLS = [("2:", ":2"), ("-2:", "0:-2"), ("2:x.shape[0]", ":2")]
NO_ROLLS = [("2:", ":3"), ("2:", "1:2"), ("2:-1", ":2"), ("2::2", ":2"), (":2", "2:")]
NO_ROLLS += [("2:, ::-1", ":2")]


@pytest.mark.parametrize("rows", [5, "'n'"])
def test_a_join_that_swaps_two_slices_is_a_roll(gpu, baked, rows):
    pairs, join = (
        ROLLS + NO_ROLLS,
        "xp.concatenate([xp.index(x, s_[{}]), xp.index(x, s_[{}])], 0)",
    )
    kernel = baked(*(join.format(*pair) for pair in pairs), rows=rows)
    for x in [X] if rows == 5 else [X, X[:2], X[:1], X[:0]]:
        for got, (tail, head) in zip(kernel(gpu.tensor(x)), pairs, strict=True):
            wanted = np.concatenate(eval(f"x[{tail}], x[{head}]", {"x": x}))
            np.testing.assert_array_equal(got.numpy(), wanted)
    called = [d.kernel for d in kernel.explain(gpu.tensor(X)).dispatches]
    assert called.count("stock:roll") == len(ROLLS)
    assert called.count("stock:concat") == len(NO_ROLLS)
