"""Rewriting a graph, so that it is right for any count, and not just the greatest."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wgpack._spec.layout import INT_RANGE

from ..._read.project import find_templates
from ..._read.templates import stock_root
from ..fusion.claims import Claims
from ..interface import infer, params_of
from ..model import (
    Call,
    Constant,
    Lines,
    Operation,
    Repeat,
    Reshape,
    TraceError,
    Value,
    every_node,
)
from ..passes.rewriting import stock_name
from ..symbols.free_values import wrap
from ..symbols.sizes import Sym, multiply
from ..symbols.symbolic import apply
from ..tracing.tensors import TracedTensor
from . import moves
from .bands import banded
from .counts import Counts
from .moves import operands, shape_of


class Rewriter:
    def __init__(self, counts: Counts) -> None:
        self._counts, self._tracer = counts, counts.tracer
        self._claims = Claims(find_templates(stock_root()))
        self._lines: Lines = ()
        # What must hold for the count itself, as the host cannot see.
        self._tests: dict[Any, Lines] = {}
        # The sizes that might be greater than they are for a full cache.
        self._unsure: dict[Any, Lines] = {}

    def rewrite(self, nodes: list[Operation], appends: dict[Value, Value]) -> None:
        """Add the nodes again. `appends` has the cache that each of some joins is."""
        tracer, counts = self._tracer, self._counts
        where, tracer.where = tracer.where, lambda: self._lines
        self._take_checks()
        for node in nodes:
            self._lines, made = node.lines, None
            try:
                if isinstance(node, Call) and (cache := appends.get(node.makes()[0])):
                    made = self._appended(node, tracer.tensor(cache))
                elif self._rests(node):
                    made = self._rewritten(node := self._with_true_operands(node))
            except TraceError as error:
                place = "".join(f"{line}: " for line in node.lines)
                raise TraceError(f"{place}with state, {error}") from None
            if isinstance(made, TracedTensor):
                node = Reshape(tracer.read(made), node.makes()[0], node.lines)
            elif made and isinstance(node, Call):
                node = self._changed(node, made)
            tracer.nodes.append(node)
        tracer.where = where
        if any(counts.rests(read.source.shape) for read in tracer.reads):
            raise TraceError("with state, what grows cannot be read back")

    def checked(self, length: Any) -> Any:
        """Return a vector of i32, through the faults of a call that does not fit."""
        tracer, counts, where = self._tracer, self._counts, self._tracer.where
        check = "steps/check_natural"
        length = counts.op(check, length, counts.spare(), meaning="capacity")
        tracer.where = lambda: self._lines
        for test, lines in self._tests.items():
            self._lines = lines
            length = counts.op(check, length, counts.tensor(test) - 1, meaning="state")
        for size, lines in self._unsure.items():
            self._lines = lines
            room = wrap(size, {}) - counts.tensor(size)
            length = counts.op(check, length, room, meaning="shrinking")
        tracer.where = where
        return length

    def _take_checks(self) -> None:
        """The host makes each check for a full cache, which may not be enough."""
        checks, counts = self._tracer.graph.checks, self._counts
        for test, (place, *message) in checks.items():
            if counts.rests(test):
                checks[test] = place, "at the state's capacity, ", *message
                if not counts.holds_below(test):
                    self._tests[test] = (place.removesuffix(": "),)

    def _changed(self, call: Call, changes: dict[str, Any]) -> Call:
        """None takes an argument away."""
        args = {
            name: self._tracer.read(x) if isinstance(x, TracedTensor) else x
            for name, x in (call.args | changes).items()
            if x is not None
        }
        return replace(call, args=args)

    def _with_true_operands(self, node: Operation) -> Operation:
        """A number that stands for a tensor becomes one, if it rests on the count."""
        if not isinstance(node, Call):
            return node
        given = {slot.name: node.args.get(slot.name) for slot in node.kernel.inputs}
        changes = {
            name: self._counts.true(x, infer(node.kernel, node.args).known[name].type)
            for name, x in given.items()
            if self._counts.rests(x)
        }
        return self._changed(node, changes) if changes else node

    def _rests(self, node: Operation) -> bool:
        def parts(node: Operation) -> tuple[Any, ...]:
            shapes = (value.shape for value in (*node.reads(), *node.makes()))
            if isinstance(node, Repeat):
                return *shapes, node.count, *node.checks
            return *shapes, *getattr(node, "args", {}).values()

        return any(self._counts.rests(parts(inner)) for inner in every_node([node]))

    def _appended(self, join: Call, cache: TracedTensor) -> Any:
        new, axis = operands(self._counts, join)[1], join.args["axis"]
        self._counts.op("steps/append", new, cache, self._counts.held, axis=axis)
        return cache

    def _rewritten(self, node: Operation) -> Any:
        """Return a node's result, or its arguments that change, or None."""
        counts = self._counts
        if isinstance(node, Repeat | Constant):
            raise TraceError("a loop or a branch cannot rest on its length")
        if not isinstance(shape := node.makes()[0].shape, tuple):
            raise TraceError("what grows must have a fixed rank")
        for size in (size for size in shape if not counts.never_falls(size)):
            self._unsure.setdefault(size, node.lines)
        if isinstance(node, Reshape):
            return moves.reshape(counts, node)
        name, claims = stock_name(node), node.kernel.fusion
        if claims.formula is not None:
            return self._elementwise(node)
        if claims.reduction in _IDENTITIES:
            return _reduction(counts, node)
        if name == "matmul":
            shapes: list[Any] = [x.shape for x in node.reads()[:2]]
            self._require_alike([own[:-2] for own in shapes], node, -2)
        if name not in _RULES:
            raise _cannot(node)
        return _RULES[name](counts, node)

    def _elementwise(self, call: Call) -> dict[str, Any]:
        counts = self._counts
        self._require_alike([x.shape for x in call.reads()], call)
        if any(counts.rests(x) for name, x in call.args.items() if name != "shape"):
            raise _cannot(call)
        if not counts.rests(shape_of(call)) or not self._claims.may_fault(call):
            return {}
        # An element that is not live must not fault. Operands of 1 and 2 never do.
        live, known = counts.live(shape_of(call)), infer(call.kernel, call.args).known
        changes = {}
        for safe, slot in enumerate(call.kernel.inputs, 1):
            x = call.args[slot.name]
            if isinstance(x, Value):
                x = self._tracer.tensor(x)
            else:
                x = counts.tensor(x, known[slot.name].type)
            changes[slot.name] = counts.op("where", live, x, safe)
        return changes

    def _require_alike(self, shapes: list[Any], call: Call, end: Any = None) -> None:
        """Sizes that are equal for a full cache must be so for the count too."""
        for shape in shapes:
            for own, size in zip(shape[::-1], shape_of(call)[:end][::-1], strict=False):
                if own not in (1, size) and self._counts.rests((own, size)):
                    test = apply("==", own, size)
                    if not self._counts.rests(own):
                        test = apply("or", test, apply("==", own, 1))
                    if isinstance(test, Sym):
                        self._tests.setdefault(test, call.lines)


def _cannot(call: Call) -> TraceError:
    name = stock_name(call) or call.kernel.name
    return TraceError(f"{name} cannot take a size that rests on its length")


# Where in a type's range the number lies that changes nothing.
_IDENTITIES = {"sum": None, "mean": None, "max": 0, "argmax": 0, "min": 1, "argmin": 1}


def _reduction(counts: Counts, call: Call) -> Any:
    (x,), params = operands(counts, call), params_of(call.kernel, call.args)
    kind, given = str(call.kernel.fusion.reduction), params["axis"]
    axes = range(x.ndim) if given is None else [*_several(given)]
    axes = [axis % x.ndim for axis in axes]
    sizes = [x.sizes[axis] for axis in axes]
    if not counts.rests(tuple(sizes)):
        return None
    ends = INT_RANGE.get(x.storage.value.type, (-math.inf, math.inf))
    end = _IDENTITIES[kind]
    x = counts.filled(x, 0 if end is None else ends[end], axes)
    if kind != "mean":
        return {"x": x}
    if x.dtype.kind != "f":
        raise _cannot(call)
    total = counts.op("sum", counts.op("cast", x, to="f32"), axis=tuple(axes))
    mean = total / counts.true(multiply(*sizes), "f32")
    return counts.op("cast", mean, to=call.makes()[0].type)


def _several(axes: Any) -> Any:
    return axes if isinstance(axes, tuple) else (axes,)


def _softmax(counts: Counts, call: Call) -> Any:
    (x,), axis = operands(counts, call), params_of(call.kernel, call.args)["axis"]
    return {"x": counts.filled(x, -math.inf, [axis % x.ndim])}


def _matmul(counts: Counts, call: Call) -> Any:
    """Both have zeros past the last live term, since 0 times NaN is NaN."""
    a, b, _ = operands(counts, call)
    is_turned = params_of(call.kernel, call.args)["transpose_b"] or b.ndim == 1
    return {
        "a": counts.filled(a, 0, [a.ndim - 1]),
        "b": counts.filled(b, 0, [b.ndim - (1 if is_turned else 2)]),
    }


def _attend(counts: Counts, call: Call) -> Any:
    numbers = (call.args.get(name) for name in ("scale", "fill", "window"))
    if counts.rests((*numbers, call.args["q"].shape[2:])):
        raise _cannot(call)
    return banded(counts, call) if counts.rests(call.args["keys"].shape[1]) else None


def _by_rows(counts: Counts, call: Call) -> None:
    """For a kernel that works on each row of its first input by itself."""
    first, *others = call.reads()
    numbers = tuple(x for x in call.args.values() if not isinstance(x, Value))
    assert isinstance(first.shape, tuple)
    if counts.rests((first.shape[-1], *numbers, *(x.shape for x in others))):
        raise _cannot(call)


def _running(counts: Counts, call: Call) -> None:
    if params_of(call.kernel, call.args)["axis"] is None:
        raise _cannot(call)


def _as_it_is(counts: Counts, call: Call) -> None:
    return None


_RULES: dict[str, Callable[[Counts, Call], Any]] = {
    "slice": moves.slice_,
    "gather": moves.gather,
    "concat": moves.concat,
    "pad": moves.pad,
    "scatter": moves.scatter,
    "softmax": _softmax,
    "matmul": _matmul,
    "attend": _attend,
    "take_part": moves.take_part,
    "cumsum": _running,
    **dict.fromkeys(("layer_norm", "rms_norm", "matmul_nbits"), _by_rows),
    **dict.fromkeys(("transpose", "count_up", "gather_nbits"), _as_it_is),
}
