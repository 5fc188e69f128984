"""Sizes that rest on the count, as tensors that the GPU works out."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..model import Reshape, TraceError, Value
from ..symbols.free_values import wrap
from ..symbols.sizes import Size, Sym, bounds, multiply, parts_of, subtract, terms_of
from ..symbols.spelling import show
from ..symbols.symbolic import apply
from ..tracing.tensors import TracedTensor
from ..tracing.tracer import Tracer

# The forms of expressions that a stock kernel computes as they are.
_KERNELS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "neg": "neg", "abs": "abs"},
    **{"min": "minimum", "max": "maximum", "sqrt": "sqrt", "floor": "floor"},
    **{"ceil": "ceil", "==": "equal", "<": "less", "<=": "less_equal"},
}
# A GPU may round these otherwise than the host, so no whole number may come of them.
_ROUNDING = "to_f32", "/", "sqrt"
_LOGIC = {"and": "logical_and", "or": "logical_or", "not": "logical_not"}
_TYPES = {"int": "i32", "float": "f32", "bool": "u32"}


class Counts:
    """`size` is the most that the count can be, and `held` the count, of shape (1,)."""

    def __init__(self, tracer: Tracer, size: Sym, held: TracedTensor) -> None:
        self.tracer, self.op = tracer, tracer.call_stock
        self.size, self.held = size, held
        self._made: dict[Any, TracedTensor] = {}
        self._rests: dict[Sym, bool] = {}
        self._sources = {
            n.result: n.source for n in tracer.nodes if isinstance(n, Reshape)
        }

    def identity(self, value: Value | None) -> Any:
        """Return what is equal for equal reshapes of one value."""
        source = value
        while source in self._sources:
            source = self._sources[source]
        return value and (source, value.shape)

    def once(self, key: Any, make: Callable[[], TracedTensor]) -> TracedTensor:
        """Make a tensor, or the tensors of a call, that a model's layers share."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def rests(self, value: Any) -> bool:
        """Say whether a host value, or any in a tuple, rests on the count."""
        if isinstance(value, tuple):
            return any(map(self.rests, value))
        if isinstance(value, Sym) and value not in self._rests:
            self._rests[value] = self.size in parts_of(value)
        return isinstance(value, Sym) and self._rests[value]

    def never_falls(self, size: Any) -> bool:
        """Say whether a size is sure to be greatest when the count is."""
        if not self.rests(size) or size is self.size:
            return True
        if size.op == "terms":
            terms = [item for item in terms_of(size).items() if self.rests(item[0])]
            return all(
                times > 0
                and all(map(self.never_falls, factors))
                and (len(factors) == 1 or min(bounds(f)[0] for f in factors) >= 0)
                for factors, times in terms
            )
        if size.op == "//" and (
            self.rests(size.args[1]) or bounds(size.args[1])[0] < 0
        ):
            return False
        if size.op == "if" and not self.rests(size.args[0]):
            return all(map(self.never_falls, size.args[1:]))
        is_rising = size.op in ("min", "max", "common", "//")
        return is_rising and all(map(self.never_falls, size.args))

    def holds_below(self, test: Sym) -> bool:
        """Say whether a test that passes for a full cache does for any other."""
        if test.op in ("and", "or"):
            return all(not self.rests(t) or self.holds_below(t) for t in test.args)
        is_whole = all(getattr(a, "kind", "int") == "int" for a in test.args)
        return test.op == "<=" and is_whole and self.never_falls(subtract(*test.args))

    def spare(self) -> TracedTensor:
        """Return how much room the call leaves. With too little it is negative."""

        def make() -> Any:
            held = self.op("minimum", self.held.reshape(()), 2**31 - 1)
            return self.op("sub", wrap(self.size, {}), self.op("cast", held, to="i32"))

        return self.once("spare", make)

    def true(self, value: Any, type: str | None = None) -> Any:
        """Return a tensor of no axes, or the host's own number if that will do."""
        if not self.rests(value):
            return wrap(value, {})
        if value.kind not in _TYPES:
            raise _beyond(value)
        made = self.once(value, lambda: self._worked_out(value))
        return made if type is None else self.cast(made, type)

    def cast(self, x: TracedTensor, type: str) -> Any:
        return x if x.storage.value.type == type else self.op("cast", x, to=type)

    def tensor(self, value: Any, type: str = "i32") -> TracedTensor:
        """As `true`, but always a tensor."""
        made = self.true(value, type)
        if isinstance(made, TracedTensor):
            return made
        zero = self.tracer.constant(np.zeros((), "u1"), type)
        return self.once((repr(value), type), lambda: self.op("add", zero, made))

    def _worked_out(self, value: Sym) -> Any:
        op, args, type = value.op, value.args, _TYPES[value.kind]
        if value is self.size:
            return wrap(value, {}) - self.op("maximum", self.spare(), 0)
        if op == "to_f32":
            return self.tensor(args[0], type)
        if op == "terms":
            problem = value, " must fit 32 bits at the state's capacity"
            self.tracer.require(apply("<", apply("abs", value), 2**31), *problem)
            terms = (self._term(*item) for item in terms_of(value).items())
            return functools.reduce(lambda a, b: a + b, terms)
        if op == "if":
            choices = (self.tensor(arg, type) for arg in args[1:])
            return self.op("where", self._truth(args[0]), *choices)
        if op in _LOGIC and value.kind == "bool":
            return self.op(_LOGIC[op], *map(self._truth, args))
        if op == "can_broadcast" and all(isinstance(a, tuple) for a in args):
            return self._can_broadcast([size for shape in args for size in shape])
        if any(isinstance(arg, tuple) for arg in args):
            raise _beyond(value)
        kinds = {arg.kind if isinstance(arg, Sym) else _kind_of(arg) for arg in args}
        inner = "f32" if op in ("/", "sqrt") or "float" in kinds else "i32"
        if inner != type and any(
            part.op in _ROUNDING and self.rests(part) for part in parts_of(args)
        ):
            raise _beyond(value)
        operands = [self.tensor(arg, inner) for arg in args]
        if op == "common":
            return self._common(operands)
        if op in ("//", "%") and inner == "i32":
            a, b = operands
            near = self.op("div", a, b)  # It is rounded toward zero.
            rest = a - near * b
            is_over = self.op("logical_and", rest != 0, (rest < 0) != (b < 0))
            whole = self.op("where", is_over, near - 1, near)
            return whole if op == "//" else a - whole * b
        if op not in _KERNELS:
            raise _beyond(value)
        kernel = functools.partial(self.op, _KERNELS[op])
        made = functools.reduce(kernel, operands) if args[1:] else kernel(*operands)
        return self.cast(made, type)

    def _term(self, factors: tuple[Sym, ...], times: int) -> Any:
        made = wrap(multiply(times, *(f for f in factors if not self.rests(f))), {})
        for factor in filter(self.rests, factors):
            made = self.true(factor, "i32") * made
        return made

    def _truth(self, test: Any) -> TracedTensor:
        is_float = getattr(test, "kind", None) == "float"
        made: TracedTensor = self.tensor(test, "f32" if is_float else "i32") != 0
        return made

    def _common(self, sizes: list[TracedTensor]) -> Any:
        """Return the size that these broadcast to, if they do."""
        return functools.reduce(lambda a, b: self.op("where", a == 1, b, a), sizes)

    def _can_broadcast(self, sizes: list[Size]) -> Any:
        tensors = [self.tensor(size) for size in sizes]
        whole = self._common(tensors)
        tests = (self.op("logical_or", x == 1, x == whole) for x in tensors)
        return functools.reduce(functools.partial(self.op, "logical_and"), tests)

    def places(self, shape: tuple[Size, ...], axis: int) -> TracedTensor:
        """Return each element's index along an axis, to broadcast to the shape."""
        length = shape[axis]
        counted = self.once(
            ("places", length),
            lambda: self.op("steps/count_up", length=wrap(length, {})),
        )
        return counted.reshape((length, *[1] * (len(shape) - 1 - axis)))

    def live(self, shape: tuple[Size, ...], axes: Any = None) -> TracedTensor | None:
        """Return a mask of the live elements along some axes, or None if all are."""
        every = range(len(shape)) if axes is None else axes
        tests = [
            self.places(shape, axis) < self.true(shape[axis])
            for axis in every
            if self.rests(shape[axis])
        ]
        both = functools.partial(self.op, "logical_and")
        return functools.reduce(both, tests) if tests else None

    def filled(self, x: TracedTensor, fill: float, axes: Any = None) -> TracedTensor:
        """Return x with a number wherever it is not live."""
        assert isinstance(x.sizes, tuple)
        live = self.live(x.sizes, axes)
        return x if live is None else self.op("where", live, x, fill)


def _kind_of(number: Any) -> str:
    return "float" if isinstance(number, float) else "int"


def _beyond(value: Sym) -> TraceError:
    return TraceError(f"the GPU cannot work out {show(value)} from the state's length")
