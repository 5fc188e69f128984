"""The ufuncs that are spelled by others, and all those of complex numbers.

Operands have been cast to the ufunc's types, and the result will be.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._array.elementwise import isnan
from ..._array.values import BOOL, FLOAT
from ..elements import COMPLEX, Complex
from ..operands import result, value_as, widened
from ..stand_ins import xp
from ..tracing import builder

Formulas = dict[str, Callable[..., Any]]
_LN2 = math.log(2)


def complex_of(real: Any, imag: Any) -> Any:
    real, imag = xp.broadcast_arrays(real, imag)
    parts = (value_as(part, FLOAT) for part in (real, imag))
    return result(Complex(*parts), xp.result_type(real, imag, COMPLEX))


def _for_floats(test: Callable[[Any], Any], otherwise: bool) -> Callable[[Any], Any]:
    return lambda x: test(x) if x.dtype.kind == "f" else xp.full(x.shape, otherwise)


def _reciprocal(x: Any) -> Any:
    return 1 / x if x.dtype.kind in "fc" else xp.where(abs(x) == 1, x, 0)


def _fractions(x: Any) -> Any:
    whole = xp.trunc(x)
    return xp.copysign(xp.where(xp.isinf(x), 0, x - whole), x), whole


def _bit_count(x: Any) -> Any:
    n = abs(x.astype("i8" if x.dtype.itemsize < 4 else x.dtype)).astype("u4")
    n = n - ((n >> 1) & 0x55555555)
    n = (n & 0x33333333) + ((n >> 2) & 0x33333333)
    return (((n + (n >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24


FORMULAS: Formulas = {
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    "not_equal": lambda a, b: ~(a == b),
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "fabs": abs,
    "float_power": operator.pow,
    "isnan": _for_floats(lambda x: result(isnan(builder(), x.value()), BOOL), False),
    "isinf": _for_floats(lambda x: abs(x) == math.inf, False),
    "isfinite": _for_floats(lambda x: abs(x) < math.inf, True),
    "fmax": lambda a, b: xp.where((a >= b) | xp.isnan(b), a, b),
    "fmin": lambda a, b: xp.where((a <= b) | xp.isnan(b), a, b),
    "heaviside": lambda x, at: xp.where(x == 0, at, xp.maximum(xp.sign(x), 0)),
    "logaddexp2": lambda a, b: (
        xp.logaddexp(widened(a) * _LN2, widened(b) * _LN2) / _LN2
    ),
    "divmod": lambda a, b: (a // b, a % b),
    "modf": _fractions,
    "bitwise_count": _bit_count,
}


def _times_i(z: Any, sign: int = 1) -> Any:
    return complex_of(-sign * z.imag, sign * z.real)


def _multiply(z: Any, w: Any) -> Any:
    (a, b), (c, d) = (z.real, z.imag), (w.real, w.imag)
    return complex_of(a * c - b * d, a * d + b * c)


def _divide(z: Any, w: Any) -> Any:
    """The divisor is scaled first, so that its square does not overflow."""
    scale = xp.maximum(abs(w.real), abs(w.imag))
    c, d = (
        xp.where(scale == 0, 1, w.real / scale),
        xp.where(scale == 0, 0, w.imag / scale),
    )
    size = (c * c + d * d) * scale
    return complex_of(
        (z.real * c + z.imag * d) / size, (z.imag * c - z.real * d) / size
    )


def _exp(z: Any) -> Any:
    size = xp.exp(z.real)
    return complex_of(size * xp.cos(z.imag), size * xp.sin(z.imag))


def _expm1(z: Any) -> Any:
    real = xp.expm1(z.real) * xp.cos(z.imag) - 2 * xp.sin(z.imag / 2) ** 2
    return complex_of(real, xp.exp(z.real) * xp.sin(z.imag))


def _log(z: Any, base: float = math.e) -> Any:
    scale = 1 / math.log(base)
    return complex_of(xp.log(abs(z)) * scale, xp.arctan2(z.imag, z.real) * scale)


def _log1p(z: Any) -> Any:
    near = xp.log1p(z.real * (2 + z.real) + z.imag**2) / 2
    real = xp.where(abs(z) < 0.5, near, xp.log(xp.hypot(z.real + 1, z.imag)))
    return complex_of(real, xp.arctan2(z.imag, z.real + 1))


def _sqrt(z: Any) -> Any:
    larger = xp.sqrt((abs(z) + abs(z.real)) / 2)
    smaller = xp.where(larger == 0, 0, abs(z.imag) / (2 * larger))
    is_right = z.real >= 0
    imag = xp.copysign(xp.where(is_right, smaller, larger), z.imag)
    return complex_of(xp.where(is_right, larger, smaller), imag)


def _power(z: Any, w: Any) -> Any:
    real, imag = (part.value().number() for part in (w.real, w.imag))
    if imag == 0 and real in range(1, 9) and w.ndim <= z.ndim:
        return functools.reduce(operator.mul, [z] * int(real))
    return xp.where(z == 0, w == 0, xp.exp(w * xp.log(z)))


def _sinh(z: Any) -> Any:
    x, y = z.real, z.imag
    return complex_of(xp.sinh(x) * xp.cos(y), xp.cosh(x) * xp.sin(y))


def _cosh(z: Any) -> Any:
    x, y = z.real, z.imag
    return complex_of(xp.cosh(x) * xp.cos(y), xp.sinh(x) * xp.sin(y))


def _tanh(z: Any) -> Any:
    x, y = xp.clip(z.real, -20, 20), z.imag
    below = xp.sinh(x) ** 2 + xp.cos(y) ** 2
    return complex_of(xp.sinh(x) * xp.cosh(x) / below, xp.sin(y) * xp.cos(y) / below)


# These three take roots of 1 - z and 1 + z apart, so that nothing cancels.


def _roots(z: Any) -> tuple[Any, Any]:
    return xp.sqrt(complex_of(1 - z.real, -z.imag)), xp.sqrt(
        complex_of(1 + z.real, z.imag)
    )


def _arcsin(z: Any) -> Any:
    p, q = _roots(z)
    return complex_of(xp.arctan2(z.real, (p * q).real), xp.arcsinh((p.conj() * q).imag))


def _arccos(z: Any) -> Any:
    p, q = _roots(z)
    return complex_of(2 * xp.arctan2(p.real, q.real), xp.arcsinh((q.conj() * p).imag))


def _arccosh(z: Any) -> Any:
    w = _arccos(z)
    return complex_of(abs(w.imag), xp.copysign(w.real, z.imag))


def _arctanh(z: Any) -> Any:
    return (xp.log1p(z) - xp.log1p(-z)) * 0.5


def _by_parts(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *zs: complex_of(
        function(*(z.real for z in zs)), function(*(z.imag for z in zs))
    )


def _turned(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Make a circular function of a hyperbolic one, or the reverse."""
    return lambda z: _times_i(function(_times_i(z)), -1)


def _ordering(test: Any) -> Callable[[Any, Any], Any]:
    """The real parts decide, unless they are equal."""
    return lambda z, w: xp.where(
        z.real == w.real,
        test(z.imag, w.imag),
        test(z.real, w.real) & ~xp.isnan(z.imag) & ~xp.isnan(w.imag),
    )


OF_COMPLEX: Formulas = {
    **{"less": _ordering(operator.lt), "less_equal": _ordering(operator.le)},
    **{"greater": _ordering(operator.gt), "greater_equal": _ordering(operator.ge)},
    **{"add": _by_parts(operator.add), "subtract": _by_parts(operator.sub)},
    **{"negative": _by_parts(operator.neg), "rint": _by_parts(lambda x: xp.rint(x))},
    **{"multiply": _multiply, "divide": _divide, "power": _power, "sqrt": _sqrt},
    **{"exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p},
    **{"sinh": _sinh, "cosh": _cosh, "tanh": _tanh},
    **{"sin": _turned(_sinh), "tan": _turned(_tanh), "arctan": _turned(_arctanh)},
    **{"arcsin": _arcsin, "arccos": _arccos, "arccosh": _arccosh, "arctanh": _arctanh},
    "arcsinh": _turned(_arcsin),
    "cos": lambda z: _cosh(_times_i(z)),
    "exp2": lambda z: _exp(z * _LN2),
    "log2": functools.partial(_log, base=2),
    "log10": functools.partial(_log, base=10),
    "absolute": lambda z: xp.hypot(z.real, z.imag),
    "sign": lambda z: xp.where(z == 0, z, z / abs(z)),
    "conjugate": lambda z: complex_of(z.real, -z.imag),
    "equal": lambda z, w: (z.real == w.real) & (z.imag == w.imag),
    "isnan": lambda z: xp.isnan(z.real) | xp.isnan(z.imag),
    "isinf": lambda z: xp.isinf(z.real) | xp.isinf(z.imag),
    "isfinite": lambda z: xp.isfinite(z.real) & xp.isfinite(z.imag),
}
