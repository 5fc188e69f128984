"""`wgpack.loop` on arrays.

The body gets arrays of its own for the state. Two things make it be traced again:

- It writes to an array from outside, which is then *carried* as more state.
- It returns some state as it came. That is the given array in every turn, so the body
  gets that array, and a write to it is one to an array from outside.
"""

from collections.abc import Callable
from typing import Any

from wgpack._spec.tracing import next_state

from .._array.values import FLOAT, Array, GpuValue, Unsupported
from .._graph.tracing.loops import trace_loop
from .._graph.tracing.side_effects import Owns, refusing_side_effects
from .arrays import TracedArray
from .elements import COMPLEX, Complex, held
from .operands import asarray, size_of
from .storage import NotCarried, Storage
from .tensors import as_tensor
from .tracing import builder, current

Function = Callable[..., Any]
_WHY = "it depends on a loop's turns whether the two share memory"


class _Kept(BaseException):
    """The body returned more of its state as it came."""


def loop(
    owns: Owns,
    count: Any,
    body: Function,
    state: tuple[Any, ...],
    until: Function | None,
) -> tuple[Any, ...]:
    traced = _Loop(size_of(count), body, [asarray(x) for x in state], until)
    with refusing_side_effects(owns, body, until):
        while True:
            try:
                return traced.trace()
            except NotCarried as write:
                if write.carried is not traced.carried:
                    raise
                traced.carried.append(write.storage)
            except _Kept:
                pass


class _Loop:
    def __init__(
        self, count: Any, body: Function, given: list[Any], until: Function | None
    ) -> None:
        self._count, self._body, self.given, self._until = count, body, given, until
        self.carried: list[Storage] = []
        self._moving = list(range(len(given)))  # The state that is not kept.
        self._returned: list[Any] = []
        self._is_written = False

    def trace(self) -> tuple[Any, ...]:
        tracing, moving = current(), [self.given[i] for i in self._moving]
        before = [(storage, storage.content) for storage in self.carried]
        first = _tensors([*moving, *map(TracedArray, self.carried)])
        tracing.loops.append(self.carried)
        try:
            test = self._until and self._test
            last = trace_loop(tracing.g.tracer, self._count, self._turn, first, test)
        finally:
            tracing.loops.pop()
            for storage, content in before:
                storage.content = content
        for storage in self.carried:
            storage.before_write()
        made = self._state(last)
        for i, array in enumerate(moving):
            if self._is_written and not array.is_scalar:
                array.storage.before_write()
                array.storage.spoil(_WHY)
            elif not array.is_scalar:
                own = made[self._moving[i]].storage
                for other in array, self._returned[i]:
                    own.may_share(other.storage, _WHY)
        return tuple(made)

    def _state(self, tensors: tuple[Any, ...]) -> list[Any]:
        """Give the carried arrays their content, and return the state."""
        rest, state = iter(tensors), list(self.given)

        def take(dtype: Any) -> Array:
            if held(dtype) == COMPLEX:
                return Complex(take(FLOAT), take(FLOAT))
            return GpuValue(next(rest), held(dtype))

        for i in self._moving:
            state[i] = TracedArray.of(take(state[i].dtype), state[i].dtype)
            state[i].is_scalar = self.given[i].is_scalar
        for storage in self.carried:
            storage.content = take(storage.dtype)
        return state

    def _test(self, *tensors: Any) -> Any:
        assert self._until is not None
        with current().scope():
            state = self._state(tensors)
            storages = [*self.carried, *(x.storage for x in state)]
            writes = sum(storage.writes for storage in storages)
            mask = asarray(self._until(*state))
            if writes != sum(storage.writes for storage in storages):
                raise Unsupported("until may write to no array; do that in the body")
            if mask.dtype != bool:
                raise Unsupported(f"until must return a bool, but returned {mask!r}")
            return as_tensor(mask.value())

    def _turn(self, index: Any, *tensors: Any) -> tuple[Any, ...]:
        with current().scope():
            state = self._state(tensors)
            outside = [self.given[i].storage for i in self._moving]
            reads = [storage.reads for storage in outside]
            returned = [asarray(x) for x in next_state(self._body(index, *state))]
            self._check(state, returned)
            kept = [i for i, x in enumerate(state) if returned[i] is x]
            if set(kept) & set(self._moving):
                self._moving = [i for i in self._moving if i not in kept]
                raise _Kept
            self._returned = [returned[i] for i in self._moving]
            self._is_written = any(state[i].storage.writes for i in self._moving)
            is_read = reads != [storage.reads for storage in outside]
            self._refuse_aliases(outside, is_read)
            return _tensors([*self._returned, *map(TracedArray, self.carried)])

    def _check(self, state: list[Any], returned: list[Any]) -> None:
        if len(returned) != len(state):
            raise Unsupported(
                f"the loop's body returned {len(returned)} arrays for a state of "
                f"{len(state)}"
            )
        for i, (old, new) in enumerate(zip(state, returned, strict=True)):
            if (held(old.dtype), old.ndim) != (held(new.dtype), new.ndim):
                raise Unsupported(
                    f"the loop's state {i} starts as {old.dtype} {old.shape}, but the "
                    f"body returned {new.dtype} {new.shape}; start it with the type "
                    "and shape that every turn gives"
                )

    def _refuse_aliases(self, outside: list[Storage], is_read: bool) -> None:
        """The body's state is not the memory that it would be in NumPy."""
        returned = [x for x in self._returned if not x.is_scalar]
        following = [x.storage for x in returned]
        is_shared = any(len(set(s)) < len(s) for s in (outside, following))
        is_foreign = any(s.loops < len(current().loops) for s in following)
        if set(self.carried) & {*outside, *following} or (
            self._is_written and (is_read or is_shared or is_foreign)
        ):
            raise Unsupported(
                "the loop writes to an array that it also knows by another name, in "
                "some turns only; give it a copy() of each array, and return copies"
            )


def _tensors(arrays: list[Any]) -> tuple[Any, ...]:
    values = (array.value() for array in arrays)
    parts = ((v.real, v.imag) if isinstance(v, Complex) else (v,) for v in values)
    return tuple(builder().tracer.copy(as_tensor(x)) for pair in parts for x in pair)
