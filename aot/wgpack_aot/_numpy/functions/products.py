"""Products of arrays, each of which is an einsum."""

import itertools
import string
from typing import Any

import numpy as np

from ..._array import einsum as contraction
from ..._array import products
from ..._array.values import BOOL, FLOAT, INT64, Array, same
from ..operands import asarray, axes_of, promoted, result, value_as
from ..registry import implements
from ..stand_ins import xp
from ..tracing import Like, builder, require
from .formulas import complex_of

_LETTERS = string.ascii_letters
# Sums of so few terms, as of colours times a 3 x 3 matrix, are arithmetic that fuses.
_MOST_FUSED_TERMS = 4


def _matmul(a: Array, b: Array) -> Array:
    if isinstance(terms := a.shape[-1], int) and terms <= _MOST_FUSED_TERMS:
        x, y = result(a, a.dtype), result(b, b.dtype)
        made: Array = (x[..., None] * y[..., None, :, :]).sum(-2).value()
        return made
    return products.matmul(builder(), a, b)


@implements(limits="with the subscripts as a string")
def einsum(
    subscripts: str, *operands: Like, dtype: Any = None, order: str = "K"
) -> Any:
    require(isinstance(subscripts, str), "einsum needs its subscripts as a string")
    arrays = [asarray(x) for x in operands]
    # NumPy words what is wrong with the subscripts.
    samples = [np.zeros((1,) * x.ndim) for x in arrays]
    trial = np.einsum(subscripts, *samples)
    dtype = np.dtype(dtype or promoted(*arrays))
    if dtype == BOOL:
        return einsum(subscripts, *arrays, dtype=INT64) != 0
    if dtype.kind == "c":
        return _of_complex(subscripts, arrays).astype(dtype)
    values = [value_as(x, dtype) for x in arrays]
    made = result(contraction.einsum(builder(), subscripts, values, _matmul), dtype)
    if len(arrays) == 1 and np.may_share_memory(trial, samples[0]):
        made.storage.may_share(arrays[0].storage, "this einsum gives a view")
    return made


def _of_complex(subscripts: str, arrays: list[Any]) -> Any:
    """Multiply out the sums of real and imaginary parts."""
    sums: list[Any] = [0, 0]
    parts = ([(0, x.real), (1, x.imag)][: 1 + (x.dtype.kind == "c")] for x in arrays)
    for term in itertools.product(*parts):
        turns, factors = zip(*term, strict=True)
        made = einsum(subscripts, *factors, dtype=FLOAT)
        sums[sum(turns) % 2] += -made if sum(turns) % 4 > 1 else made
    return complex_of(*sums)


def _meet(x: Any, one: int, y: Any, other: int) -> None:
    """Unlike in an einsum, a size of 1 does not broadcast here."""
    problem = "cannot multiply ", x.shape, " by ", y.shape
    require(x.ndim > 0 and y.ndim > 0, *problem)
    require(x.shape[one] == y.shape[other], *problem)


def by_signature(name: str, a: Like, b: Like, dtype: Any = None, axis: int = -1) -> Any:
    """Apply one of the ufuncs that are products."""
    x, y = asarray(a), asarray(b)
    if name == "vecdot":
        x, y = xp.moveaxis(x, axis, -1), xp.moveaxis(y, axis, -1)
    left = "...ij" if name in ("matmul", "matvec") and x.ndim > 1 else "...j"
    right = "...jk" if name in ("matmul", "vecmat") and y.ndim > 1 else "...j"
    _meet(x, -1, y, 3 - len(right))
    out = "..." + (left[3:] + right[3:]).replace("j", "")
    x = x.conj() if name.startswith("vec") and x.dtype.kind == "c" else x
    return einsum(f"{left},{right}->{out}", x, y, dtype=dtype)


implements("linalg.matmul")(lambda x1, x2, /: by_signature("matmul", x1, x2))
implements("linalg.vecdot")(
    lambda x1, x2, /, *, axis=-1: by_signature("vecdot", x1, x2, axis=axis)
)


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Like, b: Like, axes: Any = 2) -> Any:
    x, y = asarray(a), asarray(b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = _LETTERS[: x.ndim], list(_LETTERS[x.ndim :][: y.ndim])
    for one, other in zip(axes_of(ours, x.ndim), axes_of(theirs, y.ndim), strict=True):
        _meet(x, one, y, other)
        right[other] = left[one]
    return einsum(f"{left},{''.join(right)}", x, y)


@implements()
def dot(a: Like, b: Like) -> Any:
    x, y = asarray(a), asarray(b)
    return tensordot(x, y, (-1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else 0)


@implements()
def inner(a: Like, b: Like, /) -> Any:
    x, y = asarray(a), asarray(b)
    return tensordot(x, y, (-1, -1) if x.ndim and y.ndim else 0)


@implements()
def vdot(a: Like, b: Like, /) -> Any:
    return by_signature("vecdot", xp.ravel(a), xp.ravel(b))


@implements("outer", "linalg.outer")
def outer(a: Like, b: Like) -> Any:
    return xp.ravel(a)[:, None] * xp.ravel(b)


@implements()
def kron(a: Like, b: Like) -> Any:
    rank = max(asarray(a).ndim, asarray(b).ndim)
    x, y = (xp.array(one, ndmin=rank) for one in (a, b))
    made = x[(slice(None), None) * rank] * y[(None, slice(None)) * rank]
    return made.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@implements("cross", "linalg.cross", limits="vectors of 3")
def cross(a: Like, b: Like, *, axis: int = -1) -> Any:
    x, y = xp.moveaxis(a, axis, -1), xp.moveaxis(b, axis, -1)
    for vectors in x, y:
        require(vectors.shape[-1] == 3, "it takes vectors of 3, not ", vectors.shape)
    pairs = (1, 2), (2, 0), (0, 1)
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in pairs]
    return xp.moveaxis(xp.stack(parts, -1), -1, axis)


@implements("linalg.matrix_power", limits="the power is fixed, and not negative")
def matrix_power(a: Like, n: int) -> Any:
    x = asarray(a)
    _meet(x, -1, x, -2)
    require(n >= 0, "a negative power of a matrix cannot be baked")
    if n < 2:
        return (
            x
            if n
            else xp.broadcast_to(xp.eye(x.shape[-1], dtype=x.dtype), x.shape).copy()
        )
    half = matrix_power(x @ x, n // 2)
    return half @ x if n % 2 else half


@implements(limits="no weights")
def cov(
    m: Like, y: Like = None, rowvar: bool = True, bias: bool = False, ddof: Like = None
) -> Any:
    arrays = [asarray(x) for x in (m, y) if x is not None]
    rows = [xp.atleast_2d(x if rowvar else x.T) for x in arrays]
    x = xp.concatenate(rows, dtype=np.promote_types(promoted(*rows), "f8"))
    x = x - x.mean(axis=1, keepdims=True)
    count = x.shape[1] - (int(not bias) if ddof is None else ddof)
    made = x @ x.T.conj() / xp.maximum(count, 0)
    return made[0, 0] if same(made.shape, (1, 1)) else made


@implements(limits="real numbers")
def corrcoef(x: Like, y: Like = None, rowvar: bool = True) -> Any:
    made = cov(x, y, rowvar)
    if not made.ndim:
        return made / made
    spread = xp.sqrt(xp.diagonal(made))
    return xp.clip(made / spread[:, None] / spread, -1, 1)
