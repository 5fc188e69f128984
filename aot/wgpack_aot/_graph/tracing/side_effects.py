"""Refusing a loop whose body changes Python's own state, as `next(rates)` does.

One traced turn stands for all, which is right only if each turn finds Python as the
first one did. So this notes what the body can reach, and looks again after the turn.
Tracing a second turn would prove less: `[1, 1, 2]` gives two equal turns.

It looks into the project's functions, modules, classes and objects, and into
containers, iterators, arrays, random generators and files that are read. Other objects
change for harmless reasons: a logger and a path both fill caches.
"""

import collections
import contextlib
import functools
import gc
import io
import itertools
import operator
import pickle
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..model import TraceError

# Says whether the module of a name is the project's.
Owns = Callable[[str], bool]
# Objects that another refers to, each with its variable's name, or else "".
_Parts = list[tuple[str, Any]]
# A variable's name, an object, and what is now in its place. The two are one if it has
# itself changed, and the first is None if others have come or gone beside it.
Change = tuple[str, Any, Any]

_HOLDERS = (
    *(list, tuple, dict, set, frozenset, collections.deque, Iterator),
    *(types.SimpleNamespace, functools.partial, property, staticmethod, classmethod),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType),
)
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator
# What `random.random()` and `np.random.rand()` draw from.
_SHARED = [("random", random.random), ("np.random", np.random.rand)]


@contextlib.contextmanager
def refusing_side_effects(owns: Owns, *functions: Any) -> Iterator[None]:
    """Raise TraceError if the block changes what these functions can reach."""
    changes = watch(owns, *functions)
    yield
    for name, *_ in changes():
        raise _refusal(name)


def watch(owns: Owns, *functions: Any) -> Callable[[], Iterator[Change]]:
    """Note what these functions can reach. The result lists what has changed since."""
    found = collections.deque([*(("its body", f) for f in functions), *_SHARED])
    # A call of another traced kernel may unload a module, so ask only once.
    before, owns = {}, functools.cache(owns)
    while found:
        name, item = found.popleft()
        if id(item) not in before and not isinstance(item, int | float | str):
            mark, parts = _mark(item), _parts(item, owns)
            before[id(item)] = name, item, mark, parts
            found += ((own or name, part) for own, part in parts)

    def changes() -> Iterator[Change]:
        for name, item, mark, parts in before.values():
            if _mark(item) != mark:
                yield name, item, item
            now = _parts(item, owns)
            pairs = itertools.zip_longest(parts, now, fillvalue=("", before))
            for (old_name, old), (new_name, new) in pairs:
                if old is not new:
                    is_replaced = len(parts) == len(now)
                    yield (
                        new_name or old_name or name,
                        old if is_replaced else None,
                        new,
                    )

    return changes


def _refusal(name: str) -> TraceError:
    return TraceError(
        f"the loop changes a Python value from outside, through {name}, but one traced "
        "turn stands for all; keep it in a tensor, work it out from the turn's number, "
        "do that once before the loop, or unroll a fixed count with `for`"
    )


def _mark(item: Any) -> Any:
    """Return the part of an object's state that is in no other object."""
    if isinstance(item, np.ndarray):
        return item.flags.writeable and hash(item.tobytes())
    if isinstance(item, bytearray):
        return hash(bytes(item))
    if isinstance(item, _GENERATORS) and not isinstance(item, random.SystemRandom):
        return pickle.dumps(item)
    if isinstance(item, types.GeneratorType):
        frame = item.gi_frame
        return frame and frame.f_lasti
    if isinstance(item, io.IOBase):
        with contextlib.suppress(OSError, ValueError):  # It is closed, or is a pipe.
            return not item.writable() and item.tell()
    if isinstance(item, itertools.count):
        return repr(item)
    return isinstance(item, Iterator) and operator.length_hint(item)


def _parts(item: Any, owns: Owns) -> _Parts:
    if isinstance(item, types.FunctionType):
        return list(_variables(item, owns))
    if isinstance(item, types.ModuleType):
        return _named(vars(item)) if owns(item.__name__) else []
    if isinstance(item, type):
        bases = [("", base) for base in item.__bases__]
        methods = [("", m) for m in vars(item).values() if callable(m)]
        return (
            [*bases, *methods, *_named(dict(vars(item)))]
            if owns(item.__module__)
            else []
        )
    if isinstance(item, io.IOBase):
        return []  # Printing changes its buffers.
    if isinstance(item, _HOLDERS) or owns(type(item).__module__):
        # Python makes an object's dict when it is first asked for.
        getattr(item, "__dict__", None)
        keys = list(item) if type(item) is dict else []
        return [("", part) for part in (*keys, *gc.get_referents(item))]
    return []


def _variables(function: types.FunctionType, owns: Owns) -> Iterator[tuple[str, Any]]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    for name, cell in cells:
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents
    yield from (("", function.__defaults__), ("", function.__kwdefaults__))
    if owns(function.__globals__.get("__name__", "")):
        yield from _named(vars(function)) + _named(function.__globals__)


def _named(names: dict[str, Any]) -> _Parts:
    """Leave out Python's own, such as the `__warningregistry__` that a warning adds."""
    return [item for item in names.items() if not item[0].startswith("__")]
