"""Where each call goes: to NumPy itself, or to one of `functions`."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from .._array.values import Unsupported
from . import functions, selections  # noqa: F401
from .advice import unsupported
from .arrays import TracedArray
from .operands import asarray, is_known, leaves, mapped, plain
from .randomness import for_arrays, refuse_unseeded
from .registry import FUNCTIONS, name_of
from .stand_ins import xp

# These change only how NumPy goes about its work.
_IGNORED = (
    *("device", "like", "subok", "optimize", "assume_unique"),
    *("overwrite_input", "overwrite_x", "workers"),
)
# A broadcast of known arrays to more elements is cheaper to work out than to ship.
_MOST_BROADCAST = 1 << 20


def dispatch(real: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    name, out = name_of(real), named.pop("out", None)
    if real is np.ufunc.__call__ and len(args) > (count := 1 + args[0].nin):
        args, out = args[:count], args[count:]
    if out is not None:
        return _into(out, real, args, named)
    if selections.Selection in map(type, leaves((args, named))):
        with contextlib.suppress(selections.NeedsLength):
            if name and FUNCTIONS[name].takes_selections:
                return _applied(real, name, args, named)
            return selections.apply(real, name, args, named)
        args, named = mapped(_without_selection, (args, named))
    return _applied(real, name, args, named)


def _without_selection(item: Any) -> Any:
    return item.as_array() if isinstance(item, selections.Selection) else item


def _applied(
    real: Any, name: str | None, args: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    entry = FUNCTIONS[name] if name else None
    is_ours = entry and (entry.is_always_ours or not is_known((args, named)))
    if is_ours or (real is np.ufunc.__call__ and _is_large(args[1:])):
        assert entry is not None and name is not None
        named = {key: item for key, item in named.items() if key not in _IGNORED}
        _check_arguments(name, args, named)
        return entry.function(*args, **named)
    if not is_known((args, named)):
        raise unsupported(real)
    return _on_host(real, args, named)


def _check_arguments(name: str, args: tuple[Any, ...], named: dict[str, Any]) -> None:
    signature = FUNCTIONS[name].signature
    try:
        signature.bind(*args, **named)
    except TypeError as error:
        taken = ", ".join(n for n in signature.parameters if n != "ufunc")
        raise Unsupported(
            f"{name.removesuffix('.__call__')}: {error}; when baked, it takes only "
            f"({taken})"
        ) from None


def _into(out: Any, real: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    targets = out if isinstance(out, tuple) else (out,)
    is_ufunc = real is np.ufunc.__call__
    how = {
        key: named.pop(key) for key in ("where", "casting") if is_ufunc and key in named
    }
    made = dispatch(real, args, named)
    for target, part in zip(targets, made if len(targets) > 1 else [made], strict=True):
        is_selection = isinstance(part, selections.Selection)
        xp.copyto(target, part if is_selection else asarray(part), **how)
    return targets if len(targets) > 1 else targets[0]


def _is_large(operands: tuple[Any, ...]) -> bool:
    shapes = [x.shape for x in operands if isinstance(x, TracedArray | np.ndarray)]
    sizes = [math.prod(shape) for shape in shapes]
    if math.prod(sizes) <= _MOST_BROADCAST:
        return False
    # A grid from meshgrid is large already, but is baked as one line.
    return max(sizes) > _MOST_BROADCAST or _broadcast_size(shapes) > _MOST_BROADCAST


def _broadcast_size(shapes: list[tuple[int, ...]]) -> int:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    return math.prod(map(max, columns))


def _on_host(real: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    refuse_unseeded(real, (args, named))
    function = real if callable(real) else getattr(real, "__get__", None)
    made = (function or real.__getitem__)(*plain(args), **plain(named))
    given = [x for x in leaves((args, named)) if isinstance(x, TracedArray)]
    return mapped(functools.partial(_as_traced, real, given), made)


def _as_traced(real: Any, given: list[Any], item: Any) -> Any:
    if type(item) is not np.ndarray:
        return for_arrays(item)
    made = TracedArray.holding(item)
    if not item.flags.writeable:  # `plain` gave the arguments so.
        name = getattr(real, "__name__", real)
        made.storage.read_only = f"{name} gave a view; write to a copy() of it"
        for x in given:
            if np.may_share_memory(item, x.known()):
                made.storage.may_share(x.storage, f"{name} gave a view")
    return made
