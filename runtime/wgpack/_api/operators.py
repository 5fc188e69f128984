"""Python's operators, as the stock kernels that they stand for.

Eager and traced tensors both take them from here, so the two cannot disagree.
"""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

T = TypeVar("T", bound="Operators")

# NumPy runs `array + t` as np.add(array, t). Each such function, and our side of it.
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}


def is_data(value: object) -> bool:
    """Say whether a value has elements that someone may mean to compare."""
    kinds = numbers.Number, list, tuple, range
    return isinstance(value, kinds) or hasattr(value, "__array__")


def _left(kernel: str) -> Callable[[T, Any], T]:
    """Make the method for `t + x`. The next two make `x + t` and `t += x`."""
    return lambda self, other: self._operate(kernel, self, other)


def _right(kernel: str) -> Callable[[T, Any], T]:
    return lambda self, other: self._operate(kernel, other, self)


def _into(kernel: str) -> Callable[[T, Any], T]:
    return lambda self, other: self._operate(kernel, self, other, out=self)


def _missing(symbol: str, advice: str) -> Callable[["Operators", Any], NoReturn]:
    """Left undefined, `t %= array` would make t an array and write to nothing."""

    def refuse(self: "Operators", other: Any) -> NoReturn:
        raise self._refusal(f"a tensor has no operator {symbol}: {advice}")

    return refuse


class Operators:
    """Gives the operators to a kind of tensor, which says how to call a kernel."""

    __slots__ = ()
    # The types that may stand beside it, and the error for a mistake.
    _operands: tuple[type, ...]
    _refusal: type[Exception]

    def _call_stock(self, kernel: str, *operands: Any, out: Self | None = None) -> Self:
        raise NotImplementedError

    def _operate(self, kernel: str, *operands: Any, out: Self | None = None) -> Self:
        for operand in operands:
            if isinstance(operand, (type(self), *self._operands)):
                continue
            # Given NotImplemented, Python would call `t == [1, 2]` False, and would
            # let the other side turn `t += other` into a new object.
            if out is None and not is_data(operand):
                return NotImplemented  # type: ignore[no-any-return]
            raise self._refusal(
                f"{kernel}: an operator takes a tensor, a NumPy array or a real "
                f"number, but got {type(operand).__name__}"
            )
        return self._call_stock(kernel, *operands, out=out)

    def __array_ufunc__(
        self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Take `array * t` as an operator. All else reads t, as `array *= t` does."""
        is_plain = method == "__call__" and not kwargs and ufunc in _REFLECTED
        if is_plain and isinstance(args[0], np.ndarray | np.generic):
            # NumPy makes an array of a scalar that it compares.
            return getattr(self, _REFLECTED[ufunc])(np.asarray(args[0])[()])
        targets = (*kwargs.get("out", ()), *args[: method == "at"])
        if any(isinstance(target, Operators) for target in targets):
            raise self._refusal(
                f"np.{ufunc.__name__} cannot write to a tensor: use a kernel's out="
            )
        kwargs = {name: _on_host(value) for name, value in kwargs.items()}
        return getattr(ufunc, method)(*map(_on_host, args), **kwargs)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._operate("equal", self, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        same = self._operate("equal", self, other)
        return same if same is NotImplemented else self._operate("logical_not", same)

    def __neg__(self) -> Self:
        return self._operate("neg", self)

    __add__, __radd__, __iadd__ = _left("add"), _right("add"), _into("add")
    __sub__, __rsub__, __isub__ = _left("sub"), _right("sub"), _into("sub")
    __mul__, __rmul__, __imul__ = _left("mul"), _right("mul"), _into("mul")
    __truediv__, __rtruediv__, __itruediv__ = _left("div"), _right("div"), _into("div")
    __pow__, __rpow__, __ipow__ = _left("pow"), _right("pow"), _into("pow")
    __matmul__, __rmatmul__ = _left("matmul"), _right("matmul")
    __imatmul__ = _into("matmul")
    __lt__, __le__ = _left("less"), _left("less_equal")
    __gt__, __ge__ = _left("greater"), _left("greater_equal")

    __floordiv__ = __rfloordiv__ = _missing("//", "use ops.floor(a / b) on floats")
    __mod__ = __rmod__ = _missing("%", "use a - b * ops.floor(a / b) on floats")
    __and__ = __rand__ = _missing("&", "join masks with ops.logical_and")
    __or__ = __ror__ = _missing("|", "join masks with ops.logical_or")
    __xor__ = __rxor__ = _missing("^", "join masks with ops.logical_xor")
    __lshift__ = __rlshift__ = _missing("<<", "multiply by a power of two")
    __rshift__ = __rrshift__ = _missing(">>", "divide by a power of two")


def _on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Operators) else value
