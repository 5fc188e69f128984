"""Compiling baked shaders: the only place where WGSL reaches the device."""

import contextlib
import threading
from collections.abc import Iterable
from typing import Any

from .._cache import Cache
from .._errors import Error
from .._ops import Recipe
from .._spec.textures import Kind
from .backend import Backend
from .failures import Doing

# A pipeline, and the layout of its bind group.
Pipeline = tuple[Any, Any]


class Pipelines:
    """Compiles each recipe once. Threads may use it with no lock."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._compiled: Cache[Recipe, Pipeline] = Cache(2048)
        self._layouts: Cache[tuple[Kind, ...], tuple[Any, Any]] = Cache(256)
        # A lock for each recipe that a thread is compiling.
        self._begun: dict[Recipe, Any] = {}
        self._is_closed = False
        self.find = self._compiled.get

    def get(self, recipe: Recipe) -> Pipeline:
        if found := self.find(recipe):
            return found
        # If another thread is compiling it, waiting for that is quicker.
        with self._begun.setdefault(recipe, threading.RLock()):
            try:
                return self.find(recipe) or self._compile(recipe)
            finally:
                self._begun.pop(recipe, None)

    def warm(self, recipes: Iterable[Recipe], threads: int) -> None:
        missing = [r for r in dict.fromkeys(recipes) if not self.find(r)]
        if min(threads, len(missing)) > 1 and self._backend.is_thread_safe:
            # Longest first, so that no slow shader is left to compile alone at the end.
            missing.sort(key=lambda recipe: -len(recipe.text))
            import concurrent.futures  # slow, and many programs never need it

            # Once the main thread has ended, Python refuses even to import the pool.
            with (
                contextlib.suppress(RuntimeError),
                concurrent.futures.ThreadPoolExecutor(threads, "wgpack-warm") as pool,
            ):
                list(pool.map(self.get, missing))
                return
        for recipe in missing:
            self.get(recipe)

    def close(self) -> None:
        """Wait for other threads, since Dawn crashes if the device goes under one."""
        self._is_closed = True
        for lock in self._begun.copy().values():
            with lock:
                pass
        self._compiled.clear()
        self._layouts.clear()

    def _compile(self, recipe: Recipe) -> Pipeline:
        if self._is_closed:
            raise Error("the runtime is closed")
        with Doing(f"compiling {recipe.key}"):
            made = self._backend.attempt("Validation", lambda: self._make(recipe))
        return self._compiled.put(recipe, made)

    def _make(self, recipe: Recipe) -> Pipeline:
        device, kinds = self._backend.device, recipe.kinds
        group, layout = self._layouts.get(kinds) or self._make_layouts(kinds)
        module = device.create_shader_module(label=recipe.key, code=recipe.text)
        handle = device.create_compute_pipeline(
            label=recipe.key,
            layout=layout,
            compute={
                "module": module,
                "entry_point": "main",
                "constants": dict.fromkeys(recipe.switches, 1),
            },
        )
        return handle, group

    def _make_layouts(self, kinds: tuple[Kind, ...]) -> tuple[Any, Any]:
        group = self._backend.group_layout(kinds)
        layout = self._backend.device.create_pipeline_layout(bind_group_layouts=[group])
        return self._layouts.put(kinds, (group, layout))
