"""`loop` and `constant`, which a function may use both in a trace and eagerly."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._errors import Error
from .._spec.tracing import loop_tracer, next_state
from .dtypes import type_name
from .host_data import as_array
from .library import Library
from .on_device import OnDevice
from .tensor import Tensor, TypeLike, uploaded


def constant(data: ArrayLike, dtype: TypeLike | None = None, *, like: object) -> Tensor:
    """Return an array as a tensor that goes with `like`, which is a tensor or `ops`.

    A trace bakes the array. Eagerly it is uploaded, as by `Runtime.tensor`.
    """
    if isinstance(like, OnDevice | Library):
        return uploaded(like._engine, data, dtype)
    bake: Any = getattr(like, "_bake", None)
    if bake is None:
        raise Error(f"like must be a tensor or a library, but got {like!r}")
    tensor: Tensor = bake(data, dtype)
    return tensor


def loop(
    count: int,
    body: Callable[..., Any],
    *state: Any,
    until: Callable[..., Any] | None = None,
) -> Any:
    """Run `body(i, *state)` up to `count` times, and return the last state.

    `body` returns the next state, of the same types and shapes: one tensor, or a tuple
    of several. `until(*state)` returns a one-element mask, and is tested before each
    turn. A baked function tests it on the GPU, whereas an eager call reads it back.
    The state may be NumPy's arrays too, which needs no GPU.
    """
    last = (loop_tracer.get() or _run)(count, body, state, until)
    return last[0] if len(last) == 1 else last or None


def _run(
    count: Any,
    body: Callable[..., Any],
    state: tuple[Any, ...],
    until: Callable[..., Any] | None,
) -> tuple[Any, ...]:
    if not hasattr(count, "__index__") or (turns := operator.index(count)) < 0:
        raise Error(f"loop: count must be a whole number, 0 or more, but is {count!r}")
    kinds = [_kind(f"state {i}", value) for i, value in enumerate(state)]
    for turn in range(turns):
        if until is not None and _is_set(until(*state)):
            break
        state = next_state(body(turn, *state))
        if len(state) != len(kinds):
            raise Error(
                f"loop: the body returned {len(state)} tensors for a state of "
                f"{len(kinds)}"
            )
        for i, (value, kind) in enumerate(zip(state, kinds, strict=True)):
            if (found := _kind(f"the next state {i}", value)) != kind:
                raise Error(
                    f"loop: state {i} starts as {kind}, but the body returned {found}; "
                    "start it with the type and shape that every turn gives"
                )
    return state


def _kind(what: str, value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        # As it would be baked, so NumPy may widen a float32 to a float64.
        return f"an array of {type_name(as_array(value, None)[1])} {list(value.shape)}"
    if not isinstance(value, OnDevice):
        kind = type(value).__name__
        raise Error(f"loop: {what} must be a Tensor or an array, but is {kind}")
    type_, shape = value._signature
    return f"{type_} {list(shape)}"


def _is_set(mask: Any) -> bool:
    if isinstance(mask, np.ndarray | np.generic):
        if mask.size != 1 or mask.dtype not in (np.bool_, np.uint32):
            raise Error(f"loop: until must return one bool, but returned {mask!r}")
        return bool(mask.item())
    if not isinstance(mask, Tensor) or (mask._signature[0], mask.size) != ("u32", 1):
        raise Error(
            "loop: until must return a one-element u32 tensor, as a comparison gives, "
            f"but returned {mask!r}"
        )
    if mask._engine.enter() is not None:
        raise Error(
            "loop: an eager `until` reads its mask back, which a capture cannot do; "
            "bake the function, and the GPU will test it"
        )
    return bool(mask.numpy().item())
