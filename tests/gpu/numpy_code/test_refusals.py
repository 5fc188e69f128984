"""What stops a build, and what raises when the kernel runs."""

from typing import ClassVar

import numpy as np
import pytest

import wgpack
import wgpack_aot
from numpy_cases import SIZES, declared, function_of, run

pytestmark = pytest.mark.usefixtures("unchecked")
REFUSED = {
    "a if a.sum() > 0 else b": "cannot branch on an array's value.*np.where",
    "a if len(a) > 3 else b": "cannot branch on `4 <= h`",
    "np.unique(i)": "unique cannot be baked.*np.bincount",
    "np.zeros(a.max())": "depends on data must be one integer",
    "wgpack.loop(3, lambda n, old: old + np.sort(old[m])[0], a)": "inside a loop",
    "np.bincount(k)": "give minlength",
    "np.histogram(a, 'auto')": "give a number",
    "np.linalg.inv(a)": "inv cannot be baked.*docs/numpy.md",
    "np.gcd(i, j)": "gcd cannot be baked",
    "scipy.special.gamma(a)": "gamma cannot be baked",
    "ndimage.label(m)": "label cannot be baked",
    "np.pad(a, 1, 'linear_ramp')": "mode='linear_ramp' is not supported",
    "np.interp(a, u, u, period=1)": "unexpected keyword argument 'period'",
    "np.maximum(z, y)": "maximum of complex numbers",
    "a.tolist()": "exist only when the kernel runs",
    "a.view('i4')": "no memory to address",
    "[row for row in a]": "repeat with wgpack.loop",
    "a[0] = 1; a": r"writes to the input a; start with a = a.copy\(\)",
    "w = np.broadcast_to(v, a.shape); w[0] = 1; w": "read-only",
    "w = a.copy(); flat = w.T.reshape(-1); flat[0] = 1; w": "may or may not be a view",
    "w = a.copy(); w[:, 0].ravel()[0] = 1; w": "NumPy copies it only if",
    "w = np.eye(3); line = np.diag(w); w[0] = r[0]; line": "diag gave a view",
    "w = s.copy(); np.maximum.at(w, (k, 0), l); w": "of the array's type",
    "np.nextafter(a.astype('f2'), 9)": "only for float32",
    "ndimage.correlate(a, [[1, 2]], axes=(1, 0))": "rising order",
    "a + __import__('random').random()": "drawn once",
    "a * a.dtype.type(len(a))": r"np.asarray\(n, x.dtype\)",
    "w = i.copy(); w += a; w": "cannot cast float64 to int32",
    "c + 300": "out of bounds for uint8",
    "i.astype(int) + 2**40": "does not fit the 32 bits",
    "a + np.random.RandomState().rand()": "drawn once",
    "a + np.random.Generator(np.random.PCG64()).random()": "drawn once",
    "a + np.random.rand()": "drawn once",
    "a + np.random.default_rng().random()": "drawn once",
    "a if a.dtype.type is np.float32 else b": "use == or isinstance",
    "a * np.ma.masked_equal(1, 1)": "a MaskedArray has rules of its own",
    "a[0.5]": "integers or bools",
    "a[0, 0, 0]": "too many",
    "a.sum(2)": "out of bounds",
    "r @ r[0, :2]": "cannot multiply",
    "a, 'text'": "must return arrays",
    "w = +a; wgpack.loop(3, lambda n, old: np.add(old, 1, w), w)": "another name",
    "wgpack.loop(3, lambda n, old: old > 0, a)": "starts as float32",
}
# With every input at the first of `SIZES`.
RAISED = {
    "u[i]": "out of range",
    "w = u.copy(); w[i] = 1; w": "out of range",
    "a[4]": "out of range",
    "np.repeat(x, l)": "cannot be repeated -",
    "np.zeros(i.min())": "cannot be negative",
    "np.compress(x < 99, u)": "out of range",
    "w = a.copy(); w[m] = b[a < 99]; w": "cannot broadcast",
    "np.bincount(k, minlength=2)": "out of range",
    "np.bincount(l, minlength=3)": "out of range",
    "np.unravel_index(l, a.shape)": "out of range",
    "i ** j": "negative power",
    "c.sum() - 10**6": "uint64",
    "q.astype(int)": "32 bits",
    "a[a > 99].max()": "selects nothing",
    "np.nanargmax(a * np.nan)": "all the elements are NaN",
    "np.histogram(e)": "needs a range",
    "np.average(a, weights=p * 0)": "add up to 0",
    "a[4:].max()": "no max of no elements",
    "a + u": "cannot broadcast",
    "c + 100 * len(c)": "out of bounds for uint8",
}


@pytest.mark.parametrize(("case", "message"), REFUSED.items())
def test_a_build_stops_with_the_line_and_the_cause(case, message):
    function, names = function_of(case)
    with pytest.raises(wgpack_aot.BuildError, match=rf"case_\d+.py:1: .*{message}"):
        wgpack_aot.bake(function, inputs=declared(names))


class Meter:
    seen: ClassVar = []

    def __init__(self):
        self.calls, self.last = 0, None

    def count(self, a):
        self.calls += 1
        return a / self.calls

    def keep(self, a):
        self.last = a
        return a

    def collect(self, a):
        self.seen.append(a)
        return a


@pytest.mark.parametrize("name", ["count", "keep", "collect"])
def test_a_function_may_not_remember_its_calls(name):
    with pytest.raises(wgpack_aot.BuildError, match="keeps a value for its next call"):
        wgpack_aot.bake(getattr(meter := Meter(), name), inputs=declared("a"))
    assert (meter.calls, meter.last, meter.seen) == (0, None, [])


def test_a_refusal_that_the_function_catches_still_stops_the_build():
    def inverse(a):
        try:
            return np.linalg.inv(a)
        except Exception:
            return a

    with pytest.raises(wgpack_aot.BuildError, match=r"py:\d+: inv cannot be baked"):
        wgpack_aot.bake(inverse, inputs=declared("a"))


@pytest.mark.parametrize(("case", "message"), RAISED.items())
def test_a_call_raises_with_the_line(gpu, case, message):
    with pytest.raises(wgpack.Error, match=message) as raised:
        run(gpu, case, SIZES[0])
    assert not isinstance(raised.value, wgpack_aot.BuildError)
    assert ".py:1" in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": {"x": {"type": "f32"}}}, "inputs.x: needs a shape"),
        ({"input": {}}, "did you mean 'inputs'"),
        ({"inputs": {"x": {"type": np.float32, "shape": [1]}}}, "inputs.x.type"),
        ({"inputs": {}}, r"must take \(\)"),
    ],
)
def test_bake_checks_its_keys(keys, message):
    with pytest.raises(wgpack_aot.BuildError, match=message):
        wgpack_aot.bake(lambda x: x, **keys)
