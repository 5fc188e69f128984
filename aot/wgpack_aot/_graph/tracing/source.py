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
# The import system belongs to the whole process.
_importing = threading.RLock()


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
_BUILTINS = {
    "len": _length,
    "min": functools.partial(_extreme, "min"),
    "max": functools.partial(_extreme, "max"),
}


class _FromText(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        code = compile(read_text(Path(self.path)), self.path, "exec", dont_inherit=True)
        linecache.cache.pop(self.path, None)
        vars(module)["__builtins__"] = vars(builtins) | _BUILTINS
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


def _is_installed(file: str) -> bool:
    parts = Path(file).parts
    if "site-packages" in parts or "dist-packages" in parts:
        return True
    return os.path.realpath(file).startswith(_installed_folders())


class ProjectPython:
    """The modules of one project, for one build."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root))
        self._modules: dict[str, ModuleType] = {}
        self._traced: dict[Path, ModuleType] = {}
        self._starts: dict[tuple[Path, str], tuple[str, int]] = {}
        # Each module's file, and its name in a bundle, which holds no absolute path.
        self.files: dict[str, str] = {}

    @contextlib.contextmanager
    def running(self, trace: TraceDecl) -> Iterator[None]:
        """Let a traced file import its neighbours, and word whatever goes wrong."""
        folders = [os.path.abspath(trace.file.parent), self._root / "templates"]
        folders += [self._root, self._root / "src"]
        with _importing:
            path, finders = sys.path[:], sys.meta_path[:]
            hidden = self._forget(self._is_under_root)
            sys.path[:0] = dict.fromkeys(map(str, folders))
            sys.meta_path.insert(0, self)
            sys.modules |= self._modules
            importlib.invalidate_caches()
            try:
                with running_project():
                    yield
            except BuildError:
                raise
            except (Exception, SystemExit) as error:
                raise self._failure(error, trace) from None
            finally:
                self._modules = self._forget(self.files.__contains__)
                sys.path[:], sys.meta_path[:] = path, finders
                sys.modules |= hidden

    def _is_under_root(self, file: str) -> bool:
        return file.startswith(os.path.join(self._root, "")) and not _is_installed(file)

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
        if (
            spec
            and _is_source(name, file := _file_of(spec))
            and not _is_installed(file)
        ):
            loader = self._loader(name, file)
            spec.loader = loader if spec.origin else spec.loader
        return spec

    def _loader(self, name: str, file: str) -> _FromText:
        path = Path(file)
        homes = (h for h in (self._root / "templates", self._root) if h in path.parents)
        self.files[file] = path.relative_to(next(homes, path.parent)).as_posix()
        return _FromText(name, file)

    def function(self, trace: TraceDecl) -> Callable[..., Any]:
        if trace.file not in self._traced:
            # Its own name may be an installed module's, as with "random.py".
            name = f"wp_traced_{len(self._traced)}"
            loader = self._loader(name, os.path.abspath(trace.file))
            spec = importlib.util.spec_from_file_location(
                name, loader.path, loader=loader
            )
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            self._traced[trace.file] = module
        names = vars(self._traced[trace.file])
        if not callable(function := names.get(trace.function)):
            hint = suggest(trace.function, (n for n in names if callable(names[n])))
            raise trace.node.error(
                f"{trace.file} has no function {trace.function!r}{hint}"
            )
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and code.co_filename in self.files:
            self._starts[trace.file, trace.function] = (
                code.co_filename,
                code.co_firstlineno,
            )
        return function  # type: ignore[no-any-return]

    def owns(self, module: str) -> bool:
        """Say whether the module of this name is the project's, while that runs."""
        return (
            _file_of(getattr(sys.modules.get(module), "__spec__", None)) in self.files
        )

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
        if not places and (start := self._starts.get((trace.file, trace.function))):
            places.append(start)  # Its arguments or its result are at fault.
        if not places:
            return trace.node.error(message)
        *callers, (file, number) = places
        text = "".join(read_text(Path(file)).split("\n")[number - 1 : number]).strip()
        lines = [f"{file}:{number}: {message}", f"    {text[:200]}"]
        lines += [f"  called from {f}:{n}" for f, n in dict.fromkeys(callers[::-1])]
        lines += [f"  {note}" for note in getattr(error, "__notes__", ())]
        return BuildError("\n".join(lines))
