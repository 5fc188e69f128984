"""Running a project's Python: importing it afresh, and finding its lines.

A project's module is any that is not installed. Those are compiled from their text at
every build and forgotten afterwards, since neither Python's cache of modules nor its
compiled files notice every edit.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import linecache
import os
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._read.model import TraceDecl
from ..._support.errors import BuildError, suggest
from ..._support.files import read_text
from ..._support.reads import running_project
from ..model import Lines, TraceError
from ..symbols.free_values import FreeValue
from .tensors import TracedTensor

_OURS = ("wgpack", "wgpack_aot", "__main__")
# pip builds a wheel in an environment of its own, which has only what that table names.
_GET_MODULE = (
    "; a wheel's build finds only the project's own modules, and what is under "
    "requires in the [build-system] table of pyproject.toml"
)
# The import system belongs to the whole process.
_import_lock = threading.RLock()


def _length(items: Any) -> Any:
    if isinstance(items, TracedTensor):
        items.rows()
        return items.shape[0]
    return items.apply("len", items) if isinstance(items, FreeValue) else len(items)


def _extreme(name: str, /, *args: Any, **kwargs: Any) -> Any:
    items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    free = next((item for item in items if isinstance(item, FreeValue)), None)
    if free is None or kwargs:
        return getattr(builtins, name)(*args, **kwargs)
    return free.apply(name, tuple(items))


# Python's own must return an int, or must branch.
BUILTINS: dict[str, Callable[..., Any]] = {
    "len": _length,
    "min": functools.partial(_extreme, "min"),
    "max": functools.partial(_extreme, "max"),
}


class _FromText(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        code = compile(read_text(Path(self.path)), self.path, "exec", dont_inherit=True)
        linecache.cache.pop(self.path, None)
        vars(module)["__builtins__"] = vars(builtins) | BUILTINS
        exec(code, vars(module))


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths["stdlib"], paths["platstdlib"], *site.getsitepackages()]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def _file_of(spec: Any) -> str:
    """A folder with no __init__.py still keeps its modules, so it counts as one."""
    if origin := getattr(spec, "origin", None):
        return str(origin)
    with contextlib.suppress(AttributeError, KeyError, TypeError, StopIteration):
        return os.path.join(next(iter(spec.submodule_search_locations)), "__init__.py")
    return ""


def _is_source(module: str, file: str) -> bool:
    return file.endswith(".py") and module.partition(".")[0] not in _OURS


def is_installed(file: str) -> bool:
    parts = Path(file).parts
    if "site-packages" in parts or "dist-packages" in parts:
        return True
    return os.path.realpath(file).startswith(_installed_folders())


def _is_under(folders: list[Path], file: str) -> bool:
    starts = tuple(os.path.join(folder, "") for folder in folders)
    return file.startswith(starts) and not is_installed(file)


def _pyproject_folder(root: Path) -> Path | None:
    folders = (f for f in (root, *root.parents) if (f / "pyproject.toml").is_file())
    return next(folders, None)


class ProjectPython:
    """The modules of one project, for one build."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root))
        self._modules: dict[str, ModuleType] = {}
        self._traced: dict[Path, ModuleType] = {}
        self._start: tuple[str, int] | None = None  # Of the function last found.
        self._loaded: set[str] = set()
        # The files whose lines are named, each by a name with no absolute path in it.
        self.files: dict[str, str] = {}

    @contextlib.contextmanager
    def running(self, trace: TraceDecl) -> Iterator[None]:
        """Let the function be imported, and word whatever goes wrong."""
        outer, self._start = self._start, None
        with contextlib.nullcontext() if trace.given else self._importing(trace):
            try:
                with running_project():
                    yield
            except BuildError:
                raise
            except (Exception, SystemExit) as error:
                raise self._failure(error, trace) from None
            finally:
                self._start = outer

    @contextlib.contextmanager
    def _importing(self, trace: TraceDecl) -> Iterator[None]:
        """A traced file may import its neighbours, and a package be pip's to build."""
        root, home = self._root, trace.home
        folders = [root / "templates", root, root / "src"]
        if isinstance(home, Path):
            folders.insert(0, Path(os.path.abspath(home.parent)))
        elif top := _pyproject_folder(root):
            folders += [top, top / "src"]
        with _import_lock:
            path, finders = sys.path[:], sys.meta_path[:]
            hidden = self._forget(functools.partial(_is_under, folders[1:]))
            sys.path[:0] = dict.fromkeys(map(str, folders))
            sys.meta_path.insert(0, self)
            sys.modules |= self._modules
            importlib.invalidate_caches()
            try:
                yield
            finally:
                self._modules = self._forget(self._loaded.__contains__)
                sys.path[:], sys.meta_path[:] = path, finders
                sys.modules |= hidden

    def _forget(self, is_wanted: Callable[[str], bool]) -> dict[str, ModuleType]:
        """Take the modules with such files out of Python's cache, and return them."""
        found = {}
        for name, module in list(sys.modules.items()):
            file = _file_of(getattr(module, "__dict__", {}).get("__spec__"))
            if _is_source(name, file) and is_wanted(file):
                found[name] = module
        for name in found:
            del sys.modules[name]
        return found

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Find a module as Python would, and load it from its text if it is ours."""
        finders = (f for f in sys.meta_path if not isinstance(f, ProjectPython))
        spec = next(filter(None, (f.find_spec(name, path) for f in finders)), None)
        if spec and _is_source(name, file := _file_of(spec)) and not is_installed(file):
            loader = self._loader(name, file)
            spec.loader = loader if spec.origin else spec.loader
        return spec

    def _loader(self, name: str, file: str) -> _FromText:
        self._loaded.add(file)
        self.name_lines(file)
        return _FromText(name, file)

    def name_lines(self, file: str) -> None:
        """Have messages and profiles name the lines of this file."""
        path = Path(file)
        homes = (h for h in (self._root / "templates", self._root) if h in path.parents)
        self.files[file] = path.relative_to(next(homes, path.parent)).as_posix()

    def function(self, trace: TraceDecl) -> Callable[..., Any]:
        function: Any = trace.given
        if function is None:
            names = vars(self._module(trace))
            if not callable(function := names.get(trace.function)):
                hint = suggest(trace.function, (n for n in names if callable(names[n])))
                raise trace.node.error(
                    f"{trace.home} has no function {trace.function!r}{hint}"
                )
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self.name_lines(code.co_filename)
            self._start = code.co_filename, code.co_firstlineno
        return function  # type: ignore[no-any-return]

    def _module(self, trace: TraceDecl) -> ModuleType:
        if isinstance(home := trace.home, str):
            return importlib.import_module(home)
        if home not in self._traced:
            # Its own name may be an installed module's, as with "random.py".
            name = f"wp_traced_{len(self._traced)}"
            loader = self._loader(name, os.path.abspath(home))
            spec = importlib.util.spec_from_file_location(
                name, loader.path, loader=loader
            )
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            self._traced[home] = module
        return self._traced[home]

    def owns(self, module: str) -> bool:
        """Say whether the module of this name is the project's, while that runs."""
        return getattr(sys.modules.get(module), "__file__", None) in self.files

    def where(self) -> Lines:
        """Return the innermost of the project's lines that are running."""
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_filename not in self.files:
            frame = frame.f_back
        return (
            (f"{self.files[frame.f_code.co_filename]}:{frame.f_lineno}",)
            if frame
            else ()
        )

    def _failure(self, error: BaseException, trace: TraceDecl) -> BuildError:
        frames = traceback.extract_tb(error.__traceback__)
        places = [
            (f.filename, f.lineno or 0) for f in frames if f.filename in self.files
        ]
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, TraceError):
            message = str(error)
        elif isinstance(error, SyntaxError) and error.filename in self.files:
            places.append((error.filename, error.lineno or 0))
            message = f"is not valid Python: {error.msg}"
        elif isinstance(error, ModuleNotFoundError):
            message += _GET_MODULE
        if not places and self._start:
            places.append(self._start)  # Its arguments or its result are at fault.
        if not places:
            return trace.node.error(message)
        *callers, (file, number) = places
        lines = [f"{file}:{number}: {message}"]
        if text := linecache.getline(file, number).strip():
            lines.append(f"    {text[:200]}")
        lines += [f"  called from {f}:{n}" for f, n in dict.fromkeys(callers[::-1])]
        lines += [f"  {note}" for note in getattr(error, "__notes__", ())]
        return BuildError("\n".join(lines))
