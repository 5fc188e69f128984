"""Copies of the user's functions that see stand-ins in place of NumPy.

A *twin* has the function's own code, with copies of its globals and its closure. Each
name that the code uses is replaced there: NumPy's by their stand-ins, arrays by known
ones, and the user's other functions by their twins. So the user's modules stay as they
are. Only a class cannot be copied, so its members are swapped until the bake ends.
"""

import builtins
import collections
import contextlib
import copy
import dis
import enum
import functools
import inspect
import itertools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._array.values import Unsupported
from .._graph.tracing.side_effects import Change, watch
from .._graph.tracing.source import ProjectPython, is_installed
from .operands import asarray, mapped
from .randomness import OuterGenerator
from .stand_ins import NUMBER_TYPES, stand_in
from .tracing import call

_REPLACED = len, min, max, round, isinstance, hasattr
_COLLECTIONS = set, collections.deque, collections.defaultdict, collections.OrderedDict
_METHODS = types.FunctionType, staticmethod, classmethod, property
_TYPE_NAMES = {*(t.__name__ for t in NUMBER_TYPES), *np.sctypeDict} - {
    "object",
    "str",
    "bytes",
}


class Twins(contextlib.ExitStack[None]):
    def __init__(self, function: Any, python: ProjectPython) -> None:
        super().__init__()
        module = str(getattr(getattr(function, "func", function), "__module__", ""))
        self._package, self._python = module.partition(".")[0], python
        # By the original's id: that, so that the id stays its own, and its twin.
        self._made: dict[int, tuple[Any, Any]] = {}
        # The names that the twins' code uses, and the modules where it may find them.
        self._used: set[str] = set()
        self._filled: set[tuple[int, str]] = set()
        self._modules: list[types.ModuleType] = []
        self._watches: list[Callable[[], Iterator[Change]]] = []
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._builtins |= {t.__name__: stand_in(t) for t in (*NUMBER_TYPES, type)}
        self._builtins |= {f.__name__: functools.partial(call, f) for f in _REPLACED}

    def of(self, item: Any) -> Any:
        if isinstance(item, int | float | str):
            return item
        if id(item) not in self._made:
            self._made[id(item)] = item, item  # For what refers to itself.
            self._made[id(item)] = item, self._twin(item)
        return self._made[id(item)][1]

    def _import(self, *args: Any, **named: Any) -> Any:
        return self.watched(__import__(*args, **named))

    def watched(self, item: Any) -> Any:
        """Return a twin. `changes` will tell what became of all that it reaches."""
        made = self.of(item)
        while any([self._fill(vars(m), sorted(self._used)) for m in [*self._modules]]):
            pass
        self._watches.append(watch(self._python.owns, made))
        return made

    def changes(self) -> Iterator[Change]:
        return (change for changes in self._watches for change in changes())

    def _module(self, names: dict[str, Any]) -> types.ModuleType:
        """Return the twin of a module's globals, which its functions' twins share."""
        if ~id(names) not in self._made:
            self._made[~id(names)] = names, (made := types.ModuleType("twin"))
            vars(made).update(names, __builtins__=self._builtins)
        module: types.ModuleType = self._made[~id(names)][1]
        return module

    def _fill(self, names: dict[str, Any], used: Iterable[str]) -> bool:
        """Replace these names in the twin of some globals. Say if any was new."""
        wanted = [n for n in used if n in names and (id(names), n) not in self._filled]
        wanted = [name for name in wanted if not name.startswith("__")]
        self._filled |= {(id(names), name) for name in wanted}
        for name in wanted:
            setattr(self._module(names), name, self.of(names[name]))
        return bool(wanted)

    def _owns(self, module: Any) -> bool:
        package = str(module).partition(".")[0]
        if package in ("wgpack", "wgpack_aot", "numpy", "scipy"):
            return False
        file = getattr(sys.modules.get(module), "__file__", None)
        is_folder = file is None and hasattr(sys.modules.get(module), "__path__")
        is_local = is_folder or (file is not None and not is_installed(file))
        return is_local or package in (self._package, "__main__")

    def _twin(self, item: Any) -> Any:
        if (made := stand_in(item)) is not item:
            return made
        match item:
            case np.ndarray():
                return asarray(item) if type(item) is np.ndarray else item
            case np.random.Generator() | np.random.RandomState() | random.Random():
                return OuterGenerator()
            case _ if item is random or isinstance(
                getattr(item, "__self__", None), random.Random
            ):
                return OuterGenerator()
            case types.ModuleType() if self._owns(item.__name__):
                self._modules.append(item)
                return self._module(vars(item))
            case types.ModuleType():
                return item
            case types.FunctionType():
                return self._function(item)
            case types.MethodType():
                return types.MethodType(self.of(item.__func__), self.of(item.__self__))
            case functools.partial():
                args, named = mapped(self.of, (item.args, item.keywords))
                return functools.partial(self.of(item.func), *args, **named)
            case staticmethod() | classmethod():
                return type(item)(self.of(item.__func__))
            case property():
                return property(*map(self.of, (item.fget, item.fset, item.fdel)))
            case type():
                self._swap_members(item)
                return item
        if hasattr(type(item), "cache_clear"):  # A cache must not keep traced arrays.
            return self.of(item.__wrapped__)
        if type(item) in (list, tuple, dict) or hasattr(type(item), "_make"):
            return self._container(item)
        if type(item) in _COLLECTIONS:
            return copy.copy(item)
        is_plain = hasattr(item, "__dict__") and not isinstance(item, enum.Enum)
        is_owned = is_plain and self._owns(self.of(type(item)).__module__)
        if is_owned or type(item) is types.SimpleNamespace:
            self._made[id(item)] = item, (made := copy.copy(item))
            vars(made).update(self._container(vars(item)))
        return made

    def _container(self, item: Any) -> Any:
        if isinstance(item, dict):
            return {key: self.of(inner) for key, inner in item.items()}
        return getattr(item, "_make", type(item))(map(self.of, item))

    def _swap_members(self, kind: type) -> None:
        for base in kind.__bases__:
            self.of(base)
        members = dict(vars(kind)) if self._owns(kind.__module__) else {}
        for name, member in members.items():
            is_data = type(member) in (np.ndarray, list, dict, *_COLLECTIONS)
            if isinstance(member, _METHODS) or (is_data and not _is_special(name)):
                self.callback(setattr, kind, name, member)
                setattr(kind, name, self.of(member))

    def _function(self, function: types.FunctionType) -> Any:
        code, outer = function.__code__, function.__globals__
        if not self._owns(outer.get("__name__")):
            # Another's decorator has the user's function in its closure.
            if inspect.unwrap(function) is function:
                return function
            names = outer
        else:
            self._python.name_lines(code.co_filename)
            _refuse_identity_tests(code)
            names = vars(self._module(outer))
        old_cells = function.__closure__ or ()
        unfilled = [cell for cell in old_cells if id(cell) not in self._made]
        self._made |= {id(cell): (cell, types.CellType()) for cell in unfilled}
        cells = tuple(self._made[id(cell)][1] for cell in old_cells)
        twin = types.FunctionType(code, names, function.__name__, None, cells)
        self._made[id(function)] = function, twin
        vars(twin).update(vars(function))
        twin.__defaults__ = self.of(function.__defaults__)
        twin.__kwdefaults__ = self.of(function.__kwdefaults__)
        for cell in unfilled:
            with contextlib.suppress(ValueError):  # It has no value yet.
                self._made[id(cell)][1].cell_contents = self.of(cell.cell_contents)
        if names is not outer:
            used = [name for inner in _codes(code) for name in inner.co_names]
            self._used.update(used)
            self._fill(outer, used)
        return twin


def _is_special(name: str) -> bool:
    """Python's own, as `__annotations__` is, or those of an enum."""
    return name.startswith("_") and name.endswith("_")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _refuse_identity_tests(code: types.CodeType) -> None:
    """`is` would tell a type from its stand-in, and so take the wrong branch."""
    for inner in _codes(code):
        for load, test in itertools.pairwise(dis.get_instructions(inner)):
            is_named = load.opname in ("LOAD_GLOBAL", "LOAD_ATTR")
            if test.opname == "IS_OP" and is_named and load.argval in _TYPE_NAMES:
                line = test.positions and test.positions.lineno
                raise Unsupported(
                    f"line {line} of {inner.co_name} tests `is {load.argval}`, which "
                    "cannot be baked; use == or isinstance"
                )
