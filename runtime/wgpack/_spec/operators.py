"""Python's operators, as the stock kernels that they stand for."""

from typing import Any, Self


class Operators:
    """Gives the operators to a kind of tensor, which says how to call a kernel."""

    __slots__ = ()
    # Above NumPy's scalars, which then leave `2 * x` to us, and below its arrays.
    __array_priority__ = -1.0

    def _operate(self, kernel: str, *operands: Any) -> Self:
        """Call a stock kernel, or return NotImplemented for a foreign operand."""
        raise NotImplementedError

    def __neg__(self) -> Self:
        return self._operate("neg", self)

    def __add__(self, other: Any) -> Self:
        return self._operate("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return self._operate("add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self._operate("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._operate("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self._operate("mul", self, other)

    def __rmul__(self, other: Any) -> Self:
        return self._operate("mul", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self._operate("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._operate("div", other, self)

    def __pow__(self, other: Any) -> Self:
        return self._operate("pow", self, other)

    def __rpow__(self, other: Any) -> Self:
        return self._operate("pow", other, self)

    def __matmul__(self, other: Any) -> Self:
        return self._operate("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._operate("matmul", other, self)

    def __lt__(self, other: Any) -> Self:
        return self._operate("less", self, other)

    def __le__(self, other: Any) -> Self:
        return self._operate("less_equal", self, other)

    def __gt__(self, other: Any) -> Self:
        return self._operate("greater", self, other)

    def __ge__(self, other: Any) -> Self:
        return self._operate("greater_equal", self, other)


class OperatorsInPlace(Operators):
    """For tensors that can be written to. Without these, `x += 1` is `x = x + 1`."""

    __slots__ = ()

    def _operate(self, kernel: str, *operands: Any, out: Self | None = None) -> Self:
        raise NotImplementedError

    def __iadd__(self, other: Any) -> Self:
        return self._operate("add", self, other, out=self)

    def __isub__(self, other: Any) -> Self:
        return self._operate("sub", self, other, out=self)

    def __imul__(self, other: Any) -> Self:
        return self._operate("mul", self, other, out=self)

    def __itruediv__(self, other: Any) -> Self:
        return self._operate("div", self, other, out=self)

    def __ipow__(self, other: Any) -> Self:
        return self._operate("pow", self, other, out=self)

    def __imatmul__(self, other: Any) -> Self:
        return self._operate("matmul", self, other, out=self)
