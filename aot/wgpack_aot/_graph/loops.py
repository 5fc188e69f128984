"""Tracing `wgpack.loop` into a `Repeat`.

The body runs once, with a free size for the turn. When it first touches a writable
tensor from outside, that tensor is given a stand-in value, since it may hold something
else in each turn. If the body then writes to it, it becomes one more state. If not, the
stand-in is just another name for what it held before.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wgpack._spec.records import MAX_LOOP_DEPTH
from wgpack._spec.tracing import next_state

from .._read.loops import IMPLIED
from .free_values import refuse_counts, unwrap, wrap
from .interface import describe
from .model import Repeat, Reshape, TraceError, Value
from .sizes import Shape, Size, Sym, bounds, is_whole, node
from .spelling import show
from .symbolic import apply, size_of
from .tensors import SharedStorage, TracedTensor, Turn
from .tracer import Tracer

# The forms of a size that is only read from an input.
_GIVEN = ("name", "index", "attr")


def trace_loop(
    tracer: Tracer,
    count: Any,
    body: Callable[..., Any],
    state: tuple[Any, ...],
    until: Callable[..., Any] | None,
) -> tuple[TracedTensor, ...]:
    return _LoopTracer(tracer, unwrap(count), state).run(body, until)


class _LoopTracer:
    def __init__(self, tracer: Tracer, count: Any, state: tuple[Any, ...]) -> None:
        refuse_counts(count)
        if not is_whole(count):
            raise TraceError(
                f"a loop's count must be a whole number, but is {show(count)}; to let "
                "a tensor end the loop, give the most turns, and until"
            )
        tracer.require(apply("<=", 0, count), "a loop cannot run ", count, " times")
        for i, tensor in enumerate(state):
            if not isinstance(tensor, TracedTensor):
                raise TraceError(
                    f"a loop's state must be tensors, but state {i} is {tensor!r}; "
                    "make it one with wgpack.constant"
                )
        self._tracer, self._turn = tracer, Turn(tracer.turn)
        if self._turn.depth > MAX_LOOP_DEPTH:
            raise TraceError(f"loops nest more than {MAX_LOOP_DEPTH} deep")
        self._given: tuple[TracedTensor, ...] = state
        self._initial = [tracer.read(tensor) for tensor in state]
        self._now = [replace(value) for value in self._initial]
        self._seen = [
            TracedTensor(
                tracer, SharedStorage(v, t.storage.read_only, self._turn), v.shape
            )
            for v, t in zip(self._now, state, strict=True)
        ]
        name = f"wp_turn{len(tracer.turn_indices)}"
        index = node("name", (name,), "int", (0, max(bounds(count)[1] - 1, 0)))
        tracer.turn_indices[index] = self._turn
        self._loop = Repeat(count, index, [], [], [], None, [], [], [], tracer.where())

    def run(
        self, body: Callable[..., Any], until: Callable[..., Any] | None
    ) -> tuple[TracedTensor, ...]:
        tracer, loop = self._tracer, self._loop
        with tracer.inside(self._turn) as loop.checks:
            if until is not None:
                with tracer.block() as loop.test:
                    loop.stop = self._mask(until(*self._seen))
            with tracer.block() as loop.body:
                index = wrap(loop.index, tracer.settled)
                returned = next_state(body(index, *self._seen))
                if len(returned) != len(self._seen):
                    raise TraceError(
                        f"the loop's body returned {len(returned)} tensors for a "
                        f"state of {len(self._seen)}"
                    )
                following = [self._following(*pair) for pair in enumerate(returned)]
                outer = [
                    self._as_shape(storage.value, stand_in)
                    for storage, (_, stand_in) in self._turn.borrowed.items()
                ]
        ends = list(map(self._carry, self._initial, self._now, following))
        borrowed = zip(self._turn.borrowed.items(), outer, strict=True)
        for (storage, (before, stand_in)), after in borrowed:
            storage.value = self._carry(before, stand_in, after)
        if loop.stop:
            if any(value.texture for value in loop.state):
                raise TraceError(
                    "a loop with until cannot change a texture from turn to turn, "
                    "since the GPU cannot skip a texture's copy; use a tensor"
                )
            loop.implied = [tracer.kernels.stock(path) for path in IMPLIED]
        if loop.state:
            tracer.nodes.append(loop)
        return tuple(map(self._result, range(len(ends)), returned, ends))

    def _mask(self, mask: Any) -> Value:
        wanted = "until must return a one-element u32 tensor, as a comparison gives, "
        if not isinstance(mask, TracedTensor):
            raise TraceError(
                f"{wanted}but returned {mask!r}; a condition on sizes belongs in count"
            )
        value = self._tracer.read(mask)
        self._tracer.require(
            value.type == "u32" and apply("==", size_of(value.shape), 1),
            f"{wanted}but returned {value.type} ",
            value.shape,
            "; reduce it first, as with ops.max",
        )
        borrowed = self._turn.borrowed.items()
        if any(map(self._is_written, range(len(self._now)))) or any(
            storage.value is not stand_in for storage, (_, stand_in) in borrowed
        ):
            raise TraceError("until may write to no tensor; do that in the body")
        return value

    def _is_written(self, i: int) -> bool:
        return self._seen[i].storage.value is not self._now[i]

    def _following(self, i: int, tensor: Any) -> Value:
        if not isinstance(tensor, TracedTensor):
            raise TraceError(
                f"the loop's body must return tensors, but returned {tensor!r} for "
                f"state {i}"
            )
        now, value = self._now[i], self._tracer.read(tensor)
        same = apply("==", value.shape, now.shape)
        if (
            (value.type, value.texture) != (now.type, now.texture)
            or same is False
            or not _may_be_equal(value.shape, now.shape)
        ):
            raise TraceError(
                f"the loop's state {i} starts as {describe(now)}, but the body "
                f"returned {describe(value)}; start it with the type and shape that "
                "every turn gives, or if these are always equal, reshape the result "
                "to the state's shape"
            )
        problem = f"the loop's state {i} has the shape ", now.shape
        self._tracer.require(same, *problem, ", but a turn gives ", value.shape)
        return self._as_shape(value, now)

    def _as_shape(self, value: Value, like: Value) -> Value:
        if value.shape == like.shape:
            return value
        self._tracer.nodes.append(
            Reshape(value, new := replace(like), self._loop.lines)
        )
        return new

    def _carry(self, initial: Value, now: Value, following: Value) -> Value:
        """Make a value state, unless no turn changes it, and return its last."""
        loop = self._loop
        if following is now:
            self._tracer.nodes.append(Reshape(initial, now, loop.lines))
            return initial
        loop.initial.append(initial)
        loop.state.append(now)
        loop.following.append(following)
        loop.results.append(replace(now))
        return loop.results[-1]

    def _result(self, i: int, returned: TracedTensor, last: Value) -> TracedTensor:
        """Run eagerly, a write to the state is one to the tensor that was given."""
        given, seen = self._given[i], self._seen[i]
        if not self._is_written(i):
            return given if returned is seen else self._tracer.tensor(last)
        shares = sum(other.storage is given.storage for other in self._given) > 1
        if returned is not seen or shares or given.storage in self._turn.borrowed:
            raise TraceError(
                f"the loop's body writes to state {i}, so it must return that tensor, "
                "and reach it in no other way; make a new one, as in x = x + 1, or "
                "start the loop from a copy()"
            )
        self._tracer.write(given, last)
        return given


def _may_be_equal(new: Shape | Size, old: Shape | Size) -> bool:
    """Say whether at most broadcasting, or a size's other name, tells them apart."""
    if isinstance(new, tuple) and isinstance(old, tuple):
        return all(map(_may_be_equal, new, old))
    if new == old:
        return True
    if isinstance(new, Sym) and new.op in ("common", "broadcast"):
        return not isinstance(old, int) or old != 1
    return all(isinstance(size, Sym) and size.op in _GIVEN for size in (new, old))
