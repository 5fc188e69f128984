"""Tracing two branches, of which the host picks one by a test on free sizes.

A branch is a loop of one turn or none, so its checks and scratch count only if it is
taken. The results are the state of both loops, and have the taken branch's shapes.

A loop cannot hold a read. So a branch that has some becomes a loop for each of its
rounds, and the values that later rounds use leave as state, empty if it is not taken.

Inside a loop nothing can be read, so there a mask may stand for the test. The GPU then
skips the turn, as it does for `until`, and both branches must suit the call.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgpack._spec.records import MAX_LOOP_DEPTH

from ..._read.loops import IMPLIED
from ..model import Call, Constant, Operation, Repeat, Reshape, TraceError, Value
from ..schedule import Round, in_rounds
from ..symbols.sizes import Shape, Sym, node
from ..symbols.symbolic import apply
from .tensors import TracedTensor, Turn
from .tracer import Tracer

_NARROW = ("u8", "i8", "u16", "i16")


def either(
    tracer: Tracer, then: "Branch", otherwise: "Branch", ends: list[tuple[Value, Value]]
) -> list[TracedTensor]:
    """Return the taken branch's value of each pair. They have one type and rank."""
    if then.skip:
        for a, b in ends:
            problem = "inside a loop its branches must agree in shape, but give "
            test = apply("==", a.shape, b.shape)
            tracer.require(test, problem, a.shape, " and ", b.shape)
    shapes = (_either(then.test, _sizes(a), _sizes(b)) for a, b in ends)
    state = [_zeros(tracer, a.type, s) for (a, _), s in zip(ends, shapes, strict=True)]
    for side, branch in enumerate((then, otherwise)):
        state = branch.add_loop(branch.last, state, [pair[side] for pair in ends])
    return [*map(tracer.tensor, state)]


class Branch:
    """Making it traces `run`, and adds all of its rounds but the last.

    `run` may write to no tensor from outside. `ends` has the values that it returned.
    """

    def __init__(
        self,
        tracer: Tracer,
        test: Sym | bool,
        run: Callable[[], Sequence[TracedTensor]],
        skip: Value | None = None,
    ) -> None:
        """It is taken if `test` holds, unless the mask `skip` is set."""
        self._tracer, self.test, self.skip = tracer, test, skip
        with tracer.branch() as own:
            self.ends = [*map(tracer.read, run())]
        tracer.nodes += (n for n in own.nodes if isinstance(n, Constant))
        own.nodes = [n for n in own.nodes if not isinstance(n, Constant)]
        # For each value of an earlier round, the state in which it left its loop.
        self._left: dict[Value, Value] = {}
        *rounds, self.last = in_rounds(own, self.ends)
        for number, each in enumerate(rounds):
            later = [*rounds[number + 1 :], self.last]
            sources = {read.source for other in rounds for read in other.reads}
            used = {v for other in later for n in other.nodes for v in n.reads()}
            used |= {*sources, *self.ends}
            leaving = [v for n in each.nodes for v in n.makes() if v in used]
            state = [self._room(value, value in sources) for value in leaving]
            state = self.add_loop(each, state, leaving)
            self._left.update(zip(leaving, state, strict=True))
            for read in each.reads:
                source = self._left.get(read.source, read.source)
                tracer.reads.append(replace(read, source=source))

    def _room(self, value: Value, is_read: bool) -> Value:
        sizes = _sizes(value)
        shape = sizes if is_read else _either(self.test, sizes, (0,) * len(sizes))
        return _zeros(self._tracer, value.type, shape)

    def add_loop(
        self, each: Round, initial: list[Value], ends: list[Value]
    ) -> list[Value]:
        """Return values that are `ends` if the branch is taken, and else `initial`."""
        tracer, lines = self._tracer, self._tracer.where()
        own = {value: replace(value) for value in self._left}
        body: list[Operation] = [Reshape(self._left[v], own[v], lines) for v in own]
        body += (_renamed(inner, own) for inner in each.nodes)
        state, following, results = ([replace(v) for v in initial] for _ in range(3))
        for end, value in zip(ends, following, strict=True):
            body.append(Reshape(own.get(end, end), value, lines))
        if _depth(body) + (tracer.turn.depth if tracer.turn else 0) >= MAX_LOOP_DEPTH:
            raise TraceError(f"branches and loops nest more than {MAX_LOOP_DEPTH} deep")
        index = node("name", (f"wp_turn{len(tracer.turn_indices)}",), "int", (0, 0))
        tracer.turn_indices[index] = Turn(tracer.turn)
        count = apply("if", self.test, 1, 0)
        loop = Repeat(count, index, initial, state, [], self.skip, body, [], [], lines)
        loop.following, loop.results, loop.checks = following, results, each.checks
        loop.implied = [tracer.kernels.stock(path) for path in IMPLIED if self.skip]
        tracer.nodes.append(loop)
        return results


def _sizes(value: Value) -> tuple[Any, ...]:
    assert isinstance(value.shape, tuple)
    return value.shape


def _either(
    test: Sym | bool, a: tuple[Any, ...], b: tuple[Any, ...]
) -> tuple[Any, ...]:
    pairs = zip(a, b, strict=True)
    return tuple(
        m if m == n else apply("max", apply("if", test, m, n), 0) for m, n in pairs
    )


def _zeros(tracer: Tracer, type: str, shape: Shape) -> Value:
    wide = "i32" if type in _NARROW else type
    zero = tracer.read(tracer.constant(np.zeros((), "u1"), wide))
    args: dict[str, Any] = {"x": zero, "shape": shape}
    [made] = tracer.add_call(tracer.kernels.stock("steps/expand"), args).makes()
    if wide != type:
        args = {"x": made, "to": type}
        [made] = tracer.add_call(tracer.kernels.stock("cast"), args).makes()
    return made


def _depth(nodes: list[Operation]) -> int:
    loops = (inner for inner in nodes if isinstance(inner, Repeat))
    return max((1 + _depth([*loop.test, *loop.body]) for loop in loops), default=0)


def _renamed(old: Operation, new: dict[Value, Value]) -> Operation:
    """Return a node that reads other values in place of some."""

    def of(value: Any) -> Any:
        return new.get(value, value) if isinstance(value, Value) else value

    if isinstance(old, Call):
        return replace(old, args={name: of(arg) for name, arg in old.args.items()})
    if isinstance(old, Reshape):
        return replace(old, source=of(old.source))
    if isinstance(old, Constant):
        return old
    return replace(
        old,
        initial=[*map(of, old.initial)],
        test=[_renamed(inner, new) for inner in old.test],
        stop=of(old.stop),
        body=[_renamed(inner, new) for inner in old.body],
        following=[*map(of, old.following)],
    )
